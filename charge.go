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
// in shadow is charged only if that fits. An error wraps ErrInvalid.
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
				op.Kind, op.Cost = store.Charge, min(op.Cost, op.Quota.Capacity())
			}
		}
	}
	ops := w.ops
	for round := 0; len(ops) > 0 && round <= maxCarry; round++ {
		e.apply(ctx, ops)
		ops = carry(ops)
	}
	return nil
}

// carry books what the applied ops put past a fixed window's limit for the window after.
// The other algorithms remember an excess by themselves.
func carry(ops []store.Op) []store.Op {
	ops = slices.DeleteFunc(ops, func(op store.Op) bool {
		q := op.Quota
		short := q.Algorithm == quota.FixedWindow && q.Period <= maxCarryPeriod
		return op.Kind != store.Force || op.Degraded || !short || q.Limit == 0 || op.State.Used <= q.Limit
	})
	for i := range ops {
		op := &ops[i]
		op.Cost, op.At, op.Result = min(op.Cost, op.State.Used-op.Quota.Limit), op.State.Time, store.Result{}
	}
	return ops
}
