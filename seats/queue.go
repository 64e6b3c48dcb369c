package seats

import "math/bits"

// flow is the requests of one key in one level.
type flow struct {
	key            uint64
	seats, waiting int
	waiters        list[ticket]
	inRank         link[flow]
}

// queue holds a level's flows. No operation's cost depends on how many there are.
type queue struct {
	flows map[uint64]*flow
	// keyless is the flow of key 0 while there is one, which saves a lookup.
	keyless  *flow
	spare    []*flow
	waiting  int
	arrivals list[ticket]
	// ranks[n] has the waiting flows that hold n seats, in turn. Ranked marks those that are not empty.
	ranks  []list[flow]
	ranked []uint64
	// longest had the most waiters when it last grew. It may be nil.
	longest *flow
}

func (q *queue) active() int {
	if q.keyless != nil {
		return len(q.flows) + 1
	}
	return len(q.flows)
}

func (q *queue) find(key uint64) *flow {
	f := q.keyless
	if key != 0 {
		f = q.flows[key]
	}
	if f != nil {
		return f
	}
	if n := len(q.spare) - 1; n >= 0 {
		f, q.spare = q.spare[n], q.spare[:n]
	} else {
		f = new(flow)
		f.inRank.item = f
	}
	if f.key = key; key == 0 {
		q.keyless = f
	} else {
		q.flows[key] = f
	}
	return f
}

// forget drops f if it has no requests left.
func (q *queue) forget(f *flow) {
	if f.seats > 0 || f.waiting > 0 {
		return
	}
	if f.key == 0 {
		q.keyless = nil
	} else {
		delete(q.flows, f.key)
	}
	if len(q.spare) < maxSpare {
		q.spare = append(q.spare, f)
	}
}

func (q *queue) push(t *ticket) {
	f := t.flow
	q.arrivals.push(&t.inLevel)
	f.waiters.push(&t.inFlow)
	q.waiting++
	if f.waiting++; f.waiting == 1 {
		q.rank(f)
	}
	if q.longest == nil || f.waiting >= q.longest.waiting {
		q.longest = f
	}
}

func (q *queue) remove(t *ticket) {
	f := t.flow
	q.arrivals.remove(&t.inLevel)
	f.waiters.remove(&t.inFlow)
	q.waiting--
	if f.waiting--; f.waiting == 0 {
		q.unrank(f)
		if q.longest == f {
			q.longest = nil
		}
	}
}

// resize changes the seats that f holds, and sends it to the back of its new rank.
func (q *queue) resize(f *flow, by int) {
	if f.waiting == 0 {
		f.seats += by
		return
	}
	q.unrank(f)
	f.seats += by
	q.rank(f)
}

func (q *queue) rank(f *flow) {
	for f.seats >= len(q.ranks) {
		q.ranks, q.ranked = append(q.ranks, make([]list[flow], 64)...), append(q.ranked, 0)
	}
	q.ranks[f.seats].push(&f.inRank)
	q.ranked[f.seats/64] |= 1 << (f.seats % 64)
}

func (q *queue) unrank(f *flow) {
	rank := &q.ranks[f.seats]
	if rank.remove(&f.inRank); rank.head == nil {
		q.ranked[f.seats/64] &^= 1 << (f.seats % 64)
	}
}

// next is a waiter of the flow that holds the fewest seats. The queue must not be empty.
func (q *queue) next(newest bool) *ticket {
	word := 0
	for q.ranked[word] == 0 {
		word++
	}
	f := q.ranks[64*word+bits.TrailingZeros64(q.ranked[word])].front()
	if newest {
		return f.waiters.tail.item
	}
	return f.waiters.front()
}

// victim is the waiter to refuse for want of room: the oldest of the longest flow.
func (q *queue) victim() *ticket {
	oldest := q.arrivals.front()
	if q.longest != nil && q.longest.waiting > oldest.flow.waiting {
		return q.longest.waiters.front()
	}
	return oldest
}

// list links items through their own memory, so that queuing allocates nothing.
type list[T any] struct{ head, tail *link[T] }

type link[T any] struct {
	prev, next *link[T]
	item       *T
}

func (l *list[T]) front() *T { return l.head.item }

func (l *list[T]) push(n *link[T]) {
	if n.prev = l.tail; l.tail == nil {
		l.head = n
	} else {
		l.tail.next = n
	}
	l.tail = n
}

func (l *list[T]) remove(n *link[T]) {
	if n.prev == nil {
		l.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next = nil, nil
}
