package cond

import (
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
)

// constants is the operand that a test holds its subject against: text, lists, or neither.
type constants struct {
	expr   ast.Expr
	text   string
	isText bool
	lists  []*list
}

func (c *compiler) constants(e ast.Expr) constants {
	k := constants{expr: e, lists: c.constantLists(e)}
	k.text, k.isText = constant(e)
	return k
}

// respelled returns what change, which the name stands for, makes of each constant.
func (k constants) respelled(name string, change func(string) string) (_ constants, changed bool) {
	other := k
	other.text, other.lists = change(k.text), slices.Clone(k.lists)
	for i, l := range k.lists {
		other.lists[i] = l.respelled(name, change)
	}
	return other, other.text != k.text || !slices.Equal(other.lists, k.lists)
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

// constantLists resolves a named list, a list of string constants, or several joined by +. It is nil for anything else.
func (c *compiler) constantLists(e ast.Expr) []*list {
	var lists []*list
	for _, term := range flatten(e, operators.Add) {
		if term.Kind() == ast.IdentKind && c.env.lists[term.AsIdent()] != nil {
			lists = append(lists, c.env.lists[term.AsIdent()])
			continue
		}
		if term.Kind() != ast.ListKind {
			return nil
		}
		var values []string
		for _, element := range term.AsList().Elements() {
			value, ok := constant(element)
			if !ok {
				return nil
			}
			values = append(values, value)
		}
		lists = append(lists, newList("", values))
	}
	return lists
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
