package allocate

import (
	"context"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// A pool has these under one key, so that a call on them is atomic on a Cluster too.
var (
	// grants is the set of leases.
	grants = tally("grants")
	// settled is a marker which says that grants holds every live lease.
	settled = tally("settled")
	// learning has a member until every lease from before a loss of data has run out.
	learning = tally("learning")
	// claims is what clients said they held at that loss. The rest may be in use by
	// clients not yet heard from, so only this much is shared out while learning.
	claims = tally("claims")
)

func tally(name string) store.Tally {
	return store.NewTally(&quota.Quota{Algorithm: quota.Leases, Period: time.Second}, "capacity", name)
}

// stop is the flag that holds back the rest of a call.
const stop store.Flags = 1

var theMarker = []byte("pool")

// book makes the operations of one client on one pool.
type book struct {
	key, client []byte
	terms       quota.Quota
}

func newBook(p *Pool, key, client string) *book {
	return &book{[]byte(key), []byte(client), quota.Quota{Algorithm: quota.Leases, Limit: int64(p.Capacity), Period: p.Lease}}
}

func (b *book) op(kind store.Kind, t store.Tally) store.Op {
	return store.Op{Kind: kind, Tally: t, Key: b.key, Member: b.client, Quota: &b.terms, Unless: stop}
}

func (b *book) grant(t store.Tally, amount, limit Amount) store.Op {
	op, terms := b.op(store.Grant, t), b.terms
	op.Quota, op.Cost, terms.Limit = &terms, int64(amount), int64(limit)
	return op
}

// mark is an operation on behalf of the pool, whose effect lasts so long.
func (b *book) mark(kind store.Kind, t store.Tally, lasts time.Duration, veto store.Flags) store.Op {
	op := b.op(kind, t)
	op.Quota, op.Veto = &quota.Quota{Algorithm: quota.Leases, Limit: 1, Period: lasts}, veto
	if kind != store.Probe { // which asks as a stranger, and so fits only an empty set
		op.Member = theMarker
	}
	return op
}

func (a *Allocator) do(ctx context.Context, ops ...store.Op) ([]store.Op, error) {
	a.store.Do(ctx, ops)
	for i := range ops {
		if ops[i].Degraded {
			return nil, errAway
		}
	}
	return ops, nil
}

// grant books up to amount for the client, and returns how much that is.
func (a *Allocator) grant(ctx context.Context, p *Pool, v *view, r Request, amount Amount) (Amount, error) {
	b := newBook(p, v.table, r.Client)
	ops := append(make([]store.Op, 0, 2), b.grant(grants, amount, p.Capacity))
	if p.Kind == Resource {
		ops = append(ops, b.mark(store.Extend, settled, p.Lease, stop))
	}
	ops, err := a.do(ctx, ops...)
	switch {
	case err != nil:
		return 0, err
	case !ops[0].Applied:
		return a.grantUnsettled(ctx, p, v, b, r.Has, amount)
	}
	return v.settle(p, &ops[0]), nil
}

// settle notes a Grant in a settled pool, and returns what it gave.
func (v *view) settle(p *Pool, op *store.Op) Amount {
	v.expected.Store(op.Now + p.Lease.Microseconds())
	v.learning.Store(false)
	return Amount(op.Granted)
}

// grantUnsettled is grant for a pool that is new, has just been lost, or is being relearnt.
func (a *Allocator) grantUnsettled(ctx context.Context, p *Pool, v *view, b *book, has, amount Amount) (Amount, error) {
	expected := v.expected.Load()
	lost, err := a.witness.lastLoss(ctx)
	if err != nil {
		return 0, errAway
	}
	found, err := a.do(ctx,
		b.mark(store.Probe, learning, p.Lease, 0), b.op(store.Renew, grants), b.op(store.Probe, claims), b.mark(store.Extend, settled, p.Lease, 0))
	if err != nil {
		return 0, err
	}
	now, lease := found[0].Now, p.Lease.Microseconds()
	open, forgotten, claimed := !found[0].Fits, has > 0 && !found[1].Fits, Amount(found[2].State.Used)

	var until quota.Time
	switch {
	case open:
		until = found[0].State.Time + lease
	case found[3].Fits: // by another call, a moment ago
	case forgotten || now < expected:
		until = now + lease
	case now < lost+lease:
		until = lost + lease
	}
	if until == 0 {
		ops, err := a.do(ctx, b.grant(grants, amount, p.Capacity), b.mark(store.Issue, settled, p.Lease, 0), b.mark(store.Probe, learning, p.Lease, stop))
		if err != nil {
			return 0, err
		} else if !ops[0].Applied { // Another node has just found a loss.
			return 0, errAway
		}
		return v.settle(p, &ops[0]), nil
	}

	if !open {
		lasts := max(time.Duration(until-now)*time.Microsecond, quota.MinPeriod)
		if _, err := a.do(ctx, b.mark(store.Acquire, learning, lasts, 0), b.mark(store.Redeem, settled, p.Lease, 0)); err != nil {
			return 0, err
		}
	}
	v.expected.Store(until)
	v.learning.Store(true)
	return a.grantClaimed(ctx, p, b, forgotten, has, amount, claimed)
}

// grantClaimed is grant for a pool that is being relearnt.
func (a *Allocator) grantClaimed(ctx context.Context, p *Pool, b *book, forgotten bool, has, amount, claimed Amount) (Amount, error) {
	if forgotten {
		// In one call, so that nobody else is given the claim. It outlasts the learning, should that be extended.
		claim := b.grant(claims, has, p.Capacity)
		claim.Quota.Period *= 2
		ops, err := a.do(ctx, claim, b.grant(grants, has, p.Capacity))
		if err != nil {
			return 0, err
		}
		claimed = Amount(ops[0].State.Used)
	}
	// A claim that has come in since would count against this client's own, so then it only keeps what it has.
	unchanged := b.mark(store.Probe, claims, p.Lease, stop)
	unchanged.Quota.Limit = int64(claimed) + 1
	ops, err := a.do(ctx, b.grant(grants, amount, min(claimed, p.Capacity)), unchanged)
	if err == nil && !ops[0].Applied {
		ops, err = a.do(ctx, b.grant(grants, has, p.Capacity))
	}
	if err != nil {
		return 0, err
	}
	return Amount(ops[0].Granted), nil
}
