package weir

import (
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir/store"
)

// ErrUnknownTicket is the error for a ticket that is forged, has expired or has been settled. It changes nothing.
var ErrUnknownTicket = errors.New("the ticket is unknown, has expired or has been settled")

// void is the flag of a ticket whose marker is gone.
const void store.Flags = 1

// Holds reports whether d has something that Finish has yet to settle: a slot,
// an estimated cost, or an outcome still to be counted.
func (d *Decision) Holds() bool { return len(d.work.holds) > 0 || d.Ticket != "" }

// Finish settles what d holds, even past a limit and even if ctx has ended. It
// does nothing if d holds nothing, as after the first call, so it can be deferred.
// It must not run at the same time as d's other methods.
func (d *Decision) Finish(ctx context.Context, result Result) error {
	w := &d.work
	if !d.Holds() {
		w.ended = true
		return nil
	}
	// Slots come back whatever is wrong with the result.
	invalid := result.Validate()
	if invalid != nil {
		result = Result{}
	}
	holds, ticket := d.letGo()
	if ticket != "" {
		return errors.Join(invalid, w.decider.Finish(ctx, ticket, result))
	}
	w.settling = w.decider.(*Engine).settle(ctx, holds, result, nil, w.settling[:0])
	return invalid
}

func (d *Decision) letGo() (holds []hold, ticket string) {
	w := &d.work
	w.stopKeeping()
	holds, ticket, w.holds, d.Ticket, w.ended = w.holds, d.Ticket, w.holds[:0], "", true
	return holds, ticket
}

// Cancel is for an admitted request that is not carried out after all. It gives
// back the slots, and the charges whose windows are still open. A decision that
// has a Ticket or is a Remote's keeps its charges. After Finish it does nothing.
func (d *Decision) Cancel(ctx context.Context) error {
	w := &d.work
	e, local := w.decider.(*Engine)
	if !local || d.Ticket != "" || w.ended {
		return d.Finish(ctx, Result{})
	}
	d.letGo()
	if w.rehearsed {
		_ = w.candidate.Cancel(ctx) // Only a ticket can fail.
	}
	var undo []store.Op
	for i := range w.matches {
		m := &w.matches[i]
		for j := m.first; j < m.end && d.Allowed; j++ {
			op := &w.ops[j]
			switch h := m.hold(op); {
			case !op.Applied:
			case op.Kind == store.Charge:
				undo = h.correct(undo, 0)
			case m.rule.Concurrent():
				undo = append(undo, h.op(store.Release))
			}
		}
	}
	e.apply(ctx, undo)
	return nil
}

// Finish settles a ticket, once, whichever node issued it under whichever policy.
// It fails with ErrInvalid, ErrUnknownTicket or ErrUnavailable.
func (e *Engine) Finish(ctx context.Context, ticket string, result Result) error {
	if err := result.Validate(); err != nil {
		return err
	}
	t, err := e.sealer.unseal(ticket)
	if err == nil {
		defer t.recycle()
		marker := t.marker(store.Redeem)
		t.ops = e.settle(ctx, t.holds, result, &marker, t.ops[:0])
		switch redeemed := &t.ops[0]; {
		case redeemed.Fits:
		case redeemed.Degraded:
			return ErrUnavailable
		default:
			err = ErrUnknownTicket
		}
	}
	countIf(err != nil, &e.totals.unknownTickets)
	return err
}

// Validate returns the error, wrapping ErrInvalid, that Finish would have for r.
func (r Result) Validate() error {
	if r.Status != 0 && (r.Status < 100 || r.Status > 999) {
		return fmt.Errorf("%w: the status is %d; it must be from 100 to 999", ErrInvalid, r.Status)
	}
	for _, c := range r.Costs {
		if c.Refund {
			return fmt.Errorf("%w: a result has costs, not refunds", ErrInvalid)
		}
	}
	return checkCosts(r.Costs)
}

// settle ends holds in one call, which hangs on marker if there is one. It returns the operations, marker first.
func (e *Engine) settle(ctx context.Context, holds []hold, result Result, marker *store.Op, ops []store.Op) []store.Op {
	if marker != nil {
		ops = append(ops, *marker)
	}
	type offence struct {
		*hold
		op int
	}
	var offences []offence
	for i := range holds {
		n := len(ops)
		if ops = holds[i].settle(ops, result); len(ops) == n {
			continue
		}
		if marker != nil {
			ops[n].Unless = void
		}
		if holds[i].kind == offenceHold && ops[n].Kind == store.Force {
			offences = append(offences, offence{&holds[i], n})
		}
	}
	e.apply(ctx, ops)
	for _, o := range offences {
		if op := &ops[o.op]; op.Applied && op.State.Used >= op.Quota.Limit {
			o.sentence.left = e.impose(context.WithoutCancel(ctx), o.hold)
		}
	}
	return ops
}

// apply carries out operations that must not be cut short by the caller's going away.
func (e *Engine) apply(ctx context.Context, ops []store.Op) {
	if len(ops) == 0 {
		return
	}
	if ctx.Done() != nil {
		ctx = context.WithoutCancel(ctx)
	}
	e.store.Do(ctx, ops)
	e.lines.wakeReleased(ops)
}

// settle appends the one operation, if any, that ends h.
func (h *hold) settle(ops []store.Op, result Result) []store.Op {
	t := h.terms
	counts := len(t.countOn) == 0 || t.countOn.Has(result.Status)
	switch {
	case h.kind == slotHold:
		return append(ops, h.op(store.Release))
	case t.clearOn.Has(result.Status) && !result.Aborted:
		return append(ops, h.op(store.Reset))
	case h.kind == offenceHold && counts:
		op := h.op(store.Force)
		op.Cost = h.cost
		return append(ops, op)
	case h.kind == offenceHold:
		return ops
	case !counts && result.Status != 0 && !result.Aborted:
		return h.correct(ops, 0)
	}
	actual := h.cost
	for _, c := range result.Costs {
		if t.settles && sameUnit(c.Unit, t.unit) {
			actual = c.Amount
		}
	}
	return h.correct(ops, actual)
}

// correct turns what was charged into actual. An excess lands in the window that is open now.
func (h *hold) correct(ops []store.Op, actual int64) []store.Op {
	if actual == h.cost {
		return ops
	}
	ops = append(ops, h.op(store.Force))
	op := &ops[len(ops)-1]
	if op.Cost = actual - h.cost; op.Cost < 0 {
		op.Kind, op.Cost, op.At = store.Refund, -op.Cost, h.receipt
	}
	return ops
}
