package guard

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	// errandBytes caps each family of errands, so that abandoned markers crowd out no settlement.
	errandBytes = 32 << 20
	// opBytes is what an errand takes for each operation, beside its key and member.
	opBytes = 320
	// handOverTime is how long other nodes may take to notice that the backend is back.
	handOverTime = 3 * second

	// never is when an errand is due that is not to be sent.
	never = math.MaxInt64
)

// family says what an errand is about. One member or marker can have an errand in each.
type family uint8

const (
	// membership is a lease taken here, a distinct value or a Release.
	membership family = iota
	// issued is a marker that this node alone holds.
	issued
	// settlement is a Redeem and what yields to it.
	settlement
	families
)

type errandName struct {
	name
	family
}

// errand is what was done to a set or a marker without the backend. Its times are on the backend's clock.
type errand struct {
	name errandName
	ops  []store.Op
	// It is sent from due on, and forgotten at until.
	due, until quota.Time
	// remote says that the backend may have the member too.
	remote bool
	// sending says that a marker is on its way to the backend; retried, that a settlement or a lease has been turned down.
	sending, retried bool
	// chasing says that a Release follows an Acquire that got no answer, and may overtake it.
	chasing bool
}

func (e *errand) isLease() bool {
	return e != nil && e.ops[0].Kind == store.Acquire && e.ops[0].Quota.Algorithm == quota.Leases
}

func (e *errand) bytes() (n int64) {
	for i := range e.ops {
		n += opBytes + int64(len(e.ops[i].Key)+len(e.ops[i].Member))
	}
	return n
}

// errands is to sets and markers what the ledger is to counters.
type errands struct {
	size atomic.Int64

	mu   sync.Mutex
	all  map[errandName]*errand
	held [families]int64
	// next is a time before which no errand is due or over.
	next quota.Time
	lost int64
}

func (n namer) errand(f family, op *store.Op) errandName { return errandName{n.ofMember(op), f} }

// newErrand copies ops, for as long as the first one's period.
func (s *Store) newErrand(f family, now quota.Time, ops ...store.Op) *errand {
	e := &errand{name: s.names.errand(f, &ops[0]), ops: make([]store.Op, len(ops)), due: now, until: now + ops[0].Quota.Period.Microseconds()}
	for i, op := range ops {
		op.Key, op.Member, op.Quota = bytes.Clone(op.Key), bytes.Clone(op.Member), new(*op.Quota)
		e.ops[i] = op
	}
	return e
}

// update calls change, under a lock, with the live errand of that name or nil,
// and keeps what it returns. It reports whether there was room.
func (es *errands) update(n errandName, now quota.Time, change func(*errand) *errand) bool {
	es.mu.Lock()
	defer es.mu.Unlock()
	e := es.all[n]
	if e != nil {
		if es.remove(e); now >= e.until {
			e = nil
		}
	}
	if e = change(e); e == nil {
		return true
	}
	if es.held[n.family]+e.bytes() > errandBytes {
		es.lost++
		return false
	}
	if es.all == nil {
		es.all = map[errandName]*errand{}
	}
	es.all[n], es.next = e, min(es.next, e.due, e.until)
	es.held[n.family] += e.bytes()
	es.size.Add(1)
	return true
}

// file keeps e, unless a later errand has taken its name.
func (es *errands) file(e *errand, now quota.Time) bool {
	return es.update(e.name, now, func(other *errand) *errand { return cmp.Or(other, e) })
}

func (es *errands) remove(e *errand) {
	delete(es.all, e.name)
	es.held[e.name.family] -= e.bytes()
	es.size.Add(-1)
}

// take returns errands that are due and can be sent, a batch at most. Markers
// stay, as being sent. Leases stay too and can change, so they are copied.
func (es *errands) take(now quota.Time, reachable func(*store.Op) bool) (due []*errand) {
	es.mu.Lock()
	defer es.mu.Unlock()
	if now < es.next {
		return nil
	}
	next := quota.Time(never)
	for _, e := range es.all {
		switch {
		case len(due) == repayBatch:
			return due
		case now >= e.until:
			es.remove(e)
		case now < e.due || !reachable(&e.ops[0]):
			next = min(next, e.due, e.until)
		case e.name.family == issued:
			e.sending, due = true, append(due, e)
		case e.isLease():
			e.remote, e.due = true, now+second
			next, due = min(next, e.due), append(due, &errand{name: e.name, ops: slices.Clone(e.ops), until: e.until})
		default:
			es.remove(e)
			due = append(due, e)
		}
	}
	if es.next = next; len(es.all) == 0 {
		es.all = nil // a map never shrinks
	}
	return due
}

func (es *errands) hasAny(like func(*errand) bool) bool {
	es.mu.Lock()
	defer es.mu.Unlock()
	for _, e := range es.all {
		if like(e) {
			return true
		}
	}
	return false
}

func (es *errands) counts() (held, lost int64) {
	es.mu.Lock()
	defer es.mu.Unlock()
	return es.size.Load(), es.lost
}

// runErrands sends those that are due, until one fails or ctx ends.
func (s *Store) runErrands(ctx context.Context) {
	var failed atomic.Bool
	for ctx.Err() == nil && !failed.Load() {
		due := s.errands.take(s.clock.shared(), func(op *store.Op) bool { return !s.breaker.isOpen(op) })
		if len(due) == 0 {
			return
		}
		var running sync.WaitGroup // calls that wait together share a round trip
		for _, e := range due {
			running.Go(func() {
				if !s.run(context.WithoutCancel(ctx), e) {
					failed.Store(true)
				}
			})
		}
		running.Wait()
	}
}

// run reports whether the backend answered.
func (s *Store) run(ctx context.Context, e *errand) bool {
	now := s.clock.shared()
	if e.name.family == settlement {
		// If the Redeem fails again, that files the errand anew.
		s.carry(ctx, e.ops, s.clock.own())
		if first := &e.ops[0]; !first.Degraded && !first.Fits && !e.retried {
			// The marker may still be with the node that issued it.
			e.due, e.retried = now+handOverTime, true
			s.errands.file(e, now)
		}
		return !e.ops[0].Degraded
	}
	ops := []store.Op{e.ops[0]}
	op := &ops[0]
	if op.Veto, op.Unless = 0, 0; e.name.family == issued {
		op.Quota = &quota.Quota{Algorithm: quota.Leases, Period: max(time.Duration(e.until-now)*time.Microsecond, quota.MinPeriod)}
	}
	err := s.try(ctx, ops, s.clock.own())
	switch unsent := errors.Is(err, ErrNotSent); {
	case e.name.family == issued:
		// A marker that may have arrived must not be here as well.
		s.errands.update(e.name, now, func(kept *errand) *errand {
			if e.sending = false; kept == e && !unsent {
				return nil
			}
			return kept
		})
	case e.isLease():
		s.errands.update(e.name, now, func(kept *errand) *errand {
			switch {
			case !kept.isLease() || kept.due == never: // it is being released
			case op.Applied && kept.until == e.until: // and not renewed meanwhile
				s.freeShare(op)
				return nil
			default:
				kept.retried = err == nil
			}
			return kept
		})
	case unsent:
		s.errands.file(e, now)
	case e.chasing && (err != nil || !op.Fits):
		e.due, e.chasing = now+handOverTime, false
		s.errands.file(e, now)
	}
	return err == nil
}
