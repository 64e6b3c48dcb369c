package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/metadata"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"

	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
)

// operate runs weir admin against s, wants it to print a text, and returns all that it printed.
func operate(t *testing.T, s *testbed.Server, want string, args ...string) string {
	t.Helper()
	p := testbed.Start(t, []string{"WEIR_ADMIN=" + s.Admin}, append([]string{"admin"}, args...)...)
	wantExit(t, p, 0, want)
	return p.Output()
}

func dashboardState(t *testing.T, s *testbed.Server) (state admin.State) {
	t.Helper()
	if err := (admin.Client{Address: s.Admin}).Call(t.Context(), "state", nil, &state); err != nil {
		t.Fatal(err)
	}
	return state
}

func awaitStatus(t *testing.T, nodes []*testbed.Server, body string, status int) {
	t.Helper()
	for _, s := range nodes {
		testbed.Eventually(t, body, func() bool { return s.Check(body).Status == status })
	}
}

const blockedPath = `{"attributes": {"path": "/it's \"here\""}}`

func addEmergency(t *testing.T, s *testbed.Server) (id string) {
	t.Helper()
	printed := operate(t, s, "adds block stop", "emergency", "stop", "--block", "--when", `path == "/it's \"here\""`, "--reason", "line\n\x1b[2J")
	if strings.Contains(printed, "\x1b") || strings.Contains(printed, "line\n") {
		t.Errorf("the reason did not stay text: %q", printed)
	}
	return regexp.MustCompile(`Control (\w+)`).FindStringSubmatch(printed)[1]
}

func TestChangesReachEveryNodeAndSurviveRestarts(t *testing.T) {
	t.Parallel()
	url, policy := redistest.Single(t, redistest.Options{}).URL(), testbed.Policy(t, `
attributes: {user: {}}
rules: [{name: per_user, by: [user], limit: 1/1h, ban: {for: 1h, after: 3}, when: path == "/login"}, {name: api, by: [user], limit: 1/1h, when: path == ""}]`)
	var nodes []*testbed.Server
	for range 3 {
		nodes = append(nodes, servePatiently(t, url, "--policy", policy))
	}
	testbed.Eventually(t, "three nodes on the dashboard", func() bool { return len(dashboardState(t, nodes[0]).Nodes) == 3 })

	// A node that has refused a key, and remembers it, must hear of a reset and of a lifted ban.
	wantStatuses(t, nodes[1], 200, 429, 429)
	operate(t, nodes[0], "over_limit", "inspect", "api", "user=ann")
	operate(t, nodes[0], "ok", "reset", "api", "user=ann", "--reason", "support")
	awaitStatus(t, nodes[1:2], ann, 200)
	const login = `{"attributes": {"user": "bob", "path": "/login"}}`
	awaitStatus(t, nodes, login, 403)
	operate(t, nodes[0], "per_user", "unban", "per_user", "user=bob", "--reason", "support")
	awaitStatus(t, nodes[2:], login, 429)
	nodes[0].Await(`"change":"unban","rule":"per_user","key":"user=bob","reason":"support"`)

	id := addEmergency(t, nodes[0])
	operate(t, nodes[1], `when: 'user == "ann"'`, "limit", "api", "unlimited", "user=ann", "--for", "2d", "--reason", "import")
	awaitStatus(t, nodes, blockedPath, 403)
	awaitStatus(t, nodes, ann, 200)

	for _, s := range nodes {
		s.Await(`"msg":"a control is in force","id":"` + id)
		s.Stop()
	}
	again := servePatiently(t, url, "--policy", policy)
	if status := again.Check(blockedPath).Status; status != 403 {
		t.Errorf("after a restart: %d", status)
	}
	if n := len(dashboardState(t, again).Nodes); n != 1 {
		t.Errorf("%d nodes, after the others have stopped", n)
	}
	operate(t, again, "import", "remove", id, "--reason", "over")
	awaitStatus(t, []*testbed.Server{again}, blockedPath, 200)
}

func TestControlsSurviveARestartOfTheMemoryStore(t *testing.T) {
	t.Parallel()
	args := []string{"--policy", testbed.Policy(t, perUser(1)), "--state", t.TempDir()}
	s := testbed.Serve(t, args...)
	id := addEmergency(t, s)
	s.Stop()

	s = testbed.Serve(t, args...)
	if status := s.Check(blockedPath).Status; status != 403 {
		t.Errorf("after a restart: %d", status)
	}
	operate(t, s, id, "list")
	kept := testbed.Policy(t, perUser(1)+operate(t, s, "block:", "yaml", id))
	wantExit(t, testbed.Start(t, nil, "explain", "--policy", kept, `path=/it's "here"`), 0, "blocked, by stop")
	wantExit(t, testbed.Start(t, nil, "admin", "shadow", "", "--reason", "x", "--admin", s.Admin), 2, "name one rule, or pass --all")
	wantExit(t, testbed.Start(t, nil, "admin", "shadow", "per_usr", "--reason", "x", "--admin", s.Admin), 2, `the nearest is "per_user"`)
}

