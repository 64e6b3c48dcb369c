package weir

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// A window that is booked in advance closes the present one whatever its limit becomes,
// so one Charge books only so many, and none that is longer than this.
const maxCarry, maxCarryPeriod = 8, time.Minute

// Charge counts n requests like req that were admitted elsewhere, and judges nothing.
// Each limit on a rate that they meet is charged their cost, even past the limit, and
// what a fixed window of up to a minute has no room for is taken from the next. A rule
// in shadow is charged as far as it has room. An error wraps ErrInvalid.
func (e *Engine) Charge(ctx context.Context, req Request, n int64) error {
	if n < 0 || req.Peek || req.Settle || slices.ContainsFunc(req.Costs, func(c Cost) bool { return c.Refund }) {
		return fmt.Errorf("%w: Charge takes no Peek, Settle, Refund or negative number", ErrInvalid)
	}
	d := new(Decision)
	w := &d.work
	if err := d.match(e.plan.Load(), &req); err != nil || w.filter != nil || n == 0 {
		return err
	}
	for i := range w.matches {
		m := &w.matches[i]
		if m.standing != counted || !m.rule.LimitsRate() || m.cost == 0 {
			continue
		}
		m.cost *= min(n, quota.MaxAmount/m.cost)
		for j := range m.limits {
			op := d.addOp(m, &m.limits[j], store.Force)
			if op.Veto = 0; !m.enforcing {
				op.Kind = store.Charge
			}
		}
	}
	ops := w.ops
	for round := 0; len(ops) > 0 && round <= maxCarry; round++ {
		e.apply(ctx, ops)
		ops = unsettled(ops)
	}
	return nil
}

// unsettled turns ops that have been carried out into those that must follow them.
func unsettled(ops []store.Op) []store.Op {
	next := ops[:0]
	for _, op := range ops {
		switch q := op.Quota; {
		case op.Degraded:
			continue
		case op.Kind == store.Charge && !op.Fits:
			op.Cost = min(op.Cost, q.Remaining(op.State, op.Now))
		case op.Kind == store.Force && q.Algorithm == quota.FixedWindow && q.Period <= maxCarryPeriod && q.Limit > 0:
			// The other algorithms remember an excess by themselves.
			op.Cost, op.At = min(op.Cost, op.State.Used-q.Limit), op.State.Time
		default:
			continue
		}
		if op.Result = (store.Result{}); op.Cost > 0 {
			next = append(next, op)
		}
	}
	return next
}
