package cond

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"

	"github.com/weir/weir/internal/suggest"
)

// check parses and type-checks the source, and words cel-go's complaints for a policy author.
func (c *compiler) check(source string) *cel.Ast {
	switch {
	case strings.TrimSpace(source) == "":
		c.errs = []Error{{Message: `the condition is empty; write one such as path == "/login", or true`}}
		return nil
	case len(source) > maxSource:
		c.errs = []Error{{Message: fmt.Sprintf("the condition is %d bytes long and the limit is %d; move its values to a named list, or its parts to facts", len(source), maxSource)}}
		return nil
	}
	parsed, issues := c.env.cel.Parse(source)
	if issues.Err() != nil {
		c.errs = syntaxErrors(source, issues.Errors()[0])
		return nil
	}
	c.tree = parsed.NativeRep()
	if c.checkLoops(); c.errs != nil {
		return nil
	}
	checked, issues := c.env.cel.Check(parsed)
	if issues.Err() != nil {
		byID := map[int64]ast.NavigableExpr{}
		for _, e := range ast.MatchDescendants(ast.NavigateAST(c.tree), ast.AllMatcher()) {
			byID[e.ID()] = e
		}
		for _, issue := range issues.Errors() {
			c.errs = append(c.errs, Error{Offset: offset(source, issue), Message: c.typeError(issue.Message, byID[issue.ExprID])})
		}
		return nil
	}
	c.tree = checked.NativeRep()
	if t := checked.OutputType(); c.whole && t.Kind() != types.IntKind {
		c.errs = []Error{{Message: c.notInt(c.tree.Expr(), t.String())}}
	} else if !c.whole && t.Kind() != types.BoolKind {
		c.errs = []Error{{Message: c.notBool(c.tree.Expr(), t.String())}}
	}
	return checked
}

// offset turns an issue's line and column into runes from the start.
func offset(source string, issue *cel.Error) int {
	at := max(issue.Location.Column(), 0)
	for i, line := range strings.SplitAfter(source, "\n") {
		if i+1 < issue.Location.Line() {
			at += utf8.RuneCountInString(line)
		}
	}
	return min(at, utf8.RuneCountInString(source))
}

var (
	word            = regexp.MustCompile(`[A-Za-z_]\w*`)
	stringOrComment = regexp.MustCompile(`\b[rR](?:"[^"\n]*"|'[^'\n]*')|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|//.*`)
)

// blankStrings hides the text of strings and comments, and keeps every rune's offset.
func blankStrings(source string) string {
	return stringOrComment.ReplaceAllStringFunc(source, func(s string) string {
		return strings.Repeat("#", utf8.RuneCountInString(s))
	})
}

// slips are habits from other languages. They are looked for only in a source that does not parse.
// Each pattern's group is the place of the fault.
var slips = []struct {
	pattern *regexp.Regexp
	fix     string
}{
	{regexp.MustCompile(`[^=!<>](=)(?:[^=~]|$)`), "= does not compare; write =="},
	{regexp.MustCompile(`(===|!==|<>)`), "compare with == or !="},
	{regexp.MustCompile(`([=!]~)`), `test a regular expression with matches, as in path.matches("^/a")`},
	{regexp.MustCompile(`(?i)\b(and)\b`), `write && in place of "and"`},
	{regexp.MustCompile(`(?i)\b(or)\b`), `write || in place of "or"`},
	{regexp.MustCompile(`(?i)\b(not)\s+in\b`), `write !(x in list) in place of "x not in list"`},
	{regexp.MustCompile(`(?i)\b(not)\s+(?:[^i\s]|i[^n]|in\w)`), notFix},
	{regexp.MustCompile(`[^&](&)[^&]`), "write && in place of &"},
	{regexp.MustCompile(`[^|](\|)[^|]`), "write || in place of |"},
	{regexp.MustCompile(`(?:==|!=|[(\[,])\s*(/|\d+\.\d+\.\d)`), `put text in quotes, as in "/login" or "10.0.0.1"`},
	{regexp.MustCompile(`\w\s+(startsWith|endsWith|contains|matches|glob|inRange)\b`), `call it as a method, as in path.startsWith("/api/")`},
	{regexp.MustCompile(`([“‘])`), `use straight quotes (") in place of curly ones`},
	{regexp.MustCompile(`\b(has)\(\s*\w+\s*\)`), absentFix},
}

const (
	notFix    = `write ! in place of "not", as in !(user in pilot)`
	absentFix = `an absent attribute is ""; write a test such as user != ""`
	quoteFix  = `close each string with its opening quote, and double each backslash or use a raw string such as r"\d+"`
)

