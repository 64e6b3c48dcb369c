package cond

import (
	"iter"
	"strings"
)

// radix is a compressed trie that finds the keys a string starts with, in time that depends only on the string.
type radix[T any] struct {
	label    string // the bytes between the parent and this node
	values   []T
	lowest   int
	children []*radix[T] // by the first byte of the label, counted from lowest; may have gaps
}

// child returns the place of the child whose label starts with b, making room for it.
func (n *radix[T]) child(b byte) **radix[T] {
	switch i := int(b) - n.lowest; {
	case n.children == nil:
		n.lowest, n.children = int(b), make([]*radix[T], 1)
	case i < 0:
		n.lowest, n.children = int(b), append(make([]*radix[T], -i), n.children...)
	case i >= len(n.children):
		n.children = append(n.children, make([]*radix[T], i+1-len(n.children))...)
	}
	return &n.children[int(b)-n.lowest]
}

func (n *radix[T]) add(key string, value T) {
	for key != "" {
		place := n.child(key[0])
		if *place == nil {
			*place = &radix[T]{label: key}
		}
		old, shared := *place, 0
		for shared < min(len(key), len(old.label)) && key[shared] == old.label[shared] {
			shared++
		}
		if shared < len(old.label) {
			old.label = old.label[shared:]
			*place = &radix[T]{label: key[:shared]}
			*(*place).child(old.label[0]) = old
		}
		n, key = *place, key[shared:]
	}
	n.values = append(n.values, value)
}

// along yields the values of each key that s starts with.
func (n *radix[T]) along(s string) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for at, rest := n, s; ; {
			if len(at.values) > 0 && !yield(at.values) || rest == "" {
				return
			}
			i := uint(int(rest[0]) - at.lowest)
			if i >= uint(len(at.children)) || at.children[i] == nil {
				return
			}
			at = at.children[i]
			if len(at.label) > 1 && !strings.HasPrefix(rest, at.label) {
				return
			}
			rest = rest[len(at.label):]
		}
	}
}

// heaviest returns the greatest total weight of the values along any one string.
func (n *radix[T]) heaviest(weight func(T) uint64) uint64 {
	var total uint64
	for _, child := range n.children {
		if child != nil {
			total = max(total, child.heaviest(weight))
		}
	}
	for _, v := range n.values {
		total += weight(v)
	}
	return total
}
