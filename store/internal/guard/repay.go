package guard

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	// repayBatch is small enough not to hold up the decisions behind it.
	repayBatch = 64
	// lead is how early a refund is sent that must have landed by a certain time.
	lead = quota.Time(2 * tick / time.Microsecond)
)

// repay sends the backend the debts that are due, until one fails or ctx ends.
func (s *Store) repay(ctx context.Context) {
	var probe store.Op
	due := s.ledger.take(s.clock.shared(), func(d *debt) bool {
		probe = d.op()
		return !s.breaker.isOpen(&probe)
	})
	for len(due) > 0 && ctx.Err() == nil {
		var batch []*debt
		batch, due = takeBatch(due, func(a, b *debt) bool { return a.name == b.name })
		// A write that is cut short has an unknown outcome, so ctx is heeded only between batches.
		if s.send(context.WithoutCancel(ctx), batch) != nil {
			break
		}
	}
	for _, d := range due {
		s.ledger.settle(d, unsent)
	}
	s.runErrands(ctx) // afterwards, as a settlement may refund what was owed
}

// takeBatch takes from a queue what one call can carry. That may name a key only once, so repeats go to the back.
func takeBatch[T any](queue []T, sameKey func(a, b T) bool) (batch, rest []T) {
	for range min(len(queue), repayBatch) {
		next := queue[0]
		if queue = queue[1:]; slices.ContainsFunc(batch, func(other T) bool { return sameKey(next, other) }) {
			queue = append(queue, next)
		} else {
			batch = append(batch, next)
		}
	}
	return batch, queue
}

func (d *debt) op() store.Op {
	op := store.Op{Kind: d.kind, Tally: d.tally, Key: d.key, Quota: &d.quota, Cost: d.amount.Used}
	if d.kind == store.Refund {
		op.At = d.mark
	}
	return op
}

func (s *Store) send(ctx context.Context, batch []*debt) error {
	now := s.clock.shared()
	ops, live := make([]store.Op, 0, len(batch)), batch[:0]
	for _, d := range batch {
		// A charge must land inside its window, however long the call takes.
		if d.add(0, now); d.amount.Used == 0 || d.kind == store.Force && now+s.breaker.timeout.Microseconds() >= d.until {
			s.ledger.settle(d, done)
		} else {
			ops, live = append(ops, d.op()), append(live, d)
		}
	}
	if len(ops) == 0 {
		return nil
	}
	err := s.try(ctx, ops, s.clock.own())
	for i, d := range live {
		switch op := &ops[i]; {
		case !op.Degraded:
			s.limitStay(d, op)
			s.ledger.settle(d, done)
		case errors.Is(err, ErrNotSent):
			s.ledger.settle(d, unsent)
		default:
			s.ledger.settle(d, unknown)
		}
	}
	return err
}

// limitStay books the refund of a repaid charge that the backend would count for
// longer than its own window lasts. The backend dates a charge by its arrival, which
// matters to a sliding log and to a window that opens at the first hit.
func (s *Store) limitStay(d *debt, op *store.Op) {
	if d.kind != store.Force || d.drains() {
		return
	}
	end := op.State.Time
	if d.quota.Algorithm == quota.SlidingLog {
		end += d.quota.Period.Microseconds()
	}
	if end > d.until {
		s.ledger.refund(d.name, op, op.Cost, op.State.Time, d.until-lead)
	}
}
