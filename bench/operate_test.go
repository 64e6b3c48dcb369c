package bench

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/activity"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store/redis"
)

func oneRule(b *testing.B, limit string) *policy.Policy {
	p, err := policy.Parse("bench.yaml", []byte("attributes: {user: {}}\nrules: [{name: per_user, by: [user], limit: "+limit+"}]"))
	if err != nil {
		b.Fatal(err)
	}
	return p
}

func requestsOf(users int) []weir.Request {
	requests := make([]weir.Request, 100_000)
	for i, n := range rand.New(rand.NewPCG(1, 1)).Perm(len(requests)) {
		requests[i].Attributes = weir.Attrs("user", fmt.Sprint("user-", n%users))
	}
	return requests
}

type nowhere struct{}

func (nowhere) Write(p []byte) (int, error) { return len(p), nil }

// BenchmarkBookkeeping times an engine in memory with and without all that a server
// adds for the dashboard, the alerts and the decision log. The two take turns, and
// the medians of their rounds are compared.
func BenchmarkBookkeeping(b *testing.B) {
	for _, c := range []struct {
		name, limit string
		users       int
	}{{"admitted", "1B/1h", 100_000}, {"one-key-refused", "1/1h", 1}, {"all-keys-refused", "1/1h", 100_000}} {
		b.Run(c.name, func(b *testing.B) {
			tracker := activity.New(activity.Options{Logger: slog.New(slog.NewJSONHandler(nowhere{}, nil)), Log: activity.LogOptions{PerSecond: 10}})
			go tracker.Run(b.Context())
			p, requests := oneRule(b, c.limit), requestsOf(c.users)
			engines := [2]*weir.Engine{weir.New(p, weir.Options{}), weir.New(p, weir.Options{Observe: tracker.Observe})}
			var rounds [2][]time.Duration
			var d weir.Decision
			const round = 200
			for n := 0; b.Loop(); n++ {
				for which := range engines {
					// They are far apart, so that neither finds the other's requests in the cache.
					at, began := (n*round+which*len(requests)/2)%len(requests), time.Now()
					for i := at; i < at+round; i++ {
						if err := engines[which].Decide(b.Context(), &requests[i], &d); err != nil {
							b.Fatal(err)
						}
					}
					rounds[which] = append(rounds[which], time.Since(began))
				}
			}
			median := func(times []time.Duration) float64 {
				return float64(slices.Sorted(slices.Values(times))[len(times)/2]) / round
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(rounds[0]), "ns/without")
			b.ReportMetric(median(rounds[1]), "ns/with")
			b.ReportMetric(100*(1-median(rounds[0])/median(rounds[1])), "%speed-lost")
		})
	}
}

// BenchmarkCandidate gives Redis's CPU time and calls for each decision, with and without a candidate of the same size.
func BenchmarkCandidate(b *testing.B) {
	server := redistest.Single(b, redistest.Options{})
	shared, err := redis.Open(server.URL(), redis.Options{Timeout: time.Minute})
	if err != nil {
		b.Fatal(err)
	}
	defer func() { _ = shared.Close() }()
	p, requests := oneRule(b, "1B/1h"), requestsOf(100_000)
	engines := [2]*weir.Engine{weir.New(p, weir.Options{Store: shared}), weir.New(p, weir.Options{Store: shared})}
	engines[1].SetCandidate(p)
	const callers, each = 64, 100
	var cpu, calls [2]float64
	for at := 0; b.Loop(); at += callers * each {
		for which, engine := range engines {
			usedBefore, callsBefore := server.CPU(), shared.Stats().Batches
			var running sync.WaitGroup
			for caller := range callers {
				running.Go(func() {
					var d weir.Decision
					for i := range each {
						if err := engine.Decide(b.Context(), &requests[(at+which*50_000+caller*each+i)%len(requests)], &d); err != nil || d.Degraded {
							b.Error(err, d.Summary())
						}
					}
				})
			}
			running.Wait()
			cpu[which] += float64((server.CPU() - usedBefore).Microseconds())
			calls[which] += float64(shared.Stats().Batches - callsBefore)
		}
	}
	b.ReportMetric(0, "ns/op")
	for which, name := range []string{"without", "with"} {
		b.ReportMetric(cpu[which]/float64(b.N*callers*each), "store-µs/"+name)
		b.ReportMetric(calls[which]/float64(b.N*callers*each), "calls/"+name)
	}
	b.ReportMetric(cpu[1]/cpu[0], "ratio")
}
