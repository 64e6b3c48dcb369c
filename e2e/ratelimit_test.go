package e2e

import (
	"fmt"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
)

const ratelimitExample = "../examples/envoy-ratelimit/config"

// ratelimitFile has a limit on the key k, in a bucket so that no window can end under a test.
func ratelimitFile(limit int) string {
	return fmt.Sprintf("domain: d\ndescriptors:\n- key: k\n  rate_limit: {unit: year, requests_per_unit: 1, burst: %d}\n", limit)
}

func descriptorJSON(domain, key string) string {
	return fmt.Sprintf(`{"domain": %q, "descriptors": [{"entries": [{"key": %q, "value": "1"}]}]}`, domain, key)
}

// wantJSON posts body to /json once for each status, and returns the last reply.
func wantJSON(t *testing.T, base, body string, statuses ...int) (reply testbed.Reply) {
	t.Helper()
	for i, want := range statuses {
		if reply = testbed.Fetch(t, http.MethodPost, base+"/json", body); reply.Status != want {
			t.Fatalf("call %d with %s: got %d %s, want %d", i+1, body, reply.Status, reply.Body, want)
		}
	}
	return reply
}

func TestRatelimitSwap(t *testing.T) {
	redis, root := redistest.Single(t, redistest.Options{Config: []string{"user default off", "user app on >pass:word ~* &* +@all"}}), t.TempDir()
	testbed.WriteFile(t, filepath.Join(root, "config", "d.yaml"), ratelimitFile(2))
	env := []string{
		"RUNTIME_ROOT=" + root, "REDIS_URL=" + redis.Addr, "REDIS_SOCKET_TYPE=tcp", "REDIS_AUTH=app:pass:word",
		"LOG_LEVEL=ERROR", "REDIS_POOL_SIZE=4", "USE_STATSD=false", "WEIR_STORE_TIMEOUT=30s",
	}
	a, b := startSwappable(t, env, testbed.Binary(t), "serve"), startSwappable(t, env, testbed.Binary(t), "serve")
	wantJSON(t, a.http, descriptorJSON("d", "k"), 200)
	reply := wantJSON(t, b.http, descriptorJSON("d", "k"), 200, 429)
	if !strings.Contains(reply.Body, `"OVER_LIMIT"`) || !strings.Contains(reply.Body, `"d.k"`) {
		t.Errorf("the refusal is %s", reply.Body)
	}
	wantJSON(t, a.http, descriptorJSON("other", "k"), 200)
	if reply := testbed.Fetch(t, http.MethodOptions, a.http+"/healthcheck", ""); reply.Status != 200 || reply.Body != "OK" {
		t.Errorf("the health check gave %+v", reply)
	}
	a.Await(`variables="REDIS_POOL_SIZE USE_STATSD"`)
	const refused = `weir_rule_requests_total{result="refused",rule="d.k"} 1`
	if metrics := testbed.Fetch(t, http.MethodGet, "http://"+b.admin+"/metrics", "").Body; !strings.Contains(metrics, refused) {
		t.Errorf("no %s in:\n%s", refused, metrics)
	}
}

func TestRatelimitSwapOnSentinelAndCluster(t *testing.T) {
	options := redistest.Options{Password: "open-sesame"}
	for kind, start := range map[string]func(*testing.T) string{
		"SENTINEL": func(t *testing.T) string {
			watched := redistest.Sentinel(t, options)
			watched.Sentinel.Do("SENTINEL", "SET", path.Base(watched.URL()), "down-after-milliseconds", "60000")
			return path.Base(watched.URL()) + "," + watched.Sentinel.Addr
		},
		"CLUSTER": func(t *testing.T) string {
			servers := steadyCluster(t, options).Servers()
			return servers[0].Addr + "," + servers[4].Addr
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			root := t.TempDir()
			testbed.WriteFile(t, filepath.Join(root, "config", "d.yaml"), ratelimitFile(2))
			env := []string{
				"RUNTIME_ROOT=" + root, "REDIS_TYPE=" + kind, "REDIS_URL=" + start(t), "WEIR_STORE_TIMEOUT=30s",
				"REDIS_AUTH=" + options.Password, "REDIS_SENTINEL_AUTH=" + options.Password,
			}
			for _, statuses := range [][]int{{200}, {200, 429}} {
				wantJSON(t, startSwappable(t, env, testbed.Binary(t), "serve").http, descriptorJSON("d", "k"), statuses...)
			}
		})
	}
}

