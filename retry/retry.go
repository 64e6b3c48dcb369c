// Package retry is the caller's side of a rate limit: it decides when a request
// may leave, and whether a failed one is sent again. Packages retryhttp and
// retrygrpc put it in an HTTP or gRPC client; Caller.Start serves any other.
//
// Retries follow gRFC A6: a budget for each server, exponential backoff, and the
// server's pushback, including "do not retry". Unlike A6, a pushback gets jitter
// and a cap, and holds back the other calls that share its limit.
//
// Nothing is slowed until a server refuses, or says that nothing remains. If it
// sends RateLimit headers, calls are then paced by them. If not, they are paced
// by the CUBIC send rate of botocore's adaptive mode, except that refusals of
// requests that were in flight together cut the rate once, that no call waits
// past its deadline, and that a minute without a refusal lifts the rate.
//
// The package links no gRPC, CEL or Redis.
package retry

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"math/rand/v2"
	"sync"
	"time"
)

// ErrHeld reports a call that was never sent, because its turn would come too
// near its deadline or because too many calls are waiting.
var ErrHeld = errors.New("retry: not sent, to keep to the server's rate limit")

// Options configures a Caller. A zero field takes its default.
type Options struct {
	// Attempts counts the first one too, so 1 paces and never retries. The default is 3.
	Attempts int
	// Backoff is the delay before the first retry, 100 ms by default. Each next
	// delay is Multiplier (2) times as long, up to MaxBackoff (10 s, or Backoff if
	// that is longer). Each is then moved by up to 20% either way.
	Backoff, MaxBackoff time.Duration
	Multiplier          float64
	// MaxWait caps the pause that a server can demand, a minute by default. A call
	// that is told to wait longer is not retried.
	MaxWait time.Duration
	// BudgetTokens (10, at most 1,000) is the size of each server's retry budget. A
	// failure takes one token, a success returns BudgetRatio (0.1, cut to three
	// decimals), and calls are retried only while more than half is left.
	BudgetTokens int
	BudgetRatio  float64
	// Rand gives the jitter, in [0, 1). It is called concurrently. Nil is math/rand/v2's Float64.
	Rand func() float64
}

// A Caller remembers what servers have answered. It is safe for concurrent use
// and starts no goroutine. Share one among all the clients of a process.
type Caller struct {
	options Options
	seed    maphash.Seed

	mu      sync.Mutex
	budgets recent[budget]
	lanes   recent[lane]
}

// New returns a Caller, or says which option is out of range.
func New(o Options) (*Caller, error) {
	o.Attempts = cmp.Or(o.Attempts, 3)
	o.Backoff = cmp.Or(o.Backoff, 100*time.Millisecond)
	o.MaxBackoff = cmp.Or(o.MaxBackoff, max(10*time.Second, o.Backoff))
	o.Multiplier = cmp.Or(o.Multiplier, 2)
	o.MaxWait = cmp.Or(o.MaxWait, time.Minute)
	o.BudgetTokens = cmp.Or(o.BudgetTokens, 10)
	o.BudgetRatio = cmp.Or(o.BudgetRatio, 0.1)
	if o.Rand == nil {
		o.Rand = rand.Float64
	}
	switch {
	case o.Attempts < 0:
		return nil, errors.New("retry: Attempts must be 1 or more")
	case min(o.Backoff, o.MaxBackoff, o.MaxWait) < 0:
		return nil, errors.New("retry: Backoff, MaxBackoff and MaxWait must not be negative")
	case !(o.Multiplier > 0):
		return nil, errors.New("retry: Multiplier must be above 0")
	case o.BudgetTokens < 0 || o.BudgetTokens > 1000:
		return nil, errors.New("retry: BudgetTokens must be from 1 to 1000")
	case !(o.BudgetRatio >= 0.001 && o.BudgetRatio <= 1000):
		return nil, errors.New("retry: BudgetRatio must be from 0.001 to 1000")
	}
	return &Caller{options: o, seed: maphash.MakeSeed()}, nil
}

// MustNew is New for constant options. It panics on an error.
func MustNew(o Options) *Caller {
	c, err := New(o)
	if err != nil {
		panic(err)
	}
	return c
}

// A Call is one request and its retries. It is not safe for concurrent use.
type Call struct {
	options  *Options
	budget   *budget
	lane     *lane
	turn     turn
	attempts int
	backoffs int // since the last pushback
}

// Start waits until a call may be sent. Calls to one server share a retry budget.
// Those that also have the same key are taken to share a rate limit, and are
// paced together. Only a hash of the key is kept, so it may be a credential.
//
// The error is ErrHeld or the context's.
func (c *Caller) Start(ctx context.Context, server, key string) (*Call, error) {
	serverID, laneID := maphash.String(c.seed, server), maphash.Comparable(c.seed, [2]string{server, key})
	call := &Call{options: &c.options, attempts: 1}
	c.mu.Lock()
	call.budget = c.budgets.get(serverID, func() *budget { return newBudget(c.options.BudgetTokens, c.options.BudgetRatio) })
	call.lane = c.lanes.get(laneID, func() *lane { return newLane(&c.options) })
	c.mu.Unlock()
	var err error
	if call.turn, err = call.lane.await(ctx, 0); err != nil {
		return nil, err
	}
	return call, nil
}

// Attempt is the number of the attempt that may now be sent, from 1.
func (c *Call) Attempt() int { return c.attempts }

// Again records how an attempt ended. If the call should be sent again, it waits
// until then and returns true. Otherwise that attempt's result is the call's.
func (c *Call) Again(ctx context.Context, o Outcome) bool {
	c.lane.observe(c.turn, o)
	if o.Result == Succeeded {
		c.budget.earn()
		return false
	}
	if o.Result == Final && !o.Stop {
		return false
	}
	if !c.budget.spend() || o.Stop || !o.Safe || c.attempts >= c.options.Attempts || o.Wait > c.options.MaxWait {
		return false
	}
	var delay time.Duration
	if o.HasWait { // The lane holds the call for it.
		c.backoffs = 0
	} else {
		delay = c.options.backoff(c.backoffs)
		c.backoffs++
	}
	var err error
	if c.turn, err = c.lane.await(ctx, delay); err != nil {
		return false
	}
	c.attempts++
	return true
}

// maxRecent bounds each of the two generations of a recent.
const maxRecent = 4096

// recent is a map that forgets what has gone unused for a whole generation.
type recent[T any] struct{ young, old map[uint64]*T }

func (r *recent[T]) get(id uint64, create func() *T) *T {
	v := r.young[id]
	if v != nil {
		return v
	}
	if v = r.old[id]; v == nil {
		v = create()
	}
	if r.young == nil || len(r.young) == maxRecent {
		r.young, r.old = map[uint64]*T{}, r.young
	}
	r.young[id] = v
	return v
}
