package memory

import (
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// task carries one operation from being judged to being applied, under its shard's lock.
type task struct {
	shard   *shard
	slot    *slot   // nil if the key has none
	found   *slot   // what the probe for the key returned
	log     *hitLog // nil unless the slot has one
	set     *set    // likewise
	member  uint64
	left    int64 // what remains of a counter now
	key     key
	held    bool // the set has the member
	cramped bool // applying the operation would take more memory
}

// judge fills in op's Result as if op were not going to be applied.
func (t *task) judge(op *store.Op, now quota.Time) {
	var state quota.State
	if s := t.found; s.expiry == 0 {
		t.cramped = spends(op)
	} else if t.slot = s; s.expired(now) {
		t.shard.vacate(s)
	} else {
		state = s.state()
	}
	if !op.Kind.OnCounter() {
		if op.Kind.OnSet() {
			t.judgeSet(op, now)
		} else {
			t.judgeMarker(op, now)
		}
		return
	}
	q, at := op.Quota, now
	if op.At > now && op.Kind != store.Refund {
		at = op.At
	}
	switch {
	case q.Algorithm == quota.SlidingLog:
		state = t.viewLog(op, at)
	case at > now:
		state = q.Book(state, at)
	default:
		state = q.Advance(state, now)
	}
	t.left = q.Remaining(state, at)
	if judgeCounter(op, state, at, t.left); at > now {
		t.left = q.Remaining(state, now)
	}
}

// apply carries out op, if it proceeds, and completes its Result.
func (t *task) apply(op *store.Op, now quota.Time, raised store.Flags) {
	op.Applied = op.Proceeds(raised) && !op.Degraded
	switch {
	case t.slot == nil:
	case op.Applied && spends(op):
		state := op.State.Spend(op.Cost)
		if t.log != nil {
			state = t.log.charge(op, now)
		}
		t.shard.write(t.slot, op, state, t.left-op.Cost)
	case op.Kind.OnSet():
		t.applyToSet(op, now)
	case op.Kind.OnMarker():
		t.applyToMarker(op, now)
	case t.slot.expiry == vacated:
		t.shard.vacate(t.slot) // gives back what was reserved in vain
	case op.Applied && op.Kind == store.Reset:
		t.shard.forget(t.slot)
		if op.State = (quota.State{}); op.Quota.Algorithm != quota.SlidingLog {
			op.State = op.Quota.Advance(op.State, op.Now)
		}
	case op.Applied && op.Kind == store.Refund:
		t.refund(op, now)
	case op.Now == now:
		t.shard.observe(t.slot, op, t.left)
	}
}

func (t *task) refund(op *store.Op, now quota.Time) {
	var state quota.State
	if t.log != nil {
		state = t.log.refund(op)
	} else {
		state = op.Quota.Refund(op.State, now, op.Cost, op.At)
	}
	// Writing a state that did not change could open a window.
	if state != op.State {
		t.shard.write(t.slot, op, state, op.Quota.Remaining(state, now))
	}
}
