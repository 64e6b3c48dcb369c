package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/weir/weir/internal/testbed"
)

const ann = `{"attributes": {"user": "ann"}}`

// perUser is a policy whose window outlasts any test.
func perUser(limit int) string {
	return fmt.Sprintf("attributes: {user: {}}\nrules:\n  - {name: per_user, by: [user], limit: %d/1h}\n", limit)
}

func wantStatuses(t *testing.T, s *testbed.Server, want ...int) {
	t.Helper()
	var got []int
	for range want {
		got = append(got, s.Check(ann).Status)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("statuses %v, want %v", got, want)
	}
}

func wantMetrics(t *testing.T, s *testbed.Server, want map[string]float64) {
	t.Helper()
	for series, value := range want {
		if got := s.Metric(series); got != value {
			t.Errorf("%s is %v, want %v", series, got, value)
		}
	}
}

func wantExit(t *testing.T, p *testbed.Process, status int, message string) {
	t.Helper()
	if got := p.Wait(); got != status || !strings.Contains(p.Output(), message) {
		t.Errorf("exit status %d, want %d and the message %q", got, status, message)
	}
}

func dialGRPC(t *testing.T, s *testbed.Server) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(s.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestQuickstartWithCurl(t *testing.T) {
	t.Parallel()
	curl := testbed.Need(t, "curl")
	s := testbed.Serve(t, "--policy", "../examples/quickstart/weir.yaml")
	url := s.HTTP + "/v1/check"
	p := testbed.Run(t, nil, curl, append([]string{"-si", "--noproxy", "*", "-d", ann}, slices.Repeat([]string{url}, 6)...)...)
	wantExit(t, p, 0, "Ratelimit-Name: per_user")
	before, _, refused := strings.Cut(p.Output(), "HTTP/1.1 429")
	if admitted := strings.Count(before, "HTTP/1.1 200"); admitted != 5 || !refused {
		t.Errorf("%d were admitted, want 5 and then a 429", admitted)
	}
}

func TestHTTPAndGRPCShareOneTally(t *testing.T) {
	t.Parallel()
	s := testbed.Serve(t, "--policy", testbed.Policy(t, perUser(4)))
	client := rlsv3.NewRateLimitServiceClient(dialGRPC(t, s))
	ask := func(user string, want rlsv3.RateLimitResponse_Code) {
		t.Helper()
		reply, err := client.ShouldRateLimit(t.Context(), &rlsv3.RateLimitRequest{Domain: "edge", Descriptors: []*ratelimitv3.RateLimitDescriptor{
			{Entries: []*ratelimitv3.RateLimitDescriptor_Entry{{Key: "user", Value: user}}},
		}})
		if err != nil || reply.GetOverallCode() != want {
			t.Fatalf("got %v, %v; want %v", reply, err, want)
		}
	}
	for range 2 {
		wantStatuses(t, s, 200)
		ask("ann", rlsv3.RateLimitResponse_OK)
	}
	wantStatuses(t, s, 429)
	ask("ann", rlsv3.RateLimitResponse_OVER_LIMIT)
	ask("bob", rlsv3.RateLimitResponse_OK)
	s.Stop()
}

func TestMetricsNameRulesAndNoKeys(t *testing.T) {
	t.Parallel()
	s := testbed.Serve(t, "--policy", testbed.Policy(t, perUser(1)+`block: [{name: scrapers, when: 'path == "/wp-admin"'}]`))
	for _, body := range []string{
		`{"attributes": {"user": "k3y"}}`, `{"attributes": {"user": "k3y", "k3y": "x"}}`,
		`{"attributes": {"path": "/wp-admin"}}`, `{"attributes": {"ip": "k3y"}}`, `k3y`,
	} {
		s.Check(body)
	}
	wantMetrics(t, s, map[string]float64{
		`weir_rule_requests_total{result="allowed",rule="per_user"}`: 1,
		`weir_rule_requests_total{result="refused",rule="per_user"}`: 1,
		`weir_decisions_total{reason="blocked"}`:                     1,
		`weir_blocked_requests_total{name="scrapers"}`:               1,
		`weir_unknown_names_total{kind="attribute"}`:                 1,
		`weir_invalid_requests_total`:                                2,
		`weir_store_keys`:                                            1,
	})
	if strings.Contains(s.Metrics(), "k3y") {
		t.Error("a request's text is in the metrics")
	}
	if r := testbed.Fetch(t, http.MethodGet, "http://"+s.HTTP+"/metrics", ""); r.Status != http.StatusNotFound {
		t.Errorf("the decision port answers /metrics with %d", r.Status)
	}
	if r := testbed.Fetch(t, http.MethodPost, "http://"+s.Admin+"/v1/check", ann); r.Status != http.StatusNotFound {
		t.Errorf("the admin port answers /v1/check with %d", r.Status)
	}
}

func TestPortsCanBeOff(t *testing.T) {
	t.Parallel()
	s := testbed.Serve(t, "--policy", testbed.Policy(t, perUser(1)), "--grpc", "off", "--admin", "OFF")
	if s.GRPC != "" || s.Admin != "" {
		t.Errorf("listening on %q and %q", s.GRPC, s.Admin)
	}
	wantStatuses(t, s, 200, 429)
	s.Stop()
}

func TestBusyPort(t *testing.T) {
	t.Parallel()
	busy := testbed.Listen(t).Addr().String()
	p := testbed.Start(t, nil, "serve", "--policy", testbed.Policy(t, perUser(1)), "--admin", busy)
	wantExit(t, p, 1, "--admin "+busy+": the address is already in use")
}
