package cond

import (
	"slices"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

// The limits that docs/conditions.md states. Costs are in cel-go's units, about one per operation.
const (
	maxSource  = 16 << 10 // bytes
	maxNesting = 32

	longestValue = 64 << 10
	maxWorstCost = 5_000_000 // estimated with every attribute at longestValue

	// A condition that would pass maxRunCost on ordinary requests would fail on all of them, so it is refused too.
	ordinaryValue = 256
	maxRunCost    = 250_000
)

// checkLoops refuses, before the type checker sees them, the loops that multiply work. A chain of
// .map(x, {x: x}) doubles the size of its type at each step, and one of .map(x, [x, x]) that of its value.
func (c *compiler) checkLoops() {
	for _, e := range ast.MatchDescendants(ast.NavigateAST(c.tree), ast.KindMatcher(ast.ComprehensionKind)) {
		loop := e.AsComprehension()
		if c.env.declares(loop.IterVar()) {
			c.fail(e, "the loop variable %q hides an attribute, list or fact; give it another name", loop.IterVar())
		}
		for _, inner := range ast.MatchDescendants(ast.NavigateExpr(c.tree, loop.LoopStep()), ast.AllMatcher()) {
			if inner.Kind() == ast.ComprehensionKind {
				c.fail(inner, "a loop inside a loop costs too much; test the inner list with `in`, startsWithAny or glob")
				return
			}
			if copies(inner, loop.IterVar()) > 1 {
				c.fail(inner, "a list or map in a loop may hold the loop variable only once; test each use separately, joined by ||")
				return
			}
		}
	}
}

// copies counts the entries of a list or map literal that are made from the variable.
func copies(literal ast.NavigableExpr, variable string) int {
	if literal.Kind() != ast.ListKind && literal.Kind() != ast.MapKind {
		return 0
	}
	n := 0
	for _, entry := range literal.Children() {
		n += min(1, len(ast.MatchDescendants(entry, func(e ast.NavigableExpr) bool { return e.AsIdent() == variable })))
	}
	return n
}

func (c *compiler) checkCost(checked *cel.Ast) {
	bySubject := make(map[int64]*test, len(c.tests))
	for _, t := range c.tests {
		bySubject[t.subject.ID()] = t
	}
	for _, limit := range []struct{ size, cost uint64 }{{longestValue, maxWorstCost}, {ordinaryValue, maxRunCost}} {
		estimate, err := c.env.cel.EstimateCost(checked, estimator{c.env, bySubject, limit.size})
		switch {
		case err != nil:
			c.fail(c.tree.Expr(), "the condition's cost cannot be estimated (%v); simplify it", err)
			return
		case estimate.Max <= maxRunCost:
			return
		case estimate.Max > limit.cost:
			c.fail(c.tree.Expr(), "the condition may cost %d steps on attributes of %d bytes and the limit is %d; "+
				"replace loops with `in`, startsWithAny or glob, and shorten patterns", estimate.Max, limit.size, limit.cost)
			return
		}
	}
}

// estimator tells cel-go the sizes of the variables, and what prepared tests cost.
type estimator struct {
	env       *Env
	bySubject map[int64]*test
	valueSize uint64
}

func (s estimator) EstimateSize(n cost.AstNode) *cost.SizeEstimate {
	path := n.Path()
	if len(path) == 0 {
		return nil
	}
	if l := s.env.lists[path[0]]; l != nil {
		size := cost.RangedSizeEstimate(0, l.longest)
		if len(path) == 1 {
			size = cost.ListSizeEstimate(cost.FixedSizeEstimate(uint64(len(l.values))), size)
		}
		return &size
	}
	if _, ok := s.env.slots[path[0]]; ok {
		return &cost.SizeEstimate{Max: s.valueSize}
	}
	return nil
}

func (s estimator) EstimateCallCost(function, _ string, target *cost.AstNode, args []cost.AstNode) *cost.CallEstimate {
	// cel-go takes the text of a number to be of any length.
	if function == overloads.TypeConvertString && !slices.Contains([]types.Kind{types.StringKind, types.BytesKind, types.DynKind}, args[0].Type().Kind()) {
		const longestScalar = 40
		return cost.NewCallEstimate(cost.FixedCostEstimate(1), &cost.SizeEstimate{Max: longestScalar})
	}
	if target != nil {
		args = []cost.AstNode{*target}
	}
	for _, arg := range args {
		if t := s.bySubject[arg.Expr().ID()]; t != nil {
			return cost.NewCallEstimate(cost.RangedCostEstimate(1, t.cost(cost.EstimateSize(s, arg).Max)), nil)
		}
	}
	return nil
}

// cost is what the test costs on a subject of size bytes, on the scale of cel-go's price for a regular expression.
func (m *matcher) cost(size uint64) uint64 { return 1 + cost.SafeMultiply(size, m.weight)/40 }
