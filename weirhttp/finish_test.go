package weirhttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/api"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/weirhttp"
)

// inBothPlaces runs a test of one rule, which is first the middleware's and then an action's, over an
// engine and over a server. mount puts a handler behind the rule, and used reads the rule's tally.
func inBothPlaces(t *testing.T, rule string, test func(t *testing.T, mount func(http.HandlerFunc) http.Handler, used func() int64)) {
	for _, name := range []string{"engine/", "engine/act", "remote/", "remote/act"} {
		t.Run(name, func(t *testing.T) {
			kind, action, _ := strings.Cut(name, "/")
			engine := newEngine(fmt.Sprintf("rules: [{name: r, by: [ip], action: [%s], %s}]", action, rule), io.Discard)
			decider := weir.Decider(engine)
			if kind == "remote" {
				server := httptest.NewServer(api.New(engine, func() bool { return true }))
				defer server.Close()
				decider, _ = weir.NewRemote(server.URL, weir.RemoteOptions{Timeout: testbed.Patience})
			}
			test(t, func(handler http.HandlerFunc) http.Handler {
				h := guard(decider, weirhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
					if action == "" || weirhttp.Allow(w, r, action) {
						handler(w, r)
					}
				})
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					r.RemoteAddr = "192.0.2.1:1"
					h.ServeHTTP(w, r)
				})
			}, func() int64 {
				d, err := engine.Check(t.Context(), weir.Request{Action: action, Attributes: weir.Attrs("ip", "192.0.2.1"), Peek: true})
				equal(t, err, nil)
				return d.Rules[0].Used
			})
		})
	}
}

func TestOutcomes(t *testing.T) {
	inBothPlaces(t, "limit: 99/1h, count_on: 401, clear_on: 204", func(t *testing.T, mount func(http.HandlerFunc) http.Handler, used func() int64) {
		type call struct {
			http.ResponseWriter
			r      *http.Request
			hangUp func()
		}
		for _, c := range []struct {
			name   string
			handle func(call)
			used   int64
		}{
			{"silence is 200", func(call) {}, 0},
			{"a failure", func(c call) { c.WriteHeader(401) }, 1},
			{"after early hints", func(c call) { c.WriteHeader(103); c.WriteHeader(401) }, 2},
			{"a status too late", func(c call) { _, _ = io.WriteString(c.ResponseWriter, "x"); c.WriteHeader(401) }, 2},
			{"a status after a flush", func(c call) { c.ResponseWriter.(http.Flusher).Flush(); c.WriteHeader(401) }, 2},
			{"a failure that renders 200", func(c call) { c.WriteHeader(200); _ = weirhttp.SetStatus(c.r, 401) }, 3},
			{"hanging up refunds nothing", func(c call) { c.hangUp(); c.WriteHeader(500) }, 4},
			{"and clears nothing", func(c call) { c.hangUp(); c.WriteHeader(204) }, 5},
			{"hanging up after the answer", func(c call) { c.WriteHeader(200); c.hangUp() }, 5},
			{"a panic", func(call) { panic("crash") }, 6},
			{"a success clears", func(c call) { c.WriteHeader(204) }, 0},
		} {
			func() {
				defer func() { _ = recover() }()
				ctx, hangUp := context.WithCancel(t.Context())
				defer hangUp()
				mount(func(w http.ResponseWriter, r *http.Request) { c.handle(call{w, r, hangUp}) }).
					ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
			}()
			equal(t, fmt.Sprint(c.name, used()), fmt.Sprint(c.name, c.used))
		}
	})
}

func TestHangingUpEscapesNoBan(t *testing.T) {
	inBothPlaces(t, "count_on: 401, ban: {for: 1h, after: 2, within: 1h}", func(t *testing.T, mount func(http.HandlerFunc) http.Handler, _ func() int64) {
		h := mount(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
		gone, hangUp := context.WithCancel(t.Context())
		hangUp()
		for range 2 {
			h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(gone, http.MethodGet, "/", nil))
		}
		equal(t, get(h, "/").Body.String(), `{"type":"https://iana.org/assignments/http-problem-types#abnormal-usage-detected","title":"Abnormal Usage Detected",`+
			`"status":403,"detail":"This client is banned for its earlier requests. Try again in 1h0m0s.","violated-policies":["r"]}`+"\n")
	})
}

func TestRealCosts(t *testing.T) {
	inBothPlaces(t, "unit: tokens, cost: 100, limit: 1000/1h", func(t *testing.T, mount func(http.HandlerFunc) http.Handler, used func() int64) {
		get(mount(nothing), "/")
		equal(t, used(), 100)
		get(mount(func(_ http.ResponseWriter, r *http.Request) {
			equal(t, errors.Join(weirhttp.SetCost(r, "tokens", 1), weirhttp.SetCost(r, "Tokens", 2000)), nil)
			equal(t, errors.Is(weirhttp.SetCost(r, "tokens", -1), weir.ErrInvalid), true)
		}), "/")
		equal(t, used(), 2100)
		equal(t, get(mount(nothing), "/").Code, http.StatusTooManyRequests)
	})
}

