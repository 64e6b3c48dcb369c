// Package memory keeps tallies in this process, under a memory cap, and
// optionally in a file that outlives it.
//
// A key is held as 96 bits of a hash whose secret clients do not know, beside
// its state, in flat tables that the garbage collector need not scan. A full
// store drops what has expired, then markers, then the keys that have used least
// of their limit, and never a lease or a key that was at its limit when last
// seen. With nothing to drop, an operation that needs room is Degraded.
//
// Processes that must share their tallies need a shared store instead.
package memory

import (
	"crypto/rand"
	"hash/maphash"
	"log/slog"
	"math/bits"
	mathrand "math/rand/v2"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	// DefaultMaxBytes is the memory cap of the zero Options.
	DefaultMaxBytes = 512 << 20
	// MinMaxBytes is the smallest cap; a lower one is raised to it.
	MinMaxBytes = 1 << 20

	// Work on a whole shard holds up its calls, so shards are kept to about
	// shardBytes. Up to busyShards they may be half of that, to spread the locks.
	shardBytes            = 2 * MinMaxBytes
	busyShards, maxShards = 256, 1 << 14
)

// Options configures a Store. The zero value is ready to use.
type Options struct {
	// MaxBytes caps the memory held for keys. Zero means DefaultMaxBytes.
	MaxBytes int64
	// Clock tells the time. It is called concurrently, and must not call the
	// store. Nil means the system's clock, without its backward steps.
	Clock func() quota.Time
	// Logger is told of trouble with the state file. Nil means slog.Default.
	Logger *slog.Logger
}

// Store is a store.Keeper in memory. It is safe for concurrent use.
type Store struct {
	shards  []shard // a power of two
	clock   clock
	seeds   [2][2]maphash.Seed // forKeys and forMembers
	secret  [32]byte
	commons commons
	records records
	saver   *saver // nil unless the store has a file
}

var _ store.Keeper = (*Store)(nil)

// New returns an empty store that lasts as long as the process. It needs no
// closing: while in use it sweeps itself, unless it has a Clock of your own.
func New(opts Options) *Store {
	s := newStore(opts)
	s.clock.chore = s.Sweep
	return s
}

func newStore(opts Options) *Store {
	limit := max(opts.MaxBytes, MinMaxBytes)
	if opts.MaxBytes == 0 {
		limit = DefaultMaxBytes
	}
	// A small cap gets fewer shards, so that each can hold the longest sliding log.
	shards := max(min(limit/MinMaxBytes, busyShards), min(limit/shardBytes, maxShards))
	shards = 1 << (bits.Len64(uint64(shards)) - 1)
	s := &Store{shards: make([]shard, shards), commons: commons{mostSets: limit / 2, shards: shards}}
	s.records = records{tables: map[string]*recordTable{}, most: limit / 4, commons: &s.commons}
	for i := range s.seeds {
		s.seeds[i] = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}
	}
	s.clock.start(opts.Clock)
	rand.Read(s.secret[:])
	for i := range s.shards {
		s.shards[i].budget, s.shards[i].commons = limit/shards, &s.commons
		s.shards[i].scatter = mathrand.Uint64() | 1
	}
	return s
}

// Secret returns 32 random bytes that last as long as the store's tallies do.
// Derive a key from them for each purpose.
func (s *Store) Secret() [32]byte { return s.secret }

// Now is the time on the store's clock.
func (s *Store) Now() quota.Time { return s.clock.now() }

// Sweep drops expired keys and gives back the memory they held. It locks one
// shard at a time. No verdict depends on it.
func (s *Store) Sweep() {
	s.records.mu.Lock()
	s.records.sweep(s.clock.now())
	s.records.mu.Unlock()
	for i := range s.shards {
		sh := &s.shards[i]
		sh.mu.Lock()
		sh.dropExpired(s.clock.now())
		if sh.count < len(sh.slots)/3 {
			sh.shrink(sh.count * 3 / 2)
		}
		sh.mu.Unlock()
	}
}

// Stats describes a store's use of memory.
type Stats struct {
	// Keys includes those that have expired or been reset but are not yet swept.
	Keys int64
	// Bytes is what counts against MaxBytes.
	Bytes int64
	// Evictions is how many keys have been dropped before they expired.
	Evictions int64
	// NoRoom is how many operations have been Degraded for lack of room.
	NoRoom int64
}

// Stats sums up the shards, one at a time.
func (s *Store) Stats() Stats {
	total := Stats{Bytes: s.commons.bytes()}
	for i := range s.shards {
		sh := &s.shards[i]
		sh.mu.Lock()
		total.Keys += int64(sh.count)
		total.Bytes += sh.bytes()
		total.Evictions += sh.evictions
		total.NoRoom += sh.noRoom
		sh.mu.Unlock()
	}
	return total
}
