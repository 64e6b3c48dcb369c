package envoyconfig

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/weir/weir/internal/envoy/rls"
	"github.com/weir/weir/internal/yamlfile"
)

// node is one descriptor of a file.
type node struct {
	at   yamlfile.Position
	rule *Rule
	// shared, if set, stands in a counter's key for every value that matches.
	shared string

	children map[string]*choices
	// starred are the children with a * in their key, which match on "key_value".
	starred patterns
	added   int
}

// choices are the siblings that have one key.
type choices struct {
	exact    map[string]*node
	patterns patterns
	// other is the one with no value.
	other *node
}

// add makes child the last child of n, unless it has a twin, which is returned.
func (n *node) add(key, value string, child *node) (twin *node) {
	c := slot(&n.children, key)
	if value == "" {
		if c.other != nil {
			return c.other
		}
		c.other = child
	} else {
		if c.exact == nil {
			c.exact = map[string]*node{}
		}
		if twin := c.exact[value]; twin != nil {
			return twin
		}
		c.exact[value] = child
	}
	n.added++
	switch {
	case strings.Contains(key, "*"):
		n.starred.add(joined(key, value), n.added, child)
	case strings.Contains(value, "*"):
		c.patterns.add(value, n.added, child)
	}
	return nil
}

// child picks the exact value, else the first pattern that matches, else the key alone.
func (n *node) child(e *rls.Entry) *node {
	var first *pattern
	var other *node
	if c := n.children[e.Key]; c != nil {
		if exact := c.exact[e.Value]; exact != nil {
			return exact
		}
		first, other = c.patterns.first(e.Value, nil), c.other
	}
	if len(n.starred.lengths) > 0 {
		first = n.starred.first(e.Key+"_"+e.Value, first)
	}
	if first != nil {
		return first.node
	}
	return other
}

// find follows entries down from n, with no backtracking. It returns the rule at
// the last one, if any, and key with that of the entries' counter appended.
func (n *node) find(entries []rls.Entry, key []byte) (*Rule, []byte) {
	for i := range entries {
		e := entries[i]
		if n = n.child(&e); n == nil {
			return nil, key
		}
		if n.shared != "" {
			e.Value = n.shared
		}
		key = appendEntry(key, e)
	}
	return n.rule, key
}

func appendEntry(key []byte, e rls.Entry) []byte {
	key = append(binary.AppendUvarint(key, uint64(len(e.Key))), e.Key...)
	return append(binary.AppendUvarint(key, uint64(len(e.Value))), e.Value...)
}

func joined(key, value string) string {
	if value == "" {
		return key
	}
	return key + "_" + value
}

// patterns are indexed by the text before their first * and then by the text
// after their last, so that only those which agree at both ends are tried.
type patterns struct{ ends[ends[[]pattern]] }

type pattern struct {
	// middle is the text between the stars.
	middle []string
	order  int
	node   *node
}

// ends maps the starts, or the finishes, of strings.
type ends[T any] struct {
	lengths []int // ascending
	by      map[string]*T
}

func (e *ends[T]) at(end string) *T {
	if i, found := slices.BinarySearch(e.lengths, len(end)); !found {
		e.lengths = slices.Insert(e.lengths, i, len(end))
	}
	return slot(&e.by, end)
}

// slot returns the value under key, making it and the map if need be.
func slot[T any](m *map[string]*T, key string) *T {
	if *m == nil {
		*m = map[string]*T{}
	}
	if (*m)[key] == nil {
		(*m)[key] = new(T)
	}
	return (*m)[key]
}

func (p *patterns) add(text string, order int, n *node) {
	parts := strings.Split(text, "*")
	last := len(parts) - 1
	list := p.at(parts[0]).at(parts[last])
	*list = append(*list, pattern{parts[1:last], order, n})
}

// first returns the earliest of best and the patterns that match s.
func (p *patterns) first(s string, best *pattern) *pattern {
	for _, start := range p.lengths {
		if start > len(s) {
			break
		}
		tails := p.by[s[:start]]
		if tails == nil {
			continue
		}
		for _, length := range tails.lengths {
			end := len(s) - length
			if end < start {
				break
			}
			if list := tails.by[s[end:]]; list != nil {
				best = firstWithin(*list, s[start:end], best)
			}
		}
	}
	return best
}

func firstWithin(list []pattern, s string, best *pattern) *pattern {
	for i := 0; i < len(list) && (best == nil || list[i].order < best.order); i++ {
		rest, found := s, true
		for _, part := range list[i].middle {
			if _, rest, found = strings.Cut(rest, part); !found {
				break
			}
		}
		if found {
			return &list[i]
		}
	}
	return best
}
