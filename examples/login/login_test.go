// Package login_test checks the example policy, behind the middleware and on both stores.
package login_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/redis"
	"github.com/weir/weir/weirhttp"
)

// site is two servers that share a store, on a virtual clock.
type site struct {
	t          *testing.T
	nodes      []http.Handler
	now, turns atomic.Int64
	// verify stands for the slow check of a password.
	verify func()
}

func onBothStores(t *testing.T, test func(*testing.T, *site)) {
	for _, kind := range []string{"memory", "redis"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s, url := &site{t: t, verify: func() {}}, ""
			s.now.Store(time.Now().Add(time.Hour).UnixMicro())
			o := weir.Options{Store: memory.New(memory.Options{Clock: s.now.Load}), Logger: slog.New(slog.DiscardHandler)}
			if kind == "redis" {
				url = redistest.Single(t, redistest.Options{}).URL()
			}
			for range 2 {
				if url != "" {
					shared, err := redis.Open(url, redis.Options{Clock: s.now.Load, Timeout: testbed.Patience, Logger: o.Logger})
					if err != nil {
						t.Fatal(err)
					}
					t.Cleanup(func() { _ = shared.Close() })
					o.Store = shared
				}
				engine, err := weir.Open("weir.yaml", o)
				if err != nil {
					t.Fatal(err)
				}
				s.nodes = append(s.nodes, weirhttp.Middleware(engine, weirhttp.Options{})(s))
			}
			test(t, s)
		})
	}
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d, err := weirhttp.Check(r, weir.Request{Action: "login", Attributes: weir.Attrs("account", r.FormValue("account"))})
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	if !d.Allowed {
		weirhttp.Refuse(w, r, d)
		return
	}
	if s.verify(); r.FormValue("password") != "right" {
		w.WriteHeader(http.StatusUnauthorized)
	}
}

// login returns the status, and any Retry-After: "403 3600".
func (s *site) login(ip, account, password string) string {
	r, w := httptest.NewRequestWithContext(s.t.Context(), http.MethodPost, "/login", nil), httptest.NewRecorder()
	r.RemoteAddr, r.Form = ip+":1234", map[string][]string{"account": {account}, "password": {password}}
	s.nodes[s.turns.Add(1)%2].ServeHTTP(w, r)
	if wait := w.Header().Get("Retry-After"); wait != "" {
		return fmt.Sprint(w.Code, " ", wait)
	}
	return fmt.Sprint(w.Code)
}

func (s *site) expect(want string, times int, ip, account, password string) {
	s.t.Helper()
	for i := range times {
		if got := s.login(ip, account, password); got != want {
			s.t.Fatalf("login %d of %s from %s with the %s password: got %s, want %s", i+1, account, ip, password, got, want)
		}
	}
}

func TestParallelGuessesGetFiveTriesAndABan(t *testing.T) {
	onBothStores(t, func(t *testing.T, s *site) {
		// No password is found wrong until all 200 have been judged.
		var judged, done sync.WaitGroup
		var tries atomic.Int64
		judged.Add(200)
		s.verify = func() { tries.Add(1); judged.Done(); judged.Wait() }
		for range 200 {
			done.Go(func() {
				if s.login("192.0.2.1", "ann", "wrong") != "401" {
					judged.Done()
				}
			})
		}
		if done.Wait(); tries.Load() != 5 {
			t.Fatalf("%d passwords were tried", tries.Load())
		}
		s.verify = func() {}
		s.expect("403 3600", 2, "192.0.2.1", " Ann", "right")
		s.expect("200", 1, "192.0.2.2", "ann", "right")
		s.now.Add((time.Hour - time.Microsecond).Microseconds())
		s.expect("403 1", 2, "192.0.2.1", "ann", "right")
		s.now.Add(1)
		s.expect("200", 2, "192.0.2.1", "ann", "right")
	})
}

func TestARightPasswordCostsNothingAndForgivesTypos(t *testing.T) {
	onBothStores(t, func(_ *testing.T, s *site) {
		s.expect("200", 100, "192.0.2.1", "ann", "right")
		s.expect("401", 4, "192.0.2.1", "ann", "wrong")
		s.expect("200", 1, "192.0.2.1", "ann", "right")
		s.expect("401", 5, "192.0.2.1", "ann", "wrong")
		s.expect("403 3600", 1, "192.0.2.1", "ann", "wrong")
	})
}

func TestManyAccountsOrManyAddresses(t *testing.T) {
	onBothStores(t, func(_ *testing.T, s *site) {
		for i := range 30 {
			s.expect("200", 1, "192.0.2.1", "eve", "right")
			s.expect("401", 1, "192.0.2.1", fmt.Sprint("user", i), "wrong")
		}
		s.expect("403 3600", 1, "192.0.2.1", "eve", "right")
		for i := range 50 {
			s.expect("401", 1, fmt.Sprint("198.51.100.", i), "ann", "wrong")
		}
		s.expect("429 600", 1, "198.51.100.99", "ann", "wrong")
	})
}
