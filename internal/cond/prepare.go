package cond

import (
	"errors"
	"fmt"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

const glob, startsWithAny, inRange = "glob", "startsWithAny", "inRange"

// helperDeclarations have no bindings, because every call of a helper becomes a prepared test.
func helperDeclarations() []cel.EnvOption {
	var options []cel.EnvOption
	for _, name := range []string{glob, startsWithAny, inRange} {
		options = append(options, cel.Function(name,
			cel.MemberOverload(name+"_string", []*cel.Type{cel.StringType, cel.StringType}, cel.BoolType),
			cel.MemberOverload(name+"_list", []*cel.Type{cel.StringType, cel.ListType(cel.StringType)}, cel.BoolType)))
	}
	return options
}

// test is a call that holds a string, its subject, against constants that are prepared at compile time.
// Closures and the interpreter run the same tests.
type test struct {
	*matcher
	subject  ast.Expr
	position int // of the subject among the call's operands
}

func isEquality(function string) bool {
	return function == operators.Equals || function == operators.NotEquals
}

func operands(call ast.CallExpr) []ast.Expr {
	if call.IsMemberFunction() {
		return append([]ast.Expr{call.Target()}, call.Args()...)
	}
	return call.Args()
}

// prepare records the call e as a test, if it is one.
func (c *compiler) prepare(e ast.Expr) {
	function, args := e.AsCall().FunctionName(), operands(e.AsCall())
	if len(args) != 2 {
		return
	}
	position := 0
	if _, reversed := constant(args[0]); reversed && isEquality(function) {
		position = 1
	}
	subject, against := args[position], args[1-position]
	m, err := c.matcher(function, subject, against)
	if err != nil {
		c.fail(against, "%v", err)
		c.errs[len(c.errs)-1].InList, _ = errors.AsType[*ListError](err)
	} else if m != nil {
		c.tests[e.ID()] = &test{matcher: m, subject: subject, position: position}
		if c.isPath(subject) {
			c.env.noteSpelled(m.guard)
		}
	}
}

// matcher returns nil for a call that is left to the interpreter.
func (c *compiler) matcher(function string, subject, against ast.Expr) (*matcher, error) {
	slot, isAttribute := c.slot(subject)
	isIP := isAttribute && slot == c.env.ip
	isString := c.tree.GetType(subject.ID()).Kind() == types.StringKind
	text, isText := constant(against)
	isPath := c.isPath(subject)
	if isPath && (isEquality(function) || function == overloads.EndsWith) {
		text = withoutSlash(text)
	}

	switch function {
	case operators.Equals, operators.NotEquals:
		if !isText || !isString {
			return nil, nil
		}
		c.noteLiterals(subject, text)
		if isIP && text != "" {
			return addressMatcher(text, function == operators.Equals)
		}
		return equalMatcher(text, function == operators.Equals), nil
	case overloads.StartsWith, overloads.EndsWith, overloads.Contains:
		if !isText {
			return nil, nil
		}
		m := substringMatcher(function, text)
		if isPath {
			m = orDirectory(m, function, text)
		}
		return m, nil
	case overloads.Matches:
		if !isText {
			return nil, errors.New(`matches needs a constant pattern in quotes; join several with |, as in "a|b"`)
		}
		m, err := regexpMatcher(text)
		if isPath && err == nil {
			m = orDirectory(m, function, text)
		}
		return m, err
	case operators.In:
		lists, ok := c.constantLists(against)
		if !ok || !isString {
			// Comparing as text would silently miss ranges and other spellings of an address.
			if isIP && against.AsCall().FunctionName() != "split" {
				return nil, errors.New("`ip in` needs a named list or a list of constants; compare ip with another attribute by ==")
			}
			return nil, nil
		}
		for i, l := range lists {
			if isPath {
				l = l.asPaths()
				lists[i] = l
			}
			if l.name == "" {
				c.noteLiterals(subject, l.values...)
			} else if fold := c.env.folds[slot]; isAttribute && fold != nil {
				lists[i] = l.foldedFor(slot, fold)
			}
		}
		if isIP {
			function = inRange
		}
		return prepareLists(function, lists)
	case glob, startsWithAny, inRange:
		lists, ok := c.constantLists(against)
		if isText {
			lists = []*list{newList("", []string{text})}
		} else if !ok {
			return nil, fmt.Errorf("%s needs a constant in quotes, a list of constants or a named list", function)
		}
		if isPath && function == startsWithAny {
			function = pathPrefixes
		} else if isPath && function == glob {
			for i, l := range lists {
				lists[i] = l.asPaths()
			}
		}
		return prepareLists(function, lists)
	}
	return nil, nil
}

func (c *compiler) noteLiterals(subject ast.Expr, values ...string) {
	if slot, ok := c.slot(subject); ok {
		if c.expr.literals == nil {
			c.expr.literals = map[int][]string{}
		}
		c.expr.literals[slot] = append(c.expr.literals[slot], values...)
	}
}

// constant returns the value of a string literal, or of several joined by +.
func constant(e ast.Expr) (string, bool) {
	var text strings.Builder
	for _, term := range flatten(e, operators.Add) {
		s, ok := term.AsLiteral().(types.String)
		if !ok {
			return "", false
		}
		text.WriteString(string(s))
	}
	return text.String(), true
}

// constantLists resolves a named list, a list of string constants, or several joined by +.
func (c *compiler) constantLists(e ast.Expr) ([]*list, bool) {
	var lists []*list
	for _, term := range flatten(e, operators.Add) {
		if term.Kind() == ast.IdentKind && c.env.lists[term.AsIdent()] != nil {
			lists = append(lists, c.env.lists[term.AsIdent()])
			continue
		}
		if term.Kind() != ast.ListKind {
			return nil, false
		}
		var values []string
		for _, element := range term.AsList().Elements() {
			value, ok := constant(element)
			if !ok {
				return nil, false
			}
			values = append(values, value)
		}
		lists = append(lists, newList("", values))
	}
	return lists, true
}

// flatten returns the terms of a chain of one operator.
func flatten(e ast.Expr, operator string) []ast.Expr {
	if e.Kind() != ast.CallKind || e.AsCall().FunctionName() != operator {
		return []ast.Expr{e}
	}
	var terms []ast.Expr
	for _, arg := range e.AsCall().Args() {
		terms = append(terms, flatten(arg, operator)...)
	}
	return terms
}
