package weir_test

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/redis"
)

// future is a whole hour ahead of any real clock, by which Redis expires its keys.
var future = time.Date(2095, 1, 3, 12, 0, 0, 0, time.UTC)

var quiet = slog.New(slog.DiscardHandler)

// fleet is a store on a virtual clock, and the first of the nodes that share it.
type fleet struct {
	*weir.Engine
	t    *testing.T
	now  *atomic.Int64
	open func() store.Store
}

// onBothStores runs test in memory and on a real Redis. Each call of begin starts with no tallies.
func onBothStores(t *testing.T, test func(t *testing.T, begin func(rules string) *fleet)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		test(t, func(rules string) *fleet {
			f := newFleet(t)
			s := memory.New(memory.Options{Clock: f.now.Load})
			return f.start(rules, func() store.Store { return s })
		})
	})
	t.Run("redis", func(t *testing.T) {
		server := redistest.Single(t, redistest.Options{})
		test(t, func(rules string) *fleet {
			f, prefix := newFleet(t), rand.Text()
			return f.start(rules, func() store.Store {
				return openRedis(t, server, redis.Options{Prefix: prefix, Clock: f.now.Load, Timeout: testbed.Patience})
			})
		})
	})
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{t: t, now: new(atomic.Int64)}
	f.now.Store(future.UnixMicro())
	return f
}

func openRedis(t *testing.T, server *redistest.Server, o redis.Options) *redis.Store {
	o.Logger = quiet
	s, err := redis.Open(server.URL(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	testbed.Eventually(t, "a connection", func() bool { return !s.Stats().Down })
	return s
}

func (f *fleet) start(rules string, open func() store.Store) *fleet {
	f.open = open
	return f.node(rules)
}

// node is another engine on the same store and clock.
func (f *fleet) node(rules string) *fleet {
	other := *f
	other.Engine = weir.New(ruleset(f.t, rules), weir.Options{Store: f.open(), Clock: f.now.Load, Logger: quiet})
	return &other
}

func ruleset(t testing.TB, rules string) *policy.Policy {
	t.Helper()
	return compile(t, "attributes: {user: {}, project: {}, plan: {}, n: {}}\nrules: "+rules)
}

func (f *fleet) reload(rules string) { f.SetPolicy(ruleset(f.t, rules)) }

func (f *fleet) advance(d time.Duration) { f.now.Add(d.Microseconds()) }

// ask sends a request in the words of request, as changed by the options.
func (f *fleet) ask(text string, options ...func(*weir.Request)) *weir.Decision {
	f.t.Helper()
	req := request(text)
	for _, option := range options {
		option(&req)
	}
	d, err := f.Check(f.t.Context(), req)
	if err != nil {
		f.t.Error(err)
		return new(weir.Decision)
	}
	return d
}

// expect is ask for a request whose verdict is known: see verdict.
func (f *fleet) expect(want, text string, options ...func(*weir.Request)) *weir.Decision {
	f.t.Helper()
	d := f.ask(text, options...)
	equal(f.t, text, verdict(d), want)
	return d
}

// used is what a request would find in each of its tallies, as "3 0".
func (f *fleet) used(text string) string {
	f.t.Helper()
	var words []string
	for _, o := range f.ask(text, peeking).Rules {
		if o.Reason != weir.Banned {
			words = append(words, fmt.Sprint(o.Used))
		}
	}
	return strings.Join(words, " ")
}

func (f *fleet) finish(d *weir.Decision, status int, costs ...weir.Cost) {
	f.t.Helper()
	if err := d.Finish(f.t.Context(), weir.Result{Status: status, Costs: costs}); err != nil {
		f.t.Error(err)
	}
}

// verdict is "ok", or the reason followed by any wait: "over_limit 40s".
func verdict(d *weir.Decision) string {
	switch {
	case d.Allowed:
		return "ok"
	case d.RetryAfter > 0:
		return fmt.Sprint(d.Reason, " ", d.RetryAfter)
	}
	return d.Reason.String()
}

func tokens(n int64) weir.Cost { return weir.Cost{Unit: "tokens", Amount: n} }

func peeking(r *weir.Request)  { r.Peek = true }
func byTicket(r *weir.Request) { r.Finish = weir.FinishByTicket }

func costing(n int64) func(*weir.Request) {
	return func(r *weir.Request) { r.Costs = []weir.Cost{tokens(n)} }
}

func refunding(n int64) func(*weir.Request) {
	return func(r *weir.Request) { r.Costs = []weir.Cost{{Unit: "tokens", Amount: n, Refund: true}} }
}

func waiting(d time.Duration) func(*weir.Request) { return func(r *weir.Request) { r.Wait = d } }
func holder(name string) func(*weir.Request)      { return func(r *weir.Request) { r.Holder = name } }

func also(text string) func(*weir.Request) {
	return func(r *weir.Request) { r.Also = append(r.Also, request(text).Attributes) }
}
