package retry_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/retry"
	"github.com/weir/weir/retry/retryhttp"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/weirhttp"
)

// A scenario is a fleet of clients that share one rule of a real engine, on
// virtual time. Calls arrive at random, at five times the limit.
type scenario struct {
	limit    int
	period   time.Duration
	rule     string // more keys of the rule
	headers  string
	clients  int
	latency  time.Duration // the mean round trip
	deadline time.Duration
	length   time.Duration
	seed     uint64
}

func (s scenario) String() string {
	return fmt.Sprintf("%d per %v %s, %s, %d clients, %v trip, %v deadline, %v", s.limit, s.period, s.rule, s.headers, s.clients, s.latency, s.deadline, s.length)
}

type tally struct {
	used     float64 // answered in time, as a share of the limit
	refused  int64
	fairness float64 // Jain's index of the clients' successes
}

func (t tally) String() string {
	return fmt.Sprintf("%.1f%% used, %d refused, fairness %.2f", 100*t.used, t.refused, t.fairness)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// clients wraps the network in the client of each number.
type clients func(client int, network http.RoundTripper) http.RoundTripper

// callKey finds a call's own source of latencies, which keeps a run independent of the scheduler.
type callKey struct{}

func (s scenario) run(t *testing.T, f func(seed uint64) clients) (result tally) {
	p, err := policy.Parse("weir.yaml", fmt.Appendf(nil, "headers: [%s]\nrules: [{name: all, limit: %d/%.0fs, %s}]", s.headers, s.limit, s.period.Seconds(), s.rule))
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		engine := weir.New(p, weir.Options{Store: memory.New(memory.Options{Clock: func() int64 { return time.Now().UnixMicro() }})})
		server := weirhttp.Middleware(engine, weirhttp.Options{})(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		// The older headers give the reset as a Unix time, which has to look like one.
		time.Sleep(time.Until(time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)))
		end := time.Now().Add(s.length)
		var refused atomic.Int64
		network := roundTripper(func(r *http.Request) (*http.Response, error) {
			random := r.Context().Value(callKey{}).(*rand.Rand)
			travel := func() { time.Sleep(time.Duration(float64(s.latency) * (0.25 + random.Float64()/2))) }
			travel()
			if !time.Now().Before(end) {
				return &http.Response{StatusCode: http.StatusGone, Body: http.NoBody}, nil
			}
			w := httptest.NewRecorder()
			server.ServeHTTP(w, r)
			if w.Code == http.StatusTooManyRequests {
				refused.Add(1)
			}
			travel()
			return w.Result(), nil
		})

		client, rate := f(s.seed), float64(s.limit)/s.period.Seconds()
		request := httptest.NewRequest(http.MethodGet, "http://api.test/", nil)
		served := make([]atomic.Int64, s.clients)
		var wg sync.WaitGroup
		for i := range s.clients {
			transport, arrivals := client(i, network), rand.New(rand.NewPCG(s.seed, uint64(i)))
			wg.Go(func() {
				for {
					time.Sleep(time.Duration(arrivals.ExpFloat64() * float64(s.clients) / (5 * rate) * 1e9))
					if !time.Now().Before(end) {
						return
					}
					ctx := context.WithValue(t.Context(), callKey{}, rand.New(rand.NewPCG(arrivals.Uint64(), 0)))
					wg.Go(func() {
						ctx, cancel := context.WithTimeout(ctx, s.deadline)
						defer cancel()
						if response, err := transport.RoundTrip(request.WithContext(ctx)); err == nil && response.StatusCode == http.StatusOK && ctx.Err() == nil {
							served[i].Add(1)
						}
					})
				}
			})
		}
		wg.Wait()
		var sum, squares float64
		for i := range served {
			n := float64(served[i].Load())
			sum, squares = sum+n, squares+n*n
		}
		result = tally{sum / (rate * s.length.Seconds()), refused.Load(), sum * sum / squares / float64(s.clients)}
	})
	return result
}

func ours(seed uint64) clients {
	return func(client int, network http.RoundTripper) http.RoundTripper {
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(^seed, uint64(client)))
		return retryhttp.Transport(retry.MustNew(retry.Options{Rand: func() float64 {
			mu.Lock()
			defer mu.Unlock()
			return random.Float64()
		}}), retryhttp.Options{Base: network})
	}
}

// botocore leaves every decision to the real one. It has no deadlines of its own,
// so a call that is still waiting when ours would stop at the latest is dropped.
func botocore(peer *retry.Botocore) clients {
	start := time.Now()
	now := func() float64 { return time.Since(start).Seconds() }
	var calls atomic.Int64
	return func(client int, network http.RoundTripper) http.RoundTripper {
		front, changed := make(chan struct{}, 1), make(chan struct{}, 1)
		var due time.Time // Until the rate changes, there is no need to ask before then.
		acquire := func(ctx context.Context) error {
			select {
			case front <- struct{}{}:
				defer func() { <-front }()
			case <-ctx.Done():
			}
			for ctx.Err() == nil {
				if !time.Now().Before(due) {
					wait, _ := peer.Ask("send", client, now())
					if wait == 0 {
						return nil
					}
					due = time.Now().Add(time.Duration(wait * 1e9))
				}
				select {
				case <-time.After(time.Until(due)):
				case <-changed:
					due = time.Time{}
				case <-ctx.Done():
				}
			}
			return ctx.Err()
		}
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			deadline, _ := r.Context().Deadline()
			ctx, cancel := context.WithTimeout(r.Context(), time.Until(deadline)*9/10)
			defer cancel()
			for call, attempt := calls.Add(1), 1; ; attempt++ {
				if err := acquire(ctx); err != nil {
					return nil, err
				}
				response, _ := network.RoundTrip(r)
				delay, _ := peer.Ask("answer", client, now(), call, response.StatusCode, attempt)
				select {
				case changed <- struct{}{}:
				default:
				}
				if delay < 0 {
					return response, nil
				}
				time.Sleep(time.Duration(delay * 1e9))
			}
		})
	}
}
