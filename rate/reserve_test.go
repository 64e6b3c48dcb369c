package rate_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	xrate "golang.org/x/time/rate"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/rate"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

func reserve(t *testing.T, l *rate.Limiter, cost int64) *rate.Reservation {
	t.Helper()
	res, err := l.Reserve(t.Context(), "ann", cost)
	if err != nil {
		t.Fatal(err)
	}
	return res
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestReservationsQueueUp(t *testing.T) {
	const s, us = time.Second, time.Microsecond
	want := map[quota.Algorithm][]time.Duration{
		quota.FixedWindow:   {0, 0, 2 * s, 2 * s, 4 * s},
		quota.TokenBucket:   {0, 0, s, 2 * s, 3 * s},
		quota.SlidingWindow: {0, 0, 2*s + us, 3*s + us, 4*s + us},
		quota.SlidingLog:    {0, 0, 2 * s, 2 * s, 4 * s},
	}
	eachLimiter(t, "2/2s", func(t *testing.T, l *rate.Limiter) {
		for i, delay := range want[l.Quota().Algorithm] {
			if got := reserve(t, l, 1).Delay(); got != delay {
				t.Errorf("reservation %d: delay %s, want %s", i, got, delay)
			}
		}
		if l.Allow("ann") {
			t.Error("Allow jumped the queue")
		}
		if free, next := reserve(t, l, 0).Delay(), reserve(t, l, 1).Delay(); free != next {
			t.Errorf("cost 0 waits %s for the unit that comes in %s", free, next)
		}
	})
}

func TestCancelWorksOnce(t *testing.T) {
	eachLimiter(t, "10/1h", func(t *testing.T, l *rate.Limiter) {
		reserve(t, l, 5)
		res := reserve(t, l, 3)
		time.Sleep(time.Second)
		res.Cancel()
		res.Cancel()
		expect(t, l, 0, rate.Result{Allowed: true, Remaining: 5})
	})
}

func TestCancelsOutOfOrderDoNotForgetALaterReservation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, quota.MustParse("1/1s").WithBurst(3))
		first, second, third := reserve(t, l, 1), reserve(t, l, 3), reserve(t, l, 1)
		second.Cancel()
		first.Cancel()
		if burst := reserve(t, l, 3); burst.Delay() < third.Delay()+time.Second {
			t.Errorf("1 unit goes after %s, and 3 more after %s", third.Delay(), burst.Delay())
		}
	})
}

func TestWait(t *testing.T) {
	for _, most := range []time.Duration{0, time.Hour} {
		eachAlgorithm(t, "2/1m", func(t *testing.T, q quota.Quota) {
			l, start := newLimiter(t, q, rate.WithJitter(most)), time.Now()
			expectErr(t, l.Wait(within(t, 0), "ann", 1), context.DeadlineExceeded)
			expectErr(t, l.Wait(t.Context(), "ann", 3), rate.ErrNever)
			expectErr(t, l.Wait(t.Context(), "ann", -1), rate.ErrNever)
			expectErr(t, l.Wait(t.Context(), "ann", 2), nil)
			wait := firstWait(t, q)
			expectErr(t, l.Wait(within(t, wait), "ann", 1), rate.ErrTooLate)
			if time.Since(start) != 0 {
				t.Fatalf("failing took %s", time.Since(start))
			}

			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, cancel)
			expectErr(t, l.Wait(ctx, "ann", 1), context.Canceled)

			// None of the failures has kept anything, and jitter stays within the deadline.
			expectErr(t, l.Wait(within(t, wait), "ann", 1), nil)
			if took := time.Since(start); took < wait || most == 0 && took != wait {
				t.Errorf("waited %s, want %s", took, wait)
			}
			if most == 0 && q.Algorithm == quota.FixedWindow {
				expect(t, l, 0, rate.Result{Allowed: true, Remaining: 1})
			}
		})
	}
}

// firstWait is how long one unit takes to come back after all of q is spent at once.
func firstWait(t *testing.T, q quota.Quota) time.Duration {
	l := newLimiter(t, q)
	reserve(t, l, q.Limit)
	return l.Take(t.Context(), "ann", 1).RetryAfter
}

func TestWaitThatLosesItsPlaceKeepsNothing(t *testing.T) {
	eachAlgorithm(t, "1/1m", func(t *testing.T, q quota.Quota) {
		s, calls := skewed(), 0
		l, rival := newLimiter(t, q, rate.WithStore(s, "test")), newLimiter(t, q, rate.WithStore(s.Store, "test"))
		reserve(t, rival, 1)
		s.before = func(*store.Op) {
			if calls++; calls == 2 {
				reserve(t, rival, 1)
			}
		}
		expectErr(t, l.Wait(within(t, 90*time.Second), "ann", 1), rate.ErrTooLate)
		if delay := reserve(t, rival, 1).Delay().Round(time.Second); delay != 2*time.Minute {
			t.Errorf("the next in line waits %s", delay)
		}
	})
}

func TestReservationsEndWithinTenYears(t *testing.T) {
	eachLimiter(t, "1/6y", func(t *testing.T, l *rate.Limiter) {
		reserve(t, l, 1)
		reserve(t, l, 1)
		_, err := l.Reserve(t.Context(), "ann", 1)
		expectErr(t, err, rate.ErrTooLate)
	})
}

