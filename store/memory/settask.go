package memory

import (
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

func (t *task) judgeSet(op *store.Op, now quota.Time) {
	s := &noSet
	if t.set, _ = t.shard.blobOf(t.slot).(*set); t.set != nil {
		s = t.set
		s.dropLapsed(now)
	}
	op.Result = store.Result{Now: now}
	used := s.used(op, t.member)
	op.State = s.state(op, used)
	_, t.held = s.holders.get(t.member)
	switch op.Kind {
	case store.Renew, store.Release:
		op.Fits = t.held
		return
	case store.Grant:
		op.Fits = true
	default:
		op.Fits = t.held || used < op.Quota.Limit && s.holders.len() < quota.MaxMembers
	}
	// A holder can have a node that another has left. A waiter needs others.
	reuses := op.Kind != store.Queue && s.holders.free != 0
	t.cramped = !t.held && op.Kind != store.Probe && !reuses && s.nodes()+mostAdded > s.room
}

// setGrowth is the bytes that growSet takes from the shard, and whether the commons can spare the rest.
func (t *task) setGrowth() (bytes int64, spare bool) {
	if t.set == nil {
		return setBytes(mostAdded), true
	}
	own, common := splitBlob(setBytes(t.set.ample()))
	oldOwn, oldCommon := splitBlob(t.set.bytes())
	c := t.shard.commons
	return own - oldOwn, common == oldCommon || c.sets.Load()+common-oldCommon <= c.mostSets
}

func (t *task) growSet() {
	if t.shard.dropBlob(t.slot); t.set == nil {
		t.set = newSet()
	}
	t.set.room = t.set.ample()
	t.shard.setBlob(t.slot, t.set)
}

func (t *task) applyToSet(op *store.Op, now quota.Time) {
	s, q, changed := t.set, op.Quota, false
	switch {
	case s == nil:
		return
	case op.Kind == store.Queue:
		// The member's place may be about to go, so the waiters ahead of it are counted first.
		ahead := s.used(op, t.member) - s.sum
		changed = t.change(op, now)
		op.State = s.state(op, s.sum+ahead)
	case op.Applied && t.change(op, now):
		changed, op.State = true, s.state(op, s.used(op, t.member))
	}
	holders, waiting := s.holders.len(), s.line.len()
	var fill uint8
	if holders+waiting > 0 {
		if fill = atLimit; q.Algorithm != quota.Leases {
			fill = fillOf(q.Remaining(op.State, now), q.Capacity())
		}
	}
	if changed {
		s.noteChanged(t.member)
	}
	if changed || fill != t.slot.fill() || t.slot.expiry == vacated {
		t.slot.setFill(fill)
		t.shard.keep(t.slot, max(s.holders.last, s.lapses.last, now))
	}
	if int(s.room) > 4*(holders+2*waiting)+fewNodes {
		t.shard.dropBlob(t.slot)
		s.compact()
		s.room = s.ample()
		t.shard.setBlob(t.slot, s)
	}
}

// change carries out an applied operation, or finds a Queue its place in line. It reports whether that changed the set.
func (t *task) change(op *store.Op, now quota.Time) bool {
	s, q := t.set, op.Quota
	if !op.Applied {
		_, placed := s.line.get(t.member)
		waits := !t.held && (placed || !op.Degraded && s.line.len() < quota.MaxMembers)
		if waits {
			s.wait(t.member, s.arrival(op, t.member).at, now+store.Patience.Microseconds())
		}
		return waits
	}
	waited := s.line.root != 0 && s.leave(t.member)
	if op.Kind == store.Release {
		s.release(t.member)
		return waited || t.held
	}
	var old entry
	if t.held {
		old, _ = s.holders.get(t.member)
	}
	own := entry{member: t.member, at: now + q.Period.Microseconds(), weight: 1}
	switch op.Kind {
	case store.Grant:
		if !t.held && s.holders.len() >= quota.MaxMembers {
			return waited
		}
		op.Granted = min(op.Cost, max(q.Limit-(s.sum-old.weight), 0))
		own.weight, s.weighted = op.Granted, true
	case store.Renew:
		own.weight = old.weight
	}
	if q.Algorithm == quota.FixedWindow {
		if own.at = s.holders.last; own.at == 0 {
			own.at = q.WindowEnd(now)
		}
	}
	if own == old {
		return waited
	}
	s.hold(own)
	return true
}
