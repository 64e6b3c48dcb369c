package memory

import (
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// A marker is a slot whose time is when it lapses. Its fill is 0, below any counter's.

func (t *task) judgeMarker(op *store.Op, now quota.Time) {
	op.Result = store.Result{Now: now, Fits: op.Kind == store.Issue || t.slot != nil && now < t.slot.time}
	t.cramped = t.slot == nil && op.Kind == store.Issue
}

func (t *task) applyToMarker(op *store.Op, now quota.Time) {
	switch {
	case !op.Applied:
	case op.Kind == store.Redeem:
		t.shard.forget(t.slot)
	default:
		t.slot.time = now + op.Quota.Period.Microseconds()
		t.shard.keep(t.slot, t.slot.time)
	}
}

// tidy frees the slot of a redeemed marker, whose key will not come again. Slots move, so it follows every apply of the call.
func (t *task) tidy(op *store.Op) {
	if op.Kind == store.Redeem && op.Applied {
		t.shard.removeVacated(t.key)
	}
}