func TestRatelimitFilesBesideAPolicy(t *testing.T) {
	file := testbed.WriteFile(t, filepath.Join(t.TempDir(), "d.yaml"), ratelimitFile(1))
	s := testbed.Serve(t, "--envoy-config", filepath.Dir(file), "--policy", testbed.Policy(t, "rules: [{name: all, limit: 2/1d}]"))
	base := "http://" + s.HTTP
	wantJSON(t, base, descriptorJSON("d", "k"), 200, 429)
	wantJSON(t, base, descriptorJSON("d", "unmatched"), 200, 200, 200)
	wantJSON(t, base, descriptorJSON("other", "k"), 200, 200, 429)
	for _, bad := range []string{"", "{", `{"domain": "d"}`, `{"domian": "d"}`} {
		wantJSON(t, base, bad, 400)
	}
	if reply := testbed.Fetch(t, http.MethodPost, base+"/json", descriptorJSON("d", "k"), "Origin", "http://page.example"); reply.Status != 403 {
		t.Errorf("a browser got %d", reply.Status)
	}

	testbed.WriteFile(t, file, ratelimitFile(2)+"  oops: 1\n")
	s.Await("d.yaml:5:3")
	wantJSON(t, base, descriptorJSON("d", "k"), 429)
	if s.Metric("weir_policy_last_reload_successful") != 0 {
		t.Error("the failed reload does not show")
	}
	testbed.WriteFile(t, file, ratelimitFile(2))
	s.Signal(syscall.SIGHUP)
	s.Await("Envoy configuration reloaded")
	wantJSON(t, base, descriptorJSON("d", "k"), 200, 429)
	s.Stop()
}

func TestRatelimitVariablesLeaveAPlainServerAlone(t *testing.T) {
	env := []string{"SHADOW_MODE=true", "REDIS_TYPE=nonsense", "GRPC_SERVER_USE_TLS=true"}
	s := testbed.Serving(testbed.Start(t, env, "serve", "--policy", testbed.Policy(t, "rules: [{name: all, limit: 1/1d}]")))
	wantJSON(t, "http://"+s.HTTP, descriptorJSON("d", "k"), 200, 429)
}

func TestRatelimitCheck(t *testing.T) {
	write := func(text string) string {
		return filepath.Dir(testbed.WriteFile(t, filepath.Join(t.TempDir(), "d.yaml"), text))
	}
	misplaced := write(ratelimitFile(1) + "  name: n\n")
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"check", "--strict", "--envoy-config", ratelimitExample}, 0, "ok, 5 rules, 0 warnings"},
		{[]string{"check", testbed.Policy(t, "rules: [{name: all, limit: 1/1d}]"), "--envoy-config", ratelimitExample}, 0, "ok, 6 rules"},
		{[]string{"check", "--envoy-config", misplaced}, 0, "d.yaml:5:3: warning: name has no effect"},
		{[]string{"check", "--strict", "--envoy-config", misplaced}, 1, "--strict allows none"},
		{[]string{"check", "--envoy-config", write("domian: d")}, 1, `d.yaml:1:1: unknown key "domian"`},
		{[]string{"serve", "--envoy-config", write("domian: d")}, 1, `d.yaml:1:1: unknown key "domian"`},
		{[]string{"check", "--envoy-config", filepath.Join(t.TempDir(), "absent")}, 2, "no such file"},
	} {
		p := testbed.Start(t, nil, c.args...)
		if status := p.Wait(); status != c.status || !strings.Contains(p.Output(), c.want) {
			t.Errorf("%v: status %d, output:\n%s", c.args, status, p.Output())
		}
	}
}
