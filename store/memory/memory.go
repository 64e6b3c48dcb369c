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
	"context"
	"crypto/rand"
	"encoding/binary"
	"hash/maphash"
	"log/slog"
	"math/bits"
	mathrand "math/rand/v2"

	"github.com/dchest/siphash"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	// DefaultMaxBytes is the memory cap of the zero Options.
	DefaultMaxBytes = 512 << 20
	// MinMaxBytes is the smallest cap; a lower one is raised to it.
	MinMaxBytes = 1 << 20

	maxShards = 256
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
	seeds   [4]maphash.Seed // for keys, and for members
	secret  [32]byte
	commons commons
	records records
	saver   *saver // nil unless the store has a file
}

var _ store.Keeper = (*Store)(nil)

// New returns an empty store that lasts as long as the process. It starts no
// goroutine, and reuses the room of expired keys as new ones arrive.
func New(opts Options) *Store {
	limit := max(opts.MaxBytes, MinMaxBytes)
	if opts.MaxBytes == 0 {
		limit = DefaultMaxBytes
	}
	// A small cap gets fewer shards, so that each can hold the longest sliding log.
	shards := int64(1) << (bits.Len64(uint64(min(limit/MinMaxBytes, maxShards))) - 1)
	s := &Store{shards: make([]shard, shards), commons: commons{mostSets: limit / 2, shards: shards}}
	s.records = records{tables: map[string]*recordTable{}, most: limit / 4, commons: &s.commons}
	for i := range s.seeds {
		s.seeds[i] = maphash.MakeSeed()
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

// One is Do for a single operation. Neither op nor its Key escapes to the heap.
func (s *Store) One(op *store.Op) {
	var t task
	if t.key = s.hash(op); !op.Kind.OnCounter() {
		s.hashMember(&t, op)
	}
	t.shard = &s.shards[s.shardOf(t.key)]
	t.shard.mu.Lock()
	now := s.clock.now()
	t.judge(op, now)
	if t.lacksRoom(op) && writes(op, raisedBy(op)) {
		t.pin()
		t.reserve(op, now)
		t.unpin()
	}
	t.apply(op, now, raisedBy(op))
	t.tidy(op)
	t.shard.mu.Unlock()
}

func raisedBy(op *store.Op) store.Flags {
	if op.Fits {
		return 0
	}
	return op.Veto
}

// Do implements store.Store. It waits for no I/O, so it ignores the context.
func (s *Store) Do(_ context.Context, ops []store.Op) {
	if len(ops) == 1 {
		s.One(&ops[0])
		return
	}
	var few [8]task
	tasks := few[:min(len(ops), len(few))]
	if len(ops) > len(few) {
		tasks = make([]task, len(ops))
	}
	var held shardSet
	for i := range ops {
		t := &tasks[i]
		if t.key = s.hash(&ops[i]); !ops[i].Kind.OnCounter() {
			s.hashMember(t, &ops[i])
		}
		n := s.shardOf(t.key)
		t.shard = &s.shards[n]
		held[n/64] |= 1 << (n % 64)
	}
	held.each(func(n int) { s.shards[n].mu.Lock() })
	now := s.clock.now()
	crowded := false
	for i := range ops {
		tasks[i].judge(&ops[i], now)
		crowded = crowded || tasks[i].lacksRoom(&ops[i])
	}
	if crowded {
		reserveAll(tasks, ops, now)
	}
	raised := store.Raised(ops)
	for i := range ops {
		tasks[i].apply(&ops[i], now, raised)
	}
	for i := range ops {
		tasks[i].tidy(&ops[i])
	}
	held.each(func(n int) { s.shards[n].mu.Unlock() })
}

// reserveAll finds room before anything is applied, as an operation that gets
// none may be refused and so hold back the others.
func reserveAll(tasks []task, ops []store.Op, now quota.Time) {
	for i := range tasks {
		tasks[i].pin()
	}
	raised := store.Raised(ops)
	for i := range tasks {
		if op := &ops[i]; tasks[i].lacksRoom(op) && writes(op, raised) {
			tasks[i].reserve(op, now)
			raised |= raisedBy(op)
		}
	}
	for i := range tasks {
		tasks[i].unpin()
	}
}

type shardSet [maxShards / 64]uint64

// each goes in ascending order, which is the lock order.
func (set *shardSet) each(visit func(int)) {
	for i, word := range set {
		for ; word != 0; word &= word - 1 {
			visit(i*64 + bits.TrailingZeros64(word))
		}
	}
}

func (s *Store) shardOf(k key) int { return int(k.lo) & (len(s.shards) - 1) }

func (s *Store) hash(op *store.Op) key {
	var hi, lo uint64
	if s.saver != nil { // maphash is faster, but its seeds cannot be saved
		hi, lo = siphash.Hash128(binary.LittleEndian.Uint64(s.secret[:]), binary.LittleEndian.Uint64(s.secret[8:]), op.Key)
	} else {
		hi, lo = maphash.Bytes(s.seeds[0], op.Key), maphash.Bytes(s.seeds[1], op.Key)
	}
	return key{hi ^ op.Tally[0], uint32(lo ^ op.Tally[1])}
}

// hashMember names the member of a set, or makes it part of a marker's key.
func (s *Store) hashMember(t *task, op *store.Op) {
	var hi, lo uint64
	if s.saver != nil {
		hi, lo = siphash.Hash128(binary.LittleEndian.Uint64(s.secret[16:]), binary.LittleEndian.Uint64(s.secret[24:]), op.Member)
	} else {
		hi, lo = maphash.Bytes(s.seeds[2], op.Member), maphash.Bytes(s.seeds[3], op.Member)
	}
	switch {
	case op.Kind.OnMarker():
		t.key = key{t.key.hi ^ hi, t.key.lo ^ uint32(lo)}
	case op.Kind == store.Probe && len(op.Member) == 0:
		t.member = ^hi // nobody's
	default:
		t.member = hi
	}
}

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
