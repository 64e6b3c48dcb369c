package weir

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

var (
	// ErrLeaseLost says that a request no longer has its slot, and should stop.
	ErrLeaseLost = errors.New("the lease on a slot is lost")
	// ErrUnavailable says that a renewal or a ticket got no answer. A lease runs on until its end.
	ErrUnavailable = errors.New("the store cannot be reached")
)

func shortestLease(holds []hold) (lease time.Duration) {
	for i := range holds {
		if h := &holds[i]; h.kind == slotHold && (lease == 0 || h.quota.Period < lease) {
			lease = h.quota.Period
		}
	}
	return lease
}

// Renew extends a ticket's life and its leases. It fails with ErrUnknownTicket, ErrLeaseLost or ErrUnavailable.
func (e *Engine) Renew(ctx context.Context, ticket string) error {
	t, err := e.sealer.unseal(ticket)
	if err != nil {
		return err
	}
	defer t.recycle()
	return e.renew(ctx, t.holds, t.marker(store.Extend))
}

func (e *Engine) renew(ctx context.Context, holds []hold, marker ...store.Op) error {
	ops := marker
	var slots []*hold
	for i := range holds {
		if h := &holds[i]; h.kind == slotHold {
			ops, slots = append(ops, h.op(store.Renew)), append(slots, h)
			ops[len(ops)-1].Unless = void
		}
	}
	e.apply(ctx, ops)
	if len(marker) > 0 && !ops[0].Fits && !ops[0].Degraded {
		return ErrUnknownTicket
	}
	var err error
	for i, op := range ops[len(marker):] {
		switch h := slots[i]; {
		case h.shadow:
		case !op.Fits && !op.Degraded:
			e.totals.leasesLost.Add(1)
			return ErrLeaseLost
		// A lease that the store granted lapses there, whatever this node believes.
		case op.Degraded && h.posture != store.Allow && (!h.onNode || !op.Fits):
			err = ErrUnavailable
		}
	}
	return err
}

// ticketRenewal is how often Keep renews a ticket that has no lease.
const ticketRenewal = time.Minute

// Keep renews d's leases and its ticket until Finish. The context that it returns ends with
// ctx, or with the cause ErrLeaseLost before a slot of an enforcing rule can have gone
// to somebody else. Call it once, straight after the check. With no lease it returns ctx.
func (d *Decision) Keep(ctx context.Context) context.Context {
	w := &d.work
	if d.Lease == 0 && d.Ticket == "" || !d.Holds() || w.keeper != nil {
		return ctx
	}
	k := &keeper{decision: d, detached: context.WithoutCancel(ctx), every: ticketRenewal, renewed: time.Now(), cancel: func(error) {}}
	if d.Lease > 0 {
		k.every, k.sure = d.Lease/3, d.enforcedLease()/10*9
		ctx, k.cancel = context.WithCancelCause(ctx)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.timer, w.keeper = time.AfterFunc(k.every, k.renew), k
	return ctx
}

// enforcedLease is d.Lease without the rules in shadow, which never stop a request.
func (d *Decision) enforcedLease() (lease time.Duration) {
	for i := range d.Rules {
		// A lease below d.Lease is that of a dedupe key which has been let go.
		if o := &d.Rules[i]; o.Mode == policy.Enforce && o.Quota.Algorithm == quota.Leases && o.Quota.Period >= d.Lease {
			lease = min(cmp.Or(lease, o.Quota.Period), o.Quota.Period)
		}
	}
	return lease
}

// keeper renews one decision's leases. It has no goroutine between renewals.
type keeper struct {
	detached context.Context
	cancel   context.CancelCauseFunc
	// sure is how long after a renewal the request may run on, or 0 if nothing stops it.
	every, sure time.Duration
	// mu is held through a renewal, so that the decision is not reused under it.
	mu       sync.Mutex
	decision *Decision
	renewed  time.Time
	// alarm is set from the start of a renewal until one succeeds, as a call can hang.
	timer, alarm *time.Timer
}

func (k *keeper) renew() {
	k.mu.Lock()
	defer k.mu.Unlock()
	d, began := k.decision, time.Now()
	if d == nil {
		return
	}
	if k.alarm == nil && k.sure > 0 {
		k.alarm = time.AfterFunc(k.sure-began.Sub(k.renewed), func() { k.cancel(ErrLeaseLost) })
	}
	var err error
	if d.Ticket != "" {
		err = d.work.decider.Renew(k.detached, d.Ticket)
	} else {
		err = d.work.decider.(*Engine).renew(k.detached, d.work.holds)
	}
	switch {
	case err == nil:
		k.disarm()
		k.renewed = began
		k.timer.Reset(k.every - time.Since(began))
	case errors.Is(err, ErrUnavailable):
		k.timer.Reset(k.every / 3)
	case k.sure > 0:
		k.cancel(ErrLeaseLost)
	}
}

func (k *keeper) disarm() {
	if k.alarm != nil {
		k.alarm.Stop()
		k.alarm = nil
	}
}

func (h *holding) stopKeeping() {
	k := h.keeper
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.timer.Stop()
	k.disarm()
	k.cancel(nil)
	k.decision, h.keeper = nil, nil
}
