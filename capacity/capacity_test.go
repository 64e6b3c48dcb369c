package capacity_test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/capacity"
	"github.com/weir/weir/internal/allocate"
	"github.com/weir/weir/internal/api"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store/memory"
)

// server is Weir's own handler, reached without a socket so that time can be virtual.
type server struct {
	*api.Handler
	away  atomic.Bool
	calls atomic.Int64
}

func newServer(resources string) *server {
	p := must(policy.Parse("weir.yaml", []byte("resources: "+resources)))
	tallies := memory.New(memory.Options{Clock: func() int64 { return time.Now().UnixMicro() }})
	engine := weir.New(p, weir.Options{Store: tallies})
	s := &server{Handler: api.New(engine, func() bool { return true })}
	s.HandleCapacity(allocate.New(tallies, engine.Policy))
	return s
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	if s.calls.Add(1); s.away.Load() {
		return nil, errors.New("connection refused")
	}
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	return w.Result(), nil
}

func (s *server) client() *capacity.Client {
	return must(capacity.NewClient("http://127.0.0.1:8080", capacity.ClientOptions{Transport: s, Logger: slog.New(slog.DiscardHandler)}))
}

func (s *server) limiter(t *testing.T, o capacity.Options) *capacity.Limiter {
	l := must(s.client().Limiter(t.Context(), "db", o))
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// repeat calls try until the test ends, and counts its successes.
func repeat(t *testing.T, every time.Duration, try func() bool) *atomic.Int64 {
	var n atomic.Int64
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(every) {
			if try() {
				n.Add(1)
			}
		}
	})
	return &n
}

// expectRates waits for the leases to settle, and compares each count over 20 s with a rate.
func expectRates(t *testing.T, want map[*atomic.Int64]float64) {
	t.Helper()
	time.Sleep(10 * time.Second)
	for n := range want {
		n.Store(0)
	}
	time.Sleep(20 * time.Second)
	for n, rate := range want {
		if got := float64(n.Load()) / 20; math.Abs(got-rate) > rate*0.03 {
			t.Errorf("got %v a second, want %v", got, rate)
		}
	}
}

func TestLimitersShareByMeasuredDemand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer("[{name: db, capacity: 120}]")
		quiet, refusing, waiting := s.limiter(t, capacity.Options{}), s.limiter(t, capacity.Options{}), s.limiter(t, capacity.Options{Weight: 2})
		few, many := repeat(t, 100*time.Millisecond, quiet.Allow), repeat(t, 10*time.Millisecond, refusing.Allow)
		all := repeat(t, 0, func() bool { return waiting.Wait(t.Context(), 1) == nil })
		time.Sleep(10 * time.Second) // A caller that only waits takes a few refreshes to show its demand.
		expectRates(t, map[*atomic.Int64]float64{few: 10, many: 36, all: 72})
		if calls := s.calls.Load(); calls > 130 {
			t.Errorf("three holders made %d calls in 40 s", calls)
		}
		if err := refusing.Close(); err != nil {
			t.Fatal(err)
		}
		expectRates(t, map[*atomic.Int64]float64{few: 10, many: 0, all: 108})
	})
}

func TestFractionsAndLargeCosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := newServer("[{name: db, capacity: 120}]").limiter(t, capacity.Options{Wants: 0.25}), time.Now()
		for range 3 {
			if err := l.Wait(t.Context(), 10); err != nil {
				t.Fatal(err)
			}
		}
		if took := time.Since(start); took.Round(time.Millisecond) != 80*time.Second {
			t.Errorf("the third cost of 10 went ahead after %v, want 80s", took)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		time.AfterFunc(2*time.Second, func() { _ = l.Close() })
		if first, second := l.Wait(ctx, 1), l.Wait(t.Context(), 1); !errors.Is(first, context.DeadlineExceeded) || !errors.Is(second, capacity.ErrClosed) {
			t.Errorf("the waits ended with %v and %v", first, second)
		}
	})
}

func TestPostures(t *testing.T) {
	for posture, want := range map[capacity.Posture]float64{capacity.Safe: 5, capacity.Pessimistic: 0, capacity.Optimistic: 50} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer("[{name: db, capacity: 20, safe: 5, lease: 35s}]")
			l := s.limiter(t, capacity.Options{Posture: posture})
			n := repeat(t, 20*time.Millisecond, l.Allow)
			time.Sleep(5 * time.Second)
			s.away.Store(true)
			expectRates(t, map[*atomic.Int64]float64{n: 20})
			expectRates(t, map[*atomic.Int64]float64{n: want})
			if status := l.Status(); status.Leased || status.Err == nil {
				t.Errorf("posture %d: %+v", posture, status)
			}
			s.away.Store(false)
			expectRates(t, map[*atomic.Int64]float64{n: 20})
		})
	}
}

func TestStart(t *testing.T) {
	s := newServer("[{name: db, capacity: 20}]")
	if _, err := s.client().Limiter(t.Context(), "bd", capacity.Options{}); !errors.Is(err, capacity.ErrRejected) {
		t.Errorf("an unknown resource: %v", err)
	}
	if _, err := s.client().Semaphore(t.Context(), "db", capacity.Options{Wants: math.NaN()}); err == nil {
		t.Error("NaN is taken for wants")
	}
	s.away.Store(true)
	if status := s.limiter(t, capacity.Options{Safe: 3}).Status(); status.Allowed != 3 || status.Leased {
		t.Errorf("with no server: %+v", status)
	}
}

// Work outlasts several refreshes here, so a slot that is cut stays in use for a while.
func TestSemaphoresNeverExceedTheCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer("[{name: db, capacity: 10}]")
		var running atomic.Int64
		var holders []*capacity.Semaphore
		for range 3 {
			slots := must(s.client().Semaphore(t.Context(), "db", capacity.Options{}))
			t.Cleanup(func() { _ = slots.Close() })
			holders = append(holders, slots)
			for range 12 {
				repeat(t, 0, func() bool {
					release, err := slots.Acquire(t.Context())
					if err != nil {
						return false
					}
					if n := running.Add(1); n > 10 {
						t.Errorf("%d run at once", n)
					}
					time.Sleep(7 * time.Second)
					running.Add(-1)
					release()
					release()
					return true
				})
			}
			time.Sleep(20 * time.Second)
		}
		time.Sleep(25 * time.Second)
		for _, slots := range holders {
			if _, ok := slots.TryAcquire(); ok || slots.Status().Allowed != 3 && slots.Status().Allowed != 4 {
				t.Errorf("%+v, and a free slot: %t", slots.Status(), ok)
			}
		}
		if running.Load() != 10 {
			t.Errorf("%d run at once, want 10", running.Load())
		}
	})
}
