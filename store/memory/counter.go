package memory

import (
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// judgeCounter fills in op's Result from the key's state at an instant, of which so much is left.
func judgeCounter(op *store.Op, state quota.State, at quota.Time, left int64) {
	op.State, op.Now, op.Granted, op.Applied, op.Degraded, op.Unasked = state, at, 0, false, false, false
	op.Fits = op.Kind > store.Peek || left > 0 && op.Cost <= left
}

func spends(op *store.Op) bool { return op.Kind <= store.Force && op.Cost > 0 }

// write gives s and op the state that op has led to, in which so much is left, if anything.
func (sh *shard) write(s *slot, op *store.Op, state quota.State, left int64) {
	if op.State = state; s.word&hasBlob == 0 {
		s.setState(state)
	}
	s.setFill(fillOf(left, op.Quota.Capacity()))
	if until := op.Quota.Expires(state); s.word&unsaved == 0 || !s.lasts(until) {
		sh.keep(s, until)
	}
}

// observe leaves the state alone, but holds it as long and as firmly as op's
// limit asks, which may be lower than the one it was charged under.
func (sh *shard) observe(s *slot, op *store.Op, left int64) {
	q := op.Quota
	if q.Used(op.State, op.Now) == 0 {
		return
	}
	fill, until := s.fill(), q.Expires(op.State)
	if !op.Fits {
		fill = fillOf(left, q.Capacity())
	}
	if fill != s.fill() || !s.lasts(until) {
		s.setFill(fill)
		sh.keep(s, until)
	}
}

// fillOf is the fill of a key that has so much left of its capacity.
func fillOf(left, capacity int64) uint8 {
	if left <= 0 {
		return atLimit
	}
	return max(uint8(uint64(capacity-left)*atLimit/uint64(capacity)), 1)
}
