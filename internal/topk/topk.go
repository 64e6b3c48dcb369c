// Package topk finds the most frequent keys of a stream in fixed memory.
//
// It is Filtered Space-Saving (Homem and Carvalho, 2010): a table of the
// leading keys, behind a row of shared counters that a newcomer must climb
// before it displaces one. A flood of keys seen once therefore seldom touches the table.
package topk

import (
	"cmp"
	"container/heap"
	"slices"
)

// cellsPerKey sizes the shared counters. More of them make errors smaller.
const cellsPerKey = 8

// Entry is a key and its count, which is from Count to Count+Error.
type Entry[K any] struct {
	Key   K      `json:"key"`
	Count uint64 `json:"count"`
	Error uint64 `json:"error,omitempty"`
}

// Sketch holds every key that has more than 1/capacity of the total, and counts
// exactly until it has seen more than capacity keys. K is what a key is shown as.
// It is not safe for concurrent use.
type Sketch[K any] struct {
	capacity int
	byHash   map[uint64]*slot[K]
	least    slots[K]
	// cells bound the counts of the keys that are not held. They are made when the table fills.
	cells []uint64
}

type slot[K any] struct {
	Entry[K]
	hash  uint64
	index int
}

func (s *slot[K]) most() uint64 { return s.Count + s.Error }

// New returns a sketch that holds at most capacity keys, which is at least 1.
func New[K any](capacity int) *Sketch[K] {
	return &Sketch[K]{capacity: capacity, byHash: map[uint64]*slot[K]{}}
}

// Add counts n for the key with a well-mixed hash. It calls key only when the
// key enters the table, and keeps the result.
func (s *Sketch[K]) Add(hash, n uint64, key func() K) {
	if held := s.byHash[hash]; held != nil {
		held.Count += n
		heap.Fix(&s.least, held.index)
		return
	}
	if len(s.least) < s.capacity {
		s.byHash[hash] = &slot[K]{Entry: Entry[K]{Key: key(), Count: n}, hash: hash}
		heap.Push(&s.least, s.byHash[hash])
		return
	}
	cell, weakest := s.cell(hash), s.least[0]
	before := *cell
	if before+n <= weakest.most() {
		*cell += n
		return
	}
	*s.cell(weakest.hash) = weakest.most()
	delete(s.byHash, weakest.hash)
	weakest.Entry, weakest.hash, s.byHash[hash] = Entry[K]{key(), n, before}, hash, weakest
	heap.Fix(&s.least, 0)
}

func (s *Sketch[K]) cell(hash uint64) *uint64 {
	if s.cells == nil {
		s.cells = make([]uint64, cellsPerKey*s.capacity)
	}
	return &s.cells[hash%uint64(len(s.cells))]
}

// Top returns up to n keys, by falling Count.
func (s *Sketch[K]) Top(n int) []Entry[K] {
	sorted := slices.SortedFunc(slices.Values(s.least), func(a, b *slot[K]) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.hash, b.hash))
	})
	top := make([]Entry[K], min(n, len(sorted)))
	for i := range top {
		top[i] = sorted[i].Entry
	}
	return top
}

// slots is a heap with the smallest possible count first.
type slots[K any] []*slot[K]

func (h slots[K]) Len() int           { return len(h) }
func (h slots[K]) Less(i, j int) bool { return h[i].most() < h[j].most() }

func (h slots[K]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *slots[K]) Push(x any) {
	s := x.(*slot[K])
	s.index, *h = len(*h), append(*h, s)
}

func (h *slots[K]) Pop() any { panic("topk: keys are replaced, never removed") }
