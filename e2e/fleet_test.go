package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
)

// servePatiently waits for the store, since on a loaded machine a late answer would be a degraded one.
func servePatiently(t testing.TB, store string, args ...string) *testbed.Server {
	t.Helper()
	return testbed.Serve(t, append(args, "--store", store, "--store-timeout", testbed.Patience.String())...)
}

// steadyCluster does not take a stall of the machine for a failure.
func steadyCluster(t *testing.T, options redistest.Options) *redistest.Sharded {
	c := redistest.Cluster(t, options)
	for _, s := range c.Servers() {
		s.Do("CONFIG", "SET", "cluster-node-timeout", "60000")
	}
	return c
}

func TestFleetAdmitsExactlyTheLimit(t *testing.T) {
	const limit, nodes, callers, callsEach = 100, 3, 8, 12
	algorithms := []string{"fixed_window", "token_bucket", "sliding_window", "sliding_log"}
	// The rule for everybody is on another shard, so that a refusal there has charges to undo.
	policy := "attributes: {user: {}}\nrules:\n  - {name: all, limit: 1M/1y}\n"
	for _, algorithm := range algorithms {
		policy += fmt.Sprintf("  - {name: %s, when: domain == '%[1]s', by: [user], limit: %d/1y, algorithm: %[1]s}\n", algorithm, limit)
	}
	for name, store := range map[string]func(*testing.T) string{
		"single":  func(t *testing.T) string { return redistest.Single(t, redistest.Options{}).URL() },
		"cluster": func(t *testing.T) string { return steadyCluster(t, redistest.Options{}).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := store(t)
			var fleet []*testbed.Server
			for range nodes {
				fleet = append(fleet, servePatiently(t, url, "--policy", testbed.Policy(t, policy)))
			}
			for _, algorithm := range algorithms {
				if admitted := hammerFleet(t, fleet, algorithm, callers, callsEach); admitted != limit {
					t.Errorf("%s admitted %d, want %d", algorithm, admitted, limit)
				}
			}
			for _, s := range fleet {
				wantMetrics(t, s, map[string]float64{"weir_degraded_decisions_total": 0})
			}
			want := fmt.Sprintf(`"remaining":%d,`, 1_000_000-limit*len(algorithms))
			if reply := fleet[0].Check(`{"peek": true}`); !strings.Contains(reply.Body, want) {
				t.Errorf("refusals were charged to the other rule: %s lacks %s", reply.Body, want)
			}
		})
	}
}

// hammerFleet asks every server about one key from several callers at once, and returns how many calls were admitted.
func hammerFleet(t *testing.T, fleet []*testbed.Server, domain string, callers, callsEach int) int64 {
	request := &rlsv3.RateLimitRequest{Domain: domain, Descriptors: []*commonv3.RateLimitDescriptor{
		{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "user", Value: "ann"}}},
	}}
	var admitted atomic.Int64
	var running sync.WaitGroup
	begin := make(chan struct{})
	for _, s := range fleet {
		client := rlsv3.NewRateLimitServiceClient(dialGRPC(t, s))
		for range callers {
			running.Go(func() {
				<-begin
				for range callsEach {
					if response, err := client.ShouldRateLimit(t.Context(), request); err != nil {
						t.Error(err)
					} else if response.OverallCode == rlsv3.RateLimitResponse_OK {
						admitted.Add(1)
					}
				}
			})
		}
	}
	close(begin)
	running.Wait()
	return admitted.Load()
}

func TestFleetStartsWithTheStoreDown(t *testing.T) {
	t.Parallel()
	redis := redistest.Single(t, redistest.Options{})
	redis.Kill()
	policy := testbed.Policy(t, perUser(3))
	s := servePatiently(t, redis.URL(), "--policy", policy)
	s.Await("the store is down")
	if reply := s.Check(ann); reply.Status != http.StatusOK || !strings.Contains(reply.Body, `"degraded":true`) {
		t.Errorf("with the store down a check got %+v", reply)
	}
	wantStatuses(t, s, 200, 200, 429)
	wantMetrics(t, s, map[string]float64{"weir_store_up": 0, "weir_degraded_decisions_total": 4})

	redis.Restart()
	s.Await("the store is back")
	other := servePatiently(t, redis.URL(), "--policy", policy)
	testbed.Eventually(t, "another node to learn what was used meanwhile", func() bool { return other.Check(peekAnn).Status == http.StatusTooManyRequests })
	wantMetrics(t, other, map[string]float64{"weir_degraded_decisions_total": 0})
}

