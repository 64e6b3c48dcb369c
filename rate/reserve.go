package rate

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// The reasons for which Reserve and Wait fail without spending anything.
var (
	// ErrNever is Result.Never as an error.
	ErrNever = errors.New("rate: the cost is negative or more than the quota holds, so waiting will not help")
	// ErrTooLate says that the cost would not fit before Wait's deadline, or within 10 years.
	ErrTooLate = errors.New("rate: the cost would not fit before the deadline")
	// ErrDegraded says that the store was down or full, and the posture refused.
	ErrDegraded = errors.New("rate: refused because the store is down or full")
)

// Reservation is a cost that has been spent, and may be used after Delay.
type Reservation struct {
	due time.Time

	limiter *Limiter
	rule    *rule
	key     string
	cost    int64
	receipt quota.Time
	// held says that the store counts cost, until Cancel.
	held atomic.Bool
}

// Delay is how long from now to wait before acting.
func (res *Reservation) Delay() time.Duration { return max(time.Until(res.due), 0) }

// Cancel says that the reservation will not be used, and returns its cost, less
// any that the tally cannot show is safe to spend again. Later reservations keep
// their times, so the last in line gets most back. Only the first call has an effect.
func (res *Reservation) Cancel() {
	if !res.held.Swap(false) {
		return
	}
	r := res.limiter.rule.Load()
	if r.tally != res.rule.tally || r.Limit == quota.Unlimited {
		r = res.rule
	}
	res.limiter.do(context.Background(), r, &store.Op{Kind: store.Refund, Key: view(res.key), Cost: res.cost, At: res.receipt})
}

// Reserve spends cost at the first moment that it fits, behind key's earlier
// reservations. The caller waits out the Delay or calls Cancel. The context
// bounds the calls to the store, not the delay.
func (l *Limiter) Reserve(ctx context.Context, key string, cost int64) (*Reservation, error) {
	res := new(Reservation)
	if err := l.reserve(ctx, res, key, cost, time.Time{}); err != nil {
		return nil, err
	}
	return res, nil
}

// Wait blocks until key has spent cost. It fails at once if that cannot happen
// before ctx's deadline. If ctx ends first, it cancels its reservation and
// returns ctx's error.
func (l *Limiter) Wait(ctx context.Context, key string, cost int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	deadline, _ := ctx.Deadline()
	if l.jitter > 0 {
		return l.poll(ctx, key, cost, deadline)
	}
	var res Reservation
	if err := l.reserve(ctx, &res, key, cost, deadline); err != nil {
		return err
	}
	err := sleep(ctx, res.Delay())
	if err != nil {
		res.Cancel()
	}
	return err
}

// poll is Wait without a reservation.
func (l *Limiter) poll(ctx context.Context, key string, cost int64, deadline time.Time) error {
	for {
		r, op := l.rule.Load(), store.Op{Key: view(key), Cost: cost}
		if l.do(ctx, r, &op); op.Fits {
			return nil
		}
		wait, err := r.retryAfter(&op)
		if err != nil {
			return err
		}
		spare := patience(deadline) - wait
		if spare <= 0 {
			return ErrTooLate
		}
		if err := sleep(ctx, wait+jitter(min(l.jitter, spare))); err != nil {
			return err
		}
	}
}

func (l *Limiter) reserve(ctx context.Context, res *Reservation, key string, cost int64, deadline time.Time) error {
	r, op := l.rule.Load(), store.Op{Key: view(key), Cost: cost}
	res.limiter, res.rule, res.key, res.cost = l, r, key, cost
	if l.do(ctx, r, &op); op.Fits {
		res.hold(&op)
		return nil
	}
	// The store's clock need not be ours. Reading ours second makes a delay err on the long side.
	asked, start, limit := op.Now, time.Now(), patience(deadline)
	delayOf := func(t quota.Time) time.Duration { return time.Duration(t-asked) * time.Microsecond }

	// Another round is needed only if somebody else took the place meanwhile.
	for !op.Fits {
		wait, err := r.retryAfter(&op)
		if err != nil {
			return err
		}
		at := op.Now + wait.Microseconds()
		switch {
		case delayOf(at) >= limit:
			return ErrTooLate
		case cost == 0:
			res.due = start.Add(delayOf(at))
			return nil
		case r.Algorithm == quota.TokenBucket:
			// A refusal means that the debt is as long as we can wait, or as large as can be counted.
			if l.do(ctx, &rule{r.Overdraft(limit), r.tally}, &op); !op.Fits && !op.Degraded {
				return ErrTooLate
			}
		default:
			op.At = at
			l.do(ctx, r, &op)
		}
		if !op.Fits && op.Degraded {
			return ErrDegraded
		}
	}
	delay := delayOf(res.hold(&op))
	if delay >= limit {
		res.Cancel()
		return ErrTooLate
	}
	res.due = start.Add(delay)
	// To the store the key last had room to spare. A refusal keeps it from being evicted.
	l.do(ctx, r, &store.Op{Kind: store.Peek, Key: op.Key, Cost: cost})
	return nil
}

// hold notes what op has spent, and returns when it may be used.
func (res *Reservation) hold(op *store.Op) (due quota.Time) {
	res.held.Store(op.Applied && !op.Degraded && op.Cost > 0)
	due, res.receipt = op.Now, op.State.Time
	if res.rule.Algorithm == quota.TokenBucket {
		due = res.rule.Due(op.State, op.Now)
		res.receipt = quota.Reserved(due)
	}
	return due
}

// patience is the time left until deadline, which may be zero for none.
func patience(deadline time.Time) time.Duration {
	if deadline.IsZero() {
		return quota.MaxPeriod
	}
	return min(time.Until(deadline), quota.MaxPeriod)
}

func sleep(ctx context.Context, d time.Duration) error {
	if d == 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
