package e2e

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

// envoySnippet is the block of docs/envoy.md that has text, indented by so many spaces.
func envoySnippet(t *testing.T, text string, indent int) string {
	t.Helper()
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(docsPage("envoy.md"), -1) {
		if strings.Contains(block[1], text) {
			return regexp.MustCompile(`(?m)^(.)`).ReplaceAllString(block[1], strings.Repeat(" ", indent)+"$1")
		}
	}
	t.Fatalf("docs/envoy.md has no block with %q", text)
	return ""
}

// envoyLimiting is the LLM example's Envoy with other rate_limits.
func envoyLimiting(t *testing.T, rateLimits string) string {
	return regexp.MustCompile(`(?m)^ +rate_limits:\n( {24}.*\n)+`).ReplaceAllLiteralString(patientEnvoy(t, "llm"), rateLimits)
}

// tenantApp answers with the status and the tokens that the query names, once it has been let through the gate.
type tenantApp struct{ arrived, gate chan struct{} }

func (a tenantApp) serve(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("wait") != "" {
		a.arrived <- struct{}{}
		select {
		case <-a.gate:
		case <-r.Context().Done():
		}
	}
	w.Header().Set("Content-Type", "application/json")
	if status, err := strconv.Atoi(r.FormValue("status")); err == nil {
		w.WriteHeader(status)
	}
	if tokens, err := strconv.Atoi(r.FormValue("tokens")); err == nil {
		_, _ = w.Write([]byte(`{"usage": {"total_tokens": ` + strconv.Itoa(tokens) + `}}`))
	}
}

func wantTenant(t *testing.T, url, tenant string, status int, rule string) {
	t.Helper()
	if reply := testbed.Fetch(t, http.MethodGet, url, "", "X-Tenant", tenant); reply.Status != status || reply.Header.Get("Ratelimit-Name") != rule {
		t.Errorf("%s for %s got %+v, want %d and the rule %q", url, tenant, reply, status, rule)
	}
}

func awaitTenant(t *testing.T, s *testbed.Server, tenant, text string) {
	t.Helper()
	testbed.Eventually(t, tenant+" to show "+text, func() bool {
		return strings.Contains(s.Check(`{"attributes": {"tenant": "`+tenant+`"}, "peek": true}`).Body, text)
	})
}

func TestEnvoyEndsRequests(t *testing.T) {
	const policy = `attributes: {tenant: {}}
rules:
  - {name: tokens, by: [tenant], unit: tokens, limit: 100/1h}
  - {name: slots, by: [tenant], concurrency: 1, lease: 1h}
  - {name: login, when: tenant == "guesser", by: [tenant], limit: 2/1h, count_on: 401, ban: 1h}`
	const slotIsFree = `"allowed":true`
	for _, way := range []string{"weir.ticket", "weir.settle"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			s, app := testbed.Serve(t, "--policy", testbed.Policy(t, policy)), tenantApp{make(chan struct{}, 1), make(chan struct{})}
			url := startEnvoy(t, envoyLimiting(t, envoySnippet(t, way, 22)), s, app.serve)

			var running sync.WaitGroup
			running.Go(func() { wantTenant(t, url+"?wait=1&tokens=30", "acme", 200, "") })
			<-app.arrived
			for range 3 { // The end of a refused request frees nothing.
				wantTenant(t, url, "acme", 429, "slots")
			}
			close(app.gate)
			running.Wait()
			awaitTenant(t, s, "acme", slotIsFree)
			awaitTenant(t, s, "acme", `"remaining":70,`)
			wantTenant(t, url+"?tokens=500", "acme", 200, "")
			awaitTenant(t, s, "acme", `"rule":"tokens"`)
			wantTenant(t, url, "acme", 429, "tokens")

			if way == "weir.ticket" {
				for _, status := range []int{200, 200, 200, 401, 401} {
					awaitTenant(t, s, "guesser", slotIsFree)
					wantTenant(t, url+"?status="+strconv.Itoa(status), "guesser", status, "")
				}
				awaitTenant(t, s, "guesser", `"reason":"banned"`)
				wantTenant(t, url, "guesser", 429, "login")
			}
		})
	}
}

func TestEnvoyNamesLimitsAndRefunds(t *testing.T) {
	t.Parallel()
	s := testbed.Serve(t, "--policy", testbed.Policy(t, `attributes: {tenant: {}}
rules: [{name: calls, by: [tenant], limit: 1/1h, caller_limit: true, refunds: true}]`))
	url := startEnvoy(t, envoyLimiting(t, `                      rate_limits:
                        - actions: [&tenant {request_headers: {header_name: x-tenant, descriptor_key: tenant}}]
                          limit: &limit {rate_limit: {requests_per_unit: 3, unit: HOUR}}
                        - apply_on_stream_done: true
                          actions: [*tenant, {generic_key: {descriptor_key: weir.settle, descriptor_value: "true"}}]
                          hits_addend: {format: "%DYNAMIC_METADATA(llm:tokens)%", is_negative_hits: true}
                          limit: *limit
`), s, tenantApp{}.serve)
	for _, query := range []string{"", "", "?tokens=3"} {
		wantTenant(t, url+query, "acme", 200, "")
	}
	awaitTenant(t, s, "acme", `"allowed":true`)
	for range 3 {
		wantTenant(t, url, "acme", 200, "")
	}
	wantTenant(t, url, "acme", 429, "calls")
}

func TestEnvoyHoldsARequestPastSoft(t *testing.T) {
	t.Parallel()
	s := testbed.Serve(t, "--policy", testbed.Policy(t, "rules: [{name: all, limit: 9/1h, soft: 1, max_delay: 300ms}]"))
	const router, routes = "                  - name: envoy.filters.http.router\n", "                route_config:\n"
	config := edited(t, patientEnvoy(t, "envoy"), router, envoySnippet(t, "HTTPFault", 18)+router, routes, envoySnippet(t, "early_header", 16)+routes)
	url := startEnvoy(t, config, s, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Held"] = r.Header.Values("X-Envoy-Fault-Delay-Request")
	})
	for _, want := range []time.Duration{0, 300 * time.Millisecond} {
		begun := time.Now()
		reply := testbed.Fetch(t, http.MethodGet, url, "", "X-Envoy-Fault-Delay-Request", "1", "X-Envoy-Fault-Delay-Request-Percentage", "0")
		held, _ := time.ParseDuration(strings.Join(reply.Header.Values("Held"), "") + "ms")
		// Envoy's timers may round down.
		if took := time.Since(begun); reply.Status != http.StatusOK || held != want || took < want*9/10 {
			t.Errorf("got %+v after %s, want a delay of %s", reply, took, want)
		}
	}
}