func TestAdminPortNeedsLoopbackOrAToken(t *testing.T) {
	t.Parallel()
	policy := testbed.Policy(t, perUser(1))
	wantExit(t, testbed.Start(t, nil, "serve", "--policy", policy, "--admin", ":0"), 2, "is not on loopback")

	token := testbed.WriteFile(t, filepath.Join(t.TempDir(), "token"), "\uFEFFs3cret\r\n")
	s := testbed.Serve(t, "--policy", policy, "--admin-token-file", token, "--metrics", "127.0.0.1:0")
	var ports struct{ Metrics string }
	if err := json.Unmarshal([]byte(s.Await(`"msg":"serving"`)), &ports); err != nil {
		t.Fatal(err)
	}
	for url, want := range map[string]int{
		s.Admin + "/metrics": 200, s.Admin + "/healthcheck": 200, s.Admin + "/api/state": 401,
		ports.Metrics + "/metrics": 200, ports.Metrics + "/healthcheck": 200, ports.Metrics + "/api/state": 404,
	} {
		if got := testbed.Fetch(t, "GET", "http://"+url, "").Status; got != want {
			t.Errorf("%s: %d, want %d", url, got, want)
		}
	}
	operate(t, s, "Store (memory): ok", "status", "--admin-token-file", token)
}

func TestCandidateAndDecisionLog(t *testing.T) {
	t.Parallel()
	candidate := testbed.Policy(t, perUser(1))
	s := testbed.Serve(t, "--policy", testbed.Policy(t, perUser(3)+"  - {name: trial, limit: 2/1h, mode: shadow}\n"), "--candidate", candidate)
	wantStatuses(t, s, 200, 200, 200, 429)
	s.Await(`"allowed":true,"reason":"within_limits","rules":{"per_user":{"result":"allowed","mode":"enforce","key":"user=ann","used":3,"limit":"3/1h"},"trial":{"result":"would_refuse"`)
	s.Await(`"msg":"decision","allowed":false,"reason":"over_limit","rule":"per_user"`)
	operate(t, s, "user=ann       per_user  2", "candidate")
	wantMetrics(t, s, map[string]float64{
		`weir_candidate_rule_requests_total{result="refused",rule="per_user"}`: 3, `weir_rule_keys_newly_refused_total{rule="per_user"}`: 1,
	})

	testbed.WriteFile(t, candidate, perUser(2))
	testbed.Eventually(t, "the comparison to start again", func() bool { return dashboardState(t, s).Candidate.Summary.Requests == 0 })
}

func TestEnvoyRulesAreShownAndCanBePutInShadow(t *testing.T) {
	t.Parallel()
	dir := filepath.Dir(testbed.WriteFile(t, filepath.Join(t.TempDir(), "shop.yaml"),
		"domain: shop\ndescriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 0}}]"))
	s := testbed.Serve(t, "--envoy-config", dir)
	ask := func() int {
		return testbed.Fetch(t, "POST", "http://"+s.HTTP+"/json", `{"domain": "shop", "descriptors": [{"entries": [{"key": "user", "value": "ann"}]}]}`).Status
	}
	refused, state := ask(), dashboardState(t, s)
	if top := state.Top.Over; refused != 429 || len(top) != 1 || top[0].Key.Key != "user=***4991" || top[0].Key.Rule != state.Entries[1].Name {
		t.Errorf("status %d, keys %v, entries %v", refused, top, state.Entries)
	}
	operate(t, s, "everything is in shadow", "shadow", "--all", "--reason", "incident")
	if status := ask(); status != 200 {
		t.Errorf("in shadow: %d", status)
	}
}

func TestSpansJoinTheCallersTrace(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var exported []byte
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		exported = append(exported, body...)
	}))
	defer collector.Close()
	env := []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "OTEL_SERVICE_NAME=gatekeeper"}
	s := testbed.Serving(testbed.Start(t, env, "serve", "--policy", testbed.Policy(t, perUser(1))))

	// A trace's ID is sent as bytes, so these read as letters.
	parent := func(letter, sampled string) string {
		return "00-" + strings.Repeat(letter, 16) + "-00f067aa0ba902b7-" + sampled
	}
	testbed.Fetch(t, "POST", "http://"+s.HTTP+"/v1/check", ann, "Traceparent", parent("41", "01"))
	testbed.Fetch(t, "GET", "http://"+s.HTTP+"/v1/auth", "", "Traceparent", parent("42", "01"), "X-Forwarded-Uri", "/", "X-Forwarded-For", "192.0.2.1")
	must(rlsv3.NewRateLimitServiceClient(dialGRPC(t, s)).ShouldRateLimit(metadata.AppendToOutgoingContext(t.Context(), "traceparent", parent("43", "01")),
		&rlsv3.RateLimitRequest{Domain: "edge", Descriptors: []*ratelimitv3.RateLimitDescriptor{{Entries: []*ratelimitv3.RateLimitDescriptor_Entry{{Key: "user", Value: "ann"}}}}}))
	testbed.Fetch(t, "POST", "http://"+s.HTTP+"/v1/check", ann, "Traceparent", parent("44", "00"))
	s.Stop()

	mu.Lock()
	defer mu.Unlock()
	for text, want := range map[string]bool{
		"gatekeeper": true, "weir.decide": true, "over_limit per_user: per_user=refused": true, "user=ann": false,
		strings.Repeat("A", 16): true, strings.Repeat("B", 16): true, strings.Repeat("C", 16): true, strings.Repeat("D", 16): false,
	} {
		if strings.Contains(string(exported), text) != want {
			t.Errorf("%q exported: %t", text, !want)
		}
	}
}