func syntaxErrors(source string, first *cel.Error) []Error {
	if strings.Contains(first.Message, "recursion") {
		return []Error{{Message: fmt.Sprintf("the condition is nested more than %d deep; move its parts to facts", maxNesting)}}
	}
	var errs []Error
	code := blankStrings(source)
	for _, slip := range slips {
		if at := slip.pattern.FindStringSubmatchIndex(code); at != nil {
			errs = append(errs, Error{Offset: utf8.RuneCountInString(code[:at[2]]), Message: slip.fix})
		}
	}
	if errs != nil && !strings.ContainsAny(code, `"'`) {
		return errs
	}
	message, _, _ := strings.Cut(strings.TrimPrefix(first.Message, "Syntax error: "), " expecting {")
	fix := "check the brackets, and that each operator has a value on both sides"
	if strings.ContainsAny(code, `"'`) || strings.Contains(message, `\`) || strings.Contains(message, "escape") {
		fix = quoteFix
	}
	return []Error{{Offset: offset(source, first), Message: "syntax error: " + strings.Join(strings.Fields(message), " ") + "; " + fix}}
}

var (
	noOverload = regexp.MustCompile(`^found no matching overload for '(.+)' applied to '(.+)'`)
	wantedBool = regexp.MustCompile(`^expected type 'bool' but found '(.+)'`)
	number     = regexp.MustCompile(`\b(u?int|double)\b`)
)

// typeError adds the fix to the checker's message about e.
func (c *compiler) typeError(message string, e ast.NavigableExpr) string {
	if e == nil {
		return message
	}
	if strings.HasPrefix(message, "undeclared reference") {
		return c.unknown(e, message)
	}
	if m := wantedBool.FindStringSubmatch(message); m != nil {
		return c.notBool(e, m[1])
	}
	if e.Kind() == ast.SelectKind {
		return fmt.Sprintf("%s; a function needs brackets, as in %s(...)", message, e.AsSelect().FieldName())
	}
	m := noOverload.FindStringSubmatch(message)
	if m == nil || e.Kind() != ast.CallKind {
		return message
	}
	function, given := m[1], m[2]
	symbol, isOperator := operators.FindReverse(function)
	switch {
	case function == operators.LogicalNot && given == "(string)":
		return `! needs true or false, not a string; write a test such as user == "", or put the comparison in brackets: !(user in pilot)`
	case function == operators.Conditional:
		return "?: needs a condition and then two values of one type, not " + given
	case !isOperator:
		return fmt.Sprintf("%s does not take %s; it takes %s", function, given, c.signatures(function))
	case function == operators.In && given == "(string, string)":
		return `in needs a list, such as ["a", "b"]; to look inside a string use contains`
	case strings.Contains(given, "null"):
		return absentFix
	case strings.Contains(given, "string") && number.MatchString(given):
		return `a string cannot be mixed with a number, and attributes are strings; quote the number ("5") or convert the attribute with int(...)`
	case given == "(string, bool)":
		return `a string cannot be mixed with a bool, and attributes are strings; quote the value ("true")`
	case given == "(string, list(string))":
		return "a string cannot be compared with a list; write `in` to test membership"
	}
	return fmt.Sprintf("the operator %s does not take %s; give it values of one type", symbol, given)
}

func (c *compiler) notBool(e ast.Expr, found string) string {
	if _, ok := c.slot(e); ok {
		return fmt.Sprintf(`%s is a string, not true or false; write %[1]s != "" to test that it is present`, e.AsIdent())
	}
	return fmt.Sprintf("a condition must be true or false, but this is of type %s; compare it with something, using == or in", found)
}

func (c *compiler) signatures(function string) string {
	var all []string
	for _, o := range c.env.cel.Functions()[function].OverloadDecls() {
		var receiver string
		var args []string
		for i, t := range o.ArgTypes() {
			if i == 0 && o.IsMemberFunction() {
				receiver = t.String() + "."
			} else {
				args = append(args, t.String())
			}
		}
		all = append(all, receiver+"("+strings.Join(args, ", ")+")")
	}
	return strings.Join(all, " or ")
}

// unknown explains a name or function that is not declared.
func (c *compiler) unknown(e ast.NavigableExpr, message string) string {
	if e.Kind() == ast.CallKind {
		return c.unknownFunction(e.AsCall().FunctionName())
	}
	if e.Kind() != ast.IdentKind {
		return message
	}
	name := e.AsIdent()
	var fixes []string
	if near := suggest.Nearest(name, append([]string{"true", "false"}, c.env.names...)); near != "" {
		fixes = append(fixes, "did you mean "+near+"?")
	}
	if standsForText(e) {
		fixes = append(fixes, fmt.Sprintf("if it is text, put it in quotes: %q", name))
	}
	if fixes == nil {
		fixes = []string{"declare it under attributes, lists or facts"}
	}
	return fmt.Sprintf("unknown name %q; %s", name, strings.Join(fixes, " "))
}

// standsForText reports whether e is where a string constant usually is.
func standsForText(e ast.NavigableExpr) bool {
	parent, ok := e.Parent()
	if !ok || parent.Kind() != ast.CallKind {
		return ok && parent.Kind() == ast.ListKind
	}
	call := parent.AsCall()
	args := call.Args()
	return (call.IsMemberFunction() || isEquality(call.FunctionName())) && len(args) > 0 && args[len(args)-1].ID() == e.ID()
}

// otherNames are functions as other languages spell them.
var otherNames = map[string]string{
	"lower": "lowerAscii", "tolower": "lowerAscii", "tolowercase": "lowerAscii",
	"upper": "upperAscii", "toupper": "upperAscii", "touppercase": "upperAscii",
	"len": "size", "length": "size", "includes": "contains", "match": "matches",
	"hasprefix": "startsWith", "hassuffix": "endsWith",
}

func (c *compiler) unknownFunction(name string) string {
	if strings.EqualFold(name, "not") {
		return notFix
	}
	known := []string{"all", "exists", "exists_one", "filter", "map"}
	for function := range c.env.cel.Functions() {
		if word.FindString(function) == function {
			known = append(known, function)
		}
	}
	near := otherNames[strings.ToLower(name)]
	if near == "" {
		near = suggest.Nearest(name, known)
	}
	switch near {
	case "":
		return fmt.Sprintf("unknown function %q; the usual ones are startsWith, endsWith, contains, matches, glob, startsWithAny and inRange", name)
	case name:
		return fmt.Sprintf(`%s takes a variable and an expression, as in pilot.%[1]s(x, x == "a")`, name)
	}
	return fmt.Sprintf("unknown function %q; did you mean %s?", name, near)
}
