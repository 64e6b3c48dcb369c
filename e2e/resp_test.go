package e2e

import (
	"net"
	"path/filepath"
	"strings"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/weir/weir/internal/testbed"
)

func serveRESP(t *testing.T, args ...string) *testbed.Server {
	t.Helper()
	return testbed.Serve(t, append([]string{"--policy", testbed.Policy(t, perUser(3)), "--resp", "127.0.0.1:0"}, args...)...)
}

// redisCLI runs the real client, and returns what it prints on one line.
func redisCLI(t *testing.T, s *testbed.Server, args string, more ...string) string {
	t.Helper()
	host, port, _ := net.SplitHostPort(s.RESP)
	all := append(append([]string{"-h", host, "-p", port, "--no-auth-warning"}, more...), strings.Fields(args)...)
	p := testbed.Run(t, nil, testbed.Need(t, "redis-cli"), all...)
	p.Wait()
	return strings.Join(strings.Fields(p.Output()), " ")
}

func wantRESP(t *testing.T, s *testbed.Server, args, prefix string, more ...string) {
	t.Helper()
	if got := redisCLI(t, s, args, more...); !strings.HasPrefix(got, prefix) {
		t.Errorf("%s: got %q, want %q", args, got, prefix)
	}
}

func TestThrottleIsCountedAndSaved(t *testing.T) {
	const call = "CL.THROTTLE private-key 1 1 3600"
	state := t.TempDir()
	s := serveRESP(t, "--state", state)
	wantRESP(t, s, call, "0 2 1 -1 3600")
	wantRESP(t, s, "-3 "+call, "0 2 0 -1 ")
	wantRESP(t, s, call, "1 2 0 ")
	wantMetrics(t, s, map[string]float64{
		`weir_rule_requests_total{result="allowed",rule="CL.THROTTLE"}`: 2,
		`weir_rule_requests_total{result="refused",rule="CL.THROTTLE"}`: 1,
	})
	if strings.Contains(s.Metrics(), "private-key") {
		t.Error("a key is in the metrics")
	}
	idle := connect(t, s.RESP).send("PING\r\nQUIT\r\n")
	if got := idle.rest(); got != "+PONG\r\n+OK\r\n" {
		t.Errorf("got %q", got)
	}
	connect(t, s.RESP)
	if s.Stop(); strings.Contains(s.Output(), "cut off") {
		t.Error("an idle connection held up the shutdown")
	}

	s = serveRESP(t, "--state", state, "--http", "off", "--grpc", "off")
	wantRESP(t, s, call, "1 2 0 ")
	wantRESP(t, s, "DEL private-key", "1")
	wantRESP(t, s, call, "0 2 1 -1 3600")
}

func TestRESPSharesOneTally(t *testing.T) {
	s := serveRESP(t)
	wantStatuses(t, s, 200)
	must(rlsv3.NewRateLimitServiceClient(dialGRPC(t, s)).ShouldRateLimit(t.Context(), annOverGRPC))
	wantRESP(t, s, "WEIR.CHECK user ann", "0 3 0 -1 ")
	wantRESP(t, s, "WEIR.CHECK user ann", "1 3 0 ")
	wantStatuses(t, s, 429)
}

func TestRESPTakesTLSAndTheToken(t *testing.T) {
	dir := t.TempDir()
	selfSigned(t, dir, "weir")
	crt := filepath.Join(dir, "weir.crt")
	s := serveRESP(t, "--token", "s3cret", "--tls-cert", crt, "--tls-key", filepath.Join(dir, "weir.key"))
	wantRESP(t, s, "PING", "NOAUTH", "--tls", "--cacert", crt)
	wantRESP(t, s, "-a s3cret CL.THROTTLE k 0 1 1", "0 1 0 -1 1", "--tls", "--cacert", crt)
	if got := redisCLI(t, s, "-a s3cret PING"); strings.Contains(got, "PONG") {
		t.Error("answered in the clear")
	}
}
