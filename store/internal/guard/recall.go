package guard

import (
	"hash/maphash"
	"slices"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	// freshFor is how long a sighting answers for the backend, and so how long it
	// can outlive a refund or reset made on another node.
	freshFor = second
	// recheckAfter is the age at which one caller goes to the backend while the
	// others are still answered, so that they do not all go when it lapses.
	recheckAfter = freshFor * 3 / 4
	// recheckEvery does the same by count, for calls with several keys: other
	// nodes may be spending those that have room.
	recheckEvery = 500
)

// isPureRefusal reports whether the judged ops change nothing, and admit nothing,
// by their counters alone. Sets and markers are not remembered.
func isPureRefusal(ops []store.Op) bool {
	var raised store.Flags
	for i := range ops {
		if op := &ops[i]; !op.Fits && op.Kind.OnCounter() {
			raised |= op.Veto
		}
	}
	for i := range ops {
		op := &ops[i]
		moot := op.Unless&raised != 0 || (op.Kind == store.Peek || op.Kind == store.Probe) && op.Veto != 0 && op.Veto&^raised == 0
		if op.Degraded || !moot && (op.Fits || op.Kind == store.Force || !op.Kind.OnCounter()) {
			return false
		}
	}
	return true
}

// rides reports whether op, on a set or a marker, leaves no trace in a call that its counters refuse.
func rides(op *store.Op) bool {
	return op.Kind == store.Acquire || op.Kind == store.Probe || op.Kind == store.Issue
}

// recalled is a copy of a key's sighting.
type recalled struct {
	name name
	sighting
}

// recall answers ops, if all of their keys were seen lately and show a pure refusal.
// The time is now on this node's clock, and shared on the backend's.
func (m *sightings) recall(ops []store.Op, now, shared quota.Time) bool {
	if m.size.Load() == 0 {
		return false
	}
	var few [4]recalled
	seen, recheck := few[:0], false
	for i := range ops {
		op := &ops[i]
		if rides(op) {
			seen = append(seen, recalled{})
			continue
		}
		if op.Kind > store.Peek || op.At != 0 {
			return false
		}
		n := m.nameOf(op)
		m.visit(n, false, func(e *sighting) {
			age := now - e.sent
			if age < 0 || age >= freshFor || e.void || e.basis != basisOf(op) {
				return
			}
			if e.recalls++; !e.rechecking && (age >= recheckAfter || len(ops) > 1 && e.recalls > recheckEvery) {
				e.rechecking, recheck = true, true
			}
			seen = append(seen, recalled{n, *e})
		})
		if len(seen) == i {
			return false
		}
	}
	signature := sign(ops, seen)
	for i := range ops {
		if op := &ops[i]; rides(op) {
			op.Result = store.Result{Now: shared, Fits: true}
			if op.Kind.OnSet() {
				op.State = untouched(op.Quota, shared)
			}
			continue
		}
		e := &seen[i]
		if e.claimant == signature {
			e.state = e.claimed
		}
		known, sure := e.judge(&ops[i], now)
		if !known {
			return false
		}
		recheck = recheck || !sure
	}
	if !isPureRefusal(ops) {
		m.claim(ops, seen, signature)
		return false
	}
	return !recheck
}

// judge fills in op's Result. The backend's time is known only to within a round
// trip. The verdict takes the latest it can be, so that nothing is refused for too
// long, and Now is the earliest, so that no wait is too short.
func (e *sighting) judge(op *store.Op, now quota.Time) (known, sure bool) {
	age, latest := now-e.sent, e.latest(now)
	state, known := e.project(op, latest)
	op.Result = store.Result{State: state, Now: e.earliest(now), Fits: op.Quota.Fits(state, latest, op.Cost)}
	// Room that others are spending is trusted for half the time that it should last.
	spare := op.Quota.Remaining(state, latest) - max(op.Cost, 1)
	return known, !op.Fits || e.pace == 0 || float64(age) < float64(spare)*e.pace/2
}

var signatureSeed = maphash.MakeSeed()

// sign returns a number, never 0, that is the same for calls that ask the same.
func sign(ops []store.Op, seen []recalled) uint64 {
	var sum uint64
	for i := range ops {
		op := &ops[i]
		sum += maphash.Comparable(signatureSeed, [...]uint64{
			seen[i].name[0], uint64(op.Kind), uint64(op.Cost), uint64(op.Quota.Capacity()), uint64(op.Veto)<<32 | uint64(op.Unless),
		})
	}
	return sum | 1
}

// claim notes what a call on its way to the backend is expected to spend, or a
// flood would follow it there for every unit that a bucket regains. Only identical
// calls heed a claim: if the first is refused after all, so would they be.
func (m *sightings) claim(ops []store.Op, seen []recalled, signature uint64) {
	if slices.ContainsFunc(ops, func(op store.Op) bool { return op.Kind.OnSet() }) {
		return // a set may refuse the first call and admit the next
	}
	raised := store.Raised(ops)
	for i := range ops {
		op := &ops[i]
		if rides(op) || !op.Proceeds(raised) || op.Quota.Algorithm == quota.SlidingLog {
			continue
		}
		m.visit(seen[i].name, false, func(e *sighting) {
			if e.version == seen[i].version {
				e.claimant, e.claimed = signature, op.State.Spend(op.Cost)
			}
		})
	}
}
