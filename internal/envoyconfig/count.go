package envoyconfig

import (
	"bytes"
	"context"
	"hash/maphash"
	"slices"
	"sync/atomic"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// count carries the hits to the store. It takes one call, but for three rare
// cases that the store cannot express in one, noted below.
func (j *Judge) count(ctx context.Context, t *trial) {
	t.ops = t.ops[:0]
	t.addOps(true)
	refunds := len(t.ops)
	t.addOps(false)
	ops, charges := t.ops, t.ops[refunds:]
	switch {
	case len(ops) == 0:
		return
	case len(ops) == 1 && ops[0].Kind == store.Force:
		j.floods.do(ctx, j.store, ops)
		return
	case refunds > 0 && slices.ContainsFunc(charges, func(op store.Op) bool { return indexOf(ops[:refunds], op.Tally, op.Key) >= 0 }):
		// A call names a counter once, and this one is both refunded and charged.
		j.store.Do(ctx, ops[:refunds])
		ops = charges
	}
	if !j.options.SpareOthers {
		j.store.Do(ctx, ops)
		return
	}
	// Each yields to the others and not to itself, since the one that is over still counts.
	const last = 31
	for i := range charges {
		op := &charges[i]
		if op.Veto, op.Unless = 1<<min(i, last), ^store.Flags(0); i < last {
			op.Unless &^= op.Veto
		}
	}
	j.store.Do(ctx, ops)
	t.forceHeld(ctx, j.store)
}

// addOps adds an operation for each counter that is refunded, or each that is not.
func (t *trial) addOps(refunds bool) {
	first := len(t.ops)
	for i := range t.hits {
		h := &t.hits[i]
		r := h.rule
		if h.refund != refunds || r == nil || r.unlimited() {
			continue
		}
		if h.op = first + indexOf(t.ops[first:], r.tally, h.key); h.op < first {
			h.op, t.ops = len(t.ops), append(t.ops, store.Op{Tally: r.tally, Key: h.key})
		}
		op := &t.ops[h.op]
		op.Cost += h.cost
		h.ahead, op.Quota = op.Cost, &r.Quota
		switch {
		case refunds:
			op.Kind = store.Refund
		case op.Cost == 0:
			op.Kind, op.Quota = store.Peek, &r.check
		case r.windowed():
			op.Kind = store.Force
		default:
			// These never start afresh, so a client charged for its refusals would stay shut out.
			op.Kind = store.Charge
		}
	}
}

func indexOf(ops []store.Op, tally store.Tally, key []byte) int {
	for i := range ops {
		if ops[i].Tally == tally && bytes.Equal(ops[i].Key, key) {
			return i
		}
	}
	return -1
}

// forceHeld counts on the windows that were over together, and so held each other back.
func (t *trial) forceHeld(ctx context.Context, s store.Store) {
	held := func(op *store.Op) bool { return op.Kind == store.Force && !op.Fits && !op.Applied && !op.Degraded }
	t.again = t.again[:0]
	for _, op := range t.ops {
		if held(&op) {
			op.Unless, op.Result = 0, store.Result{}
			t.again = append(t.again, op)
		}
	}
	if len(t.again) == 0 {
		return
	}
	s.Do(ctx, t.again)
	for i, done := 0, t.again; len(done) > 0; i++ {
		if op := &t.ops[i]; held(op) {
			op.Result, done = done[0].Result, done[1:]
		}
	}
}

// floodAfter is how many refusals in a row make a flood.
const floodAfter = 16

// floods notices the counters that are refused again and again. Their window is
// past its limit, where more hits change no verdict, so they are sent as a Charge,
// which unlike a Force a store may refuse from memory.
//
// A slot is a hint, and no verdict rests on it: a counter's hash, with the
// length of its run of refusals in the low byte.
type floods [1 << 13]atomic.Uint64

var floodSeed = maphash.MakeSeed()

// do carries out a call whose one operation is a Force.
func (f *floods) do(ctx context.Context, s store.Store, call []store.Op) {
	op := &call[0]
	hash := maphash.Bytes(floodSeed, op.Key) ^ op.Tally[0]
	slot, id := &f[hash%uint64(len(f))], hash&^0xff
	length := func() uint64 {
		if seen := slot.Load(); seen&^0xff == id {
			return seen & 0xff
		}
		return 0
	}
	if length() == floodAfter {
		op.Kind = store.Charge
	}
	s.Do(ctx, call)

	// The run is read again, or all the calls that were out together would add one refusal between them.
	switch run, past := length(), op.State.Used > op.Quota.Limit; {
	case op.Fits && run > 0:
		slot.Store(0)
	case op.Fits, op.Degraded:
	case op.Kind == store.Force:
		slot.Store(id | min(run+1, floodAfter))
	case !past:
		// The window has turned or the limit has risen, and this cost takes it past again.
		op.Kind, op.Result = store.Force, store.Result{}
		s.Do(ctx, call)
	}
}

// standing is how h fared, given its operation's result.
func (h *hit) standing(op *store.Op) (over bool, remaining int64, wait quota.Time) {
	q := &h.rule.Quota
	over, remaining = !op.Fits, q.Remaining(op.State, op.Now)
	if !h.rule.windowed() {
		reset := q.Reset(op.State, op.Now)
		if over {
			if until := q.Wait(op.State, op.Now, op.Cost); until != quota.Never {
				reset = until
			}
		}
		return over, remaining, reset.Microseconds()
	}
	if !op.Degraded && !h.refund && (op.Applied || op.Kind == store.Peek) {
		// A repeated descriptor sees the count as it stood after its own turn.
		used := op.State.Used - (op.Cost - h.ahead)
		over, remaining = used > q.Limit, q.Limit-used
	}
	return over, remaining, q.WindowEnd(op.Now) - op.Now
}
