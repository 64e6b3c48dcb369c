package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/weirgrpc"
	"github.com/weir/weir/weirhttp"
)

// knock is one request of a client, which a proxy on 127.0.0.1 has passed on.
type knock struct {
	ip, uri string
	// header has lower-case names, as Envoy and gRPC write them.
	header map[string]string
}

func (k knock) lines() (lines []string) {
	for name, value := range k.header {
		lines = append(lines, name+": "+value)
	}
	return append(lines, "X-Forwarded-For: "+k.ip)
}

// pairs is the request as attributes, with the address under the name that the door has for it.
func (k knock) pairs(ip string) []string {
	pairs := []string{ip, k.ip, "path", k.uri}
	for name, value := range k.header {
		pairs = append(pairs, name, value)
	}
	return pairs
}

func (k knock) descriptors() *rlsv3.RateLimitRequest {
	descriptor := new(ratelimitv3.RateLimitDescriptor)
	for pair := range slices.Chunk(k.pairs("remote_address"), 2) {
		descriptor.Entries = append(descriptor.Entries, &ratelimitv3.RateLimitDescriptor_Entry{Key: pair[0], Value: pair[1]})
	}
	return &rlsv3.RateLimitRequest{Domain: "edge", Descriptors: []*ratelimitv3.RateLimitDescriptor{descriptor}}
}

// door is one way to a server. ask gives its verdict as an HTTP status.
type door struct {
	name string
	ask  func(t *testing.T, k knock) int
}

func remoteOf(s *testbed.Server) *weir.Remote {
	return must(weir.NewRemote("http://"+s.HTTP, weir.RemoteOptions{Timeout: testbed.Patience}))
}

func httpDoor(name, address string) door {
	return door{name, func(t *testing.T, k knock) int {
		return sendRaw(t, "127.0.0.1", address, "GET "+k.uri, k.lines()...).Status
	}}
}

// openDoors starts a server with every port open, and returns the doors that carry a path.
func openDoors(t *testing.T, policy string) (*testbed.Server, []door) {
	t.Helper()
	policy = testbed.Policy(t, "trusted_proxies: [127.0.0.1]\n"+policy)
	proxy := startProxy(t, "http://"+startApp(t, echoRequest), "--policy", policy, "--resp", "127.0.0.1:0")
	s := proxy.weir
	envoy := rlsv3.NewRateLimitServiceClient(dialGRPC(t, s))
	auth := func(path string, k knock) testbed.Reply {
		return sendRaw(t, "127.0.0.1", s.HTTP, "GET "+path, append(k.lines(), "X-Forwarded-Uri: "+k.uri)...)
	}
	return s, []door{
		httpDoor("proxy", proxy.address),
		httpDoor("middleware", startApp(t, weirhttp.Middleware(remoteOf(s), weirhttp.Options{})(http.HandlerFunc(echoRequest)).ServeHTTP)),
		{"forward auth", func(_ *testing.T, k knock) int { return auth("/v1/auth", k).Status }},
		{"forward auth for nginx", func(_ *testing.T, k knock) (status int) {
			reply := auth("/v1/auth/nginx", k)
			must(fmt.Sscan(cmp.Or(reply.Header.Get("Weir-Status"), fmt.Sprint(reply.Status)), &status))
			return status
		}},
		{"HTTP API", func(_ *testing.T, k knock) int {
			attributes := map[string]string{}
			for pair := range slices.Chunk(k.pairs("ip"), 2) {
				attributes[pair[0]] = pair[1]
			}
			return s.Check(string(must(json.Marshal(map[string]any{"attributes": attributes})))).Status
		}},
		{"Envoy", func(t *testing.T, k knock) int {
			code := must(envoy.ShouldRateLimit(t.Context(), k.descriptors())).GetOverallCode()
			return map[string]int{"OK": 200, "OVER_LIMIT": 429}[code.String()]
		}},
		{"/json", func(t *testing.T, k knock) int {
			return testbed.Fetch(t, http.MethodPost, "http://"+s.HTTP+"/json", string(must(protojson.Marshal(k.descriptors())))).Status
		}},
		{"RESP", func(t *testing.T, k knock) int {
			words := append([]string{"WEIR.CHECK"}, k.pairs("ip")...)
			command := fmt.Sprintf("*%d\r\n", len(words))
			for _, word := range words {
				command += fmt.Sprintf("$%d\r\n%s\r\n", len(word), word)
			}
			conn, reply := dialFrom(t, "127.0.0.1", s.RESP), make([]byte, 6)
			must(io.WriteString(conn, command))
			must(io.ReadFull(conn, reply))
			return map[string]int{"*6\r\n:0": 200, "*6\r\n:1": 429}[string(reply)]
		}},
	}
}

