package weirhttp_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/api"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/weirhttp"
)

const secret = "a-bypass-secret-for-tests-0123456789"

const shop = `
attributes: {user: {header: X-User}, route: {}}
exempt: [{name: monitor, header: X-Bypass, secret_env: TEST_BYPASS}]
block: [{name: probes, when: path == "/wp-admin"}]
rules:
  - {name: users, by: [user], limit: 3/1m}
  - {name: item, when: 'route == "GET /items/{id}"', limit: 1/1m}
  - {name: exports, action: export, by: [user], limit: 1/1h}
  - {name: views, action: view, by: [user], limit: 99/1h}`

func TestMain(m *testing.M) {
	_ = os.Setenv("TEST_BYPASS", secret)
	m.Run()
}

// newEngine enforces a policy on a clock that stands still.
func newEngine(text string, log io.Writer) *weir.Engine {
	p, err := policy.Parse("weir.yaml", []byte(text))
	if err != nil {
		panic(err)
	}
	return weir.New(p, weir.Options{
		Store: memory.New(memory.Options{Clock: func() int64 { return 1e15 }}), Logger: slog.New(slog.NewTextHandler(log, nil)),
	})
}

// overBoth runs a test over an engine, and over a server.
func overBoth(t *testing.T, test func(t *testing.T, decider weir.Decider, log *bytes.Buffer)) {
	t.Run("engine", func(t *testing.T) {
		log := new(bytes.Buffer)
		test(t, newEngine(shop, log), log)
	})
	t.Run("remote", func(t *testing.T) {
		log := new(bytes.Buffer)
		server := httptest.NewServer(api.New(newEngine(shop, log), func() bool { return true }))
		defer server.Close()
		remote, err := weir.NewRemote(server.URL, weir.RemoteOptions{Timeout: testbed.Patience, Logger: slog.New(slog.DiscardHandler)})
		equal(t, err, nil)
		test(t, remote, log)
	})
}

func guard(decider weir.Decider, o weirhttp.Options, handler http.HandlerFunc) http.Handler {
	return weirhttp.Middleware(decider, o)(handler)
}

func nothing(http.ResponseWriter, *http.Request) {}

func get(h http.Handler, target string, header ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodGet, target, nil), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

// told is a reply's status and allowance.
func told(w *httptest.ResponseRecorder) string {
	return strings.TrimSpace(fmt.Sprint(w.Code, " ", w.Header().Get("RateLimit")))
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestRefusals(t *testing.T) {
	overBoth(t, func(t *testing.T, decider weir.Decider, _ *bytes.Buffer) {
		served := 0
		h := guard(decider, weirhttp.Options{}, func(http.ResponseWriter, *http.Request) { served++ })
		for i := range 3 {
			equal(t, told(get(h, "/", "X-Forwarded-For", fmt.Sprint("192.0.2.", i+5))), fmt.Sprintf(`200 "users";r=%d;t=60`, 2-i))
		}
		w := get(h, "/")
		equal(t, told(w)+" "+w.Header().Get("Retry-After")+" "+w.Header().Get("Content-Type"), `429 "users";r=0;t=60 60 application/problem+json`)
		equal(t, w.Body.String(), `{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded","title":"Quota Exceeded",`+
			`"status":429,"detail":"Try again in 1m0s.","violated-policies":["users"]}`+"\n")
		w = get(h, "/x/../wp-admin", "X-User", "ann")
		equal(t, told(w), "403")
		equal(t, strings.Contains(w.Body.String(), `#abnormal-usage-detected"`), true)
		for _, size := range []int{weir.MaxAttributeBytes + 1, 2 * weir.MaxCallBytes} {
			equal(t, told(get(h, "/", "X-User", strings.Repeat("x", size))), "431")
		}
		junk := weirhttp.Options{Authenticate: func(*http.Request) []weir.Attribute { return weir.Attrs("ip", "junk") }}
		equal(t, told(get(guard(decider, junk, nothing), "/")), "400")
		equal(t, served, 3)
	})
}

func TestTheAuthenticatorWins(t *testing.T) {
	overBoth(t, func(t *testing.T, decider weir.Decider, _ *bytes.Buffer) {
		h := guard(decider, weirhttp.Options{Authenticate: func(r *http.Request) []weir.Attribute { return weir.Attrs("user", r.URL.Path[1:]) }}, nothing)
		for _, target := range []string{"/ann", "/"} {
			for i := range 3 {
				equal(t, told(get(h, target, "X-User", fmt.Sprint("invented", i))), fmt.Sprintf(`200 "users";r=%d;t=60`, 2-i))
			}
		}
	})
}

func TestActions(t *testing.T) {
	overBoth(t, func(t *testing.T, decider weir.Decider, _ *bytes.Buffer) {
		var peeked []bool
		h := guard(decider, weirhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
			d, err := weirhttp.Peek(r, r.URL.Path[1:])
			equal(t, err, nil)
			peeked = append(peeked, d.Allowed)
			_, err = weirhttp.Check(r, weir.Request{})
			equal(t, err != nil, true)
			if weirhttp.Allow(w, r, r.URL.Path[1:]) {
				w.WriteHeader(http.StatusCreated)
			}
		})
		equal(t, told(get(h, "/export", "X-User", "ann")), `201 "exports";r=0;t=3600`)
		equal(t, told(get(h, "/export", "X-User", "ann")), `429 "exports";r=0;t=3600`)
		equal(t, told(get(h, "/view", "X-User", "ann")), `201 "users";r=0;t=60`)
		equal(t, told(get(h, "/export", "X-User", "bob")), `201 "exports";r=0;t=3600`)
		equal(t, fmt.Sprint(peeked), "[true false true true]")
	})
}