func TestNoSlotLeaks(t *testing.T) {
	inBothPlaces(t, "concurrency: 5", func(t *testing.T, mount func(http.HandlerFunc) http.Handler, used func() int64) {
		var running, served atomic.Int64
		server := httptest.NewServer(mount(func(w http.ResponseWriter, r *http.Request) {
			served.Add(1)
			defer running.Add(-1)
			if n := running.Add(1); n > 5 {
				t.Errorf("%d run at once", n)
			}
			switch r.URL.Path {
			case "/panic":
				panic(http.ErrAbortHandler)
			case "/stream":
				w.(http.Flusher).Flush()
				<-r.Context().Done()
			case "/socket":
				if conn, err := websocket.Accept(w, r, nil); err == nil {
					_, _, _ = conn.Read(r.Context())
					_ = conn.CloseNow()
				}
			}
		}))
		defer server.Close()
		var clients sync.WaitGroup
		for seed := range uint64(8) {
			clients.Go(func() {
				rng := rand.New(rand.NewPCG(seed, 1))
				for range 15 {
					patience := []time.Duration{time.Duration(rng.IntN(2000)) * time.Microsecond, testbed.Patience}[rng.IntN(2)]
					visit(t, server.URL+[]string{"/", "/panic", "/stream", "/socket"}[rng.IntN(4)], patience)
				}
			})
		}
		clients.Wait()
		testbed.Eventually(t, "every slot to be back", func() bool { return used() == 0 })
		equal(t, served.Load() >= 5, true)
	})
}

// visit hangs up as soon as a response begins, or when its patience ends.
func visit(t *testing.T, url string, patience time.Duration) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if strings.HasSuffix(url, "/socket") {
		if conn, _, err := websocket.Dial(ctx, url, nil); err == nil {
			_ = conn.CloseNow()
		}
		return
	}
	r, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if reply, err := http.DefaultClient.Do(r); err == nil {
		_ = reply.Body.Close()
	}
}

// forgetful is a store that can lose its tallies.
type forgetful struct{ atomic.Pointer[memory.Store] }

func (f *forgetful) forget()                                { f.Store(memory.New(memory.Options{})) }
func (f *forgetful) Do(ctx context.Context, ops []store.Op) { f.Load().Do(ctx, ops) }

func ticking(t *testing.T, rule string) (*weir.Engine, *forgetful) {
	p, err := policy.Parse("weir.yaml", []byte("rules: [{name: r, "+rule+"}]"))
	equal(t, err, nil)
	s := new(forgetful)
	s.forget()
	return weir.New(p, weir.Options{Store: s}), s
}

func TestALeaseIsKeptUntilItIsLost(t *testing.T) {
	for rule, want := range map[string]error{"": weir.ErrLeaseLost, ", action: act": weir.ErrLeaseLost, ", mode: shadow": nil} {
		synctest.Test(t, func(t *testing.T) {
			engine, s := ticking(t, "concurrency: 1, lease: 3s"+rule)
			action := weir.Request{Action: "act"}
			get(guard(engine, weirhttp.Options{}, func(_ http.ResponseWriter, r *http.Request) {
				d, _ := weirhttp.Check(r, action)
				time.Sleep(time.Minute)
				if len(d.Rules) == 0 {
					action.Action = ""
				}
				other, _ := engine.Check(t.Context(), action)
				equal(t, other.Rules[0].Over && r.Context().Err() == nil, true)
				s.forget()
				time.Sleep(2 * time.Second)
				equal(t, context.Cause(r.Context()), want)
			}), "/")
		})
	}
}

func TestSoftLimitsHold(t *testing.T) {
	for _, action := range []string{"", "act"} {
		synctest.Test(t, func(t *testing.T) {
			engine, _ := ticking(t, "limit: 1/1s, burst: 9, soft: 1, action: ["+action+"]")
			served := 0
			h := guard(engine, weirhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
				if weirhttp.Allow(w, r, "act") {
					served++
				}
			})
			began := time.Now()
			get(h, "/")
			get(h, "/")
			equal(t, time.Since(began), time.Second)
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
			equal(t, fmt.Sprint(w.Code, served), "503 2")
		})
	}
}

func TestAPlainPolicyLeavesTheWriterAlone(t *testing.T) {
	get(guard(newEngine(shop, io.Discard), weirhttp.Options{}, func(w http.ResponseWriter, _ *http.Request) {
		equal(t, fmt.Sprintf("%T", w), "*httptest.ResponseRecorder")
	}), "/")
}