func TestFleetNeverShowsThePassword(t *testing.T) {
	t.Parallel()
	const password = "open-sesame"
	redis := redistest.Single(t, redistest.Options{Password: password})
	args := func(secret string) []string {
		file := testbed.WriteFile(t, filepath.Join(t.TempDir(), "password"), secret)
		return []string{"--policy", testbed.Policy(t, perUser(9)), "--log-level", "debug", "--store-password-file", file}
	}
	s := servePatiently(t, "redis://"+redis.Addr, args("\ufeff"+password+"\r\n")...)
	if reply := s.Check(ann); !strings.Contains(reply.Body, `"degraded":false`) {
		t.Errorf("with the password a check got %+v", reply)
	}
	redis.Kill()
	shown := s.Check(ann).Body
	s.Await("the store is down")
	redis.Restart()
	s.Await("the store is back")
	shown += s.Metrics()
	s.Stop()

	wrong := testbed.Start(t, nil, append([]string{"serve", "--store", "redis://" + redis.Addr, "--store-timeout", "1m"}, args(password+"-wrong")...)...)
	wantExit(t, wrong, 1, "WRONGPASS")
	inURL := servePatiently(t, redis.URL(), "--policy", testbed.Policy(t, perUser(9)), "--log-level", "debug")
	inURL.Stop()
	if shown += s.Output() + wrong.Output() + inURL.Output(); strings.Contains(shown, password) {
		t.Errorf("the password shows in:\n%s", shown)
	}
}

// hastyEnvoy has Envoy's default timeout, and shows an error as 500 where by default it would be an admission.
func hastyEnvoy(t testing.TB, s *testbed.Server) string {
	return startEnvoy(t, edited(t, readExample(t, "envoy/envoy.yaml"), "timeout: 0.1s", "failure_mode_deny: true"), s, plainApp)
}

// On a loaded machine any call can miss 20 ms, so BenchmarkEnvoyWithAFrozenStore counts those that do.
// Here the store's timeout is a minute, so that no verdict could arrive unless Envoy's deadline cut it short.
func TestEnvoyGetsVerdictsFromAFrozenStore(t *testing.T) {
	redis := redistest.Single(t, redistest.Options{})
	s := servePatiently(t, redis.URL(), "--policy", testbed.Policy(t, "rules: [{name: all, limit: 3/1h}]"))
	url := hastyEnvoy(t, s)
	redis.Freeze()
	seen := map[int]int{}
	testbed.Eventually(t, "refusals", func() bool {
		seen[testbed.Fetch(t, http.MethodGet, url, "").Status]++
		return seen[http.StatusTooManyRequests] == 3
	})
	if seen[http.StatusOK] > 3 || s.Metric("weir_degraded_decisions_total") < 3 || s.Metric("weir_store_up") != 1 {
		t.Errorf("statuses %v, with:\n%s", seen, s.Metrics())
	}
}

// BenchmarkEnvoyWithAFrozenStore freezes the store under 8 callers for each iteration, with every timeout at its default.
//
//	go test ./e2e -run '^$' -bench FrozenStore -benchtime 3x
func BenchmarkEnvoyWithAFrozenStore(b *testing.B) {
	redis := redistest.Single(b, redistest.Options{})
	s := testbed.Serve(b, "--store", redis.URL(), "--policy", testbed.Policy(b, "rules: [{name: all, limit: 1B/1h}]"))
	url := hastyEnvoy(b, s)
	var calls, errors [2]atomic.Int64
	load := func(phase int) {
		var running sync.WaitGroup
		for range 8 {
			running.Go(func() {
				for begun := time.Now(); time.Since(begun) < time.Second; time.Sleep(5 * time.Millisecond) {
					if calls[phase].Add(1); testbed.Fetch(b, http.MethodGet, url, "").Status != http.StatusOK {
						errors[phase].Add(1)
					}
				}
			})
		}
		running.Wait()
	}
	for b.Loop() {
		testbed.Eventually(b, "the store", func() bool { return s.Metric("weir_store_up") == 1 })
		load(0)
		redis.Freeze()
		load(1)
		redis.Thaw()
	}
	b.ReportMetric(0, "ns/op")
	for phase, name := range []string{"healthy", "frozen"} {
		b.ReportMetric(float64(calls[phase].Load()), name+"-calls")
		b.ReportMetric(float64(errors[phase].Load()), name+"-errors")
	}
}
