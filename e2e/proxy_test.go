package e2e

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/weir/weir/internal/testbed"
)

// startProxy runs weir proxy in front of the application at a URL.
func startProxy(t *testing.T, upstream string, args ...string) edge {
	t.Helper()
	args = append([]string{"proxy", "--upstream", upstream, "--listen", "127.0.0.1:0", "--policy", edgePolicy}, args...)
	s := testbed.Serving(testbed.Start(t, edgeEnv, args...))
	var bound struct{ Listen string }
	if err := json.Unmarshal([]byte(s.Await(`"msg":"serving"`)), &bound); err != nil {
		t.Fatal(err)
	}
	return edge{bound.Listen, s}
}

func TestProxyExample(t *testing.T) {
	t.Parallel()
	e := startProxy(t, "http://"+startApp(t, echoRequest))
	e.enforces(t)
	reply := sendRaw(t, "127.0.0.9", e.address, "POST /a%2Fb//c?x=1;y=%zz", "Expect: 100-continue", "Connection: Upgrade", "Upgrade: h2c")
	got := seenIn(t, reply)
	if got.URI != "/a%2Fb//c?x=1;y=%zz" || got.Host != "shop.test" || got.Header["Upgrade"] != nil || got.Header["Accept-Encoding"] != nil {
		t.Errorf("the application got %+v", got)
	}
	if !strings.HasPrefix(reply.Header.Get("RateLimit"), `"everyone";r=99;`) {
		t.Errorf("after a 100 Continue the header is %v", reply.Header)
	}
}

func TestProxyBelievesOnlyTrustedHops(t *testing.T) {
	t.Parallel()
	e := startProxy(t, "http://"+startApp(t, echoRequest), "--policy", testbed.Policy(t, "trusted_proxies: [127.0.0.2]\n"+perUser(9)))
	names := []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Forwarded-Port", "X-Real-Ip", "Forwarded", "X_forwarded_for"}
	var header []string
	for _, name := range names {
		header = append(header, name+": said")
	}
	for from, want := range map[string]string{
		"127.0.0.2": "said, 127.0.0.2|said|said|said|said|said|",
		"127.0.0.3": "127.0.0.3|shop.test|http||||",
	} {
		saw := seenIn(t, sendRaw(t, from, e.address, "GET /", header...)).Header
		var got []string
		for _, name := range names {
			got = append(got, strings.Join(saw[name], "\n"))
		}
		if strings.Join(got, "|") != want {
			t.Errorf("from %s the application got %q, want %s", from, got, want)
		}
	}
}

func TestProxyRemovesHeadersThatPassForOthers(t *testing.T) {
	t.Parallel()
	const rules = "attributes: {key: {header: X-Api-Key}, team: {header: X_Team}}\nexempt: [{name: edge, header: X-Bypass, secret_env: BYPASS_SECRET}]\nrules: [{name: all, by: [key, team], limit: 9/1m}]"
	e := startProxy(t, "http://"+startApp(t, echoRequest), "--policy", testbed.Policy(t, rules))
	for name, kept := range map[string]bool{
		"X-Api-Key": true, "X_api-Key": false, "X_team": true, "X-Team": false, "Weir_cost": false, "X_other": true,
		"X.api.key": false, "X.forwarded~for": false, "X_bypass": false, "X.other": true,
	} {
		if saw := seenIn(t, sendRaw(t, "127.0.0.1", e.address, "GET /", name+": 1")).Header; (saw[name] != nil) != kept {
			t.Errorf("of %s the application got %v", name, saw)
		}
	}
}

func TestProxyReachesAUnixSocket(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "s")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", path)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() { _ = http.Serve(listener, http.HandlerFunc(echoRequest)) }()
	seenIn(t, sendRaw(t, "127.0.0.1", startProxy(t, "unix:"+path).address, "GET /"))
}

func TestProxyTellsWhoFailed(t *testing.T) {
	t.Parallel()
	e := startProxy(t, "http://"+startApp(t, func(_ http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); r.URL.Path == "/crash" {
			panic(http.ErrAbortHandler)
		}
		<-r.Context().Done()
	}), "--upstream-timeout", "2s", "--stall-timeout", "500ms")
	for request, want := range map[string]int{
		"GET /crash HTTP/1.1\r\nHost: a\r\n\r\n":                                 http.StatusBadGateway,
		"GET /hang HTTP/1.1\r\nHost: a\r\n\r\n":                                  http.StatusGatewayTimeout,
		"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhi":              http.StatusRequestTimeout,
		"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n": http.StatusBadRequest,
		"POST /wp-admin HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhi":      http.StatusForbidden,
	} {
		conn := dialFrom(t, "127.0.0.1", e.address)
		_, _ = io.WriteString(conn, request)
		if reply := readReply(t, conn); reply.Status != want || reply.Header.Get("Content-Type") != "application/problem+json" {
			t.Errorf("%q: got %+v, want %d", request, reply, want)
		}
		if strings.HasPrefix(request, "POST") {
			wantHangUp(t, conn)
		}
	}
	e.weir.Await("the upstream gave no reply")
}

func wantHangUp(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the proxy kept a stalled connection")
	}
}

