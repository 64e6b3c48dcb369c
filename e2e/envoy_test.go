package e2e

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

func readExample(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "examples", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// edited swaps old text for new, in pairs.
func edited(t testing.TB, text string, swaps ...string) string {
	t.Helper()
	for i := 0; i < len(swaps); i += 2 {
		if strings.Count(text, swaps[i]) != 1 {
			t.Fatalf("the example must have %q once", swaps[i])
		}
	}
	return strings.NewReplacer(swaps...).Replace(text)
}

// patientEnvoy is an example's configuration for a loaded machine, where a late verdict would be an error.
func patientEnvoy(t testing.TB, example string) string {
	return edited(t, readExample(t, example+"/envoy.yaml"), "timeout: 0.1s", "timeout: 60s", "timeout: 5s}", "timeout: 60s}")
}

func plainApp(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "app") }

// startEnvoy runs a configuration with the examples' ports in front of handler, asking weir, and returns its URL.
func startEnvoy(t testing.TB, config string, weir *testbed.Server, handler http.HandlerFunc) string {
	t.Helper()
	program, app := testbed.Need(t, "envoy"), httptest.NewServer(handler)
	t.Cleanup(app.Close)
	address := testbed.FreeAddress(t)
	port := func(address string) string {
		return "port_value: " + address[strings.LastIndexByte(address, ':')+1:] + "}"
	}
	config = edited(t, config, port(":10000"), port(address), port(":8081"), port(weir.GRPC), port(":9000"), port(app.URL))
	path := testbed.WriteFile(t, filepath.Join(t.TempDir(), "envoy.yaml"), config)
	envoy := testbed.Run(t, nil, program, "-c", path, "--concurrency", "1", "--disable-hot-restart")
	testbed.Eventually(t, "Envoy to listen", func() bool {
		if envoy.Exited() {
			t.Fatal("Envoy has ended")
		}
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		return err == nil && conn.Close() == nil
	})
	return "http://" + address
}

func TestEnvoyExample(t *testing.T) {
	t.Parallel()
	url := startEnvoy(t, patientEnvoy(t, "envoy"), testbed.Serve(t, "--policy", "../examples/envoy/weir.yaml"), plainApp)

	// Neither odd bytes, size, a missing header nor another spelling of the path gets round the limit.
	for name, header := range map[string][]string{
		"plain":     {"X-Tenant", "acme"},
		"not UTF-8": {"X-Tenant", "\xff\xc0acme"},
		"long":      {"X-Tenant", strings.Repeat("x", 59<<10)},
		"missing":   {"X-Forwarded-For", "unknown"},
	} {
		for i, path := range []string{"/search", "/search?q=1", "/x/../search"} {
			reply := testbed.Fetch(t, http.MethodGet, url+path, "", header...)
			want := `"search";r=` + strconv.Itoa(2-i) + ";t="
			if reply.Status != http.StatusOK || reply.Body != "app" || !strings.HasPrefix(reply.Header.Get("RateLimit"), want) {
				t.Fatalf("%s tenant, %s: got %+v, want 200 with %s", name, path, reply, want)
			}
		}
		reply := testbed.Fetch(t, http.MethodGet, url+"//search", "", header...)
		if reply.Status != http.StatusTooManyRequests {
			t.Fatalf("%s tenant: the fourth request got %+v", name, reply)
		}
		for field, want := range map[string]string{
			"RateLimit-Name":      `search`,
			"RateLimit-Policy":    `"search";q=3;w=60, "everyone";q=100;w=60`,
			"RateLimit":           `"search";r=0;t=` + reply.Header.Get("Retry-After") + `, "everyone";r=\d+;t=\d+`,
			"Retry-After":         `[1-9]|[1-5]\d|60`,
			"X-Envoy-Ratelimited": `true`,
		} {
			if got := strings.Join(reply.Header.Values(field), "\n"); !regexp.MustCompile(`^(` + want + `)$`).MatchString(got) {
				t.Errorf("%s tenant: %s is %q, want %s", name, field, got, want)
			}
		}
	}

	if reply := testbed.Fetch(t, http.MethodGet, url+"/healthz", ""); reply.Status != http.StatusOK || reply.Header.Get("RateLimit") != "" {
		t.Errorf("an exempt request got %+v", reply)
	}
}

func TestEnvoyPageShowsTheExample(t *testing.T) {
	page, err := os.ReadFile("../docs/envoy.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"weir.yaml", "envoy.yaml"} {
		if !strings.Contains(string(page), "```yaml\n"+readExample(t, "envoy/"+name)+"```") {
			t.Errorf("docs/envoy.md does not show examples/envoy/%s as it is", name)
		}
	}
}
