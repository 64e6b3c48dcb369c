package quota_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir/quota"
)

// farthest is where waits saturate.
const farthest = 5 * quota.MaxPeriod

func TestWaitIsExact(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rand.Rand, k *key) {
		k.wander(r, func(now quota.Time) {
			now -= pick(r, 0, 0, 0, 1, second) // the clock may have gone back
			cost := k.someCost(r)
			wait := k.wait(now, cost)
			then := now + wait.Microseconds()
			switch {
			case (wait == quota.Never) != (cost > k.Capacity()):
				t.Fatalf("%#v: cost %d waits %s", k, cost, wait)
			case wait >= farthest:
			case wait < 0 || !k.fits(then, cost):
				t.Fatalf("%#v: cost %d does not fit %s after %d", k, cost, wait, now)
			case wait > 0 && (k.fits(then-1, cost) || k.fits(now+r.Int64N(then-now), cost)):
				t.Fatalf("%#v: cost %d fits sooner than %s after %d", k, cost, wait, now)
			}
		})
	})
}

func TestForgettingAnExpiredStateChangesNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rand.Rand, k *key) {
		k.wander(r, func(now quota.Time) {
			s := k.at(now, 0)
			reset, fresh := k.Reset(s, now), &key{Quota: k.Quota}
			if reset >= farthest {
				return
			}
			end := max(k.Expires(s), now)
			if reset != span(end-now) || k.at(end, 1) != fresh.at(end, 1) {
				t.Fatalf("%#v at %d: expires at %d, resets in %s, but is then %+v", k, now, end, reset, k.at(end, 1))
			}
			if s.Used > 0 && k.at(end-1, 1) == fresh.at(end-1, 1) && k.Algorithm != quota.FixedWindow {
				t.Fatalf("%#v at %d: is kept for longer than it matters", k, now)
			}
		})
	})
}

// busiest is the most admitted in any span of one period.
func busiest(admitted []charge, period time.Duration) (most int64) {
	sum, first := int64(0), 0
	for _, c := range admitted {
		for sum += c.cost; span(c.at-admitted[first].at) >= period; first++ {
			sum -= admitted[first].cost
		}
		most = max(most, sum)
	}
	return most
}

func TestWorstCaseIsNeverExceeded(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rand.Rand, k *key) {
		var admitted []charge
		now := t0
		for range 100 {
			now += k.someGap(r, now)
			if cost := pick(r, 1, k.remaining(now)); k.take(now, cost) {
				admitted = append(admitted, charge{at: now, cost: cost})
			}
		}
		if got := busiest(admitted, k.Period); got > k.WorstCase() {
			t.Fatalf("%#v admitted %d in a period, over its worst case of %d", k, got, k.WorstCase())
		}
	})
}

func TestWorstCaseIsReached(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rand.Rand, k *key) {
		k.Limit, k.Period = 1+r.Int64N(40), span(ms+r.Int64N(100))
		if k.Algorithm == quota.TokenBucket {
			k.Burst = 2 + r.Int64N(40)
		}
		// Open a window, lie low until a window is about to end, then take all there is.
		period := k.Period.Microseconds()
		start := k.WindowEnd(t0) - 1
		if k.Algorithm == quota.SlidingWindow {
			start += period
		}
		if k.Algorithm == quota.SlidingWindow || k.Algorithm == quota.FixedWindow && k.Align == quota.FirstHit {
			k.take(t0, 1)
		}
		var got int64
		for now := start; now < start+period; now++ {
			cost := k.remaining(now)
			k.take(now, cost)
			got += cost
		}
		if got != k.WorstCase() {
			t.Fatalf("%#v admitted %d in a period, want %d", k, got, k.WorstCase())
		}
	})
}

func TestNumbersStayBelow2To53(t *testing.T) {
	late := time.Date(2150, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
	eachKind(t, func(t *testing.T, r *rand.Rand, k *key) {
		k.Limit, k.Burst = pick(r, 0, 1, quota.MaxAmount), 0
		k.Period = time.Duration(pick(r, int64(quota.MinPeriod), int64(quota.MaxPeriod)))
		if k.Algorithm == quota.SlidingLog {
			k.Limit = min(k.Limit, quota.MaxLogLimit)
		}
		if err := k.Validate(); err != nil {
			t.Fatal(err)
		}
		for now := range int64(40) {
			now = late + now*k.Period.Microseconds()/13
			k.force(now, quota.MaxAmount)
			s := k.at(now, 1)
			numbers := []int64{s.Time, s.Used, s.Part, k.Used(s, now), k.Expires(s), k.WorstCase(), k.log.Lapsed}
			for _, hit := range k.log.Hits {
				numbers = append(numbers, hit.Total)
			}
			for i, n := range numbers {
				if n < 0 || n >= 1<<53 {
					t.Fatalf("%#v: number %d is %d", k, i, n)
				}
			}
			if wait := k.wait(now, 1); wait <= 0 {
				t.Fatalf("%#v is spent, yet waits %s", k, wait)
			}
		}
	})
}

func TestOverdraftAdmitsWhatIsDueInTime(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 3))
		k := &key{Quota: draw(r, quota.Quota{Algorithm: quota.TokenBucket})}
		k.wander(r, func(now quota.Time) {
			cost := 1 + r.Int64N(k.Capacity())
			s, wait := k.at(now, cost), k.wait(now, cost)
			if wait > quota.MaxPeriod || s.Used+cost-k.Capacity() > quota.MaxAmount {
				return
			}
			if credit := k.Overdraft(wait); !credit.Fits(s, now, cost) || k.Due(s.Spend(cost), now) != now+wait.Microseconds() {
				t.Fatalf("%#v: cost %d is not lent until %s after %d", k, cost, wait, now)
			}
			if none := k.Overdraft(-time.Second); none.Capacity() != k.Capacity() {
				t.Fatalf("%#v lends %d for a negative wait", k, none.Capacity())
			}
		})
	}
}
