package guard

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	budgetShards = 64
	// maxBudgets bounds the keys that have budgets, and maxLimits the budgets of one key. Others are counted exactly.
	maxBudgets, maxLimits = 1 << 13, 4
	// maxLeasedKey is the longest key that is leased, as a budget holds a copy.
	maxLeasedKey = 1 << 10
	// knockSlots is the counters that a shard's other keys share.
	knockSlots = 256
	// takeTries bounds the charges of one refill, which other nodes can get ahead of.
	takeTries = 3
	// retireEvery paces the return of chunks.
	retireEvery = 50 * time.Millisecond
)

// LeaseStats describes the chunks that a node has taken of busy keys.
type LeaseStats struct {
	// Keys is how many keys are being watched or leased.
	Keys int64
	// Answered is how many operations were judged without the backend.
	Answered int64
	// Calls is how many calls have asked for a chunk or returned some, and Chunks how many got one.
	Calls, Chunks int64
	// Taken is the chunks' units, of which Returned went back and Lapsed were neither spent nor returned.
	Taken, Returned, Lapsed int64
}

// budgets holds what this node has of the keys that are Leased.
type budgets struct {
	shards [budgetShards]budgetShard
	// begun starts the goroutine that retires chunks, which other stores do without.
	begun sync.Once

	calls, chunks, taken, returned, lapsed atomic.Int64
}

type budgetShard struct {
	sync.Mutex
	keys map[name][]*budget
	// knocks counts the latest calls of keys that have no budget, so that a quiet one takes no memory.
	knocks           [knockSlots]uint8
	answered, lapsed int64
}

func (t *budgets) shardOf(n name) *budgetShard { return &t.shards[n[0]%budgetShards] }

// find returns the budget of op's key and limit, which it opens for a key that is often charged, or nil.
func (sh *budgetShard) find(n name, op *store.Op, now quota.Time) *budget {
	known := sh.keys[n]
	for _, b := range known {
		// A chunk serves only the limit that it was taken under.
		if q := b.op.Quota; q.Limit == op.Quota.Limit && q.Burst == op.Quota.Burst {
			return b
		}
	}
	if op.Kind != store.Charge {
		return nil
	}
	if knocks := &sh.knocks[n[1]%knockSlots]; *knocks < busyAsks/2 {
		*knocks++
		return nil
	}
	if len(known) == maxLimits || len(known) == 0 && len(sh.keys) == maxBudgets/budgetShards ||
		len(op.Key) > maxLeasedKey || op.Quota.Limit == 0 || op.Quota.Algorithm >= quota.SlidingLog || horizonOf(op.Quota) < minHorizon {
		return nil
	}
	if sh.keys == nil {
		sh.keys = map[name][]*budget{}
	}
	q := *op.Quota
	b := &budget{shard: sh, horizon: horizonOf(&q), since: now, keep: now + second}
	b.op = store.Op{Posture: store.Deny, Tally: op.Tally, Key: bytes.Clone(op.Key), Quota: &q}
	sh.keys[n] = append(known, b)
	return b
}

// draw is how a budget dealt with an operation.
type draw struct {
	budget *budget
	// from is the chunk that paid, if one did.
	from *chunk
	// answered says that the operation has its Result.
	answered bool
	// refilled, if not nil, is closed when it is worth trying again.
	refilled <-chan struct{}
}

// draw judges op by this node's budget, if it can, and has that refilled. Unless
// alone is set, op has company that goes to the backend, and is never refused here.
func (s *Store) draw(op *store.Op, now quota.Time, first, alone bool) (d draw) {
	if op.Kind != store.Charge && op.Kind != store.Peek || op.At != 0 || op.Cost > op.Quota.Capacity() {
		return d
	}
	s.budgets.begun.Do(func() { s.workers.spawn(s.tendBudgets) })
	n := s.names.of(op)
	sh := s.budgets.shardOf(n)
	sh.Lock()
	defer sh.Unlock()
	b := sh.find(n, op, now)
	if d.budget = b; b == nil {
		return d
	}
	if first && op.Kind == store.Charge {
		b.ask(op.Cost, now)
	}
	var held int64
	d.from, held = b.pay(op, now)
	if d.answered = d.from != nil || alone && b.refuse(op, now); d.answered {
		sh.answered++
	}
	if d.answered && held > b.low || op.Kind != store.Charge || now < b.dry || !b.busy(now) {
		return d
	}
	if b.refilled == nil && !s.breaker.isOpen(op) && s.workers.spawn(func() { s.refill(b) }) {
		b.refilled = make(chan struct{})
	}
	if !d.answered {
		d.refilled = b.refilled
	}
	return d
}

