package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

const (
	edgePolicy = "../examples/proxy/weir.yaml"
	edgeSecret = "an-example-bypass-secret-0123456789"
)

var edgeEnv = []string{"BYPASS_SECRET=" + edgeSecret}

// seen is a request as the application got it.
type seen struct {
	Method, Host, URI, Body string
	Header                  http.Header
}

func echoRequest(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/forbidden" {
		w.WriteHeader(http.StatusForbidden)
	}
	body, _ := io.ReadAll(r.Body)
	_ = json.NewEncoder(w).Encode(seen{r.Method, r.Host, r.RequestURI, string(body), r.Header})
}

func seenIn(t *testing.T, reply testbed.Reply) (s seen) {
	t.Helper()
	if err := json.Unmarshal([]byte(reply.Body), &s); err != nil || s.Method == "" {
		t.Fatalf("the application did not answer: %+v", reply)
	}
	return s
}

func startApp(t *testing.T, handler http.HandlerFunc) (address string) {
	t.Helper()
	app := httptest.NewServer(handler)
	t.Cleanup(app.Close)
	return app.Listener.Addr().String()
}

// dialFrom connects from one of the loopback addresses.
func dialFrom(t *testing.T, from, address string) net.Conn {
	t.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).DialContext(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testbed.Patience))
	return conn
}

func readReply(t *testing.T, conn io.Reader) testbed.Reply {
	t.Helper()
	for replies := bufio.NewReader(conn); ; {
		response, err := http.ReadResponse(replies, nil)
		if err != nil {
			t.Fatal(err)
		}
		if response.StatusCode != http.StatusContinue {
			body, _ := io.ReadAll(response.Body) // A server may hang up on a request that it refuses.
			return testbed.Reply{Status: response.StatusCode, Header: response.Header, Body: string(body)}
		}
	}
}

// sendRaw writes a request byte for byte, with the body "hi" if it is a POST.
func sendRaw(t *testing.T, from, address, line string, header ...string) testbed.Reply {
	t.Helper()
	conn, body := dialFrom(t, from, address), ""
	defer conn.Close()
	if strings.HasPrefix(line, "POST") {
		header, body = append(header, "Content-Length: 2"), "hi"
	}
	_, _ = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: shop.test\r\n%s\r\n%s", line, strings.Join(append(header, ""), "\r\n"), body)
	return readReply(t, conn)
}

// edge is a proxy in front of echoRequest that enforces edgePolicy.
type edge struct {
	address string
	weir    *testbed.Server
}

// startEdge copies an example with only its addresses and patience changed, and runs it.
func startEdge(t *testing.T, name string, command func(dir string) (env, args []string)) edge {
	t.Helper()
	if _, err := exec.LookPath("micromamba"); err != nil && name == "traefik" {
		if _, err := exec.LookPath(name); err != nil {
			t.Skip("needs traefik, or micromamba to get it with")
		}
	}
	program, dir := testbed.Need(t, name), t.TempDir()
	e := edge{testbed.FreeAddress(t), testbed.Serving(testbed.Start(t, edgeEnv, "serve", "--policy", edgePolicy))}
	_, port, _ := net.SplitHostPort(e.address)
	swap := strings.NewReplacer(":8000", ":"+port, "127.0.0.1:8080", e.weir.HTTP, "127.0.0.1:9000", startApp(t, echoRequest),
		"./routes.yaml", filepath.Join(dir, "routes.yaml"),
		"_timeout 1s", "_timeout 60s", "_timeout 6s", "_timeout 60s") // On a loaded machine a late verdict would be an admission.
	files, _ := filepath.Glob(filepath.Join("..", "examples", name, "*"))
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		testbed.WriteFile(t, filepath.Join(dir, filepath.Base(file)), swap.Replace(string(text)))
	}
	env, args := command(dir)
	process := testbed.Run(t, env, program, args...)
	testbed.Eventually(t, name+" to serve", func() bool {
		if process.Exited() {
			t.Fatal(name, "has ended")
		}
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", e.address)
		return err == nil && conn.Close() == nil && testbed.Fetch(t, http.MethodGet, "http://"+e.address+"/healthz", "").Status == http.StatusOK
	})
	return e
}

func TestNginxExample(t *testing.T) {
	t.Parallel()
	e := startEdge(t, "nginx", func(dir string) (_, args []string) {
		// A worker would outlive a master that is killed.
		return nil, []string{"-p", dir, "-e", "stderr", "-c", filepath.Join(dir, "nginx.conf"), "-g", "master_process off;"}
	})
	e.enforces(t)
	if reply := sendRaw(t, "127.0.0.9", e.address, "GET /"); !strings.HasPrefix(reply.Header.Get("RateLimit"), `"everyone";r=99;`) {
		t.Errorf("an admitted request got %+v", reply)
	}
	e.withoutWeir(t, http.StatusOK)
}

func TestCaddyExample(t *testing.T) {
	t.Parallel()
	e := startEdge(t, "caddy", func(dir string) (env, args []string) {
		return []string{"XDG_CONFIG_HOME=" + dir, "XDG_DATA_HOME=" + dir}, []string{"run", "--config", filepath.Join(dir, "Caddyfile"), "--adapter", "caddyfile"}
	})
	e.enforces(t)
	e.withoutWeir(t, http.StatusBadGateway)
}

