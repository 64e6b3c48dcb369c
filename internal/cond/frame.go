package cond

import (
	"net/netip"
	"slices"
)

// Frame is one request as conditions see it. Call Reset, fill in Values and Addr, then evaluate.
// A Frame serves one goroutine at a time, and may be reused with any Env.
type Frame struct {
	Values []string   // by slot; the slot of ip holds Addr's canonical text, or ""
	Addr   netip.Addr // the parsed ip, or zero

	// lowerPath is set by IgnoreCase.
	lowerPath string
	pathSlot  int
	caseTests []int32 // scratch for CaseMatters

	// Entries are current only if they carry the current stamp, so forgetting them all is one increment.
	request uint64
	facts   []outcome
	lookup  uint64
	visited []uint64 // by bucket of the Index being searched
}

type outcome struct {
	request uint64
	holds   bool
	err     error
}

// Reset sizes and clears the frame for e and forgets its facts. It does not allocate when the frame is reused.
func (f *Frame) Reset(e *Env) {
	if len(f.Values) != e.width || len(f.facts) != len(e.facts) {
		f.Values, f.facts = resize(f.Values, e.width), resize(f.facts, len(e.facts))
	}
	clear(f.Values)
	f.Addr, f.lowerPath, f.pathSlot = netip.Addr{}, "", e.pathSlot
	f.request++
}

// IgnoreCase makes the tests of the path ignore letter case, until Reset. Lower is the path
// in lower case, or "" to heed case again. Either way the facts are forgotten.
func (f *Frame) IgnoreCase(lower string) {
	f.lowerPath = lower
	f.request++
}

func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// eval works the fact out at most once per frame.
func (ft *fact) eval(f *Frame) (bool, error) {
	o := &f.facts[ft.slot]
	if o.request != f.request {
		o.holds, o.err = ft.expr.eval(f)
		o.request = f.request
	}
	return o.holds, o.err
}
