package cond

import (
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/parser"
)

// lower turns a checked bool expression into closures.
func (c *compiler) lower(e ast.Expr) *node {
	if e.Kind() == ast.IdentKind {
		ft := c.env.facts[e.AsIdent()]
		if ft != nil {
			return &node{fact: ft, eval: ft.eval, guard: ft.expr.root.guard}
		}
	}
	switch operator := e.AsCall().FunctionName(); operator {
	case operators.LogicalAnd, operators.LogicalOr:
		return c.lowerChain(e, operator)
	case operators.LogicalNot:
		part := c.lower(e.AsCall().Args()[0])
		return &node{operator: operator, parts: []*node{part}, eval: func(f *Frame) (bool, error) {
			holds, err := part.eval(f)
			return !holds && err == nil, err
		}}
	}
	n := &node{text: c.text(e)}
	if t := c.tests[e.ID()]; t != nil && t.ranges == nil {
		if slot, ok := c.slot(t.subject); ok {
			n.matcher, n.slot = t.matcher, slot
		}
	}
	if n.eval, n.guard = c.lowerLeaf(e); n.eval == nil {
		n.eval, n.interpreted = interpret[bool](c, e, n.text), true
	}
	return n
}

// text writes a part of the source out again.
func (c *compiler) text(e ast.Expr) string {
	text, err := parser.Unparse(e, c.tree.SourceInfo(), parser.WrapOnOperators())
	if err != nil {
		return c.expr.source
	}
	return text
}

// lowerChain follows CEL: a part that settles the chain wins over an error in any other, in whatever order.
func (c *compiler) lowerChain(e ast.Expr, operator string) *node {
	n := &node{operator: operator}
	var evals []evaluator
	var guards []*guard
	for _, term := range flatten(e, operator) {
		part := c.lower(term)
		n.parts, evals, guards = append(n.parts, part), append(evals, part.eval), append(guards, part.guard)
	}
	settles := operator == operators.LogicalOr
	if settles {
		n.guard = anyOf(guards)
	} else {
		n.guard = allOf(guards)
	}
	n.eval = func(f *Frame) (bool, error) {
		var failure error
		for _, eval := range evals {
			switch holds, err := eval(f); {
			case err == nil && holds == settles:
				return settles, nil
			case failure == nil:
				failure = err
			}
		}
		return !settles && failure == nil, failure
	}
	return n
}

// lowerLeaf returns a nil evaluator for what only the interpreter can run.
func (c *compiler) lowerLeaf(e ast.Expr) (evaluator, *guard) {
	if value, ok := e.AsLiteral().(types.Bool); ok {
		return func(*Frame) (bool, error) { return bool(value), nil }, nil
	}
	if t := c.tests[e.ID()]; t != nil {
		slot, ok := c.slot(t.subject)
		if !ok {
			return nil, nil
		}
		match, ranges := t.match, t.ranges
		if ranges != nil && slot == c.env.ip {
			return func(f *Frame) (bool, error) { return ranges.Contains(f.Addr), nil }, nil
		}
		anyCase, g := t.anyCase, t.guardOn(slot)
		if anyCase == nil {
			return func(f *Frame) (bool, error) { return match(f.Values[slot]), nil }, g
		}
		if anyCase.lowered != anyCase.exact {
			g = anyOf([]*guard{g, anyCase.lowered.guardOn(slot)})
		}
		return func(f *Frame) (bool, error) {
			if f.lowerPath != "" {
				return anyCase.match(f.Values[slot], f.lowerPath), nil
			}
			return match(f.Values[slot]), nil
		}, g
	}
	if call := e.AsCall(); isEquality(call.FunctionName()) {
		left, leftOK := c.slot(call.Args()[0])
		right, rightOK := c.slot(call.Args()[1])
		if equal := call.FunctionName() == operators.Equals; leftOK && rightOK {
			return func(f *Frame) (bool, error) { return (f.Values[left] == f.Values[right]) == equal, nil }, nil
		}
	}
	return nil, nil
}
