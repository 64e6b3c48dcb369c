package e2e

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/capacity"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
)

func TestCapacityAPI(t *testing.T) {
	t.Parallel()
	// The lease is long, so that none runs out on a loaded machine.
	file := testbed.Policy(t, edited(t, readExample(t, "capacity/weir.yaml"), "capacity: 120", "capacity: 120\n    lease: 1h"))
	s := testbed.Serve(t, "--policy", file, "--token", "sesame")
	url := "http://" + s.HTTP + "/v1/capacity"
	const one, two = `{"resource": "orders-db", "client": "<one>", `, `{"resource": "orders-db", "client": "two", `
	for _, step := range []struct {
		body   string
		status int
		reply  string
	}{
		{one + `"wants": 1e999}`, 200, `{"gets":120,"lease_ms":3600000,"refresh_ms":2000,"safe":120}`},
		{two + `"wants": 50.5}`, 200, `{"gets":0,`},
		{one + `"wants": 1000}`, 200, `{"gets":69.5,`},
		{two + `"wants": 50.5}`, 200, `{"gets":50.5,"lease_ms":3600000,"refresh_ms":2000,"safe":60}`},
		{two + `"release": true}`, 204, ``},
		{one + `"wants": 99.5, "whole": true}`, 200, `{"gets":100,`},

		{`{"resource": "orders", "client": "a", "wants": 1}`, 404, `no resource \"orders\"`},
		{`{"resource": "orders-db", "wants": 1}`, 400, `name the`},
		{two + `"has": 1}`, 400, `send either`},
		{two + `"wants": 1, "release": true}`, 400, `send either`},
		{two + `"wants": -1}`, 400, `must not be negative`},
		{two + `"wants": "1"}`, 400, `must be a number`},
		{two + `"wants": 1, "weight": 0}`, 400, `at least 1`},
		{two + `"want": 1}`, 400, `did you mean \"wants\"`},
		{`{"resource": "replica-` + strings.Repeat("x", 256) + `"}`, 400, `the most is 256`},
	} {
		if r := testbed.Fetch(t, http.MethodPost, url, step.body, "Weir-Token", "sesame"); r.Status != step.status || !strings.Contains(r.Body, step.reply) {
			t.Errorf("%.80s: got %d %s, want %d %s", step.body, r.Status, r.Body, step.status, step.reply)
		}
	}
	for series, want := range map[string]float64{"total": 120, "leased": 100, "wanted": 100, "clients": 1} {
		if got := s.Metric("weir_capacity_" + series + `{kind="resource",name="orders-db"}`); got != want {
			t.Errorf("weir_capacity_%s is %v, want %v", series, got, want)
		}
	}
	if state := testbed.Fetch(t, http.MethodGet, "http://"+s.Admin+"/api/state", "").Body; !strings.Contains(state, `["orders-db","fair","120","100","100","1",`) {
		t.Errorf("the dashboard has no row for the resource: %s", state)
	}

	for token, want := range map[string]error{"sesame": nil, "wrong": capacity.ErrRejected, "": capacity.ErrRejected} {
		client, err := capacity.NewClient("http://"+s.HTTP, capacity.ClientOptions{Token: token})
		if err != nil {
			t.Fatal(err)
		}
		slots, err := client.Semaphore(t.Context(), "replica-7", capacity.Options{Wants: 50})
		if !errors.Is(err, want) {
			t.Fatalf("token %q: %v", token, err)
		} else if err == nil {
			testbed.Eventually(t, "a lease of all 20 slots", func() bool { return slots.Status().Allowed == 20 })
			_ = slots.Close()
		}
	}
}

// offer sends so many requests a second until ctx ends, catching up after a stall, and counts the answers.
func offer(ctx context.Context, url string, perSecond int, sent, admitted *atomic.Int64) {
	transport := new(http.Transport)
	defer transport.CloseIdleConnections()
	for next := time.Now(); ctx.Err() == nil; time.Sleep(time.Until(next)) {
		next = next.Add(time.Second / time.Duration(perSecond))
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		request.Header.Set("X-Tenant", "acme")
		if response, err := transport.RoundTrip(request); err == nil {
			_, _ = io.Copy(io.Discard, response.Body)
			_ = response.Body.Close()
			if sent.Add(1); response.StatusCode == http.StatusOK {
				admitted.Add(1)
			}
		}
	}
}

