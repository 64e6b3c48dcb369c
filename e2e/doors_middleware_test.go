package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp"
)

// handle has a handler answer a request with the given pairs of header name and value.
func handle(h http.Handler, method, target string, header ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

// A new limit on one action, which an API route and a web route share, is
// rehearsed on everybody and enforced for one user.
func TestAStagedLimitOnTwoRoutes(t *testing.T) {
	t.Parallel()
	const action = "delete_merged_branches"
	s := testbed.Serve(t, "--policy", testbed.Policy(t, `
attributes: {user: {}}
lists: {pilot: [ann]}
rules:
  - {name: everyone, by: [user], limit: 1000/1h}
  - {name: `+action+`, action: `+action+`, by: [user], limit: 60/1h, mode: shadow, enforce_when: user in pilot}`))

	marked := false
	mux := http.NewServeMux()
	mux.HandleFunc("DELETE /{route}/{project}/merged_branches", func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("project") != r.Header.Get("Session") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		marked = must(weirhttp.Peek(r, action)).Rules[0].Over
		if r.PathValue("route") == "api" {
			weirhttp.Allow(w, r, action)
		} else if d := must(weirhttp.Check(r, weir.Request{Action: action})); !d.Allowed {
			weirhttp.Refuse(w, r, d)
		}
	})
	app := weirhttp.Middleware(remoteOf(s), weirhttp.Options{
		Authenticate: func(r *http.Request) []weir.Attribute { return weir.Attrs("user", r.Header.Get("Session")) },
	})(mux)
	call := func(n int, user, project string) *httptest.ResponseRecorder {
		return handle(app, http.MethodDelete, fmt.Sprintf("/%s/%s/merged_branches", []string{"api", "web"}[n%2], project), "Session", user)
	}

	for n := 1; n <= 64; n++ {
		if w := call(n, "ann", "bob"); w.Code != http.StatusForbidden {
			t.Fatalf("forbidden call %d got %d", n, w.Code)
		}
		if w := call(n, "bob", "bob"); w.Code != http.StatusOK || marked != (n > 60) || strings.Contains(fmt.Sprint(w.Header()), action) {
			t.Fatalf("call %d in shadow got %d with %v, and marked is %t", n, w.Code, w.Header(), marked)
		}
		w := call(n, "ann", "ann")
		refused := w.Code == http.StatusTooManyRequests && w.Header().Get("RateLimit-Name") == action && strings.Contains(w.Body.String(), action)
		if n <= 60 && w.Code != http.StatusOK || n > 60 && !refused {
			t.Fatalf("enforced call %d got %d %s", n, w.Code, w.Body)
		}
	}
	wantMetrics(t, s, map[string]float64{
		`weir_rule_requests_total{result="allowed",rule="everyone"}`:            3 * 64,
		`weir_rule_requests_total{result="allowed",rule="` + action + `"}`:      120,
		`weir_rule_requests_total{result="refused",rule="` + action + `"}`:      4,
		`weir_rule_requests_total{result="would_refuse",rule="` + action + `"}`: 4,
	})
}

// Runners move their token to a header that the application reads and the policy does not.
func TestAMovedTokenThroughTheMiddleware(t *testing.T) {
	t.Parallel()
	s := testbed.Serve(t, "--policy", testbed.Policy(t, `
attributes: {user: {header: Private-Token, trusted: true}}
rules: [{name: api, by: [user], limit: 3/1h, overrides: [{when: user != "", limit: 100}]}]`))
	authenticate := func(r *http.Request) []weir.Attribute { return weir.Attrs("user", r.Header.Get("Job-Token")) }
	admitted := func(n int, o weirhttp.Options, handler http.HandlerFunc) (count int) {
		app := weirhttp.Middleware(remoteOf(s), o)(handler)
		for range n {
			if handle(app, http.MethodGet, "/jobs", "Job-Token", "runner\n\x1b[2J").Code == http.StatusOK {
				count++
			}
		}
		return count
	}
	const series = `weir_identity_disagreements_total{attribute="user"}`

	got := admitted(1, weirhttp.Options{}, func(_ http.ResponseWriter, r *http.Request) {
		if err := weirhttp.Report(r, authenticate(r)...); err != nil {
			t.Error(err)
		}
	})
	if line := s.Await("Job-Token"); got != 1 || s.Metric(series) != 1 || strings.Contains(s.Output(), "\x1b") {
		t.Errorf("a report on the first request: %d admitted, %v disagreements, and the log has %q", got, s.Metric(series), line)
	}
	if got := admitted(9, weirhttp.Options{}, echoRequest); got != 2 || s.Metric(series) != 1 {
		t.Errorf("with no defence: %d admitted and %v disagreements, want the rest of the anonymous limit, unnoticed", got, s.Metric(series))
	}
	if got := admitted(9, weirhttp.Options{Authenticate: authenticate}, echoRequest); got != 9 {
		t.Errorf("with the application's authenticator: %d of 9 admitted", got)
	}
}

// A browser sends a stale cookie, set for another path, ahead of the live one.
func TestARepeatedCookieOrParameterMakesNobodyAnonymous(t *testing.T) {
	t.Parallel()
	file := testbed.Policy(t, `
lists: {issued: {file: keys.txt}}
attributes: {key: {from: [{cookie: key}, {query: key}], one_of: issued, secret: true}}
rules: [{name: r, by: [key], limit: 0/1h, overrides: [{when: key != "", limit: 100}]}]`)
	testbed.WriteFile(t, filepath.Join(filepath.Dir(file), "keys.txt"), "clé\n")
	app := weirhttp.Middleware(weir.New(must(policy.Load(file)), weir.Options{}), weirhttp.Options{})(http.HandlerFunc(echoRequest))
	got := fmt.Sprint(
		handle(app, http.MethodGet, "/?key=stale", "Cookie", "key=stale").Code,
		handle(app, http.MethodGet, "/", "Cookie", "key=stale; key=clé").Code,
		handle(app, http.MethodGet, "/?key=stale&key=cl%C3%A9").Code)
	if got != "429 200 200" {
		t.Errorf("got %s", got)
	}
}
