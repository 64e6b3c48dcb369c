package wide_test

import (
	"cmp"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/internal/child"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/redis"
)

const (
	// inFlight is the number of callers wherever a call has to wait for another process.
	inFlight = 32
	// storeTimeout is long, because a decision that gave up on the store would be cheaper.
	storeTimeout = 30 * time.Second
	// maxBytes leaves 10 million keys clear of eviction.
	maxBytes = 1 << 30
)

var quiet = slog.New(slog.DiscardHandler)

// stage is a row's policy and store. An engine in this process fills the store
// with the row's keys; a weir process later takes the same tallies over.
type stage struct {
	t       *testing.T
	row     row
	traffic *traffic
	shared  bool

	policy, state, url string
	redis              *child.Process
	store              io.Closer
	engine             *weir.Engine
	server             *server
}

type server struct {
	*child.Process
	http, grpc, resp, proxy, admin string
}

func newStage(t *testing.T, r row, store string) *stage {
	if store == "redis" {
		testbed.Need(t, "redis-server")
	}
	return &stage{t: t, row: r, traffic: newTraffic(r), shared: store == "redis"}
}

func (s *stage) must(err error) {
	if err != nil {
		s.t.Helper()
		s.t.Fatal(err)
	}
}

func (s *stage) openStore() store.Store {
	if !s.shared {
		s.state = s.t.TempDir()
		kept, err := memory.Open(s.state, memory.Options{MaxBytes: maxBytes})
		s.must(err)
		s.store = kept
		return kept
	}
	addr := testbed.FreeAddress(s.t)
	host, port, _ := net.SplitHostPort(addr)
	s.url, s.redis = "redis://"+addr, child.Start(s.t, addr, nil, "redis-server", "--bind", host, "--port", port, "--save", "", "--dir", s.t.TempDir())
	kept, err := redis.Open(s.url, redis.Options{Timeout: storeTimeout, Logger: quiet})
	s.must(err)
	s.store = kept
	return kept
}

// local returns the engine in this process, once every user has called it.
func (s *stage) local() *weir.Engine {
	if s.engine != nil {
		return s.engine
	}
	s.policy = testbed.Policy(s.t, s.row.policy())
	for name, text := range s.row.files {
		testbed.WriteFile(s.t, filepath.Join(filepath.Dir(s.policy), name), text())
	}
	kept := s.openStore()
	s.t.Cleanup(func() { _ = s.store.Close() })
	engine, err := weir.Open(s.policy, weir.Options{Store: kept, Logger: quiet})
	s.must(err)
	if s.engine = engine; s.row.candidate {
		_, err := engine.OpenCandidate(s.policy)
		s.must(err)
	}
	callers := 1
	if s.shared {
		callers = 8 * inFlight
	}
	s.visitAll(together(callers, func() caller { return goCaller(s) }), s.traffic.keys*max(s.row.items/1000, 1))
	return engine
}

// visitAll makes n calls, from each user in turn.
func (s *stage) visitAll(run func([]call) (int, error), n int) {
	var calls []call
	for i := range n {
		if calls = append(calls, s.traffic.from(i%s.traffic.keys)); len(calls) == 10_000 || i == n-1 {
			_, err := run(calls)
			s.must(err)
			calls = calls[:0]
		}
	}
}

// remote returns a weir process with every door open and its metrics on. It ends the use of local.
func (s *stage) remote() *server {
	if s.server != nil {
		return s.server
	}
	s.local()
	s.must(s.store.Close())
	app := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	s.t.Cleanup(app.Close)
	w := &server{}
	args := []string{testbed.Binary(s.t), "proxy", "--upstream", app.URL, "--policy", s.policy, "--store", cmp.Or(s.url, "memory")}
	var held []net.Listener
	for flag, addr := range map[string]*string{"--http": &w.http, "--grpc": &w.grpc, "--resp": &w.resp, "--listen": &w.proxy, "--admin": &w.admin} {
		l := testbed.Listen(s.t)
		held, *addr = append(held, l), l.Addr().String()
		args = append(args, flag, *addr)
	}
	for _, l := range held {
		_ = l.Close()
	}
	if s.shared {
		args = append(args, "--store-timeout", storeTimeout.String())
	} else {
		args = append(args, "--state", s.state, "--max-memory", "1GiB")
	}
	if s.row.candidate {
		args = append(args, "--candidate", s.policy)
	}
	w.Process, s.server = child.Start(s.t, w.admin, nil, args...), w
	w.metrics(s.t)
	// A server that has run for a while knows its users' tokens, and has touched its heap.
	s.visitAll(together(inFlight, func() caller { return apiCaller(s.t, s) }), 10_000)
	return w
}

func (w *server) metrics(t *testing.T) string {
	return testbed.Fetch(t, http.MethodGet, "http://"+w.admin+"/metrics", "").Body
}

var shortcuts = regexp.MustCompile(`(?m)^weir_(degraded_decisions|uncovered_requests|unknown_tickets|rejected_tokens|store_evictions|rule_(unfinished|limit_fallbacks|ip_fallbacks))_total(\{.*\})? [^0].*`)

// audit fails the test if any call was spared some of its work.
func (s *stage) audit(t *testing.T) {
	if s.server != nil {
		if found := shortcuts.FindAllString(s.server.metrics(t), -1); found != nil {
			t.Fatalf("calls were not judged in full: %q", found)
		}
	} else if stats := s.engine.Stats(); stats.Degraded+stats.Uncovered+stats.UnknownTickets+stats.RejectedTokens > 0 {
		t.Fatalf("calls were not judged in full: %+v", stats)
	}
}
