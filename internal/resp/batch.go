package resp

import (
	"context"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// maxBatch bounds the operations of one call to a remote store.
const maxBatch = 256

// batch judges a run of CL.THROTTLE calls as if one by one, in few calls to the
// store. Each round sends one operation for every key that has calls left.
type batch struct {
	// calls never outgrows the room it was made with, since queues point into it.
	calls  []throttle
	queues []queue
	last   map[queueKey]*throttle
	ops    []store.Op
}

type queueKey struct {
	key   string
	scale scale
}

// queue is the calls on one key that have no verdict yet.
type queue struct {
	head *throttle
	// debt is what the key owed in the last round, if known.
	debt            int64
	known, degraded bool
	// merged is how many calls the operation under way stands for, and most, unless 0, how many it may.
	merged, most int
	bucket       quota.Quota
}

// add takes in the call that was last appended to calls.
func (b *batch) add() {
	t := &b.calls[len(b.calls)-1]
	if cap(b.calls) > 1 {
		key := queueKey{string(t.key), t.scale}
		before := b.last[key]
		if b.last[key] = t; before != nil {
			before.next = t
			return
		}
	}
	b.queues = append(b.queues, queue{head: t})
}

// judge gives every call its verdict.
func (b *batch) judge(ctx context.Context, s store.Store, db int) {
	for len(b.queues) > 0 {
		b.ops = b.ops[:0]
		for i := range b.queues {
			q := &b.queues[i]
			b.ops = append(b.ops, store.Op{Tally: tallies[db][q.head.scale], Key: q.head.key, Quota: &q.bucket})
			q.ask(&b.ops[i])
		}
		s.Do(ctx, b.ops)
		left := b.queues[:0]
		for i := range b.queues {
			q := &b.queues[i]
			if q.learn(&b.ops[i]); q.head != nil {
				left = append(left, *q)
			}
		}
		b.queues = left
	}
	if len(b.last) > 0 {
		clear(b.last)
	}
}

// ask makes op the queue's next step.
func (q *queue) ask(op *store.Op) {
	t := q.head
	q.bucket, q.merged = t.scale.bucket(t.capacity), 1
	switch {
	case t.cost < 0 && q.known:
		op.Kind, op.Cost = store.Refund, min(-t.cost, quota.MaxAmount)
	case t.cost <= 0 || t.neverFits():
		// A refund looks first: it is refused if it would leave the key over its limit.
		op.Kind, q.merged = store.Peek, 0
	default:
		// Charges under one capacity all fit if their sum does.
		op.Kind, op.Cost = store.Charge, t.cost
		for n := t.next; n != nil && q.merged != q.most && n.cost >= 0 && n.capacity == t.capacity && n.fits(q.debt+op.Cost); n = n.next {
			op.Cost += n.cost
			q.merged++
		}
	}
}

// learn gives a verdict to the calls that op stood for, and then to those after
// them that would write nothing. A sum that did not fit is tried again, shorter.
func (q *queue) learn(op *store.Op) {
	q.debt, q.known, q.degraded = op.State.Used, true, op.Degraded
	switch {
	case op.Kind == store.Charge && op.Fits:
		if op.Applied {
			q.debt = max(q.debt-op.Cost, 0)
		}
		q.most = 0
		for range q.merged {
			q.debt += q.head.cost
			q.settle(false)
		}
	case q.merged == 1:
		q.settle(!op.Fits)
	case op.Degraded:
		q.most = 1 // The debt does not say how many would fit.
	default:
		q.most = max(q.merged-1, 0)
	}
	for q.head != nil && (q.head.cost == 0 || !q.head.fits(q.debt)) {
		q.settle(!q.head.fits(q.debt))
	}
}

func (q *queue) settle(limited bool) {
	t := q.head
	t.limited, t.degraded, t.debt, q.head = limited, q.degraded, q.debt, t.next
}