func TestReportIsComparedAndUsedByLaterChecks(t *testing.T) {
	overBoth(t, func(t *testing.T, decider weir.Decider, log *bytes.Buffer) {
		h := guard(decider, weirhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
			equal(t, weirhttp.Report(r, weir.Attrs("user", "ann")...), nil)
			weirhttp.Allow(w, r, "export")
		})
		equal(t, get(h, "/", "X-User", "ann").Code, 200)
		equal(t, log.String(), "")
		equal(t, get(h, "/", "X-User", "bob").Code, 429)
		equal(t, strings.Contains(log.String(), "bob"), true)
	})
}

func TestBypassIsHiddenFromTheHandlerAndHoldsForItsChecks(t *testing.T) {
	overBoth(t, func(t *testing.T, decider weir.Decider, _ *bytes.Buffer) {
		h := guard(decider, weirhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
			equal(t, r.Header.Get("X-Bypass"), "")
			weirhttp.Allow(w, r, "export")
		})
		for range 5 {
			equal(t, told(get(h, "/", "X-Bypass", secret)), "200")
		}
		equal(t, told(get(h, "/", "X-Bypass", "guess")), `200 "exports";r=0;t=3600`)
	})
}

func TestBypassIsHiddenFromTheHooks(t *testing.T) {
	overBoth(t, func(t *testing.T, decider weir.Decider, _ *bytes.Buffer) {
		seen := map[string]string{}
		h := guard(decider, weirhttp.Options{
			Observe: func(r *http.Request, _ *weir.Decision) { seen["observe"] += r.Header.Get("X-Bypass") },
			Refuse: func(_ http.ResponseWriter, r *http.Request, _ *weir.Decision) {
				seen["refuse"] += r.Header.Get("X-Bypass")
			},
		}, nothing)
		get(h, "/", "X-Bypass", secret)
		for range 20 {
			get(h, "/", "X-Bypass", "the last secret")
		}
		equal(t, fmt.Sprint(seen), "map[observe: refuse:]")
	})
}

func TestMountedTwiceChargesOnce(t *testing.T) {
	engine, other := newEngine(shop, io.Discard), newEngine("rules: [{name: other, limit: 2/1m}]", io.Discard)
	var h http.Handler = http.HandlerFunc(nothing)
	for _, decider := range []weir.Decider{engine, other, engine, other} {
		h = weirhttp.Middleware(decider, weirhttp.Options{})(h)
	}
	equal(t, fmt.Sprint(get(h, "/").Code, get(h, "/").Code, get(h, "/").Code), "200 200 429")
	equal(t, engine.Stats().Decisions[weir.WithinLimits], 2)
}

func TestRoute(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /items/{id}", nothing)
	h := weirhttp.Middleware(newEngine(shop, io.Discard), weirhttp.Options{Route: weirhttp.Pattern(mux)})(mux)
	equal(t, fmt.Sprint(get(h, "/items/1").Code, get(h, "/items/2").Code, get(h, "/other").Code), "200 429 404")
}

