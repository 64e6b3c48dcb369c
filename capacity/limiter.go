package capacity

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/weir/weir/quota"
)

const (
	// period is long, so that a fraction of a unit a second is a whole limit.
	period = 1e5 * time.Second
	// headroom is what a Limiter asks for, over what it has been seen to need.
	headroom = 1.2
)

// Limiter spends a lease as units a second, and saves up to one second's worth.
// It is safe for concurrent use.
type Limiter struct {
	lease lease
	// The lease's mu guards the rest.
	born  time.Time
	quota quota.Quota
	state quota.State
	// Since demand was last measured: the units asked for, and those of them that had to wait.
	asked, delayed float64
}

// Limiter leases a rate from resource. It returns once the server has answered,
// or failed to; only a rejection is an error. The context bounds that first call.
func (c *Client) Limiter(ctx context.Context, resource string, o Options) (*Limiter, error) {
	l := &Limiter{born: time.Now(), quota: quota.Quota{Algorithm: quota.TokenBucket, Period: period}}
	if err := l.lease.start(ctx, c, request{Resource: resource}, o, l); err != nil {
		return nil, err
	}
	return l, nil
}

// Allow spends one unit, and reports whether there was one.
func (l *Limiter) Allow() bool {
	l.lease.mu.Lock()
	defer l.lease.mu.Unlock()
	if l.admit(1) {
		return true
	}
	signal(l.lease.hungry)
	return false
}

// Wait blocks until cost units are spent, ctx ends or the limiter is closed.
// A cost of more than a second's worth goes ahead once that much is saved, and the rest is owed.
func (l *Limiter) Wait(ctx context.Context, cost int64) error {
	if cost < 0 || cost > quota.MaxAmount {
		return errors.New("capacity: the cost is negative or too large")
	} else if err := ctx.Err(); err != nil {
		return err
	}
	l.lease.mu.Lock()
	if l.admit(cost) {
		l.lease.mu.Unlock()
		return nil
	}
	l.delayed += float64(cost)
	return l.lease.await(ctx, func() (bool, time.Duration) { return l.try(cost) })
}

// Status tells what the limiter has asked for, and may use.
func (l *Limiter) Status() Status { return l.lease.snapshot() }

// Close gives the lease back. Nothing is allowed afterwards.
func (l *Limiter) Close() error { return l.lease.close() }

func (l *Limiter) admit(cost int64) (ok bool) {
	if l.asked += float64(cost); l.lease.waiting == 0 {
		ok, _ = l.try(cost)
	}
	return ok
}

func (l *Limiter) advance() quota.Time {
	now := l.born.UnixMicro() + time.Since(l.born).Microseconds()
	l.state = l.quota.Advance(l.state, now)
	return now
}

func (l *Limiter) try(cost int64) (bool, time.Duration) {
	if l.quota.Limit == 0 {
		return false, 0
	}
	now := l.advance()
	if wait := l.quota.Wait(l.state, now, min(cost, l.quota.Burst)); wait > 0 {
		return false, wait
	}
	l.state = l.state.Spend(cost)
	return true, 0
}

// resize keeps what was saved, up to the new burst, or owed. A raise brings no burst of its own.
func (l *Limiter) resize(allowed float64) {
	now, burst := l.advance(), int64(max(math.Floor(allowed), 1))
	switch used := l.state.Used + burst - max(l.quota.Burst, 1); {
	case l.quota.Burst == 0: // A new limiter starts full.
	case used <= 0:
		l.state = quota.State{Time: now}
	default:
		l.state.Time, l.state.Used = max(l.state.Time, now), used
	}
	l.quota.Limit, l.quota.Burst = int64(allowed*period.Seconds()), burst
}

// demand guesses while callers wait, since those ask no faster than they are
// served: twice the allowance if some did, and eight times if nearly all did.
func (l *Limiter) demand(elapsed time.Duration) float64 {
	wants := headroom * l.asked / max(elapsed, time.Millisecond).Seconds()
	switch allowed := l.lease.status.Allowed; {
	case l.lease.waiting > 0 && l.delayed >= 0.9*l.asked:
		wants = max(wants, 8*allowed)
	case l.delayed > 0:
		wants = max(wants, 2*allowed)
	}
	l.asked, l.delayed = 0, 0
	return wants
}

func (*Limiter) inUse() float64 { return 0 }
