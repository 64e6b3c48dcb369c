package weir

import (
	"context"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// Pause holds the request for d.Delay. It fails if ctx ends first; the request stays charged.
func (d *Decision) Pause(ctx context.Context) error {
	if d.Delay <= 0 {
		return nil
	}
	select {
	case <-time.After(d.Delay):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// soften applies warn and soft to the limits that the request has spent.
func (d *Decision) soften(record bool) {
	w := &d.work
	for i := range w.matches {
		m := &w.matches[i]
		r := m.rule
		if r.Warn == nil && r.Soft == nil || m.standing != counted || !d.admits(m) {
			continue
		}
		warned, delayed := false, false
		for j := m.first; j < m.end; j++ {
			o, op := &d.Rules[j], &w.ops[j]
			if op.Kind == store.Refund {
				continue
			}
			state := op.State
			if !record && !op.Kind.OnSet() { // A peek tells what the request would meet.
				state = state.Spend(op.Cost)
			}
			if r.Warn != nil {
				w.warn(o, op.Quota.Used(state, op.Now), record)
			}
			if r.Soft != nil {
				o.Delay = min(softDelay(op, state, r.Soft.Of(o.Quota.Capacity())), r.MaxDelay)
			}
			if m.enforcing {
				d.Delay = max(d.Delay, o.Delay)
			}
			warned, delayed = warned || o.Warned, delayed || o.Delay > 0
		}
		countIf(record && warned, &r.counters.warned)
		countIf(record && delayed, &r.counters.delayed)
	}
}

func (w *workspace) warn(o *Outcome, used int64, record bool) {
	r := o.limit.rule
	threshold := r.Warn.Of(o.Quota.Capacity())
	if o.Warned = used > threshold; !o.Warned || !record {
		return
	}
	// A settlement can carry a key over the threshold too, so those are told of as well, less often.
	speak := r.counters.crossings.noteOften
	if o.Used-o.Cost > threshold {
		speak = r.counters.crossings.note
	}
	if _, now := speak(); now {
		w.plan.log.Warn("a key is near its limit", "rule", r.Name, "key", o.Key(), "used", o.Used, "limit", o.Quota.Capacity(), "shadow", o.Mode == policy.Shadow)
	}
}

// softDelay is the time that the limit's rate takes to make up for what is used beyond soft.
func softDelay(op *store.Op, s quota.State, soft int64) time.Duration {
	pace := quota.Quota{Algorithm: quota.TokenBucket, Limit: op.Quota.Limit, Period: op.Quota.Period, Burst: soft + 1}
	if op.Quota.Algorithm != quota.TokenBucket {
		s = quota.State{Time: op.Now, Used: op.Quota.Used(s, op.Now)}
	}
	return pace.Wait(s, op.Now, 1)
}
