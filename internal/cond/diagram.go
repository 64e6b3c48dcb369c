package cond

import (
	"encoding/binary"

	"cel.dev/cel-go/common/operators"
)

const (
	// maxTests is about the longest way through a diagram. Past that, looking up guards is quicker.
	maxTests = 32
	// visitsEach bounds the work of drawing a diagram, for each of its conditions.
	visitsEach = 5_000
	// maxDrawn bounds those conditions.
	maxDrawn = 64
	// dear is the weight past which a test waits until the lighter ones beside it have failed to settle the matter.
	dear = 4
)

// step is a node of a decision diagram, which works out a set of conditions together
// and makes no test twice. One without a test says that a position holds. Nil is the end.
type step struct {
	test evaluator
	// match, if set, is the same test of the value in slot where letter case counts, one call nearer.
	match    func(string) bool
	slot     int
	yes, no  *step
	position int32
}

// walk appends the positions that hold, in ascending order.
func (s *step) walk(f *Frame, into []int32) []int32 {
	for exact := f.lowerPath == ""; s != nil; {
		holds := true
		switch {
		case s.match != nil && exact:
			holds = s.match(f.Values[s.slot])
		case s.test != nil:
			holds, _ = s.test(f)
		default:
			into = append(into, s.position)
		}
		if holds {
			s = s.yes
		} else {
			s = s.no
		}
	}
	return into
}

// draft is a diagram being drawn.
type draft struct {
	exprs []*Expr
	// known holds the outcomes of the tests on the way to the step in hand.
	known map[*node]bool
	ids   map[*node]uint64
	// steps lets ways meet again where the same is left to be worked out.
	steps  map[string]*step
	left   []byte
	budget int // negative once the drawing is given up
}

// draw fails if a condition needs the interpreter, and so may fail, or if the diagram would be large.
func draw(exprs []*Expr) (first *step, ok bool) {
	if len(exprs) > maxDrawn {
		return nil, false
	}
	d := &draft{exprs: exprs, known: map[*node]bool{}, ids: map[*node]uint64{}, steps: map[string]*step{}, budget: visitsEach * len(exprs)}
	first = d.from(0)
	return first, d.budget >= 0
}

// from returns the step that works out the conditions from position on.
func (d *draft) from(position int) *step {
	if len(d.known) > maxTests {
		d.budget = -1
	}
	if position == len(d.exprs) || d.budget < 0 {
		return nil
	}
	d.left = d.left[:0]
	holds, test := d.note(d.exprs[position])
	if test == nil && !holds {
		return d.from(position + 1)
	}
	for _, x := range d.exprs[position+1:] {
		d.note(x)
	}
	if s := d.steps[string(d.left)]; s != nil {
		return s
	}
	s := &step{position: int32(position)}
	d.steps[string(d.left)] = s
	if test == nil {
		s.yes = d.from(position + 1)
		return s
	}
	if s.test = test.eval; test.matcher != nil {
		s.match, s.slot = test.matcher.match, test.slot
	}
	d.known[test] = true
	s.yes = d.from(position)
	d.known[test] = false
	s.no = d.from(position)
	delete(d.known, test)
	return s
}

// The marks in draft.left. Higher numbers stand for tests.
const (
	markFalse = iota
	markTrue
	markNot
	markAnd
	markOr
	markEnd
	firstID
)

// note is reduce for a whole condition, and leaves a mark for one that is settled.
func (d *draft) note(x *Expr) (holds bool, test *node) {
	if holds = true; x != nil {
		holds, test = d.reduce(x.root)
	}
	if test == nil && holds {
		d.left = append(d.left, markTrue)
	} else if test == nil {
		d.left = append(d.left, markFalse)
	}
	return holds, test
}

// reduce returns n's value if the known tests settle it. Otherwise it returns
// the test to make next, and appends to d.left what remains of n.
func (d *draft) reduce(n *node) (holds bool, test *node) {
	if d.budget--; d.budget < 0 || n.interpreted {
		d.budget = -1
		return false, nil
	}
	switch {
	case n.fact != nil:
		return d.reduce(n.fact.expr.root)
	case n.parts != nil:
		return d.reduceParts(n)
	}
	if holds, known := d.known[n]; known {
		return holds, nil
	}
	if d.ids[n] == 0 {
		d.ids[n] = firstID + uint64(len(d.ids))
	}
	d.left = binary.AppendUvarint(d.left, d.ids[n])
	return false, n
}

func (d *draft) reduceParts(n *node) (holds bool, test *node) {
	start, mark := len(d.left), byte(markAnd)
	switch n.operator {
	case operators.LogicalOr:
		mark = markOr
	case operators.LogicalNot:
		mark = markNot
	}
	d.left = append(d.left, mark)
	settles := mark == markOr
	holds = !settles
	for _, part := range n.parts {
		value, next := d.reduce(part)
		if next == nil && value == settles {
			holds, test = settles, nil
			break
		}
		if test == nil || next != nil && test.isDear() && !next.isDear() {
			test = next
		}
	}
	if d.left = append(d.left, markEnd); test == nil {
		d.left = d.left[:start]
	}
	return holds != (mark == markNot), test
}

func (n *node) isDear() bool { return n.matcher != nil && n.matcher.weight > dear }
