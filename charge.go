package weir

import (
	"context"
	"slices"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// maxCarry bounds the fixed windows that one Charge can fill in advance.
const maxCarry = 8

// Charge counts n requests like req that were admitted elsewhere, and judges nothing.
// Each limit on a rate that they meet is charged their cost, even past the limit,
// and what a fixed window has no room for is taken from the next. A rule in shadow
// is charged only if that fits. An error wraps ErrInvalid.
func (e *Engine) Charge(ctx context.Context, req Request, n int64) error {
	if err := checkCosts([]Cost{{Amount: n}}); err != nil {
		return err
	}
	d := new(Decision)
	if err := d.match(e.plan.Load(), &req); err != nil || d.work.filter != nil {
		return err
	}
	var ops []store.Op
	for _, m := range d.work.matches {
		if m.standing != counted || !m.rule.LimitsRate() || m.cost == 0 || n == 0 {
			continue
		}
		for _, l := range m.limits {
			op := store.Op{Kind: store.Force, Counting: l.counting, Tally: l.tally, Key: m.key, Quota: l.quota, Cost: m.cost * min(n, quota.MaxAmount/m.cost)}
			if !m.enforcing {
				op.Kind, op.Cost = store.Charge, min(op.Cost, l.quota.Capacity())
			}
			ops = append(ops, op)
		}
	}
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
		return op.Kind != store.Force || op.Degraded || q.Algorithm != quota.FixedWindow || q.Limit == 0 || op.State.Used <= q.Limit
	})
	for i := range ops {
		op := &ops[i]
		op.Cost, op.At, op.Result = min(op.Cost, op.State.Used-op.Quota.Limit), op.State.Time, store.Result{}
	}
	return ops
}