func TestADecisionNeverBecomesAnotherRequests(t *testing.T) {
	var kept *weir.Decision
	var late *http.Request
	h := guard(newEngine(shop, io.Discard), weirhttp.Options{}, func(_ http.ResponseWriter, r *http.Request) {
		if kept == nil {
			kept = weirhttp.Decision(r)
		} else if late == nil {
			late = r
		}
	})
	for _, user := range []string{"ann", "bob", "eve", "eve", "eve", "eve"} {
		get(h, "/", "X-User", user)
	}
	equal(t, kept.Rules[0].Key(), "user=ann")
	equal(t, weirhttp.Decision(late).Allowed, true)
	equal(t, len(weirhttp.Decision(late).Rules), 0)
}

func TestWithoutTheMiddlewareNothingIsAdmitted(t *testing.T) {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	_, err := weirhttp.Peek(r, "export")
	equal(t, err != nil && weirhttp.Report(r) != nil && weirhttp.Decision(r) == nil, true)
	defer func() { equal(t, recover() != nil, true) }()
	weirhttp.Allow(httptest.NewRecorder(), r, "export")
}

func TestStreamsAndWebSockets(t *testing.T) {
	more := make(chan struct{})
	server := httptest.NewServer(guard(newEngine(shop, io.Discard), weirhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/events" {
			_, _ = io.WriteString(w, "first\n")
			w.(http.Flusher).Flush()
			<-more
		} else if socket, err := websocket.Accept(w, r, nil); err == nil {
			conn := websocket.NetConn(t.Context(), socket, websocket.MessageText)
			_, _ = io.Copy(conn, conn)
		}
	}))
	defer server.Close()
	defer close(more)
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()

	client := &http.Client{Timeout: testbed.Patience}
	events, err := client.Get(server.URL + "/events")
	equal(t, err, nil)
	defer events.Body.Close()
	line, _ := bufio.NewReader(events.Body).ReadString('\n')
	equal(t, line, "first\n")

	for _, want := range []string{`"users";r=1;t=60`, `"users";r=0;t=60`} {
		socket, opened, err := websocket.Dial(ctx, server.URL, nil)
		equal(t, err, nil)
		equal(t, opened.Header.Get("RateLimit"), want)
		equal(t, socket.Write(ctx, websocket.MessageText, []byte("ping")), nil)
		_, echo, _ := socket.Read(ctx)
		equal(t, string(echo), "ping")
		_ = socket.CloseNow()
	}
	_, refused, _ := websocket.Dial(ctx, server.URL, nil)
	equal(t, refused.StatusCode, http.StatusTooManyRequests)
}

func TestAPeerOnAUnixSocketIsCounted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	equal(t, err, nil)
	defer listener.Close()
	engine := newEngine("trusted_proxies: [127.0.0.1]\nrules: [{name: each, by: [ip], limit: 1/1m}]", io.Discard)
	go func() { _ = http.Serve(listener, guard(engine, weirhttp.Options{}, nothing)) }()
	conn, err := net.DialTimeout("unix", path, time.Minute)
	equal(t, err, nil)
	defer conn.Close()
	var statuses []int
	for _, hop := range []string{"", "", "192.0.2.1", "192.0.2.1"} {
		_, _ = fmt.Fprintf(conn, "HEAD / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: %s\r\n\r\n", hop)
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		equal(t, err, nil)
		statuses = append(statuses, reply.StatusCode)
	}
	equal(t, fmt.Sprint(statuses), "[200 429 200 429]")
}

func TestUploadsLeaveNoFiles(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	server := httptest.NewServer(guard(newEngine(shop, io.Discard), weirhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
		_ = r.ParseMultipartForm(0)
		files, _ := os.ReadDir(dir)
		_, _ = fmt.Fprint(w, len(files))
	}))
	var body strings.Builder
	form := multipart.NewWriter(&body)
	file, _ := form.CreateFormFile("f", "f.txt")
	_, _ = io.WriteString(file, "text")
	_ = form.Close()
	equal(t, testbed.Fetch(t, http.MethodPost, server.URL, body.String(), "Content-Type", form.FormDataContentType()).Body, "1")
	server.Close()
	files, _ := os.ReadDir(dir)
	equal(t, len(files), 0)
}
