// Package guard turns a shared store that can fail into a store.Store, which
// always answers.
//
// A call takes one of three ways. If the backend lately refused the same keys,
// and would change nothing now, it is answered from a memory of that. Otherwise
// it goes to the backend. What the backend fails to count, or is not asked
// because a circuit breaker is open, is judged by its Posture.
//
// What the Local posture admits is written to a ledger, and added to the backend
// in the background. An operation that may have reached the backend never is.
// Sets and markers have errands for that: see docs/outages.md for what they promise.
// A node's share leaves out the leases that it holds, and the keys that it or, by
// their notices, other nodes have seen spent.
//
// Before all that, a node judges by itself the operations that are PerNode, and
// the Leased ones that it holds a chunk for: see docs/leased.md.
package guard

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

const (
	defaultTimeout = 50 * time.Millisecond
	// localBytes caps the tallies kept for the Local posture, and apart from them those that are PerNode.
	localBytes = 64 << 20
	// tick paces probes and repayments.
	tick = 100 * time.Millisecond
)

// Options configures a Store. The zero value is ready to use.
type Options struct {
	// Logger is told when an outage begins and ends. Nil means slog.Default.
	Logger *slog.Logger
	// Clock tells the time, concurrently. Nil means the system's clock. It need
	// not agree with the backend's.
	Clock func() quota.Time
	// Timeout is the backend's own timeout. Zero means 50 ms.
	Timeout time.Duration
	// Down, if not nil, is why the backend could not be reached at start-up.
	// The store then begins degraded, and says so.
	Down error
}

// Stats describes a guarded store.
type Stats struct {
	// Down says that the backend, or a part of it, is not being asked.
	Down bool
	// Outages is how often Down has become true.
	Outages int64
	// Degraded is how many calls have had an operation judged by its posture.
	Degraded int64
	// Recalled is how many calls the memory of refusals has answered.
	Recalled int64
	// Owed is how many amounts of usage, members and markers are still to reach the backend.
	Owed int64
	// Lost is how many of those were dropped, for lack of room or after an unknown outcome.
	Lost int64
	// Leases describes the Leased operations.
	Leases LeaseStats
}

// Store is a store.Store. It is safe for concurrent use.
type Store struct {
	backend Backend
	clock   clock
	names   namer
	known   sightings
	breaker *breaker
	local   *memory.Store
	ledger  ledger
	errands errands
	holders holders
	perNode *memory.Store
	budgets budgets

	degraded, recalled atomic.Int64

	// cursor is how far the board has been read, by one goroutine at a time.
	cursor quota.Time
	swap   chan struct{}

	// life ends the workers.
	life    context.Context
	stop    context.CancelFunc
	workers workers
}

var _ store.Store = (*Store)(nil)

// New guards backend, and first reads which keys the fleet knows to be spent. Close the result before the backend.
func New(backend Backend, opts Options) *Store {
	s := &Store{backend: backend, names: newNamer(), swap: make(chan struct{}, 1)}
	s.life, s.stop = context.WithCancel(context.Background())
	s.clock.start(opts.Clock)
	s.known.backend, s.holders.names = backend, s.names
	s.local = memory.New(memory.Options{MaxBytes: localBytes, Clock: s.clock.shared})
	s.perNode = memory.New(memory.Options{MaxBytes: localBytes, Clock: s.clock.shared})
	s.breaker = newBreaker(backend, cmp.Or(opts.Timeout, defaultTimeout), cmp.Or(opts.Logger, slog.Default()))
	if opts.Down != nil {
		s.breaker.openAll(opts.Down)
	} else {
		ctx, cancel := context.WithTimeout(s.life, catchUpTime)
		defer cancel()
		_ = s.swapNotices(ctx, nil) // or else tendNotices does
	}
	s.workers.spawn(s.tend)
	s.workers.spawn(s.tendNotices)
	return s
}

// Do implements store.Store.
func (s *Store) Do(ctx context.Context, ops []store.Op) {
	if len(ops) == 0 {
		return
	}
	now := s.clock.own()
	for i := range ops {
		if ops[i].Counting != store.Exact {
			s.doNearby(ctx, ops, now)
			return
		}
	}
	s.doExact(ctx, ops, now)
}

func (s *Store) doExact(ctx context.Context, ops []store.Op, now quota.Time) {
	if s.known.recall(ops, now, now+s.clock.offset.Load()) {
		s.recalled.Add(1)
		return
	}
	s.dispatch(ctx, ops, now)
}

func (s *Store) dispatch(ctx context.Context, ops []store.Op, now quota.Time) {
	members := false
	for i := range ops {
		op := &ops[i]
		if members = members || !op.Kind.OnCounter(); op.Kind == store.Release {
			s.holders.drop(op)
		}
	}
	if members && s.errands.size.Load() > 0 {
		s.carryWithErrands(ctx, ops, now)
		return
	}
	s.carry(ctx, ops, now)
}

// carry takes a call to the backend, or around it.
func (s *Store) carry(ctx context.Context, ops []store.Op, now quota.Time) {
	if s.breaker.bars(ops) {
		s.goAround(ctx, ops, s.breaker.isOpen)
	} else if err := s.try(ctx, ops, now); err != nil {
		f := s.newFallback(ops)
		f.takeOver(errors.Is(err, ErrNotSent))
		f.finish()
	}
}

// try asks the backend, and learns what it can from the answer.
func (s *Store) try(ctx context.Context, ops []store.Op, now quota.Time) error {
	version := s.known.version.Load()
	err := s.backend.Try(ctx, ops)
	trip := roundTrip{sent: now, got: s.clock.own()}
	s.clock.follow(ops, trip)
	s.known.observe(ops, trip, version)
	for i := range ops {
		if op := &ops[i]; onLease(op) && !op.Degraded {
			s.holders.observe(op)
		}
	}
	s.breaker.note(ops, err)
	return err
}

// tend repays, sweeps and logs until the store closes.
func (s *Store) tend() {
	ctx := s.life
	ticks, sweeps := time.NewTicker(tick), time.NewTicker(logEvery)
	defer ticks.Stop()
	defer sweeps.Stop()
	for n := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-sweeps.C:
			s.known.sweep(s.clock.own())
			s.holders.sweep(s.clock.shared())
			s.local.Sweep()
			s.perNode.Sweep()
			s.breaker.grumble()
		case <-ticks.C:
			s.breaker.report()
			if n++; n%int(readEvery/tick) == 0 || !s.known.outbox.isEmpty() {
				signal(s.swap)
			}
			// In an outage most of the ledger has to wait, so it is searched less often.
			if s.breaker.open.Load() == 0 || n%10 == 0 {
				s.repay(ctx)
			}
		case <-s.breaker.closed:
			s.repay(ctx)
		}
	}
}

// Stats reads the counters.
func (s *Store) Stats() Stats {
	stats := Stats{
		Down: s.breaker.open.Load() > 0, Outages: s.breaker.outages.Load(),
		Degraded: s.degraded.Load(), Recalled: s.recalled.Load(), Leases: s.budgets.stats(),
	}
	stats.Owed, stats.Lost = s.ledger.counts()
	held, lost := s.errands.counts()
	stats.Owed, stats.Lost = stats.Owed+held, stats.Lost+lost
	return stats
}
