package cond

import (
	"slices"
	"strings"

	"cel.dev/cel-go/common/operators"
)

// Expr is a compiled condition. It is immutable. A nil *Expr is always true.
type Expr struct {
	eval     evaluator // root.eval, one load nearer
	number   counter   // in place of eval and root, from CompileInt
	source   string
	root     *node
	reads    []int
	facts    []*fact // those it names itself
	literals map[int][]string
}

type evaluator = func(*Frame) (bool, error)

// node is a part of a condition: logic over parts, a fact, or a leaf.
type node struct {
	eval  evaluator // false whenever it fails
	guard *guard

	operator string // &&, || or ! as cel-go names them
	parts    []*node
	fact     *fact
	text     string // of a leaf
	// interpreted marks the only kind of leaf that can fail.
	interpreted bool
	// matcher is set if the leaf is no more than that test of the value in slot.
	matcher *matcher
	slot    int
}

// Eval reports whether the condition holds. With an error the result is false.
func (x *Expr) Eval(f *Frame) (bool, error) {
	if x == nil {
		return true, nil
	}
	return x.eval(f)
}

// String returns the source, or "" for nil.
func (x *Expr) String() string {
	if x == nil {
		return ""
	}
	return x.source
}

// Reads returns the sorted slots of the attributes that the condition reads, itself or through facts.
func (x *Expr) Reads() []int {
	if x == nil {
		return nil
	}
	return slices.Clone(x.reads)
}

// Literals returns, sorted, the constants that the condition or its facts compare with an attribute
// by ==, != or `in` an inline list; or `in` a named one, if the attribute has a Spelling.
func (x *Expr) Literals(slot int) []string {
	if x == nil {
		return nil
	}
	var found []string
	seen := map[*fact]bool{}
	for queue := []*Expr{x}; len(queue) > 0; queue = queue[1:] {
		found = append(found, queue[0].literals[slot]...)
		for _, ft := range queue[0].facts {
			if !seen[ft] {
				seen[ft] = true
				queue = append(queue, ft.expr)
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// Why names the smallest parts that decided the result, through facts, such as `user != "" is false`.
// It prints no attribute values.
func (x *Expr) Why(f *Frame) string {
	if x == nil {
		return "there is no condition"
	}
	var reasons []string
	seen := map[any]bool{}
	var explain func(n *node, where string)
	explain = func(n *node, where string) {
		switch {
		case n.fact != nil:
			if !seen[n.fact] {
				seen[n.fact] = true
				explain(n.fact.expr.root, " (in fact "+n.fact.name+")")
			}
		case n.parts != nil:
			for _, part := range n.deciders(f) {
				explain(part, where)
			}
		case !seen[n.text]:
			seen[n.text] = true
			reasons = append(reasons, n.text+" "+n.verdict(f)+where)
		}
	}
	explain(x.root, "")
	return strings.Join(reasons, " and ")
}

const isTrue, isFalse, fails = "is true", "is false", "fails"

func (n *node) verdict(f *Frame) string {
	switch holds, err := n.eval(f); {
	case err != nil:
		return fails
	case holds:
		return isTrue
	}
	return isFalse
}

// deciders returns the one part that settles n by itself, or else all of them.
func (n *node) deciders(f *Frame) []*node {
	verdict := n.verdict(f)
	if verdict == fails || verdict == isFalse && n.operator == operators.LogicalAnd || verdict == isTrue && n.operator == operators.LogicalOr {
		i := slices.IndexFunc(n.parts, func(part *node) bool { return part.verdict(f) == verdict })
		return n.parts[i : i+1]
	}
	return n.parts
}
