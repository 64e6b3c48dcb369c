package cond

import (
	"iter"
	"strings"
)

// radix is a compressed trie that finds the keys a string starts with, in time that depends only on the string.
type radix[T any] struct {
	label    string // the bytes between the parent and this node
	values   []T
	initials string // the first byte of each child's label
	children []*radix[T]
}

func (n *radix[T]) add(key string, value T) {
	for key != "" {
		i := strings.IndexByte(n.initials, key[0])
		if i < 0 {
			i = len(n.children)
			n.initials += key[:1]
			n.children = append(n.children, &radix[T]{label: key})
		}
		child, shared := n.children[i], 0
		for shared < min(len(key), len(child.label)) && key[shared] == child.label[shared] {
			shared++
		}
		if shared < len(child.label) {
			child.label = child.label[shared:]
			child = &radix[T]{label: key[:shared], initials: child.label[:1], children: []*radix[T]{child}}
			n.children[i] = child
		}
		n, key = child, key[shared:]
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
			i := strings.IndexByte(at.initials, rest[0])
			if i < 0 {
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
		total = max(total, child.heaviest(weight))
	}
	for _, v := range n.values {
		total += weight(v)
	}
	return total
}
