package rate_test

import (
	"context"
	"errors"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/rate"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// spied is a memory store behind the plain interface, with a hook that runs before each call.
type spied struct {
	store.Store
	before func(*store.Op)
}

func (s *spied) Do(ctx context.Context, ops []store.Op) {
	if s.before != nil {
		s.before(&ops[0])
	}
	s.Store.Do(ctx, ops)
}

// skewed returns a store whose clock is an hour ahead of the limiter's.
func skewed() *spied {
	return &spied{Store: memory.New(memory.Options{Clock: func() quota.Time { return time.Now().Add(time.Hour).UnixMicro() }})}
}

func newLimiter(t *testing.T, q quota.Quota, opts ...rate.Option) *rate.Limiter {
	t.Helper()
	l, err := rate.New(q, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

// eachAlgorithm runs check in virtual time, with limit counted in each way.
func eachAlgorithm(t *testing.T, limit string, check func(*testing.T, quota.Quota)) {
	q := quota.MustParse(limit)
	for q.Algorithm = range quota.SlidingLog + 1 {
		t.Run(q.Algorithm.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { check(t, q) })
		})
	}
}

func eachLimiter(t *testing.T, limit string, check func(*testing.T, *rate.Limiter)) {
	t.Run("own store", func(t *testing.T) {
		eachAlgorithm(t, limit, func(t *testing.T, q quota.Quota) { check(t, newLimiter(t, q)) })
	})
	t.Run("other store", func(t *testing.T) {
		eachAlgorithm(t, limit, func(t *testing.T, q quota.Quota) { check(t, newLimiter(t, q, rate.WithStore(skewed(), "test"))) })
	})
}

func expect(t *testing.T, l *rate.Limiter, cost int64, want rate.Result) {
	t.Helper()
	if got := l.Take(t.Context(), "ann", cost); got != want {
		t.Fatalf("cost %d: got %+v, want %+v", cost, got, want)
	}
}

func expectErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestTake(t *testing.T) {
	eachLimiter(t, "10/1m", func(t *testing.T, l *rate.Limiter) {
		expect(t, l, 0, rate.Result{Allowed: true, Remaining: 10})
		expect(t, l, 7, rate.Result{Allowed: true, Remaining: 3})
		for _, cost := range []int64{11, -1, math.MaxInt64, math.MinInt64} {
			expect(t, l, cost, rate.Result{Never: true, Remaining: 3})
		}
		refusal := l.Take(t.Context(), "ann", 4)
		if refusal.Allowed || refusal.Remaining != 3 || !l.Allow("bob") || !l.Allow("") {
			t.Fatalf("got %+v, or another key was refused", refusal)
		}
		time.Sleep(refusal.RetryAfter - time.Microsecond)
		expect(t, l, 4, rate.Result{Remaining: 3, RetryAfter: time.Microsecond})
		time.Sleep(time.Microsecond)
		if !l.Take(t.Context(), "ann", 4).Allowed {
			t.Fatal("refused after RetryAfter")
		}
	})
}

func TestZeroAndUnlimited(t *testing.T) {
	eachLimiter(t, "0/1m", func(t *testing.T, l *rate.Limiter) {
		for cost := range int64(2) {
			expect(t, l, cost, rate.Result{Never: true})
			expectErr(t, l.Wait(t.Context(), "ann", cost), rate.ErrNever)
		}
	})
	eachLimiter(t, "unlimited", func(t *testing.T, l *rate.Limiter) {
		expect(t, l, math.MaxInt64, rate.Result{Allowed: true, Remaining: quota.Unlimited})
		expect(t, l, -1, rate.Result{Never: true, Remaining: quota.Unlimited})
		reserve(t, l, 5).Cancel()
		expectErr(t, l.Wait(t.Context(), "ann", 5), nil)
	})
}

func TestSetQuota(t *testing.T) {
	eachLimiter(t, "10/1m", func(t *testing.T, l *rate.Limiter) {
		q := l.Quota()
		expect(t, l, 8, rate.Result{Allowed: true, Remaining: 2})
		q.Limit = 5
		expectErr(t, l.SetQuota(q), nil)
		if l.Allow("ann") {
			t.Fatal("a lower limit refilled the key")
		}
		q.Limit = 20
		expectErr(t, l.SetQuota(q), nil)
		if l.SetQuota(quota.Quota{Limit: 1}) == nil || l.Quota() != q {
			t.Fatal("a quota with no period was accepted")
		}
		res := reserve(t, l, 2)
		expect(t, l, 0, rate.Result{Allowed: true, Remaining: 10})
		q.Period = time.Hour
		expectErr(t, l.SetQuota(q), nil)
		expect(t, l, 3, rate.Result{Allowed: true, Remaining: 17})
		res.Cancel() // belongs to the old tally
		expect(t, l, 0, rate.Result{Allowed: true, Remaining: 17})
	})
}

func TestOnlyTheSameNameSharesATally(t *testing.T) {
	s := memory.New(memory.Options{})
	for i, name := range []string{"login", "search", "login"} {
		if got := rate.MustNew("1/day", rate.WithStore(s, name)).Allow("ann"); got != (i < 2) {
			t.Errorf("limiter %d, named %s: allowed is %t", i, name, got)
		}
	}
}

func TestNewRefusesMistakes(t *testing.T) {
	for i, opt := range []rate.Option{rate.WithStore(nil, "a"), rate.WithStore(skewed(), ""), rate.WithJitter(-1)} {
		if _, err := rate.New(quota.MustParse("1/s"), opt); err == nil {
			t.Errorf("option %d was accepted", i)
		}
	}
	if _, err := rate.New(quota.Quota{}); err == nil {
		t.Error("the zero quota was accepted")
	}
	if _, err := rate.New(quota.Quota{Limit: 1, Period: time.Minute, Algorithm: quota.Leases}); err == nil {
		t.Error("leases were accepted")
	}
}

func TestConcurrentCallersGetExactlyTheLimit(t *testing.T) {
	eachLimiter(t, "500/1m", func(t *testing.T, l *rate.Limiter) {
		var admitted atomic.Int64
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				for range 200 {
					if l.Allow("ann") {
						admitted.Add(1)
					}
				}
				if err := l.SetQuota(l.Quota()); err != nil {
					t.Error(err)
				}
			})
		}
		if callers.Wait(); admitted.Load() != 500 {
			t.Errorf("%d admitted", admitted.Load())
		}
	})
}

