package e2e

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
)

// swappable is a server that takes envoyproxy/ratelimit's variables.
type swappable struct {
	*testbed.Process
	http, admin string
	client      rlsv3.RateLimitServiceClient
}

// startSwappable gives the program free loopback ports, and waits until it is healthy.
func startSwappable(t *testing.T, env []string, program string, args ...string) *swappable {
	t.Helper()
	env, addresses := slices.Clone(env), map[string]string{}
	var held []net.Listener
	for _, prefix := range []string{"", "GRPC_", "DEBUG_"} {
		listener := testbed.Listen(t)
		held, addresses[prefix] = append(held, listener), listener.Addr().String()
		host, port, _ := net.SplitHostPort(addresses[prefix])
		env = append(env, prefix+"HOST="+host, prefix+"PORT="+port)
	}
	for _, listener := range held {
		_ = listener.Close()
	}
	s := &swappable{Process: testbed.Run(t, env, program, args...), http: "http://" + addresses[""], admin: addresses["DEBUG_"]}
	testbed.Eventually(t, program+" to be healthy", func() bool {
		if s.Exited() {
			t.Fatalf("%s ended", program)
		}
		response, err := http.Get(s.http + "/healthcheck")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	conn, err := grpc.NewClient(addresses["GRPC_"], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	s.client = rlsv3.NewRateLimitServiceClient(conn)
	return s
}

// ask returns the response, which is nil after an error, and over /json the HTTP status.
func (s *swappable) ask(t *testing.T, request *rlsv3.RateLimitRequest, overJSON bool) (*rlsv3.RateLimitResponse, int) {
	if !overJSON {
		response, _ := s.client.ShouldRateLimit(t.Context(), request, grpc.WaitForReady(true))
		return response, 0
	}
	reply, response := testbed.Fetch(t, http.MethodPost, s.http+"/json", protojson.Format(request)), &rlsv3.RateLimitResponse{}
	if protojson.Unmarshal([]byte(reply.Body), response) != nil {
		return nil, reply.Status
	}
	return response, reply.Status
}

// reconcile takes from ours the fields that Weir adds, and the seconds (at most slack) that passed after theirs.
func reconcile(theirs, ours *rlsv3.RateLimitResponse, slack int64) {
	near := func(earlier, later int64) bool { return later <= earlier && earlier-later <= slack }
	for i := range min(len(theirs.Statuses), len(ours.Statuses)) {
		if a, b := theirs.Statuses[i].DurationUntilReset, ours.Statuses[i].DurationUntilReset; a != nil && b != nil && near(a.Seconds, b.Seconds) {
			b.Seconds = a.Seconds
		}
	}
	if a, b := theirs.ResponseHeadersToAdd, ours.ResponseHeadersToAdd; len(a) == 3 && len(b) == 3 {
		earlier, _ := strconv.ParseInt(a[2].Value, 10, 64)
		if later, _ := strconv.ParseInt(b[2].Value, 10, 64); near(earlier, later) {
			b[2].Value = a[2].Value
		}
	}
	if fields := ours.DynamicMetadata.GetFields(); ours.OverallCode == rlsv3.RateLimitResponse_OVER_LIMIT {
		delete(fields, "rule")
		if delete(fields, "reason"); len(fields) == 0 {
			ours.DynamicMetadata = nil
		}
	}
	// The spacing of a limit's text is its build's choice.
	for _, d := range theirs.DynamicMetadata.GetFields()["descriptors"].GetListValue().GetValues() {
		if limit := d.GetStructValue().GetFields()["limit"]; limit != nil {
			d.GetStructValue().Fields["limit"] = structpb.NewStringValue(strings.Join(strings.Fields(limit.GetStringValue()), " "))
		}
	}
}

func TestRatelimitDifferential(t *testing.T) {
	peer := os.Getenv("WEIR_PEER_RATELIMIT")
	if peer == "" {
		t.Skip("needs WEIR_PEER_RATELIMIT, the path of an envoyproxy/ratelimit binary")
	}
	const headers = "LIMIT_RESPONSE_HEADERS_ENABLED=true "
	for seed, settings := range []string{
		"",
		headers + "LIMIT_LIMIT_HEADER=x-l LIMIT_REMAINING_HEADER=x-r LIMIT_RESET_HEADER=x-t SHADOW_MODE=true",
		headers + "QUOTA_MODE=true RUNTIME_WATCH_ROOT=false",
		headers + "RESPONSE_DYNAMIC_METADATA=true",
		"STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=true CACHE_KEY_PREFIX=p",
	} {
		t.Run(strconv.Itoa(seed), func(t *testing.T) { compareWithRatelimit(t, peer, uint64(seed), settings) })
	}
}

func compareWithRatelimit(t *testing.T, peer string, seed uint64, settings string) {
	const domains, requestsEach = 30, 200
	g := &ratelimitGenerator{
		Rand: rand.New(rand.NewPCG(seed, 1)), units: steadyUnits(time.Now()),
		echoed: strings.Contains(settings, "METADATA"), sparing: strings.Contains(settings, "STOP_"),
	}
	if len(g.units) == 0 {
		t.Skip("every window is about to end")
	}
	root, files := t.TempDir(), make([]string, domains)
	for i := range files {
		files[i] = g.file(fmt.Sprint("d", i))
		testbed.WriteFile(t, filepath.Join(root, "app", "config", fmt.Sprint(i, ".yaml")), files[i])
	}
	redis := redistest.Single(t, redistest.Options{Password: "open-sesame"})
	env := append(strings.Fields(settings), "RUNTIME_ROOT="+root, "RUNTIME_SUBDIRECTORY=app", "USE_STATSD=false", "LOG_LEVEL=error",
		"REDIS_SOCKET_TYPE=tcp", "REDIS_URL="+redis.Addr, "REDIS_AUTH=open-sesame", "WEIR_STORE_TIMEOUT=30s")
	them, us := startSwappable(t, env, peer), startSwappable(t, env, testbed.Binary(t), "serve")

	seen := map[string]int{}
	for n := range domains * requestsEach {
		request, overJSON, began := g.request(fmt.Sprint("d", n/requestsEach)), g.oneIn(20), time.Now()
		theirs, theirStatus := them.ask(t, request, overJSON)
		ours, ourStatus := us.ask(t, request, overJSON)
		if theirs != nil && ours != nil {
			reconcile(theirs, ours, time.Now().Unix()-began.Unix())
		}
		if theirStatus != ourStatus || !proto.Equal(theirs, ours) {
			t.Fatalf("%s\nrequest %d: %v\ntheirs: %d %v\nours:   %d %v\n%s", settings, n, request, theirStatus, theirs, ourStatus, ours, files[n/requestsEach])
		}
		seen["requests "+theirs.GetOverallCode().String()]++
		for _, s := range theirs.GetStatuses() {
			if s.CurrentLimit == nil {
				seen["statuses with no limit"]++
			} else {
				seen["statuses "+s.Code.String()]++
			}
		}
	}
	t.Log(settings, seen)
	if min(seen["statuses OK"], seen["statuses OVER_LIMIT"], seen["statuses with no limit"]) < domains*requestsEach/10 {
		t.Error("too few of some kind of status for the comparison to mean much")
	}
}
