package retryhttp_test

import (
	"cmp"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/retry"
	"github.com/weir/weir/retry/retryhttp"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func counting(o retry.Options, base http.RoundTripper) (*http.Client, *atomic.Int64) {
	attempts := new(atomic.Int64)
	return &http.Client{Transport: retryhttp.Transport(retry.MustNew(o), retryhttp.Options{
		Base: roundTripper(func(r *http.Request) (*http.Response, error) {
			attempts.Add(1)
			return base.RoundTrip(r)
		}),
	})}, attempts
}

func TestWhatIsSentAgain(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) != "order" {
			t.Errorf("the body is %q", body)
		}
		status, err := strconv.Atoi(r.URL.Path[1:])
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		w.Header()["Retry-After"] = r.URL.Query()["wait"]
		http.Error(w, "no", status)
	}))
	defer server.Close()
	untrusted := httptest.NewTLSServer(nil)
	defer untrusted.Close()
	// The port stays ours, as the local end of a connection, and nothing listens on it.
	held, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()

	for _, c := range []struct {
		method, origin, path, key string
		once                      bool // the body cannot be read again
		want                      int64
	}{
		{method: "GET", path: "/503", want: 3},
		{method: "PUT", path: "/500", want: 3},
		{method: "PUT", path: "/drop", want: 3},
		{method: "PUT", path: "/503", once: true, want: 1},
		{method: "GET", path: "/404", want: 1},
		{method: "GET", path: "/501", want: 1},
		{method: "GET", path: "/429?wait=3600", want: 1},
		{method: "POST", path: "/503?wait=0", want: 1},
		{method: "POST", path: "/drop", want: 1},
		{method: "POST", path: "/429", want: 1},
		{method: "POST", path: "/429?wait=0", want: 3},
		{method: "PATCH", path: "/502", key: "8e03", want: 3},
		{method: "POST", origin: "http://" + held.LocalAddr().String(), want: 3},
		{method: "GET", origin: untrusted.URL, want: 1},
	} {
		client, attempts := counting(retry.Options{Backoff: time.Microsecond}, &http.Transport{})
		r, _ := http.NewRequest(c.method, cmp.Or(c.origin, server.URL)+c.path, strings.NewReader("order"))
		if c.key != "" {
			r.Header.Set("Idempotency-Key", c.key)
		}
		if c.once {
			r.GetBody = nil
		}
		response, err := client.Do(r)
		if attempts.Load() != c.want || (err != nil) != (c.origin != "" || c.path == "/drop") {
			t.Errorf("%+v: %d attempts, error %v", c, attempts.Load(), err)
		}
		if err == nil {
			if body, _ := io.ReadAll(response.Body); string(body) != "no\n" {
				t.Errorf("%+v: the last body is %q", c, body)
			}
			response.Body.Close()
		}
	}
}

func TestADeadServer(t *testing.T) {
	const calls = 1000
	for name, dead := range map[string]roundTripper{
		"refusing connections": func(*http.Request) (*http.Response, error) {
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		},
		"slow to answer 503": func(*http.Request) (*http.Response, error) {
			time.Sleep(5 * time.Second)
			return &http.Response{StatusCode: http.StatusServiceUnavailable}, nil
		},
	} {
		for _, gap := range []time.Duration{0, 50 * time.Millisecond, time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				client, attempts := counting(retry.Options{}, dead)
				var wg sync.WaitGroup
				for i := range calls {
					r, _ := http.NewRequest(http.MethodGet, "http://api.test/", nil)
					r.Header.Set("Authorization", strconv.Itoa(i)) // The budget is the server's, not the user's.
					wg.Go(func() { _, _ = client.Do(r) })
					time.Sleep(gap)
				}
				wg.Wait()
				if retries := attempts.Load() - calls; retries < 1 || retries > 4 {
					t.Errorf("%s, calls %v apart: %d retries, want 1 to 4", name, gap, retries)
				}
			})
		}
	}
}
