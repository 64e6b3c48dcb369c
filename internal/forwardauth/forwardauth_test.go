package forwardauth

import (
	"bufio"
	"bytes"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

func TestForwardAuth(t *testing.T) {
	p, err := policy.Parse("weir.yaml", []byte(`
trusted_proxies: [10.0.0.0/8]
attributes: {token: {header: Weir-Token}, q: {query: q}}
block:
  - {name: leak, when: token != ""}
  - {name: query, when: q != ""}
  - {name: deletes, when: method == "DELETE" && host == "shop.test"}
rules: [{name: one, by: [ip], limit: 1/1h}]`))
	if err != nil {
		t.Fatal(err)
	}
	const uri, from = "X-Forwarded-Uri: /", "X-Forwarded-For: "
	for _, path := range []string{"/v1/auth", "/v1/auth/nginx"} {
		var log bytes.Buffer
		mux := http.NewServeMux()
		Register(mux.Handle, weir.New(p, weir.Options{}), slog.New(slog.NewTextHandler(&log, nil)))
		ask := func(method, header string) *httptest.ResponseRecorder {
			r, w := httptest.NewRequest(method, path+"?q=1", nil), httptest.NewRecorder()
			r.RemoteAddr = "@"
			for line := range strings.SplitSeq(header, "|") {
				name, value, _ := strings.Cut(line, ": ")
				r.Header.Add(name, value)
			}
			mux.ServeHTTP(w, r)
			return w
		}
		for _, c := range []struct{ name, method, header, want string }{
			{"its own query and token are hidden", "GET", uri + "|Weir-Token: t|" + from + "192.0.2.1", "200"},
			{"a client's hops", "POST", uri + "|" + from + "192.0.2.7|" + from + "192.0.2.8, 192.0.2.1:99", "429"},
			{"a trusted hop", "OPTIONS", uri + "|" + from + "192.0.2.7, 192.0.2.1, 10.0.0.1", "429"},
			{"another client", "PURGE", uri + "|" + from + "192.0.2.1, 192.0.2.2", "200"},
			{"no address", "GET", uri + "|" + from + "unix:", "200"},
			{"no address again", "GET", uri, "429"},
			{"the last target", "GET", uri + "|" + uri + "?q=1", "403"},
			{"method and host", "GET", uri + "|X-Forwarded-Method: DELETE|X-Forwarded-Host: shop.test", "403"},
			{"a huge target", "GET", uri + strings.Repeat("x", weir.MaxAttributeBytes), "431"},
		} {
			w := ask(c.method, c.header)
			got := w.Result().Status[:3]
			if path == "/v1/auth/nginx" && c.want != "200" {
				if got = w.Header().Get("Weir-Status"); w.Code != http.StatusForbidden || w.Body.Len() > 0 {
					t.Errorf("%s, %s: got %d %q, want an empty 403", path, c.name, w.Code, w.Body)
				}
			}
			if got != c.want {
				t.Errorf("%s, %s: got %s, want %s", path, c.name, got, c.want)
			}
		}
		for range 2 {
			if w := ask("GET", from+"192.0.2.9"); w.Code != http.StatusBadRequest || !strings.Contains(w.Body.String(), "X-Forwarded-Uri") {
				t.Errorf("%s with no target: got %d %s", path, w.Code, w.Body)
			}
		}
		if n := strings.Count(log.String(), "set up wrongly"); n != 1 {
			t.Errorf("%s logged %d warnings, want 1", path, n)
		}
	}
}

func TestForwardAuthHoldsAndTakesNoSlot(t *testing.T) {
	p, err := policy.Parse("weir.yaml", []byte(`rules: [{name: slot, concurrency: 1}, {name: paced, limit: 1/1s, burst: 9, soft: 1}]`))
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		mux, logger, began := http.NewServeMux(), slog.New(slog.NewTextHandler(&log, nil)), time.Now()
		Register(mux.Handle, weir.New(p, weir.Options{Logger: logger}), logger)
		for i := range 3 {
			r, w := httptest.NewRequest(http.MethodGet, "/v1/auth", nil), httptest.NewRecorder()
			r.Header.Set("X-Forwarded-Uri", "/")
			if mux.ServeHTTP(w, r); w.Code != http.StatusOK || time.Since(began) != time.Duration(i)*time.Second {
				t.Errorf("request %d got %d after %s", i, w.Code, time.Since(began))
			}
		}
		if !strings.Contains(log.String(), "this door cannot tell it") {
			t.Errorf("the log has no warning: %s", &log)
		}
	})
}

func TestHoldMayOutlastTheServersWriteTimeout(t *testing.T) {
	p, err := policy.Parse("weir.yaml", []byte(`rules: [{name: paced, limit: 1/50s, burst: 9, soft: 1, max_delay: 1m}]`))
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		mux, began := http.NewServeMux(), time.Now()
		Register(mux.Handle, weir.New(p, weir.Options{}), slog.Default())
		server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 20 * time.Second}
		defer server.Close()
		near, far := net.Pipe()
		l := pipes{make(chan net.Conn, 1)}
		l.accepted <- far
		go func() { _ = server.Serve(l) }()
		replies := bufio.NewReader(near)
		for i := range 2 {
			_, _ = io.WriteString(near, "GET /v1/auth HTTP/1.1\r\nHost: weir\r\nX-Forwarded-Uri: /\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n")
			reply, err := http.ReadResponse(replies, nil)
			if err != nil || reply.StatusCode != http.StatusOK || time.Since(began) != time.Duration(i)*50*time.Second {
				t.Fatalf("request %d got %v, %v after %s", i, reply, err, time.Since(began))
			}
			_ = reply.Body.Close()
		}
	})
}

// pipes is a listener for virtual time.
type pipes struct{ accepted chan net.Conn }

func (pipes) Addr() net.Addr { return &net.UnixAddr{} }
func (l pipes) Close() error { close(l.accepted); return nil }

func (l pipes) Accept() (net.Conn, error) {
	if c, ok := <-l.accepted; ok {
		return unixConn{c}, nil
	}
	return nil, net.ErrClosed
}

type unixConn struct{ net.Conn }

func (unixConn) RemoteAddr() net.Addr { return &net.UnixAddr{Name: "@"} }
