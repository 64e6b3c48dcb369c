package http_test

import (
	"errors"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"golang.org/x/sys/unix"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp"
)

const gitLabPolicy = "../../examples/gitlab/weir.yaml"

// BenchmarkMiddleware times weirhttp beside go-chi/httprate, which always has one
// rule. Both count by address and set their default headers. It reports the
// process's CPU time, which includes the collector's, and throughput.
func BenchmarkMiddleware(b *testing.B) {
	for _, c := range []struct {
		name    string
		callers int
	}{{"one-caller", 1}, {"all-cpus", runtime.GOMAXPROCS(0)}} {
		b.Run("one-rule/"+c.name, func(b *testing.B) {
			p, err := policy.Parse("weir.yaml", []byte(oneRule))
			besideHTTPRate(b, c.callers, p, err)
		})
		b.Run("gitlab/"+c.name, func(b *testing.B) {
			if _, err := os.Stat(gitLabPolicy); errors.Is(err, fs.ErrNotExist) {
				b.Skip("needs", gitLabPolicy)
			}
			p, err := policy.Load(gitLabPolicy)
			besideHTTPRate(b, c.callers, p, err)
		})
	}
}

func besideHTTPRate(b *testing.B, callers int, p *policy.Policy, err error) {
	if err != nil {
		b.Fatal(err)
	}
	engine := weir.New(p, weir.Options{Logger: slog.New(slog.DiscardHandler)})
	ours := newMounted(weirhttp.Middleware(engine, weirhttp.Options{}))
	theirs := newMounted(httprate.LimitBy(1_000_000, time.Minute, func(r *http.Request) (string, error) {
		ip, _, err := net.SplitHostPort(r.RemoteAddr)
		return httprate.CanonicalizeIP(ip), err
	}))
	for b.Loop() {
		ours.round(b, callers)
		theirs.round(b, callers)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ours.cpus), "weir-cpu-ns")
	b.ReportMetric(median(theirs.cpus), "httprate-cpu-ns")
	b.ReportMetric(medianRatio(ours.rates, theirs.rates), "times-the-throughput")
}

// sink is a ResponseWriter that costs nothing.
type sink struct{ header http.Header }

func (s sink) Header() http.Header       { return s.header }
func (sink) Write(p []byte) (int, error) { return len(p), nil }
func (sink) WriteHeader(int)             {}

// mounted is a middleware in front of a handler that does nothing.
type mounted struct {
	handler http.Handler
	// peers lie in the order of use, as a server has just read each one.
	peers       []string
	rates, cpus []float64
}

func newMounted(middleware func(http.Handler) http.Handler) *mounted {
	m := &mounted{handler: middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))}
	for _, n := range rand.New(rand.NewPCG(1, 1)).Perm(clients) {
		m.peers = append(m.peers, clientIP(n)+":51234")
	}
	return m
}

var targets = []string{"/api/v4/projects/7/issues?page=2", "/group/project/-/merge_requests/12", "/api/v4/projects/7/repository/files/README.md", "/explore"}

// round sends a request from each client.
func (m *mounted) round(b *testing.B, callers int) {
	cpu, began := ownCPU(b), time.Now()
	var group sync.WaitGroup
	for peers := range slices.Chunk(m.peers, (clients+callers-1)/callers) {
		group.Go(func() {
			w, requests := sink{http.Header{}}, make([]*http.Request, len(targets))
			for i, target := range targets {
				requests[i] = httptest.NewRequest(http.MethodGet, target, nil)
				requests[i].Header = http.Header{"User-Agent": {"Mozilla/5.0"}, "Accept": {"*/*"}, "Accept-Encoding": {"gzip"}}
			}
			for i, peer := range peers {
				r := requests[i%len(requests)]
				r.RemoteAddr = peer
				clear(w.header)
				if m.handler.ServeHTTP(w, r); len(w.header) < 2 || w.header["Retry-After"] != nil {
					b.Errorf("%s was not counted and admitted: %v", r.RequestURI, w.header)
					return
				}
			}
		})
	}
	group.Wait()
	m.rates, m.cpus = append(m.rates, clients/time.Since(began).Seconds()), append(m.cpus, float64(ownCPU(b)-cpu)/clients)
}

func ownCPU(b *testing.B) int64 {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t); err != nil {
		b.Fatal(err)
	}
	return t.Nano()
}
