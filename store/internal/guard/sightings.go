package guard

import (
	"sync"
	"sync/atomic"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	sightingShards = 64
	// maxSightings, at some 200 bytes each, bounds the keys that are remembered.
	maxSightings = 1 << 16
	// evictionSample is how many keys are compared to choose one to forget.
	evictionSample = 8
)

// sightings holds what the backend last said of the keys that are spent, and of
// the keys that were refused along with them, to this node or in a notice.
type sightings struct {
	backend Backend
	outbox  outbox
	size    atomic.Int64
	// version counts updates, to tell which calls were in flight during one.
	version atomic.Uint64
	shards  [sightingShards]struct {
		sync.Mutex
		keys map[name]*sighting
	}
}

type sighting struct {
	sight
	// keep is until when it is remembered, on this node's clock.
	keep    quota.Time
	basis   int64
	version uint64
	told    told
	// pace is the microseconds in which others lately spent a unit, or 0 if they have not.
	pace float64

	// claimed is the state once the calls in flight whose signature is claimant have landed.
	claimant uint64
	claimed  quota.State

	recalls int32
	// rechecking says that a call has been sent to bring the sighting up to date.
	rechecking bool
	// void says that state is no longer the backend's word.
	void bool
}

// basisOf is the part of an operation that its Result.State depends on.
func basisOf(op *store.Op) int64 {
	switch op.Quota.Algorithm {
	case quota.TokenBucket:
		return op.Quota.Limit
	case quota.SlidingLog:
		return op.Quota.Limit - max(op.Cost, 1)
	default:
		return 0
	}
}

// project is the key's state at a later instant, if nobody has spent since, and
// whether that can be told. A log's Used may include hits that have lapsed.
func (e *sighting) project(op *store.Op, at quota.Time) (quota.State, bool) {
	q, s := op.Quota, e.state
	if q.Algorithm != quota.SlidingLog {
		return q.Advance(s, at), true
	}
	switch room, period := basisOf(op), q.Period.Microseconds(); {
	case at >= s.Time+period:
		return quota.State{}, true
	case room < 0 || s.Used <= room:
		return quota.State{Time: s.Time, Used: s.Used}, true
	default:
		return s, room <= e.basis && at < s.Part+period
	}
}

func (m *sightings) nameOf(op *store.Op) name { return FleetName(m.backend.Secret(), op) }

// visit calls f, under a lock, with the key's sighting. It reports whether there is one.
func (m *sightings) visit(n name, create bool, f func(*sighting)) bool {
	shard := &m.shards[n[0]%sightingShards]
	shard.Lock()
	defer shard.Unlock()
	e := shard.keys[n]
	if e == nil {
		if !create {
			return false
		}
		if shard.keys == nil {
			shard.keys = map[name]*sighting{}
		}
		if len(shard.keys) < maxSightings/sightingShards {
			e = new(sighting)
			m.size.Add(1)
		} else {
			e = evict(shard.keys)
		}
		shard.keys[n] = e
	}
	f(e)
	return true
}

// evict removes, of a few keys, the one that would be forgotten first, and returns its room.
func evict(keys map[name]*sighting) *sighting {
	var first name
	var room *sighting
	sampled := 0
	for n, e := range keys {
		if room == nil || e.keep < room.keep {
			first, room = n, e
		}
		if sampled++; sampled == evictionSample {
			break
		}
	}
	delete(keys, first)
	*room = sighting{}
	return room
}

func (m *sightings) sweep(now quota.Time) {
	for i := range m.shards {
		shard := &m.shards[i]
		shard.Lock()
		for n, e := range shard.keys {
			if e.keep <= now {
				delete(shard.keys, n)
				m.size.Add(-1)
			}
		}
		shard.Unlock()
	}
}

// observe takes in the results of a call that began at the given version.
func (m *sightings) observe(ops []store.Op, trip roundTrip, version uint64) {
	refusal := isPureRefusal(ops)
	for i := range ops {
		op := &ops[i]
		if !op.Kind.OnCounter() {
			continue
		}
		wanted := !op.Degraded && (refusal || isSpent(op))
		freed := !op.Degraded && frees(op)
		if !wanted && !freed && m.size.Load() == 0 {
			continue
		}
		n := m.nameOf(op)
		seen := m.visit(n, wanted, func(e *sighting) {
			e.claimant = 0
			overtaken := e.version > version && (op.Now < e.at || op.Now == e.at && op.State.Used < e.state.Used)
			switch {
			case op.Degraded, overtaken && op.Kind.Judged():
			case op.Kind.Judged() && op.At >= op.Now:
				e.forget() // a booking tells of another time
			default:
				m.tell(e, n, op)
				e.update(op, trip, refusal)
				e.version = m.version.Add(1)
			}
		})
		if freed && !seen {
			m.tell(new(sighting), n, op)
		}
	}
}

func (e *sighting) forget() { *e = sighting{void: true, told: e.told} }

func isSpent(op *store.Op) bool {
	return (!op.Fits || !op.Quota.Fits(op.State, op.Now, op.Cost)) && op.Quota.Used(op.State, op.Now) > 0
}

func (e *sighting) update(op *store.Op, trip roundTrip, refusal bool) {
	q := op.Quota
	next := sighting{sight: sight{op.State, op.Now, trip}, basis: basisOf(op), keep: trip.got + freshFor, told: e.told}
	if op.State == q.Advance(quota.State{}, op.Now) {
		next.state = quota.State{} // the window that a charge would have opened
	}
	if isSpent(op) {
		next.keep += max(q.Expires(op.State)-op.Now, 0)
	} else if !refusal {
		next.keep = min(next.keep, e.keep)
	}
	if e.told.used > 0 { // a reset must find what there is to take back
		next.keep = max(next.keep, trip.got+e.told.until-op.Now)
	}
	if expected, ok := e.project(op, op.Now); ok && e.at != 0 {
		others := q.Used(op.State, op.Now) - q.Used(expected, op.Now)
		if op.Applied {
			others -= op.Cost
		}
		if elapsed := float64(max(op.Now-e.at, 1)); others > 0 {
			next.pace = elapsed / float64(others)
		} else if e.pace > 0 && e.pace < float64(freshFor) {
			next.pace = e.pace + elapsed
		}
	}
	*e = next
}

// refusal returns the key's state at the backend's time at, if op is known not to fit in it.
func (m *sightings) refusal(op *store.Op, at quota.Time) (state quota.State, refused bool) {
	m.visit(m.nameOf(op), false, func(e *sighting) {
		e.claimant = 0
		state, refused = e.project(op, at)
		refused = refused && !op.Quota.Fits(state, at, op.Cost)
	})
	return state, refused
}

// amend applies to the key's sighting, if it has one, an operation that was
// carried out without the backend. A spent bucket then refills no faster than it would have.
func (m *sightings) amend(op *store.Op) {
	m.visit(m.nameOf(op), false, func(e *sighting) {
		q := op.Quota
		switch e.void = true; {
		case op.Kind == store.Reset, op.Kind == store.Refund && q.Algorithm == quota.SlidingLog:
			e.forget()
		case op.Kind == store.Refund:
			e.state = q.Refund(q.Advance(e.state, op.Now), op.Now, op.Cost, op.At)
		case q.Algorithm != quota.SlidingLog:
			e.state = q.Advance(e.state, op.Now).Spend(op.Cost)
		}
	})
}
