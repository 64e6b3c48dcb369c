package weirgrpc_test

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/weirgrpc"
)

// retrying would, left to itself, try again at once.
const retrying = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.001s", "maxBackoff": "0.001s",
	"backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED", "PERMISSION_DENIED", "UNAVAILABLE"]}}]}`

// service fails a call that shows it a bypass header, or that asks it to.
type service struct {
	healthpb.UnimplementedHealthServer
}

func (service) Check(ctx context.Context, r *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	if metadata.ValueFromIncomingContext(ctx, "x-bypass") != nil || r.GetService() == "fail" {
		return nil, status.Error(codes.Unavailable, "failed")
	}
	return &healthpb.HealthCheckResponse{}, nil
}

func (s service) Watch(r *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	reply, err := s.Check(stream.Context(), r)
	if err != nil {
		return err
	}
	return stream.Send(reply)
}

type rig struct {
	t        *testing.T
	client   healthpb.HealthClient
	attempts atomic.Int64
}

// newRig serves on a Unix socket, whose peers have no address. Its clock moves by step before each attempt.
func newRig(t *testing.T, text string, step time.Duration, dial ...grpc.DialOption) *rig {
	t.Helper()
	p, err := policy.Parse("weir.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{t: t}
	engine := weir.New(p, weir.Options{Store: memory.New(memory.Options{Clock: func() int64 { return 1e15 + r.attempts.Load()*step.Microseconds() }})})
	o := weirgrpc.Options{Authenticate: func(ctx context.Context) []weir.Attribute {
		r.attempts.Add(1)
		return weir.Attrs("user", strings.Join(metadata.ValueFromIncomingContext(ctx, "session"), ""))
	}}
	server := grpc.NewServer(grpc.UnaryInterceptor(weirgrpc.Unary(engine, o)), grpc.StreamInterceptor(weirgrpc.Stream(engine, o)))
	healthpb.RegisterHealthServer(server, service{})
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("unix:"+path, append(dial, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithAuthority("shop.test:443"))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	r.client = healthpb.NewHealthClient(conn)
	return r
}

// call gives the code, pushback, RetryInfo and allowance of a unary call or a stream.
func (r *rig) call(stream bool, pairs ...string) string {
	ctx := metadata.AppendToOutgoingContext(r.t.Context(), pairs...)
	var trailer metadata.MD
	var err error
	if !stream {
		_, err = r.client.Check(ctx, &healthpb.HealthCheckRequest{}, grpc.Trailer(&trailer))
	} else if watch, opening := r.client.Watch(ctx, &healthpb.HealthCheckRequest{}); opening != nil {
		r.t.Fatal(opening)
	} else {
		if _, err = watch.Recv(); err == nil {
			_, _ = watch.Recv() // The end, which brings the trailer.
		}
		trailer = watch.Trailer()
	}
	var waits []time.Duration
	for _, detail := range status.Convert(err).Details() {
		waits = append(waits, detail.(*errdetails.RetryInfo).GetRetryDelay().AsDuration())
	}
	return fmt.Sprint(status.Code(err), trailer.Get("grpc-retry-pushback-ms"), waits, trailer.Get("ratelimit"))
}

func TestVerdicts(t *testing.T) {
	const secret = "a-bypass-secret-for-tests-0123456789"
	t.Setenv("TEST_BYPASS", secret)
	for stream, method := range map[bool]string{false: "Check", true: "Watch"} {
		r := newRig(t, `
attributes: {user: {}, agent: {header: X-Agent}}
exempt: [{name: monitor, header: X-Bypass, secret_env: TEST_BYPASS}]
block: [{name: bots, when: agent == "bot"}]
rules:
  - {name: users, when: 'method == "POST" && host == "shop.test" && path == "/grpc.health.v1.Health/`+method+`"', by: [user], limit: 1/1m}
  - {name: closed, when: agent == "old", limit: 0/1m}`, 0)
		const last, over = `OK [] [] ["users";r=0;t=60]`, `ResourceExhausted [60000] [1m0s] ["users";r=0;t=60]`
		for _, c := range []struct {
			pairs []string
			want  string
		}{
			{nil, last},
			{[]string{"x-forwarded-for", "192.0.2.1"}, over},
			{[]string{"session", "ann", "x-bypass", "guess"}, last},
			{[]string{"session", "ann"}, over},
			{[]string{"x-bypass", secret}, `OK [] [] []`},
			{[]string{"x-agent", "bot"}, `PermissionDenied [-1] [] []`},
			{[]string{"x-agent", "old"}, `ResourceExhausted [-1] [] ["closed";r=0, "users";r=0;t=60]`},
			{[]string{"x-agent", strings.Repeat("x", weir.MaxAttributeBytes+1)}, `InvalidArgument [] [] []`},
		} {
			if got := r.call(stream, c.pairs...); got != c.want {
				t.Errorf("%s with %.20q: got %s, want %s", method, c.pairs, got, c.want)
			}
		}
	}
}

func TestAStockClientObeys(t *testing.T) {
	const step = 150 * time.Millisecond
	for _, stream := range []bool{false, true} {
		r := newRig(t, `
attributes: {user: {}}
rules: [{name: paced, limit: 1/300ms}, {name: closed, when: user == "eve", limit: 0/1m}]`, step, grpc.WithDefaultServiceConfig(retrying))
		r.call(stream)
		began := time.Now()
		if got := r.call(stream); !strings.HasPrefix(got, "OK") || r.attempts.Load() != 3 || time.Since(began) < step {
			t.Errorf("told to wait %s: got %s on attempt %d after %s", step, got, r.attempts.Load(), time.Since(began))
		}
		if got := r.call(stream, "session", "eve"); !strings.HasPrefix(got, "ResourceExhausted") || r.attempts.Load() != 4 {
			t.Errorf("told not to retry: got %s on attempt %d", got, r.attempts.Load())
		}
	}
}

func TestAHandlersErrorCanStillBeRetried(t *testing.T) {
	r := newRig(t, "rules: [{name: roomy, limit: 99/1m}]", 0, grpc.WithDefaultServiceConfig(retrying))
	if _, err := r.client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "fail"}); status.Code(err) != codes.Unavailable || r.attempts.Load() != 5 {
		t.Errorf("got %v on attempt %d, want 5 attempts", err, r.attempts.Load())
	}
}