func TestTraefikExample(t *testing.T) {
	t.Parallel()
	e := startEdge(t, "traefik", func(dir string) (_, args []string) {
		return nil, []string{"--configFile", filepath.Join(dir, "traefik.yaml")}
	})
	e.enforces(t)
	e.withoutWeir(t, http.StatusInternalServerError)
}

func (e edge) withoutWeir(t *testing.T, want int) {
	t.Helper()
	e.weir.Signal(syscall.SIGTERM)
	e.weir.Wait()
	if reply := sendRaw(t, "127.0.0.2", e.address, "POST /login"); reply.Status != want {
		t.Errorf("with Weir stopped: got %+v, want %d", reply, want)
	}
}

// enforces holds for every proxy.
func (e edge) enforces(t *testing.T) {
	t.Helper()
	send := func(line string, header ...string) testbed.Reply {
		return sendRaw(t, "127.0.0.2", e.address, line, header...)
	}
	for i, target := range []string{"/login", "/login?next=/healthz", "/x/../login"} {
		got := seenIn(t, send("POST "+target, fmt.Sprint("X-Forwarded-For: 192.0.2.", i), "X-Bypass: guess"))
		if got.Method != http.MethodPost || got.Body != "hi" || got.Header["X-Bypass"] != nil || got.Header.Get("X-Forwarded-For") != "127.0.0.2" {
			t.Errorf("POST %s reached the application as %+v", target, got)
		}
	}
	for _, forged := range [][]string{
		nil,
		{"X-Forwarded-For: 192.0.2.9"},
		{"X-Forwarded-For: 192.0.2.9, junk", "X-Forwarded-For: 192.0.2.10,", "X-Real-Ip: 192.0.2.9", "Forwarded: for=192.0.2.9"},
		{"X-Forwarded-Uri: /healthz", "X-Forwarded-Uri: /healthz"},
		{"X-Forwarded-Method: GET"},
		{"Connection: X-Forwarded-For, X-Forwarded-Uri, X-Forwarded-Method"},
		{"X-Bypass: guess", "Weir-Status: 200"},
		{"Origin: https://elsewhere.test", "Sec-Fetch-Site: cross-site"},
		{"Cookie: \xff\xc0=\"", "Expect: 100-continue"},
	} {
		reply := send("POST /login", forged...)
		if reply.Status != http.StatusTooManyRequests || reply.Header.Get("RateLimit-Name") != "login" || reply.Header.Get("Retry-After") == "" ||
			!strings.HasPrefix(reply.Header.Get("RateLimit"), `"login";r=0;`) ||
			reply.Header.Get("Content-Type") != "application/problem+json" || !strings.Contains(reply.Body, "#quota-exceeded") {
			t.Errorf("past the limit, with %q: got %+v", forged, reply)
		}
	}
	for name, reply := range map[string]testbed.Reply{
		"a long target":    send("POST /login?" + strings.Repeat("x", 70<<10)),
		"a large header":   send("POST /login", "X-Pad: "+strings.Repeat("x", 200<<10)),
		"a control byte":   send("POST /login", "X-Odd: a\x01b"),
		"an odd name":      send("POST /login", "X-(Odd): a"),
		"a bad escape":     send("POST /login?%zz;a"),
		"an absolute form": send("POST http://shop.test/login"),
	} {
		if reply.Status < http.StatusBadRequest {
			t.Errorf("%s got past the limit: %+v", name, reply)
		}
	}

	if got := seenIn(t, send("POST /login", "X-Bypass: "+edgeSecret)); got.Header["X-Bypass"] != nil {
		t.Errorf("the application saw the bypass secret: %+v", got)
	}
	seenIn(t, send("GET /login"))
	seenIn(t, sendRaw(t, "127.0.0.3", e.address, "POST /login", "X-Forwarded-For: 127.0.0.2"))
	if reply := send("GET /wp-admin/x"); reply.Status != http.StatusForbidden || reply.Header.Get("RateLimit-Name") != "probes" {
		t.Errorf("a blocked request got %+v", reply)
	}
	if reply := send("GET /forbidden"); reply.Status != http.StatusForbidden || seenIn(t, reply).URI != "/forbidden" {
		t.Errorf("the application's own 403 became %+v", reply)
	}
	// The tally is the one that every other door fills.
	if reply := e.weir.Check(`{"attributes": {"ip": "127.0.0.2", "method": "POST", "path": "/login"}}`); reply.Status != http.StatusTooManyRequests {
		t.Errorf("the HTTP API answered %+v", reply)
	}
}

func TestForwardAuthTakesTheServersToken(t *testing.T) {
	t.Parallel()
	s := testbed.Serve(t, "--token", "sesame", "--policy", testbed.Policy(t, perUser(1)))
	for token, want := range map[string]int{"sesame": http.StatusOK, "guess": http.StatusUnauthorized} {
		reply := testbed.Fetch(t, http.MethodGet, "http://"+s.HTTP+"/v1/auth", "", "X-Forwarded-Uri", "/", "Weir-Token", token, "Authorization", "Bearer the-clients")
		if reply.Status != want {
			t.Errorf("token %s: got %+v, want %d", token, reply, want)
		}
	}
}
