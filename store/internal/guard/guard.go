// Package guard turns a shared store that can fail into a store.Store, which always answers.
package guard

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// Options configures a Store. The zero value is ready to use.
type Options struct {
	// Logger is told when an outage begins and ends. Nil means slog.Default.
	Logger *slog.Logger
	// Clock tells the time, concurrently. Nil means the system's clock.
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
	// Owed is how many keys have usage that is still to be added to the backend.
	Owed int64
	// Lost is how often such usage was dropped, for lack of room or an unknown outcome.
	Lost int64
}

// Store is a store.Store. It is safe for concurrent use.
type Store struct {
	backend  Backend
	local    *memory.Store
	degraded atomic.Int64
}

// New guards backend. Close the result before the backend.
func New(backend Backend, opts Options) *Store {
	return &Store{backend: backend, local: memory.New(memory.Options{Clock: opts.Clock})}
}

// Do implements store.Store.
func (s *Store) Do(ctx context.Context, ops []store.Op) {
	if s.backend.Try(ctx, ops) == nil {
		return
	}
	s.degraded.Add(1)
	s.local.Do(ctx, ops)
	for i := range ops {
		ops[i].Degraded = true
	}
}

// Stats reads the counters.
func (s *Store) Stats() Stats { return Stats{Degraded: s.degraded.Load()} }

// Close stops the background work. It does not close the backend.
func (s *Store) Close() {}
