// Package leased sets a leased rule beside an exact one and go-redis/redis_rate, on one hot key.
package leased

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	goredis "github.com/redis/go-redis/v9"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store/redis"
)

const (
	nodes = 4
	// callers is for each node.
	callers = 16
	round   = 2 * time.Second
)

// fleet makes a caller on one of its nodes. The caller reports whether it was admitted.
type fleet func(node int) (decide func() bool)

// weirFleet also returns a count of the operations that Redis has been sent.
func weirFleet(b *testing.B, url, algorithm, counting string, limit int) (fleet, func() int64) {
	p, err := policy.Parse("bench.yaml", fmt.Appendf(nil,
		"attributes: {user: {}}\nrules: [{name: %s, by: [user], limit: %d/1s, algorithm: %s, counting: %[1]s}]", counting, limit, algorithm))
	if err != nil {
		b.Fatal(err)
	}
	var stores [nodes]*redis.Store
	var engines [nodes]*weir.Engine
	for i := range nodes {
		// A loaded machine must not turn decisions into degraded ones, which cost less.
		if stores[i], err = redis.Open(url, redis.Options{Timeout: time.Second, Logger: slog.New(slog.DiscardHandler)}); err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _ = stores[i].Close() })
		engines[i] = weir.New(p, weir.Options{Store: stores[i]})
	}
	testbed.Eventually(b, "the nodes to meet", func() bool { return stores[0].Stats().Nodes >= nodes })
	caller := func(node int) func() bool {
		req, d := &weir.Request{Attributes: weir.Attrs("user", "ann")}, new(weir.Decision)
		return func() bool {
			if err := engines[node].Decide(context.Background(), req, d); err != nil || d.Degraded {
				b.Errorf("error %v, degraded %t", err, d.Degraded)
			}
			return d.Allowed
		}
	}
	return caller, func() (n int64) {
		for _, s := range stores {
			n += s.Stats().Operations
		}
		return n
	}
}

func peerFleet(b *testing.B, addr string, limit int) fleet {
	var limiters [nodes]*redis_rate.Limiter
	for i := range limiters {
		client := goredis.NewClient(&goredis.Options{Addr: addr, PoolSize: callers})
		b.Cleanup(func() { _ = client.Close() })
		limiters[i] = redis_rate.NewLimiter(client)
	}
	return func(node int) func() bool {
		return func() bool {
			result, err := limiters[node].Allow(context.Background(), "ann", redis_rate.PerSecond(limit))
			if err != nil {
				b.Error(err)
			}
			return err == nil && result.Allowed > 0
		}
	}
}

type totals struct{ decided, admitted, seconds float64 }

// run has every caller decide for a round: flat out, or so that a node is offered its rate.
func (t *totals) run(f fleet, rates [nodes]float64) {
	var decided, admitted atomic.Int64
	var over atomic.Bool
	var wg sync.WaitGroup
	began := time.Now()
	time.AfterFunc(round, func() { over.Store(true) })
	for i := range nodes * callers {
		decide, rate := f(i%nodes), rates[i%nodes]/callers
		wg.Go(func() {
			var n, yes int64
			for ; !over.Load(); n++ {
				for rate > 0 && float64(n) > rate*time.Since(began).Seconds() {
					time.Sleep(time.Millisecond)
				}
				if decide() {
					yes++
				}
			}
			decided.Add(n)
			admitted.Add(yes)
		})
	}
	wg.Wait()
	t.decided, t.admitted, t.seconds = t.decided+float64(decided.Load()), t.admitted+float64(admitted.Load()), t.seconds+time.Since(began).Seconds()
}

// BenchmarkFlatOut has the two take turns. At the lower limit most of Weir's decisions
// are refusals, and at the higher all are admissions.
func BenchmarkFlatOut(b *testing.B) {
	for _, algorithm := range []string{"token_bucket", "fixed_window"} {
		for _, limit := range []int{100_000, 100_000_000} {
			b.Run(fmt.Sprint(algorithm, "/", limit), func(b *testing.B) {
				server := redistest.Single(b, redistest.Options{})
				leased, _ := weirFleet(b, server.URL(), algorithm, "leased", limit)
				peer := peerFleet(b, server.Addr, limit)
				var ours, theirs totals
				for b.Loop() {
					theirs.run(peer, [nodes]float64{})
					ours.run(leased, [nodes]float64{})
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(ours.decided/ours.seconds, "weir/s")
				b.ReportMetric(ours.admitted/ours.seconds, "weir-admitted/s")
				b.ReportMetric(theirs.decided/theirs.seconds, "redis_rate/s")
				b.ReportMetric(ours.decided/ours.seconds/(theirs.decided/theirs.seconds), "ratio")
			})
		}
	}
}

// BenchmarkStoreCalls counts what Redis is sent at a limit of 100,000 a second. An exact rule that
// cannot keep up with the load is sent less than it would be, so see what each was offered.
func BenchmarkStoreCalls(b *testing.B) {
	for _, algorithm := range []string{"token_bucket", "fixed_window"} {
		for _, offered := range []float64{80_000, 300_000} {
			for _, first := range []float64{0.25, 0.9} {
				b.Run(fmt.Sprint(algorithm, "/", offered, "/", first), func(b *testing.B) {
					url, other := redistest.Single(b, redistest.Options{}).URL(), offered*(1-first)/(nodes-1)
					var calls [2]float64
					for i, counting := range []string{"exact", "leased"} {
						f, sent := weirFleet(b, url, algorithm, counting, 100_000)
						var t totals
						for range b.N {
							t.run(f, [nodes]float64{offered * first, other, other, other})
						}
						calls[i] = float64(sent()) / t.seconds
						b.ReportMetric(t.decided/t.seconds, counting+"-offered/s")
						b.ReportMetric(t.admitted/t.seconds, counting+"-admitted/s")
						b.ReportMetric(calls[i], counting+"-calls/s")
					}
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(calls[0]/calls[1], "ratio")
				})
			}
		}
	}
}
