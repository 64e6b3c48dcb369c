package memory

import (
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// task carries one operation from being judged to being applied, under its shard's lock.
type task struct {
	key    key
	shard  *shard
	slot   *slot      // nil if the key has none
	log    *quota.Log // nil unless the slot has one
	set    *set       // likewise
	member uint64
	held   bool // the set has the member
	housed bool // the slot is all that the key needs
}

// judge fills in op's Result as if op were not going to be applied.
func (t *task) judge(op *store.Op, now quota.Time) {
	var state quota.State
	if t.slot = t.shard.find(t.key); t.slot != nil {
		if t.slot.expired(now) {
			t.shard.vacate(t.slot)
		}
		state = t.slot.state()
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
		if l, ok := t.shard.blobs[t.key].(*hitLog); ok {
			t.log = &l.Log
			state = q.View(t.log, at, op.Cost)
		}
	case at > now:
		state = q.Book(state, at)
	default:
		state, t.housed = q.Advance(state, now), t.slot != nil
	}
	op.State, op.Now, op.Granted, op.Applied, op.Degraded = state, at, 0, false, false
	op.Fits = op.Kind > store.Peek || q.Fits(state, at, op.Cost)
}

func spends(op *store.Op) bool { return op.Kind <= store.Force && op.Cost > 0 }

// lacksRoom reports whether applying op would take more memory.
func (t *task) lacksRoom(op *store.Op) bool { return !t.housed && t.needsMore(op) }

// needsMore is apart from lacksRoom so that the compiler inlines the test above.
func (t *task) needsMore(op *store.Op) bool {
	switch {
	case op.Kind.OnSet():
		return t.setLacksRoom(op)
	case op.Kind.OnMarker():
		return t.slot == nil && op.Kind == store.Issue
	case op.Quota.Algorithm == quota.SlidingLog:
		return spends(op) && (t.log == nil || len(t.log.Hits) == cap(t.log.Hits))
	}
	return t.slot == nil && spends(op)
}

// writes reports whether op will, under the raised flags. A Queue that is held back takes a place in line.
func writes(op *store.Op, raised store.Flags) bool {
	return op.Proceeds(raised) || op.Kind == store.Queue
}

// pin keeps the slot from being dropped, though not from moving, until unpin.
func (t *task) pin() {
	if t.slot != nil {
		t.slot.word |= pinned
	}
}

func (t *task) unpin() {
	if t.slot != nil {
		t.slot = t.shard.find(t.key)
		t.slot.word &^= pinned
	}
}

// reserve gets the room that a pinned task lacks, or degrades op.
func (t *task) reserve(op *store.Op, now quota.Time) {
	sh, keys, bytes := t.shard, 0, int64(0)
	if t.slot == nil {
		keys = 1
	}
	old, spare := t.log, true
	switch {
	case op.Kind.OnMarker():
	case op.Kind.OnSet():
		bytes, spare = t.setGrowth()
	case old != nil:
		bytes = logBytes(roomFor(len(old.Hits))) - sh.blobs[t.key].bytes()
	case op.Quota.Algorithm == quota.SlidingLog:
		old, bytes = &quota.Log{}, logBytes(roomFor(0))
	}
	if !spare || !sh.makeRoom(keys, bytes, now) {
		sh.noRoom++
		op.Degraded, op.Fits = true, op.Fits && (!op.Kind.Judged() || !op.Posture.Refuses())
		return
	}
	if t.slot = sh.find(t.key); t.slot == nil {
		t.slot = sh.add(t.key)
		t.pin()
	}
	if op.Kind.OnSet() {
		t.growSet()
	} else if old != nil {
		l := copyLog(old)
		sh.setBlob(t.slot, l)
		t.log = &l.Log
	}
}

// apply carries out op, if it proceeds, and completes its Result.
func (t *task) apply(op *store.Op, now quota.Time, raised store.Flags) {
	op.Applied = op.Proceeds(raised) && !op.Degraded
	switch {
	case t.slot == nil:
	case op.Applied && spends(op):
		if t.log != nil {
			op.Quota.Record(t.log, now, op.Now, op.Cost)
		}
		t.write(op, op.State.Spend(op.Cost), now)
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
	default:
		t.observe(op, now)
	}
}

func (t *task) refund(op *store.Op, now quota.Time) {
	if t.log != nil {
		t.log.Refund(op.Cost, op.At)
		t.write(op, op.State, now)
		return
	}
	// Writing a state that did not change could open a window.
	if state := op.Quota.Refund(op.State, now, op.Cost, op.At); state != op.State {
		t.write(op, state, now)
	}
}

// write stores state, or for a sliding log takes note of what the log now holds.
func (t *task) write(op *store.Op, state quota.State, now quota.Time) {
	q := op.Quota
	if t.log != nil {
		state = q.View(t.log, op.Now, op.Cost)
	} else {
		t.slot.setState(state)
	}
	op.State = state
	t.slot.setFill(fillOf(q, state, now))
	t.shard.keep(t.slot, expiryAfter(q.Expires(state)))
}

// observe leaves the state alone, but holds it as long and as firmly as op's
// limit asks, which may be lower than the one it was charged under.
func (t *task) observe(op *store.Op, now quota.Time) {
	q, s := op.Quota, t.slot
	if op.Now != now || q.Used(op.State, now) == 0 {
		return
	}
	fill, expiry := s.fill(), expiryAfter(q.Expires(op.State))
	if !op.Fits {
		fill = fillOf(q, op.State, now)
	}
	if fill != s.fill() || expiry > s.expiry {
		s.setFill(fill)
		t.shard.keep(s, expiry)
	}
}

func fillOf(q *quota.Quota, state quota.State, now quota.Time) uint8 {
	left, capacity := q.Remaining(state, now), q.Capacity()
	if left == 0 {
		return atLimit
	}
	return max(uint8(uint64(capacity-left)*atLimit/uint64(capacity)), 1)
}