func TestProxyDropsStalledClients(t *testing.T) {
	t.Parallel()
	dropped := make(chan error, 1)
	e := startProxy(t, "http://"+startApp(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost { // An answer that does not wait for the body.
			w.Header().Set("Connection", "close")
			w.Header().Set("Content-Length", "0")
			w.(http.Flusher).Flush()
			return
		}
		_, err := io.CopyN(w, zeros{}, 1<<30)
		dropped <- err
	}), "--stall-timeout", "300ms", "--client-timeout", "2s")
	header, body, reader := dialFrom(t, "127.0.0.1", e.address), dialFrom(t, "127.0.0.1", e.address), dialFrom(t, "127.0.0.1", e.address)
	_, _ = io.WriteString(header, "GET / HTTP/1.1\r\n")
	_, _ = io.WriteString(body, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 99999\r\n\r\n"+strings.Repeat("x", 9999))
	_, _ = io.WriteString(reader, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	testbed.Eventually(t, "the proxy to drop a client that does not read", func() bool { return len(dropped) > 0 })
	if <-dropped == nil {
		t.Error("the proxy swallowed the whole reply")
	}
	wantHangUp(t, header)
	wantHangUp(t, body)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestProxyCutsNoStreamAndDrainsThem(t *testing.T) {
	t.Parallel()
	more := make(chan struct{})
	e := startProxy(t, "http://"+startApp(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/socket" {
			echoSocket(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Length", "6")
		_, _ = io.WriteString(w, "one")
		w.(http.Flusher).Flush()
		select {
		case <-more:
			_, _ = io.WriteString(w, "two")
		case <-t.Context().Done():
		}
	}), "--stall-timeout", "1s", "--client-timeout", "1s", "--shutdown-timeout", "60s")

	socket, opened, err := websocket.Dial(t.Context(), "ws://"+e.address+"/socket", nil)
	if err != nil || opened.Header.Get("RateLimit") == "" {
		t.Fatalf("got %+v, %v", opened, err)
	}
	echo := websocket.NetConn(t.Context(), socket, websocket.MessageText)
	stream, err := http.Post("http://"+e.address+"/stream", "text/plain", strings.NewReader("hi"))
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Body.Close()
	expect := func(from io.Reader, want string) {
		t.Helper()
		got := make([]byte, len(want))
		if _, err := io.ReadFull(from, got); err != nil || string(got) != want {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	}
	expect(stream.Body, "one")
	time.Sleep(2200 * time.Millisecond) // Both are quiet for longer than every timeout.

	e.weir.Signal(syscall.SIGTERM)
	e.weir.Await(`"msg":"draining"`)
	close(more)
	expect(stream.Body, "two")
	time.Sleep(time.Second) // By now only the WebSocket holds the proxy.
	_, _ = fmt.Fprint(echo, "ping")
	expect(echo, "ping")
	_ = echo.Close()
	if status := e.weir.Wait(); status != 0 || strings.Contains(e.weir.Output(), "cut off") {
		t.Errorf("exit status %d", status)
	}
}

func TestProxyUsage(t *testing.T) {
	t.Parallel()
	for args, message := range map[string]string{
		"--listen 127.0.0.1:0":                                   "name the application",
		"--listen 127.0.0.1:0 --upstream localhost:9000":         "--upstream: write http://HOST:PORT",
		"--listen 127.0.0.1:0 --upstream http://127.0.0.1:9/app": "with no path",
		"--listen 8000 --upstream http://127.0.0.1:9":            "--listen: write HOST:PORT",
		"--listen off --upstream http://127.0.0.1:9":             "nothing to proxy",
	} {
		wantExit(t, testbed.Start(t, nil, strings.Fields("proxy "+args)...), 2, message)
	}
}

func TestProxyCutsWebSocketsAtTheShutdownTimeout(t *testing.T) {
	t.Parallel()
	app, slot, state := startApp(t, echoSocket), testbed.Policy(t, "rules: [{name: one, concurrency: 1, lease: 1h}]"), t.TempDir()
	for range 2 { // The second needs the slot of the first.
		e := startProxy(t, "http://"+app, "--shutdown-timeout", "100ms", "--policy", slot, "--state", state)
		socket, _, err := websocket.Dial(t.Context(), "ws://"+e.address, nil)
		if err != nil {
			t.Fatal(err)
		}
		e.weir.Stop()
		e.weir.Await("cut off")
		_ = socket.CloseNow()
	}
}

func echoSocket(w http.ResponseWriter, r *http.Request) {
	if socket, err := websocket.Accept(w, r, nil); err == nil {
		conn := websocket.NetConn(context.Background(), socket, websocket.MessageText)
		_, _ = io.Copy(conn, conn)
	}
}

// The application answers each piece of the body before the client sends the next.
func TestProxyStreamsBothWaysOverTLS(t *testing.T) {
	t.Parallel()
	dir, roots := t.TempDir(), x509.NewCertPool()
	roots.AddCert(selfSigned(t, dir, "shop").Leaf)
	e := startProxy(t, "http://"+startApp(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			_, _ = fmt.Fprintln(w, r.Header.Get("X-Forwarded-Proto"), lines.Text())
		}
	}), "--tls-cert", filepath.Join(dir, "shop.crt"), "--tls-key", filepath.Join(dir, "shop.key"))
	for _, version := range []int{1, 2} {
		client := &http.Client{Timeout: testbed.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: version == 2}}
		rest, send := io.Pipe()
		reply, err := client.Post("https://"+e.address, "text/plain", io.MultiReader(strings.NewReader("one\n"), rest))
		if err != nil {
			t.Fatal(err)
		}
		lines := bufio.NewReader(reply.Body)
		first, _ := lines.ReadString('\n')
		_, _ = io.WriteString(send, "two\n")
		_ = send.Close()
		second, err := io.ReadAll(lines)
		if got := first + string(second); got != "https one\nhttps two\n" || err != nil || reply.ProtoMajor != version {
			t.Errorf("HTTP/%d: got %q over %s, %v", version, got, reply.Proto, err)
		}
		_ = reply.Body.Close()
	}
}
