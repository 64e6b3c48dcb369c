// Package rate limits how often something happens, for each of any number of keys.
//
//	limiter := rate.MustNew("100/1m")
//	if !limiter.Allow(user) {
//		// refuse
//	}
//
// Use Allow or Take to refuse what is over the limit, Wait to slow down to it,
// and Reserve to learn the delay and spend it yourself. All draw on one tally,
// counted by any algorithm of package quota.
//
// By default the tallies live in this process, under the cap of package memory.
// Idle keys are forgotten, and there is nothing to close.
package rate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// degradedRetry is the wait named by a refusal that no tally explains.
const degradedRetry = time.Second

// Limiter holds every key to one quota. Make one with New or MustNew. It is
// safe for concurrent use.
type Limiter struct {
	rule    atomic.Pointer[rule]
	memory  *memory.Store // store, if it is one
	store   store.Store
	name    string
	posture store.Posture
	jitter  time.Duration
}

// rule is a quota and the tally that it is counted in. It never changes.
type rule struct {
	quota.Quota
	tally store.Tally
}

// Option configures a Limiter.
type Option func(*Limiter) error

// WithStore keeps the tallies in s. Limiters share them if they have the same
// store and name, and quotas that differ at most in Limit and Burst.
func WithStore(s store.Store, name string) Option {
	return func(l *Limiter) error {
		if s == nil || name == "" {
			return errors.New("rate: WithStore needs a store, and a name to keep this limiter's tallies apart from others")
		}
		l.store, l.name = s, name
		return nil
	}
}

// WithPosture says how to answer when the store is down or full. The default is store.Local.
func WithPosture(p store.Posture) Option {
	return func(l *Limiter) error {
		l.posture = p
		return nil
	}
}

// WithJitter spreads out callers who were refused together, by adding a random
// time below most to each RetryAfter and to each sleep of Wait. Wait then asks
// again after sleeping and holds no place in line, as a reservation used late
// could exceed the limit. Reserve is not affected.
func WithJitter(most time.Duration) Option {
	return func(l *Limiter) error {
		if most < 0 || most > quota.MaxPeriod {
			return fmt.Errorf("rate: jitter %s is out of range; write 0 to 10 years", most)
		}
		l.jitter = most
		return nil
	}
}

// New returns a limiter that holds each key to q.
func New(q quota.Quota, opts ...Option) (*Limiter, error) {
	l := new(Limiter)
	for _, opt := range opts {
		if err := opt(l); err != nil {
			return nil, err
		}
	}
	if err := l.SetQuota(q); err != nil {
		return nil, err
	}
	if l.store == nil {
		l.store = memory.New(memory.Options{})
	}
	l.memory, _ = l.store.(*memory.Store)
	return l, nil
}

// MustNew is New for a constant that quota.Parse reads, such as "100/1m". It panics on an error.
func MustNew(limit string, opts ...Option) *Limiter {
	l, err := New(quota.MustParse(limit), opts...)
	if err != nil {
		panic(err)
	}
	return l
}

// Quota returns the quota in force.
func (l *Limiter) Quota() quota.Quota { return l.rule.Load().Quota }

// SetQuota changes the quota. A new Limit or Burst keeps what each key has
// used; any other change counts in a new tally. Reservations keep their times.
// After an error the old quota stays.
func (l *Limiter) SetQuota(q quota.Quota) error {
	if err := q.Validate(); err != nil {
		return fmt.Errorf("rate: %w", err)
	}
	if q.Algorithm == quota.Leases {
		return errors.New("rate: leases limit what is held at once, which is no rate; use another algorithm, or package seats")
	}
	l.rule.Store(&rule{q, store.NewTally(&q, "rate", l.name)})
	return nil
}

// Result is the answer to Take.
type Result struct {
	// Allowed says that the cost was spent. A refusal spends nothing.
	Allowed bool
	// Never says that waiting will not help: the cost is negative, or more than the quota holds.
	Never bool
	// Degraded says that the store was down or full, so the posture decided.
	Degraded bool
	// Remaining is the largest cost that would fit now.
	Remaining int64
	// RetryAfter is when a refused cost fits, if nobody else spends. It is 0 if Allowed or Never.
	RetryAfter time.Duration
}

// Allow spends one unit of key's allowance, and reports whether there was one.
func (l *Limiter) Allow(key string) bool {
	op := store.Op{Key: view(key), Cost: 1}
	l.do(context.Background(), l.rule.Load(), &op)
	return op.Fits
}

// Take spends cost units of key's allowance, all or none. A cost of 0 asks
// whether anything remains. The context bounds the call to the store.
func (l *Limiter) Take(ctx context.Context, key string, cost int64) Result {
	r, op := l.rule.Load(), store.Op{Key: view(key), Cost: cost}
	l.do(ctx, r, &op)
	result := Result{Allowed: op.Fits, Degraded: op.Degraded, Remaining: quota.Unlimited}
	if r.Limit != quota.Unlimited {
		result.Remaining = r.Remaining(op.State, op.Now)
	}
	if !op.Fits {
		wait, err := r.retryAfter(&op)
		if result.Never = errors.Is(err, ErrNever); !result.Never {
			result.RetryAfter = wait + jitter(l.jitter)
		}
		if op.Degraded {
			result.Remaining = 0
		}
	}
	return result
}

// do is the one path of every verb: it carries out op under r.
func (l *Limiter) do(ctx context.Context, r *rule, op *store.Op) {
	op.Quota, op.Tally, op.Posture = &r.Quota, r.tally, l.posture
	switch {
	case r.Limit == quota.Unlimited:
		op.Fits = op.Cost >= 0
	case uint64(op.Cost) > quota.MaxAmount:
		op.Result = l.viaInterface(ctx, r, &store.Op{Kind: store.Peek, Key: op.Key})
		op.Fits = false
	case l.memory != nil:
		l.memory.One(op)
	default:
		op.Result = l.viaInterface(ctx, r, op)
	}
}

// viaInterface hands the store a copy, so that op and its key can stay on the caller's stack.
func (l *Limiter) viaInterface(ctx context.Context, r *rule, op *store.Op) store.Result {
	ops := []store.Op{{
		Kind: op.Kind, Posture: l.posture, Tally: r.tally, Key: bytes.Clone(op.Key), Quota: &r.Quota, Cost: op.Cost, At: op.At,
	}}
	l.store.Do(ctx, ops)
	return ops[0].Result
}

// retryAfter is how long a refused op has to wait. An error says that the tally names no such time.
func (r *rule) retryAfter(op *store.Op) (time.Duration, error) {
	if op.Cost < 0 || max(op.Cost, 1) > r.Capacity() {
		return 0, ErrNever
	}
	if wait := r.Wait(op.State, op.Now, op.Cost); wait > 0 {
		return wait, nil
	}
	return degradedRetry, ErrDegraded
}

func jitter(most time.Duration) time.Duration {
	if most <= 0 {
		return 0
	}
	return rand.N(most)
}

// view is key's bytes without a copy. Only the memory store sees them, and it only reads.
func view(key string) []byte { return unsafe.Slice(unsafe.StringData(key), len(key)) }