// Two Envoys, each on its own node, are offered 270 and 30 requests a second
// under one limit of 100. Halving the limit would admit 80, and not sharing it 130.
func TestEnvoysShareAQuota(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "envoy")
	shared := redistest.Single(t, redistest.Options{})
	config := edited(t, readExample(t, "capacity/envoy.yaml"), "timeout: 5s}", "timeout: 60s}",
		"{cluster_name: weir}}", "{cluster_name: weir}, initial_metadata: [{key: weir-token, value: sesame}]}")
	args := []string{"--policy", "../examples/capacity/weir.yaml", "--store", shared.URL(), "--store-timeout", "1m", "--drain-delay", "0s", "--token", "sesame"}
	var nodes [2]*testbed.Server
	var urls [2]string
	for i := range nodes {
		nodes[i] = testbed.Serve(t, args...)
		urls[i] = startEnvoy(t, config, nodes[i], plainApp)
	}
	// Neither a missing header nor odd bytes get round the limit.
	testbed.Fetch(t, http.MethodGet, urls[0], "")
	testbed.Fetch(t, http.MethodGet, urls[1], "", "X-Tenant", "\xff\xc0")
	for _, node := range nodes {
		testbed.Eventually(t, "a bucket for those without a tenant", func() bool { return node.Metric("weir_quota_buckets") == 1 })
	}

	var sent, admitted [2]atomic.Int64
	var load sync.WaitGroup
	defer load.Wait()
	long, _ := time.ParseDuration(os.Getenv("WEIR_QUOTA_WINDOW"))
	ctx, stop := context.WithTimeout(t.Context(), 2*testbed.Patience+2*long)
	defer stop()
	for i, perSecond := range []int{270, 30} {
		load.Go(func() { offer(ctx, urls[i], perSecond, &sent[i], &admitted[i]) })
	}
	testbed.Eventually(t, "both Envoys to report", func() bool {
		time.Sleep(200 * time.Millisecond)
		return min(nodes[0].Metric(`weir_quota_requests_total{result="allowed"}`), nodes[1].Metric(`weir_quota_requests_total{result="allowed"}`)) > 10
	})
	within := func(window time.Duration) bool {
		for i := range sent {
			sent[i].Store(0)
			admitted[i].Store(0)
		}
		start := time.Now()
		time.Sleep(window)
		rate := func(n *atomic.Int64) float64 { return float64(n.Load()) / time.Since(start).Seconds() }
		heavy, light := rate(&admitted[0]), rate(&admitted[1])
		t.Logf("in %v: %.1f of %.1f and %.1f of %.1f a second were admitted", window, heavy, rate(&sent[0]), light, rate(&sent[1]))
		return math.Abs(heavy+light-100) < 5 && light > 0.95*rate(&sent[1])
	}
	// A loaded machine may spoil a window, but no wrong share passes one.
	testbed.Eventually(t, "the Envoys to keep to the limit together", func() bool { return within(2 * time.Second) })
	if long > 0 && !within(long) {
		t.Error("the Envoys did not keep within 5% of the limit")
	}

	// They leave nothing of the tally to another door, which has used none of it.
	testbed.Eventually(t, "a check to be refused", func() bool {
		time.Sleep(100 * time.Millisecond)
		return testbed.Fetch(t, http.MethodPost, "http://"+nodes[1].HTTP+"/v1/check", `{"attributes": {"tenant": "acme", "domain": "shop"}}`, "Weir-Token", "sesame").Status == http.StatusTooManyRequests
	})

	// An open stream does not hold up a shutdown.
	if nodes[0].Stop(); strings.Contains(nodes[0].Output(), "cut off") {
		t.Error(nodes[0].Output())
	}
	if long > 0 {
		if testbed.Serve(t, append(args, "--grpc", nodes[0].GRPC)...); !within(long) {
			t.Error("the Envoys did not keep within 5% of the limit while one changed nodes")
		}
	}
}