// flood brings more keys than the smallest store holds, each at the given cost.
func flood(t *testing.T, l *rate.Limiter, cost int64) {
	for i := range 30_000 {
		l.Take(t.Context(), strconv.Itoa(i), cost)
	}
}

func TestPostureDecidesWhenTheStoreIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full := rate.WithStore(memory.New(memory.Options{MaxBytes: memory.MinMaxBytes}), "test")
		open, closed := rate.MustNew("1/1m", full), rate.MustNew("1/1m", full, rate.WithPosture(store.Deny))
		flood(t, open, 1)
		expect(t, open, 1, rate.Result{Allowed: true, Degraded: true, Remaining: 1})
		expectErr(t, open.Wait(t.Context(), "ann", 1), nil)
		expect(t, closed, 1, rate.Result{Degraded: true, RetryAfter: time.Second})
		expectErr(t, closed.Wait(t.Context(), "ann", 1), rate.ErrDegraded)
	})
}

func TestJitterSpreadsRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, seen := rate.MustNew("1/1m", rate.WithJitter(time.Second)), map[time.Duration]bool{}
		expect(t, l, 1, rate.Result{Allowed: true})
		for range 100 {
			wait := l.Take(t.Context(), "ann", 1).RetryAfter
			if seen[wait] = true; wait < time.Minute || wait >= time.Minute+time.Second {
				t.Fatalf("retry after %s", wait)
			}
		}
		if len(seen) < 50 {
			t.Errorf("only %d different waits", len(seen))
		}
	})
}

func TestNoAllocation(t *testing.T) {
	eachAlgorithm(t, "50/1m", func(t *testing.T, q quota.Quota) {
		l, ctx, id := newLimiter(t, q), t.Context(), []byte("ann")
		if n := testing.AllocsPerRun(100, func() {
			l.Allow(string(id))
			l.Take(ctx, "user "+string(id), 2)
		}); n != 0 {
			t.Errorf("%v allocations", n)
		}
	})
}