// refill takes a chunk. It goes around the postures: only the backend can give one.
func (s *Store) refill(b *budget) {
	ops := []store.Op{b.op}
	op := &ops[0]
	b.shard.Lock()
	defer b.shard.Unlock()
	for range takeTries {
		sent, epoch := s.clock.own(), b.epoch
		op.Cost = b.size(int64(max(s.backend.Nodes(), 1)), sent)
		b.shard.Unlock()
		s.budgets.calls.Add(1)
		err := s.try(context.Background(), ops, sent)
		trip := roundTrip{sent, s.clock.own()}
		b.shard.Lock()
		if err != nil {
			b.rest = trip.got + second // each try of unknown outcome may waste a chunk
			break
		}
		if op.Applied {
			s.budgets.chunks.Add(1)
			s.budgets.taken.Add(op.Cost)
		}
		if !b.took(op, trip, epoch) {
			break
		}
	}
	close(b.refilled)
	b.refilled = nil
}

// conclude tells the budgets how a call ended for op.
func (s *Store) conclude(op *store.Op, d *draw, raised store.Flags, now quota.Time) {
	heldBack := op.Kind == store.Charge && op.Unless&raised != 0 && op.Fits
	switch b := d.budget; {
	case b != nil && (heldBack || op.Applied && !d.answered && !op.Degraded):
		b.shard.Lock()
		defer b.shard.Unlock()
		if !heldBack {
			b.admitted(op.Cost, now)
			return
		}
		if b.retract(op.Cost); d.from != nil {
			b.putBack(d.from, op.Cost, now)
			op.Applied, op.State.Used = false, max(op.State.Used-op.Cost, 0)
		}
	case op.Applied && (op.Kind == store.Reset || op.Kind == store.Refund):
		n := s.names.of(op)
		sh := s.budgets.shardOf(n)
		sh.Lock()
		defer sh.Unlock()
		for _, b := range sh.keys[n] {
			b.admitted(-op.Cost, now)
			if b.dry = 0; op.Kind == store.Reset {
				b.reset()
			}
		}
	}
}

func (s *Store) tendBudgets() {
	ticks := time.NewTicker(retireEvery)
	defer ticks.Stop()
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticks.C:
			s.retire(s.life, false)
		}
	}
}

// retire returns what is left of the chunks that have ended, or of all, and closes the idle budgets.
// It stops, between shards, once ctx has ended.
func (s *Store) retire(ctx context.Context, all bool) {
	for i := 0; i < budgetShards && ctx.Err() == nil; i++ {
		var refunds []store.Op
		sh, now := &s.budgets.shards[i], s.clock.own()
		landed := now + 2*s.breaker.timeout.Microseconds()
		sh.Lock()
		clear(sh.knocks[:])
		for n, known := range sh.keys {
			known = slices.DeleteFunc(known, func(b *budget) bool {
				refunds = b.retire(refunds, all, now, landed)
				return all || b.idle(now)
			})
			if sh.keys[n] = known; len(known) == 0 {
				delete(sh.keys, n)
			}
		}
		sh.Unlock()
		s.giveBack(refunds, landed-s.breaker.timeout.Microseconds())
	}
}

// giveBack sends refunds, those of buckets only until latest. A window's can wait out an outage.
func (s *Store) giveBack(refunds []store.Op, latest quota.Time) {
	for len(refunds) > 0 {
		var batch []store.Op
		batch, refunds = takeBatch(refunds, func(a, b store.Op) bool { return a.Tally == b.Tally && bytes.Equal(a.Key, b.Key) })
		now, err := s.clock.own(), ErrNotSent
		if now <= latest && !s.breaker.bars(batch) {
			s.budgets.calls.Add(1)
			err = s.try(context.Background(), batch, now)
		}
		for i := range batch {
			switch op := &batch[i]; {
			case op.Applied:
				s.budgets.returned.Add(op.Cost)
			case errors.Is(err, ErrNotSent) && op.Quota.Algorithm != quota.TokenBucket:
				s.ledger.refund(s.names.of(op), op, op.Cost, op.At, s.clock.shared())
				s.budgets.returned.Add(op.Cost)
			default:
				s.budgets.lapsed.Add(op.Cost)
			}
		}
	}
}

func (t *budgets) stats() LeaseStats {
	stats := LeaseStats{Calls: t.calls.Load(), Chunks: t.chunks.Load(), Taken: t.taken.Load(), Returned: t.returned.Load(), Lapsed: t.lapsed.Load()}
	for i := range t.shards {
		sh := &t.shards[i]
		sh.Lock()
		stats.Keys, stats.Answered, stats.Lapsed = stats.Keys+int64(len(sh.keys)), stats.Answered+sh.answered, stats.Lapsed+sh.lapsed
		sh.Unlock()
	}
	return stats
}
