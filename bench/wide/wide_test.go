// Package wide_test times every feature through every door that offers it, on both
// stores, and prints Markdown tables of CPU time and a list of the worst gaps.
//
//	go test -C bench/wide
//	go test -C bench/wide -run 'Decisions/redis/jwt/proxy' -spend 1s
//	go test -C bench/wide -run Jobs
//
// It needs Linux. The redis rows need redis-server, and the thin clients their
// interpreters and a run of scripts/clients; what is missing is skipped.
package wide_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/bench/internal/child"
	"github.com/weir/weir/internal/testbed"
)

var spend = flag.Duration("spend", 100*time.Millisecond, "least CPU time that a figure is taken over")

var self = child.Of(os.Getpid())

func TestMain(m *testing.M) { testbed.Main(m) }

// TestDecisions has a subtest for each store, row and door.
func TestDecisions(t *testing.T) {
	var gaps []gap
	for _, store := range []string{"memory", "redis"} {
		t.Run(store, func(t *testing.T) {
			figures := table{title: "µs of CPU for a decision and its finish, on the " + store + " store"}
			for _, r := range rows {
				t.Run(r.name, func(t *testing.T) {
					s := newStage(t, r, store)
					for _, d := range doors {
						if d.offers != nil && !d.offers(r) {
							continue
						}
						// The stage outlives a door's subtest, and starts nothing for a door that is filtered out.
						t.Run(d.name, func(t *testing.T) {
							cost := measure(t, s, d.open(t, s))
							figures.set(r.name, d.name, cost)
							if base, ok := figures.cells[[2]string{rows[0].name, d.name}]; ok {
								gaps = append(gaps, gap{t.Name(), rows[0].name, cost / base, max(r.work, 1)})
							}
						})
					}
				})
			}
			figures.print()
		})
	}
	printGaps(gaps)
}

// caller makes one call, finishes it if it holds anything, and returns the verdict.
type caller func(*call) (admitted bool, err error)

// session is an open door.
type session struct {
	// run makes the calls, and returns how many were admitted.
	run func([]call) (int, error)
	// payers are the processes whose CPU counts, beside the store. A load generator is not one.
	payers []*child.Process
}

// together deals the calls out to callers, each on a goroutine of its own.
func together(n int, newCaller func() caller) func([]call) (int, error) {
	callers := make([]caller, n)
	for i := range callers {
		callers[i] = newCaller()
	}
	return func(calls []call) (total int, err error) {
		var group sync.WaitGroup
		var mu sync.Mutex
		for first, ask := range callers {
			group.Go(func() {
				var count int
				var failure error
				for i := first; i < len(calls) && failure == nil; i += n {
					var admitted bool
					if admitted, failure = ask(&calls[i]); admitted {
						count++
					}
				}
				mu.Lock()
				defer mu.Unlock()
				if total += count; err == nil {
					err = failure
				}
			})
		}
		group.Wait()
		return total, err
	}
}

// measure returns the mean microseconds of CPU for a call. Making up the calls is left out.
func measure(t *testing.T, s *stage, door session) float64 {
	if s.redis != nil {
		door.payers = append(door.payers, s.redis)
	}
	cpu := func() (total time.Duration) {
		for _, p := range door.payers {
			total += p.CPU(t)
		}
		return total
	}
	batch := func(n int) time.Duration {
		calls := s.traffic.next(n)
		before := cpu()
		admitted, err := door.run(calls)
		used := cpu() - before
		if s.row.refused && admitted > 0 || !s.row.refused && admitted < n {
			err = errors.Join(err, fmt.Errorf("%d of %d calls were admitted", admitted, n))
		}
		if err != nil {
			t.Fatal(err)
		}
		return used
	}
	const least, most = 128, 8192
	batch(least)
	size := min(max(int(least**spend/4/max(batch(least), 1)), least), most)
	var used time.Duration
	var calls int
	for ; used < *spend; calls += size {
		used += batch(size)
	}
	s.audit(t)
	return used.Seconds() * 1e6 / float64(calls)
}