func TestAKeyWithAQueueIsNotEvicted(t *testing.T) {
	eachAlgorithm(t, "10/1m", func(t *testing.T, q quota.Quota) {
		l := newLimiter(t, q, rate.WithStore(memory.New(memory.Options{MaxBytes: memory.MinMaxBytes}), "test"))
		reserve(t, l, 10)
		reserve(t, l, 1)
		if flood(t, l, 9); l.Allow("ann") {
			t.Error("the key was forgotten")
		}
	})
}

// use is a cost and the time at which its owner was told to act.
type use struct {
	at   time.Time
	cost int64
	res  *rate.Reservation
}

// conform fails unless the uses keep to q, by the plainest statement of each algorithm's promise.
func conform(t *testing.T, q quota.Quota, uses []use) {
	t.Helper()
	slices.SortStableFunc(uses, func(a, b use) int { return a.at.Compare(b.at) })
	for i, first := range uses {
		var sum int64
		for _, last := range uses[i:] {
			gap, most := last.at.Sub(first.at), q.WorstCase()
			switch {
			case q.Algorithm == quota.TokenBucket:
				// A delay is rounded up to the microsecond, and so is the time a Cancel counts from.
				most = q.Capacity() + q.Limit*int64(gap+2*time.Microsecond)/int64(q.Period)
			case gap >= q.Period:
				continue
			case q.Align == quota.Clock && first.at.Truncate(q.Period).Equal(last.at.Truncate(q.Period)), gap == 0:
				most = q.Limit
			case q.Algorithm == quota.FixedWindow:
				most = 2 * q.Limit // the charge that opened a window may have been cancelled
			}
			if sum += last.cost; sum > most {
				t.Fatalf("%#v let %d through in the %s from %s, want at most %d", q, sum, gap, first.at, most)
			}
		}
	}
}

func TestReservationsNeverExceedTheLimit(t *testing.T) {
	eachAlgorithm(t, "1/1s", func(t *testing.T, q quota.Quota) {
		s := memory.New(memory.Options{})
		for seed := range uint64(2000) {
			r := rand.New(rand.NewPCG(seed, 1))
			switch q.Limit = 1 + r.Int64N(8); q.Algorithm {
			case quota.TokenBucket:
				q.Burst = 1 + r.Int64N(8)
			case quota.FixedWindow, quota.SlidingWindow:
				q.Align = quota.Align(r.IntN(2))
			case quota.SlidingLog:
			}
			l, pace := newLimiter(t, q, rate.WithStore(s, strconv.FormatUint(seed, 10))), 1+r.Int64N(12)
			var uses []use
			for range 60 {
				time.Sleep(time.Duration(r.Int64N(2)*r.Int64N(pace)) * time.Second / 8)
				switch cost, verb := 1+r.Int64N(1+r.Int64N(q.Capacity())), r.IntN(5); {
				case verb < 2 && len(uses) > 0:
					i := max(len(uses)-1-r.IntN(5), 0)
					if uses[i].res != nil {
						uses[i].res.Cancel()
						uses = slices.Delete(uses, i, i+1)
					}
				case verb < 4:
					res := reserve(t, l, cost)
					uses = append(uses, use{time.Now().Add(res.Delay()), cost, res})
				case l.Take(t.Context(), "ann", cost).Allowed:
					uses = append(uses, use{at: time.Now(), cost: cost})
				}
			}
			conform(t, q, uses)
		}
	})
}

func TestConcurrentWaitersKeepToTheLimit(t *testing.T) {
	for _, most := range []time.Duration{0, 700 * time.Millisecond} {
		eachAlgorithm(t, "5/1s", func(t *testing.T, q quota.Quota) {
			l, uses := newLimiter(t, q, rate.WithJitter(most)), make([]use, 100)
			var waiters sync.WaitGroup
			for i := range uses {
				waiters.Go(func() {
					if err := l.Wait(within(t, time.Minute), "ann", 1); err != nil {
						t.Error(err)
					}
					uses[i] = use{at: time.Now(), cost: 1}
				})
			}
			waiters.Wait()
			conform(t, q, uses)
			if took := uses[len(uses)-1].at.Sub(uses[0].at); most == 0 && took > 20*time.Second {
				t.Errorf("100 waiters took %s", took)
			}
		})
	}
}

func TestBucketDelaysEqualXTimeRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(200) {
			r := rand.New(rand.NewPCG(seed, 2))
			q := quota.Quota{Limit: 1 + r.Int64N(50), Period: time.Second}.WithBurst(1 + r.Int64N(20))
			l, peer := newLimiter(t, q), xrate.NewLimiter(xrate.Limit(q.Limit), int(q.Burst))
			for step := range 100 {
				time.Sleep(time.Duration(r.Int64N(q.Burst*1e6/q.Limit)) * time.Microsecond)
				cost := 1 + r.Int64N(q.Burst)
				got, want := reserve(t, l, cost), peer.ReserveN(time.Now(), int(cost))
				// The peer counts nanoseconds; ours are rounded up to the microsecond.
				if over := got.Delay() - want.Delay(); over < 0 || over > time.Microsecond {
					t.Fatalf("%#v step %d: delay %s, want %s", q, step, got.Delay(), want.Delay())
				}
				if r.IntN(4) == 0 {
					got.Cancel()
					want.Cancel()
				}
			}
		}
	})
}