// interceptorDoors are those of a gRPC service, whose paths are its own.
func interceptorDoors(t *testing.T, s *testbed.Server) []door {
	remote, listener := remoteOf(s), testbed.Listen(t)
	server := grpc.NewServer(grpc.UnaryInterceptor(weirgrpc.Unary(remote, weirgrpc.Options{})), grpc.StreamInterceptor(weirgrpc.Stream(remote, weirgrpc.Options{})))
	healthpb.RegisterHealthServer(server, grpchealth.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	client := healthpb.NewHealthClient(dialGRPC(t, &testbed.Server{GRPC: listener.Addr().String()}))
	statuses := map[codes.Code]int{codes.OK: 200, codes.ResourceExhausted: 429}
	return []door{
		{"unary interceptor", func(t *testing.T, k knock) int {
			_, err := client.Check(metadata.AppendToOutgoingContext(t.Context(), k.pairs("x-forwarded-for")...), new(healthpb.HealthCheckRequest))
			return statuses[status.Code(err)]
		}},
		{"stream interceptor", func(t *testing.T, k knock) int {
			_, err := must(client.Watch(metadata.AppendToOutgoingContext(t.Context(), k.pairs("x-forwarded-for")...), new(healthpb.HealthCheckRequest))).Recv()
			return statuses[status.Code(err)]
		}},
	}
}

func wantAtEveryDoor(t *testing.T, doors []door, k knock, want int) {
	t.Helper()
	for _, d := range doors {
		if got := d.ask(t, k); got != want {
			t.Errorf("%s answers %+v with %d, want %d", d.name, k, got, want)
		}
	}
}

func TestEveryDoorFillsOneTally(t *testing.T) {
	t.Parallel()
	const limit = 16
	s, doors := openDoors(t, fmt.Sprintf(`
attributes: {user: {header: X-User, trusted: true, lower: true}}
rules: [{name: per_user, by: [user, ip], limit: %d/1h}]`, limit))
	doors = append(doors, interceptorDoors(t, s)...)
	// The client's name, address and port are spelled anew each time.
	nth := func(user string, n int) knock {
		return knock{fmt.Sprintf("[2001:db8:0:%x::1]:%d", n, 5000+n), "/app/x", map[string]string{"x-user": []string{"a", "A"}[n%2] + user}}
	}
	fill := func(t *testing.T, doors []door) {
		for first := range doors { // so that each door has a turn at taking the last unit
			user := fmt.Sprint(t.Name(), first)
			for n := range limit {
				turn := (first + n) % len(doors)
				wantAtEveryDoor(t, doors[turn:turn+1], nth(user, n), 200)
			}
			wantAtEveryDoor(t, doors, nth(user, limit), 429)
		}
	}
	t.Run("in turn", func(t *testing.T) { fill(t, doors) })
	t.Run("at once", func(t *testing.T) {
		var admitted, refused atomic.Int64
		var group sync.WaitGroup
		for n := range 5 * len(doors) {
			group.Go(func() {
				switch doors[n%len(doors)].ask(t, nth("crowd", n)) {
				case 200:
					admitted.Add(1)
				case 429:
					refused.Add(1)
				}
			})
		}
		if group.Wait(); admitted.Load() != limit || int(refused.Load()) != 5*len(doors)-limit {
			t.Errorf("%d admitted and %d refused, want %d and the rest", admitted.Load(), refused.Load(), limit)
		}
	})
	t.Run("with the thin clients", func(t *testing.T) {
		apps, all := startClientApps(t, "http://"+s.HTTP, nil), slices.Clone(doors)
		defer stopClientApps(apps)
		for _, app := range apps {
			all = append(all, httpDoor(app.name, app.address))
		}
		fill(t, all)
	})
}

func TestEveryDoorReadsAPathAlike(t *testing.T) {
	t.Parallel()
	_, doors := openDoors(t, `
exempt: [{name: assets, when: path.startsWith("/assets/")}]
rules:
  - {name: login, when: 'path.glob("/login{,.*}")', by: [ip], limit: 0/1m}
  - {name: api, when: path.startsWith("/api/"), by: [ip], limit: 0/1m}`)
	for want, uris := range map[int]string{
		429: "/login /login/ //login /login?x=1 /%6Cogin /x/../login /assets/../login /assets/..%2Flogin /LOGIN /Login.json /api /API/ /aPi/v1/x",
		200: "/ /logins /login/x /x?/login /apiary /assets/login",
	} {
		for uri := range strings.FieldsSeq(uris) {
			wantAtEveryDoor(t, doors, knock{ip: "192.0.2.1", uri: uri}, want)
		}
	}
}

func TestNoDoorTakesAForgedBypassOrAMissingKey(t *testing.T) {
	t.Parallel()
	s, doors := openDoors(t, `
attributes: {user: {header: X-User}}
exempt: [{name: edge, header: X-Bypass, secret_env: BYPASS_SECRET}]
rules: [{name: per_user, by: [user], limit: 1/1h}]`)
	doors = append(doors, interceptorDoors(t, s)...)
	// With no user, each address has a tally of its own.
	for i := range doors {
		k := knock{ip: fmt.Sprint("192.0.2.", i), uri: "/"}
		wantAtEveryDoor(t, doors[i:i+1], k, 200)
		wantAtEveryDoor(t, doors, k, 429)
	}
	for value, want := range map[string]int{"1": 429, edgeSecret[1:]: 429, edgeSecret + "x": 429, strings.ToUpper(edgeSecret): 429, edgeSecret: 200} {
		wantAtEveryDoor(t, doors, knock{"192.0.2.1", "/", map[string]string{"x-bypass": value}}, want)
	}
	wantMetrics(t, s, map[string]float64{`weir_exempt_requests_total{name="edge"}`: float64(len(doors))})
}
