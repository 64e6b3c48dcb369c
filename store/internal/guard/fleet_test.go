package guard

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// traffic is one key's load on four nodes, half a millisecond from the backend and back.
type traffic struct {
	quota quota.Quota
	// arrivals gives each node's requests, in order, as times since the start.
	arrivals [4][]time.Duration
}

type fleetResult struct {
	// admitted is when, on the backend's clock, each admitted request was judged.
	admitted []quota.Time
	// windows counts the admitted requests by the window that they were told of.
	windows map[quota.Time]int64
	calls   int64
}

// steady offers rate requests a second, in a bunch every millisecond. The first node gets percent of them.
func steady(q quota.Quota, rate, percent int, length time.Duration) *traffic {
	load, rng := &traffic{quota: q}, rand.New(rand.NewPCG(1, 2))
	for i := range int(length.Seconds() * float64(rate)) {
		node := 0
		if rng.IntN(100) >= percent {
			node = 1 + rng.IntN(3)
		}
		at := (time.Duration(i) * time.Second / time.Duration(rate)).Truncate(time.Millisecond)
		load.arrivals[node] = append(load.arrivals[node], at+time.Duration(node)*230*time.Microsecond)
	}
	return load
}

// exactly is how many of the requests one perfect counter admits.
func (load *traffic) exactly() (admitted int) {
	var s quota.State
	start := backendTime()
	for _, after := range slices.Sorted(slices.Values(slices.Concat(load.arrivals[:]...))) {
		at := start + after.Microseconds()
		if next := load.quota.Advance(s, at); load.quota.Fits(next, at, 1) {
			s, admitted = next.Spend(1), admitted+1
		}
	}
	return admitted
}

// stamping notes when it judged an operation in Granted, which a charge has no use for.
type stamping struct{ *faulty }

func (s stamping) Try(ctx context.Context, ops []store.Op) error {
	err := s.faulty.Try(ctx, ops)
	ops[0].Granted = ops[0].Now
	return err
}

func (load *traffic) run(t *testing.T) (result fleetResult) {
	const callers = 8
	backend := &faulty{Store: memory.New(memory.Options{Clock: backendTime}), nodes: 4, latency: 250 * time.Microsecond}
	var mu sync.Mutex
	var wg sync.WaitGroup
	start, op := time.Now(), leased(charge(load.quota, "hot"))
	result.windows = map[quota.Time]int64{}
	for _, arrivals := range load.arrivals {
		node, next := New(stamping{backend}, Options{Logger: slog.New(slog.DiscardHandler)}), new(atomic.Int64)
		defer node.Close()
		for range callers {
			wg.Go(func() {
				ops, windows := []store.Op{op}, map[quota.Time]int64{}
				var admitted []quota.Time
				for i := next.Add(1); int(i) <= len(arrivals); i = next.Add(1) {
					time.Sleep(arrivals[i-1] - time.Since(start))
					switch node.Do(context.Background(), ops); {
					case ops[0].Degraded:
						t.Error("degraded")
					case ops[0].Applied:
						admitted = append(admitted, cmp.Or(ops[0].Granted, backendTime()))
						windows[ops[0].State.Time]++
					case waitOf(ops[0]) == 0:
						t.Errorf("a refusal names no wait: %+v", ops[0].Result)
					}
				}
				mu.Lock()
				defer mu.Unlock()
				result.admitted = append(result.admitted, admitted...)
				for end, n := range windows {
					result.windows[end] += n
				}
			})
		}
	}
	wg.Wait()
	result.calls = backend.calls.Load()
	return result
}

// checkLimit fails unless one exact counter would admit all that the fleet did, at the same instants.
// Where the first hit opens a window, that counter would have other windows, so the fleet's are added up.
func checkLimit(t *testing.T, q quota.Quota, result fleetResult) {
	if q.Algorithm != quota.TokenBucket && q.Align == quota.FirstHit {
		for end, n := range result.windows {
			if n > q.Limit {
				t.Errorf("the window that ends at %d admitted %d", end, n)
			}
		}
		return
	}
	var s quota.State
	slices.Sort(result.admitted)
	for _, at := range result.admitted {
		if s = q.Advance(s, at); !q.Fits(s, at, 1) {
			t.Errorf("a request was admitted %s before it fitted", q.Wait(s, at, 1))
			return
		}
		s = s.Spend(1)
	}
}

func leasable(limit int64, period time.Duration) []quota.Quota {
	return slices.DeleteFunc(everyWay(limit, period), func(q quota.Quota) bool { return q.Algorithm == quota.SlidingLog })
}

// TestLeasedFleet runs the larger limit in two cases, or with WEIR_TEST_LONG set in all and for longer.
func TestLeasedFleet(t *testing.T) {
	long := os.Getenv("WEIR_TEST_LONG") != ""
	for _, limit := range []int{100, 100_000} {
		for _, q := range leasable(int64(limit), time.Second) {
			for _, c := range []struct{ load, first int }{{80, 25}, {80, 90}, {100, 25}, {100, 90}, {300, 25}, {300, 90}} {
				length := 5 * time.Second
				if limit > 100 && !long {
					length = 1100 * time.Millisecond
					if c.first != 90 || (c.load != 300 || q.Algorithm != quota.TokenBucket) && (c.load != 80 || q.Algorithm != quota.FixedWindow || q.Align != quota.Clock) {
						continue
					}
				}
				t.Run(fmt.Sprintf("%d_%s_%s_load%d_first%d", limit, q.Algorithm, q.Align, c.load, c.first), func(t *testing.T) {
					t.Parallel()
					synctest.Test(t, func(t *testing.T) {
						load := steady(q, limit*c.load/100, c.first, length)
						exact, result := load.exactly(), load.run(t)
						checkLimit(t, q, result)
						// Exact counting calls the backend at least for each request that it admits.
						share, fewer := 100*float64(len(result.admitted))/float64(exact), float64(exact)/float64(result.calls)
						if t.Logf("admitted %.1f%% of exact, with %.1fx fewer calls", share, fewer); share < 97 || limit > 100 && fewer < 100 {
							t.Fail()
						}
					})
				})
			}
		}
	}
}

// Bursts and silences leave chunks unspent, which a later burst must not add to a whole allowance.
func TestLeasedBurstsStayWithinTheLimit(t *testing.T) {
	quotas := append(leasable(400, time.Second), quota.MustParse("2000/1s").WithBurst(200), quota.MustParse("100/1s").WithBurst(1000))
	for i, q := range quotas {
		t.Run(fmt.Sprint(q.Algorithm, "_", q.Align, "_", q.Capacity()), func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(3) {
				synctest.Test(t, func(t *testing.T) {
					load, rng := &traffic{quota: q}, rand.New(rand.NewPCG(seed, uint64(i)))
					for at := time.Duration(0); at < 5*time.Second; at += time.Duration(rng.Int64N(rng.Int64N(4e8) + 1)) {
						node, size := &load.arrivals[rng.IntN(4)], 10+rng.IntN(50)
						if rng.IntN(6) == 0 {
							size = int(q.Capacity())
						}
						*node = append(*node, slices.Repeat([]time.Duration{at.Truncate(time.Microsecond)}, size)...)
					}
					exact, result := load.exactly(), load.run(t)
					checkLimit(t, q, result)
					share := 100 * float64(len(result.admitted)) / float64(exact)
					if t.Logf("admitted %.1f%% of exact", share); share < 85 {
						t.Fail()
					}
				})
			}
		})
	}
}

func leased(op store.Op) store.Op {
	op.Counting = store.Leased
	return op
}
