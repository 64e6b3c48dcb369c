package cond

import (
	"slices"
	"strings"
)

// Up to this many conditions, evaluating them all is quicker than a look-up.
const tinySet = 4

// Index finds the conditions that may hold for a request. It is immutable.
type Index struct {
	always  []int32 // positions with no guard
	tables  []*table
	buckets int // in all tables' segments
	// diagram takes the place of the above if exact is set.
	diagram *step
	exact   bool
}

// table holds the positions that one attribute guards, by key.
type table struct {
	slot     int
	equal    map[string][]int32
	prefixes *radix[int32]
	segments map[string]*bucket
}

type bucket struct {
	id        int
	positions []int32
}

// NewIndex indexes exprs by position. A nil entry is always true.
func NewIndex(exprs []*Expr) *Index {
	guards := make([]*guard, len(exprs))
	for i, x := range exprs {
		if x != nil {
			guards[i] = x.root.guard
		}
	}
	ix := indexGuards(guards)
	// Guards have done little if they leave conditions to be evaluated always, or need a path split.
	if ix.buckets > 0 || slices.ContainsFunc(ix.always, func(i int32) bool { return exprs[i] != nil }) {
		if first, ok := draw(exprs); ok {
			return &Index{diagram: first, exact: true}
		}
	}
	return ix
}

func indexGuards(guards []*guard) *Index {
	uses := map[key]int{}
	for _, g := range guards {
		if g != nil {
			g.count(uses)
		}
	}
	ix := &Index{}
	for i, g := range guards {
		if g == nil || len(guards) <= tinySet {
			ix.always = append(ix.always, int32(i))
			continue
		}
		keys, _ := g.choose(uses)
		for _, k := range keys {
			ix.add(k, int32(i))
		}
	}
	return ix
}

// Exact reports whether every candidate holds, so that it needs no Eval.
func (ix *Index) Exact() bool { return ix.exact }

func (ix *Index) add(k key, position int32) {
	i := slices.IndexFunc(ix.tables, func(t *table) bool { return t.slot == k.slot })
	if i < 0 {
		i = len(ix.tables)
		ix.tables = append(ix.tables, &table{slot: k.slot, equal: map[string][]int32{}, segments: map[string]*bucket{}})
	}
	switch t := ix.tables[i]; k.kind {
	case isEqual:
		t.equal[k.text] = append(t.equal[k.text], position)
	case hasPrefix:
		if t.prefixes == nil {
			t.prefixes = &radix[int32]{}
		}
		t.prefixes.add(k.text, position)
	case hasSegment:
		if t.segments[k.text] == nil {
			t.segments[k.text] = &bucket{id: ix.buckets}
			ix.buckets++
		}
		b := t.segments[k.text]
		b.positions = append(b.positions, position)
	}
}

// Candidates appends to into, ascending and without repeats, a superset of the positions
// whose Eval is true or an error.
func (ix *Index) Candidates(f *Frame, into []int32) []int32 {
	if ix.exact {
		return ix.diagram.walk(f, into)
	}
	start := len(into)
	for _, t := range ix.tables {
		value := f.Values[t.slot]
		if f.lowerPath != "" && t.slot == f.pathSlot {
			value = f.lowerPath
		}
		if len(t.equal) > 0 {
			into = append(into, t.equal[value]...)
		}
		if t.prefixes != nil {
			for positions := range t.prefixes.along(value) {
				into = append(into, positions...)
			}
		}
		if len(t.segments) > 0 {
			into = ix.appendSegments(f, t, value, into)
		}
	}
	if found := into[start:]; len(found) > 1 {
		slices.Sort(found)
		into = into[:start+len(slices.Compact(found))]
	}
	return merge(into, start, ix.always)
}

// appendSegments takes each bucket once, so that a path which repeats a segment cannot multiply the work.
func (ix *Index) appendSegments(f *Frame, t *table, value string, into []int32) []int32 {
	f.visited = resize(f.visited, ix.buckets)
	f.lookup++
	for segment := range strings.SplitSeq(value, "/") {
		if segment == "" {
			continue
		}
		if b := t.segments[segment]; b != nil && f.visited[b.id] != f.lookup {
			f.visited[b.id] = f.lookup
			into = append(into, b.positions...)
		}
	}
	return into
}

// merge adds the ascending positions of more to those of into[start:], in place, from the back.
func merge(into []int32, start int, more []int32) []int32 {
	i := len(into) - 1
	if into = append(into, more...); i < start {
		return into
	}
	for j, to := len(more)-1, len(into)-1; j >= 0; to-- {
		if i >= start && into[i] > more[j] {
			into[to] = into[i]
			i--
		} else {
			into[to] = more[j]
			j--
		}
	}
	return into
}
