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
	// anyCase is set for a test of the path, unless letter case always counts.
	anyCase *caseTest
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
	subject := args[position]
	against, isPath := c.spelledFor(function, subject, c.constants(args[1-position])), c.isPath(subject)
	m, err := c.matcher(function, subject, against)
	t := &test{matcher: m, subject: subject, position: position}
	if err == nil && m != nil && isPath && c.env.caseTests != nil {
		t.anyCase, err = c.prepareAnyCase(e, subject, against)
	}
	if err != nil {
		c.fail(against.expr, "%v", err)
		c.errs[len(c.errs)-1].InList, _ = errors.AsType[*ListError](err)
	} else if m != nil {
		c.tests[e.ID()] = t
		c.noteLiterals(function, subject, against)
		if isPath {
			c.env.noteSpelled(m.guard)
		}
	}
}

// matcher returns nil for a call that is left to the interpreter.
func (c *compiler) matcher(function string, subject ast.Expr, against constants) (*matcher, error) {
	slot, isAttribute := c.slot(subject)
	isIP := isAttribute && slot == c.env.ip
	isString := c.tree.GetType(subject.ID()).Kind() == types.StringKind
	isPath := c.isPath(subject)
	lists := against.lists

	switch function {
	case operators.Equals, operators.NotEquals:
		if !against.isText || !isString {
			return nil, nil
		}
		if isIP && against.text != "" {
			return addressMatcher(against.text, function == operators.Equals)
		}
		return textMatcher(function, against.text, false)
	case overloads.StartsWith, overloads.EndsWith, overloads.Contains, overloads.Matches:
		if isPath && function == overloads.StartsWith && against.text != "" && !strings.HasPrefix(against.text, "/") {
			return nil, fmt.Errorf("a path starts with a slash, so this never holds; write %q", "/"+against.text)
		}
		if against.isText {
			return textMatcher(function, against.text, isPath)
		}
		if function == overloads.Matches {
			return nil, errors.New(`matches needs a constant pattern in quotes; join several with |, as in "a|b"`)
		}
	case operators.In:
		if lists == nil || !isString {
			// Comparing as text would silently miss ranges and other spellings of an address.
			if isIP && against.expr.AsCall().FunctionName() != "split" {
				return nil, errors.New("`ip in` needs a named list or a list of constants; compare ip with another attribute by ==")
			}
			return nil, nil
		}
		if isIP {
			function = inRange
		}
		return prepareLists(function, lists)
	case glob, startsWithAny, inRange:
		if against.isText {
			lists = []*list{newList("", []string{against.text})}
		} else if lists == nil {
			return nil, fmt.Errorf("%s needs a constant in quotes, a list of constants or a named list", function)
		}
		if isPath && function == startsWithAny {
			function = pathPrefixes
		}
		return prepareLists(function, lists)
	}
	return nil, nil
}

// noteLiterals keeps what Expr.Literals returns.
func (c *compiler) noteLiterals(function string, subject ast.Expr, against constants) {
	slot, ok := c.slot(subject)
	if !ok {
		return
	}
	_, normalised := c.env.spellings[slot]
	if c.expr.literals == nil {
		c.expr.literals = map[int][]string{}
	}
	if isEquality(function) {
		c.expr.literals[slot] = append(c.expr.literals[slot], against.text)
	}
	for _, l := range against.lists {
		if function == operators.In && (l.name == "" || normalised) {
			c.expr.literals[slot] = append(c.expr.literals[slot], l.values...)
		}
	}
}
