package cond

import (
	"cmp"
	"slices"
)

// maxGuardKeys bounds what one condition adds to an index, however large its lists or tangled its facts.
const maxGuardKeys = 512

type keyKind uint8

const (
	isEqual keyKind = iota
	hasPrefix
	hasSegment // between slashes
)

// key is a test of one attribute that an index can look up.
type key struct {
	slot int
	kind keyKind
	text string
}

// guard is a necessary condition: when it is false, what it guards is false and does not fail.
// It is a tree of keys, in which each node needs all of its parts or any one. A nil guard is always true.
type guard struct {
	keys  []key // any one
	parts []*guard
	all   bool
	size  int // keys in the tree
}

// keyGuard holds if the test does for any of texts. Its slot is set later, by on.
func keyGuard(kind keyKind, texts ...string) *guard {
	if len(texts) > maxGuardKeys || kind == hasPrefix && slices.Contains(texts, "") {
		return nil
	}
	g := &guard{size: max(len(texts), 1)}
	for _, text := range texts {
		g.keys = append(g.keys, key{kind: kind, text: text})
	}
	return g
}

// on returns g as a guard of the attribute in slot.
func (g *guard) on(slot int) *guard {
	if g == nil {
		return nil
	}
	bound := &guard{all: g.all, size: g.size}
	for _, k := range g.keys {
		bound.keys = append(bound.keys, key{slot, k.kind, k.text})
	}
	for _, part := range g.parts {
		bound.parts = append(bound.parts, part.on(slot))
	}
	return bound
}

func anyOf(parts []*guard) *guard {
	g := &guard{parts: parts, size: 1}
	for _, part := range parts {
		if part == nil || g.size+part.size > maxGuardKeys+1 {
			return nil
		}
		g.size += part.size
	}
	return g
}

// allOf keeps the smallest parts that fit: any subset of them is still necessary.
func allOf(parts []*guard) *guard {
	parts = slices.DeleteFunc(parts, func(part *guard) bool { return part == nil })
	slices.SortStableFunc(parts, func(a, b *guard) int { return cmp.Compare(a.size, b.size) })
	g := &guard{all: true}
	for _, part := range parts {
		if g.parts == nil || g.size+part.size <= maxGuardKeys {
			g.parts, g.size = append(g.parts, part), g.size+part.size
		}
	}
	switch len(g.parts) {
	case 0:
		return nil
	case 1:
		return g.parts[0]
	}
	return g
}

func (g *guard) count(uses map[key]int) {
	for _, k := range g.keys {
		uses[k]++
	}
	for _, part := range g.parts {
		part.count(uses)
	}
}

// choose returns keys of which one is true whenever g is. Where all parts are needed it takes the one whose
// keys the fewest conditions share, since that one tells them apart. The score is lower for a better choice.
func (g *guard) choose(uses map[key]int) (keys []key, score int) {
	for _, k := range g.keys {
		keys, score = append(keys, k), score+2*uses[k]
		if k.kind == hasSegment {
			score += 3 // the dearest to look up
		}
	}
	for i, part := range g.parts {
		switch partKeys, partScore := part.choose(uses); {
		case !g.all:
			keys, score = append(keys, partKeys...), score+partScore
		case i == 0 || partScore < score:
			keys, score = partKeys, partScore
		}
	}
	return keys, score
}
