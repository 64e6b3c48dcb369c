package guard

import (
	"cmp"
	"context"
	"slices"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// nothing is the quota of an operation that never fits.
var nothing = quota.Quota{Period: quota.MaxPeriod}

// raising returns ops and, if any on a set or a marker yields to the flags, one
// more that raises them. Unlike a counter's, they cannot be made into mere looks.
func raising(ops []store.Op, flags store.Flags) []store.Op {
	for i := range ops {
		if op := &ops[i]; !op.Kind.OnCounter() && op.Unless&flags != 0 {
			return append(ops, store.Op{Kind: store.Peek, Quota: &nothing, Key: op.Key, Veto: flags})
		}
	}
	return ops
}

// takeOverMember is takeOver for an operation on a set or a marker.
func (f *fallback) takeOverMember(op *store.Op, r *role) {
	op.Result = store.Result{State: untouched(op.Quota, f.now), Now: f.now, Fits: true, Degraded: true}
	switch op.Kind {
	case store.Acquire, store.Probe, store.Queue:
		op.Fits = op.Quota.Limit > 0 && !op.Posture.Refuses()
	case store.Renew, store.Extend:
		op.Fits = op.Posture != store.Deny // a draw at every renewal would lose all in the end
	case store.Redeem:
		op.Fits = false // until postpone, so that nothing follows a marker that nobody has seen
	default:
	}
	if op.Kind.OnMarker() {
		op.State = quota.State{}
	}
	if r.local = r.local && op.Kind.OnSet() && op.Kind != store.Grant; onLease(op) {
		r.held = f.holders.of(op, f.now)
		r.held.narrow(&r.share)
	}
}

// asks reports whether a share's verdict on op counts. It knows only the members that this node admitted.
func asks(op *store.Op) bool {
	return op.Kind.Judged() && op.Kind != store.Renew && op.Kind != store.Release
}

// finishMember books a degraded operation on a set or a marker that proceeds.
func (f *fallback) finishMember(op *store.Op, r *role) {
	switch op.Kind {
	case store.Issue:
		// A marker in two places could be redeemed twice, so one that may have arrived is not kept here.
		op.Applied = !r.unsent || f.errands.file(f.newErrand(issued, f.now, *op), f.now)
	case store.Extend:
		op.Applied = true
	case store.Acquire, store.Queue:
		f.admit(op, r)
	case store.Renew:
		op.Applied = true
		f.errands.update(f.names.errand(membership, op), f.now, func(e *errand) *errand {
			if e.isLease() {
				e.until = f.now + op.Quota.Period.Microseconds()
			}
			return e
		})
	case store.Release:
		op.Applied = true
		f.release(op)
	default:
	}
}

// admit notes a lease or a distinct value, to be added afterwards.
func (f *fallback) admit(op *store.Op, r *role) {
	e := f.newErrand(membership, f.now, *op)
	e.remote = !r.unsent
	switch e.ops[0].Kind, e.ops[0].At = store.Acquire, 0; {
	case !op.Applied: // Nobody holds it, so nobody will renew or release it.
		return
	case op.Quota.Algorithm == quota.Leases:
		e.remote = f.holders.drop(op) || e.remote // from now on the share counts it
	case !r.local || !r.unsent:
		return
	case op.Quota.Algorithm == quota.FixedWindow:
		e.until = op.State.Time - f.breaker.timeout.Microseconds()
	}
	f.errands.update(e.name, f.now, func(old *errand) *errand {
		e.remote = e.remote || old != nil && old.remote
		return e
	})
}

// release has the member taken out of the backend's set, if it can be there.
func (f *fallback) release(op *store.Op) {
	e := f.newErrand(membership, f.now, *op)
	e.ops[0].Kind, e.remote = store.Release, true
	f.holders.drop(op)
	f.errands.update(e.name, f.now, func(old *errand) *errand {
		if old.isLease() && !old.remote {
			return nil
		}
		e.chasing = op.Kind != store.Release || old != nil && (old.isLease() || old.chasing)
		return e
	})
}

// postpone keeps a settlement whose marker is out of reach, to be sent whole when
// the backend is back. The marker then lets it take effect once at most.
func (f *fallback) postpone(raised store.Flags) {
	first := slices.IndexFunc(f.ops, func(op store.Op) bool { return op.Kind == store.Redeem && op.Degraded })
	if first < 0 {
		return
	}
	redeem := &f.ops[first]
	if raised &^= redeem.Veto; redeem.Unless&raised != 0 {
		redeem.Fits = true
		return
	}
	follows := func(op *store.Op) bool {
		return op != redeem && !op.Applied && op.Unless&redeem.Veto != 0 && op.Unless&raised == 0
	}
	ops := []store.Op{*redeem}
	for i := range f.ops {
		if follows(&f.ops[i]) {
			ops = append(ops, f.ops[i])
		}
	}
	e := f.newErrand(settlement, f.now, ops...)
	kept := f.errands.update(e.name, f.now, func(old *errand) *errand {
		redeem.Fits = old == nil
		return cmp.Or(old, e)
	})
	redeem.Applied = redeem.Fits && kept
	for i := range f.ops {
		if op := &f.ops[i]; redeem.Fits && follows(op) {
			if op.Degraded = true; op.Kind == store.Release {
				f.dropLocal(op)
			}
		}
	}
}

// dropLocal forgets what this node alone knew of op's member.
func (s *Store) dropLocal(op *store.Op) {
	held, now := false, s.clock.shared()
	s.errands.update(s.names.errand(membership, op), now, func(e *errand) *errand {
		if held = e.isLease(); !held && op.Degraded {
			return e
		}
		if op.Kind == store.Release && !op.Fits && e != nil && (held && e.remote || e.chasing) {
			// It may have overtaken an Acquire that got no answer.
			e.ops[0].Kind, e.due, e.chasing = store.Release, now+handOverTime, false
			return e
		}
		return nil
	})
	if held {
		s.freeShare(op)
	}
}

func (s *Store) freeShare(op *store.Op) {
	s.local.One(&store.Op{Kind: store.Release, Tally: op.Tally, Key: op.Key, Member: op.Member, Quota: op.Quota})
}

// carryWithErrands is carry for a call that may name a lease or a marker that only this node holds.
func (s *Store) carryWithErrands(ctx context.Context, ops []store.Op, own quota.Time) {
	now := s.clock.shared()
	rest := make([]store.Op, 0, len(ops))
	markers := make([]*errand, len(ops)) // those that are here
	inFlight := false
	for i, op := range ops {
		switch op.Kind {
		case store.Redeem, store.Extend:
			s.errands.update(s.names.errand(issued, &op), now, func(e *errand) *errand {
				if e == nil || e.sending {
					inFlight = inFlight || e != nil
					return e
				}
				if markers[i] = e; op.Kind == store.Extend {
					return e
				}
				return nil
			})
		case store.Renew, store.Release:
			s.errands.update(s.names.errand(membership, &op), now, func(e *errand) *errand {
				switch {
				case !e.isLease():
				case op.Kind == store.Release:
					e.due = never // or its hand-over could follow the release
				case !s.breaker.isOpen(&op):
					op.Kind = store.Acquire
				}
				return e
			})
		default:
		}
		if markers[i] == nil {
			rest = append(rest, op)
		}
	}
	if inFlight { // the backend may not have the marker yet
		s.goAround(ctx, rest, func(op *store.Op) bool { return op.Kind.OnMarker() || s.breaker.isOpen(op) })
	} else if len(rest) > 0 {
		s.carry(ctx, rest, own)
	}
	raised := store.Raised(rest)
	for i := range ops {
		op := &ops[i]
		if markers[i] != nil {
			s.finishMarker(op, markers[i], raised, now)
			continue
		}
		if op.Result, rest = rest[0].Result, rest[1:]; op.Kind.OnSet() && !op.Degraded && (op.Applied || op.Kind == store.Renew && !op.Fits) {
			s.dropLocal(op)
		}
	}
}

// finishMarker completes a Redeem, which has taken e out, or an Extend.
func (s *Store) finishMarker(op *store.Op, e *errand, raised store.Flags, now quota.Time) {
	op.Result = store.Result{Now: now, Fits: true, Applied: op.Unless&raised == 0, Degraded: true}
	switch {
	case op.Kind == store.Redeem && !op.Applied:
		s.errands.file(e, now)
	case op.Kind == store.Extend && op.Applied:
		s.errands.update(e.name, now, func(kept *errand) *errand {
			if kept != nil && !kept.sending {
				kept.until = now + op.Quota.Period.Microseconds()
			}
			return kept
		})
	}
}
