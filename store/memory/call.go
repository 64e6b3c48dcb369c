package memory

import (
	"context"
	"encoding/binary"
	"hash/maphash"
	"slices"

	"github.com/dchest/siphash"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// One is Do for a single operation. Neither op nor its Key escapes to the heap.
func (s *Store) One(op *store.Op) {
	k, member := s.hash(op.Key, forKeys).in(op.Tally), uint64(0)
	if !op.Kind.OnCounter() {
		k, member = s.withMember(k, op)
	}
	// Reading the system's clock is half of the work, so it is done before others have to wait.
	now := s.clock.system()
	sh := &s.shards[s.shardOf(k)]
	sh.mu.Lock()
	if now = max(now, sh.latest); s.clock.custom != nil {
		now = s.clock.custom()
	}
	sh.latest = now
	if found := sh.probe(k); op.Kind == store.Charge && op.At == 0 && found.word&hasBlob == 0 && !found.expired(now) {
		// The usual case needs no room and yields to nothing, so it needs no task either.
		state := op.Quota.Advance(found.state(), now)
		left := op.Quota.Remaining(state, now)
		judgeCounter(op, state, now, left)
		if op.Applied = op.Fits; op.Fits && op.Cost > 0 {
			sh.write(found, op, state.Spend(op.Cost), left-op.Cost)
		} else {
			sh.observe(found, op, left)
		}
	} else {
		sh.runTask(op, k, member, found, now)
	}
	sh.mu.Unlock()
}

// runTask is a call of one operation, from the probe for its key on.
func (sh *shard) runTask(op *store.Op, k key, member uint64, found *slot, now quota.Time) {
	call := [1]task{{shard: sh, key: k, member: member, found: found}}
	t := &call[0]
	t.judge(op, now)
	if t.cramped && writes(op, raisedBy(op)) {
		t.house(op, call[:], now)
	}
	t.apply(op, now, raisedBy(op))
	t.tidy(op)
}

func raisedBy(op *store.Op) store.Flags {
	if op.Fits {
		return 0
	}
	return op.Veto
}

// Do implements store.Store. It waits for no I/O, so it ignores the context.
func (s *Store) Do(_ context.Context, ops []store.Op) {
	const few = 4
	switch n := len(ops); {
	case n == 1:
		s.One(&ops[0])
	case n <= few:
		s.do(ops, make([]task, n, few), make([]int, n, few))
	default:
		s.doMany(ops)
	}
}

// doMany is apart from Do so that only large calls need a large stack.
//
//go:noinline
func (s *Store) doMany(ops []store.Op) {
	const many = 32
	s.do(ops, slices.Grow(make([]task, 0, many), len(ops))[:len(ops)], slices.Grow(make([]int, 0, many), len(ops))[:len(ops)])
}

// do takes a zero task and a number to write on for each operation.
func (s *Store) do(ops []store.Op, tasks []task, held []int) {
	tasks, held = tasks[:len(ops)], held[:len(ops)]
	for i := range ops {
		t, op := &tasks[i], &ops[i]
		if t.key = s.hash(op.Key, forKeys).in(op.Tally); !op.Kind.OnCounter() {
			t.key, t.member = s.withMember(t.key, op)
		}
		held[i] = s.shardOf(t.key)
		t.shard = &s.shards[held[i]]
	}
	slices.Sort(held) // which is the lock order
	held = slices.Compact(held)
	for _, n := range held {
		s.shards[n].mu.Lock()
	}
	now := s.clock.now()
	for i := range tasks { // a loop of its own, so that the cache misses overlap
		t := &tasks[i]
		t.shard.latest, t.found = now, t.shard.probe(t.key)
	}
	raised, cramped, redeemed := store.Flags(0), false, false
	for i := range ops {
		t, op := &tasks[i], &ops[i]
		t.judge(op, now)
		raised, cramped = raised|raisedBy(op), cramped || t.cramped
	}
	for i := 0; cramped && i < len(ops); i++ {
		// Room is found before anything is applied, as an operation that gets none may be refused and so hold back the others.
		if t, op := &tasks[i], &ops[i]; t.cramped && writes(op, raised) {
			t.house(op, tasks, now)
			raised |= raisedBy(op)
		}
	}
	for i := range ops {
		tasks[i].apply(&ops[i], now, raised)
		redeemed = redeemed || ops[i].Kind == store.Redeem
	}
	for i := 0; redeemed && i < len(ops); i++ {
		tasks[i].tidy(&ops[i])
	}
	for _, n := range held {
		s.shards[n].mu.Unlock()
	}
}

func (s *Store) shardOf(k key) int { return int(k.lo) & (len(s.shards) - 1) }

// Keys and members are hashed under different secrets, so that they cannot cancel out in a marker's key.
const forKeys, forMembers = 0, 1

func (s *Store) hash(b []byte, use int) key {
	if s.saver != nil { // maphash is faster, but its seeds cannot be saved
		secret := s.secret[use*16:]
		hi, lo := siphash.Hash128(binary.LittleEndian.Uint64(secret), binary.LittleEndian.Uint64(secret[8:]), b)
		return key{hi, uint32(lo)}
	}
	seeds := &s.seeds[use]
	return key{maphash.Bytes(seeds[0], b), uint32(maphash.Bytes(seeds[1], b))}
}

func (k key) in(tally store.Tally) key { return key{k.hi ^ tally[0], k.lo ^ uint32(tally[1])} }

// withMember names the member of a set, or makes it part of a marker's key.
func (s *Store) withMember(k key, op *store.Op) (_ key, member uint64) {
	switch hash := s.hash(op.Member, forMembers); {
	case op.Kind.OnMarker():
		return key{k.hi ^ hash.hi, k.lo ^ hash.lo}, 0
	case op.Kind == store.Probe && len(op.Member) == 0:
		return k, ^hash.hi // nobody's
	default:
		return k, hash.hi
	}
}
