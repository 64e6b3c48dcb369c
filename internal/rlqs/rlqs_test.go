package rlqs

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	rlqsv3 "github.com/envoyproxy/go-control-plane/envoy/service/rate_limit_quota/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/allocate"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// fleet is nodes on one store, whose records can be out of reach.
type fleet struct {
	store.Keeper
	t      *testing.T
	engine *weir.Engine
	away   atomic.Bool
}

func (f *fleet) List(ctx context.Context, table string, since uint64) ([]store.Record, uint64, error) {
	if f.away.Load() {
		return nil, 0, errors.New("away")
	}
	return f.Keeper.List(ctx, table, since)
}

func (f *fleet) parse(text string) *policy.Policy {
	p, err := policy.Parse("weir.yaml", []byte("attributes: {tenant: {}}\n"+text))
	if err != nil {
		f.t.Fatal(err)
	}
	return p
}

func run(t *testing.T, text string, test func(*fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, Keeper: memory.New(memory.Options{Clock: func() int64 { return time.Now().UnixMicro() }})}
		f.engine = weir.New(f.parse(text), weir.Options{Store: f.Keeper})
		test(f)
	})
}

// node is one of two.
func (f *fleet) node() *Service {
	return New(f.engine, Fleet{allocate.New(f, f.engine.Policy), f.Secret, func() int { return 2 }})
}

// client is the far end of a stream, with a bucket for each tenant. Real Envoys are in the end-to-end tests.
type client struct {
	grpc.ServerStream
	t     *testing.T
	up    chan []byte
	ended chan error
	// perSecond is the traffic that it reports.
	perSecond map[string]uint64

	mu     sync.Mutex
	latest map[string]*action
}

func (f *fleet) connect(s *Service, perSecond map[string]uint64, elapsed time.Duration) *client {
	c := &client{t: f.t, up: make(chan []byte), ended: make(chan error, 1), perSecond: perSecond, latest: map[string]*action{}}
	go func() { c.ended <- s.StreamRateLimitQuotas(c) }()
	c.report(elapsed)
	return c
}

func (c *client) Context() context.Context { return c.t.Context() }

func (c *client) Recv() (*rlqsv3.RateLimitQuotaUsageReports, error) {
	return nil, errors.ErrUnsupported
}

func (c *client) RecvMsg(m any) error {
	select {
	case wire := <-c.up:
		return proto.Unmarshal(wire, m.(proto.Message))
	case <-c.Context().Done():
		return c.Context().Err()
	}
}

func (c *client) Send(r *rlqsv3.RateLimitQuotaResponse) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := r.Validate(); err != nil {
		c.t.Error(err)
	}
	for _, a := range r.BucketAction {
		c.latest[a.BucketId.Bucket["tenant"]] = a
	}
	return nil
}

// report writes each ? as a byte that is not UTF-8.
func (c *client) report(elapsed time.Duration) {
	r := &rlqsv3.RateLimitQuotaUsageReports{Domain: "shop"}
	for tenant, n := range c.perSecond {
		r.BucketQuotaUsages = append(r.BucketQuotaUsages, &usage{
			BucketId:    &rlqsv3.BucketId{Bucket: map[string]string{"tenant": tenant}},
			TimeElapsed: durationpb.New(elapsed), NumRequestsDenied: n * uint64(elapsed.Seconds()),
		})
	}
	c.send(r)
}

func (c *client) send(r *rlqsv3.RateLimitQuotaUsageReports) {
	wire, _ := proto.Marshal(r)
	c.up <- []byte(strings.ReplaceAll(string(wire), "???", "\xff\xff\xff"))
	synctest.Wait()
}

func (c *client) action(tenant string) *action {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.latest[tenant]
}

// expect checks an assignment in requests a second, which may be a little short of want.
func (c *client) expect(tenant string, want float64) {
	c.t.Helper()
	strategy, got := c.action(tenant).GetQuotaAssignmentAction().GetRateLimitStrategy(), math.Inf(1)
	if b := strategy.GetTokenBucket(); b != nil {
		got = float64(b.TokensPerFill.Value) / float64(b.FillInterval.Seconds)
	} else if strategy.GetBlanketRule() == typev3.RateLimitStrategy_DENY_ALL {
		got = 0
	}
	if strategy == nil || got > want*1.001 || got < want*0.97 {
		c.t.Errorf("%s is assigned %v, want %v a second", tenant, strategy, want)
	}
}

// pass lets so many reporting intervals go by, and the shares settle after the last report.
func pass(intervals int, clients ...*client) {
	for range intervals {
		time.Sleep(time.Second)
		for _, c := range clients {
			c.report(usualInterval)
		}
		time.Sleep(usualInterval - time.Second)
	}
	synctest.Wait()
}

// begin lets the first interval's time pass, as pass does that of the others.
func begin() { time.Sleep(usualInterval - time.Second); synctest.Wait() }

const perTenant = "rules: [{name: tenant, by: [tenant], limit: 100/1s}]"

func TestSharesFollowDemand(t *testing.T) {
	run(t, perTenant, func(f *fleet) {
		a := f.connect(f.node(), map[string]uint64{"acme": 270, "solo": 1}, 0)
		a.expect("acme", 100)
		b := f.connect(f.node(), map[string]uint64{"acme": 20}, 0)
		b.expect("acme", 50) // at once, though the other has been told of all 100
		begin()
		pass(1, a, b)
		a.expect("acme", 79)
		b.expect("acme", 21)
		a.expect("solo", 100)

		a.perSecond["acme"], b.perSecond["acme"] = 10, 500
		pass(1, a, b)
		a.expect("acme", 10.5)
		b.expect("acme", 89.5)

		f.engine.SetPolicy(f.parse("rules: [{name: tenant, by: [tenant], limit: 1000/1s}]"))
		pass(1, a, b)
		a.expect("acme", 10.5+232.25)
		b.expect("acme", 525+232.25)
	})
}

func TestALightBucketIsNotCutOffByAHeavyOneThatReportsFirst(t *testing.T) {
	run(t, perTenant, func(f *fleet) {
		a, b := f.connect(f.node(), map[string]uint64{"acme": 500}, 0), f.connect(f.node(), map[string]uint64{"acme": 20}, 0)
		time.Sleep(usualInterval)
		a.report(usualInterval)
		b.report(usualInterval)
		b.expect("acme", 21)
	})
}

func TestANewcomerToAFullLimitNeedNotWaitForItsReport(t *testing.T) {
	run(t, perTenant, func(f *fleet) {
		a := f.connect(f.node(), map[string]uint64{"acme": 500}, usualInterval)
		b := f.connect(f.node(), map[string]uint64{"acme": 500}, 0)
		time.Sleep(3 * time.Second)
		a.expect("acme", 50)
		b.expect("acme", 50)
	})
}

func TestABucketGetsTheLeastOfItsLimits(t *testing.T) {
	run(t, `
rules:
  - {name: all, limit: 6000/1m}
  - {name: small, when: tenant == "small", limit: 10/1s, burst: 3}
  - {name: rehearsed, limit: 1/1s, mode: shadow}
  - {name: slots, concurrency: 1}
  - {name: closed, when: tenant == "closed" && domain == "shop", limit: 0/1s}
exempt: [{name: own, when: tenant == "own"}]
block: [{name: bad, when: tenant == "bad"}]
`, func(f *fleet) {
		c := f.connect(f.node(), map[string]uint64{"small": 500, "large": 500, "closed": 500, "own": 500, "bad": 500}, 0)
		begin()
		pass(1, c)
		for tenant, want := range map[string]float64{"small": 10, "large": 90, "closed": 0, "own": math.Inf(1), "bad": 0} {
			c.expect(tenant, want)
		}
		if a := c.action("small").GetQuotaAssignmentAction(); a.RateLimitStrategy.GetTokenBucket().MaxTokens != 3 || a.AssignmentTimeToLive.AsDuration() != lease {
			t.Errorf("got %v, want the rule's burst and a lease", a)
		}
	})
}

func TestIdleBucketsAreAbandonedOnceRefilled(t *testing.T) {
	run(t, `rules: [{name: a, by: [tenant], limit: 100/1s}, {name: slow, when: tenant == "slow", limit: 100/2m}]`, func(f *fleet) {
		s := f.node()
		c := f.connect(s, map[string]uint64{"busy": 1, "idle": 0, "slow": 0}, 0)
		begin()
		pass(12, c)
		if c.action("idle").GetAbandonAction() == nil || s.Stats().Buckets != 2 || s.Stats().Abandoned != 1 {
			t.Errorf("after a minute: %v, %+v", c.latest, s.Stats())
		}
		delete(c.perSecond, "idle")
		if pass(12, c); c.action("slow").GetAbandonAction() == nil || s.Stats().Buckets != 1 {
			t.Errorf("after two minutes: %v", c.latest)
		}
	})
}

func TestHandover(t *testing.T) {
	run(t, perTenant, func(f *fleet) {
		leaving, staying := f.node(), f.node()
		a, b := f.connect(leaving, map[string]uint64{"acme": 500}, 0), f.connect(staying, map[string]uint64{"acme": 500}, 0)
		begin()
		pass(1, a, b)
		a.report(usualInterval)
		leaving.Close()
		if err := <-a.ended; status.Code(err) != codes.Unavailable || leaving.Stats().Buckets != 0 {
			t.Errorf("the stream ended with %v, and left %+v", err, leaving.Stats())
		}
		// The first Envoy still uses its half until its next report, and then has it again at once.
		time.Sleep(usualInterval - time.Millisecond)
		b.expect("acme", 50)
		time.Sleep(time.Millisecond)
		f.connect(staying, a.perSecond, usualInterval).expect("acme", 50)
	})
}

func TestOutage(t *testing.T) {
	for posture, want := range map[string][2]float64{"local": {50, 50}, "allow": {math.Inf(1), math.Inf(1)}, "deny": {0, 0}} {
		run(t, "rules: [{name: a, by: [tenant], limit: 100/1s, on_store_error: "+posture+"}]", func(f *fleet) {
			a, b := f.connect(f.node(), map[string]uint64{"old": 500}, 0), f.connect(f.node(), map[string]uint64{"old": 500}, 0)
			begin()
			pass(1, a, b)
			f.away.Store(true)
			a.perSecond["new"] = 500
			pass(4, a, b)
			a.expect("old", want[0])
			a.expect("new", want[1])
		})
	}
}

func TestANodesBucketsShareItsPartInAnOutage(t *testing.T) {
	run(t, "rules: [{name: all, limit: 100/1s}]", func(f *fleet) {
		c := f.connect(f.node(), map[string]uint64{"old": 500}, usualInterval)
		f.away.Store(true)
		c.perSecond["new"], c.perSecond["light"] = 500, 4
		begin()
		pass(2, c)
		for tenant, want := range map[string]float64{"old": 22.9, "new": 22.9, "light": 4.2} {
			c.expect(tenant, want)
		}
		f.away.Store(false)
		pass(1, c)
		c.expect("new", 47.9)
	})
}

func TestEachNodeHasAllOfAPerNodeLimit(t *testing.T) {
	run(t, "rules: [{name: a, limit: 100/1s, counting: per_node}]", func(f *fleet) {
		a, b := f.connect(f.node(), map[string]uint64{"x": 500, "y": 500}, 0), f.connect(f.node(), map[string]uint64{"x": 500}, 0)
		begin()
		pass(1, a, b)
		a.expect("x", 50)
		b.expect("x", 100)
	})
}

func TestBadBucketsLeaveTheOthersLimited(t *testing.T) {
	run(t, perTenant, func(f *fleet) {
		s, long := f.node(), strings.Repeat("x", maxIDBytes)
		c := f.connect(s, map[string]uint64{"???": 1, long: 1, "acme": 1}, time.Second)
		c.expect("acme", 100)
		if c.expect(long, 50); s.Stats().Refused != 2 || s.Stats().Buckets != 1 {
			t.Errorf("%+v", s.Stats())
		}
		c.perSecond[long] = 0
		if c.report(time.Second); c.action(long).GetAbandonAction() == nil {
			t.Errorf("an idle bucket that is not kept got %v", c.action(long).GetQuotaAssignmentAction())
		}
	})
}

func TestEnvoySeesEveryChangeOfRate(t *testing.T) {
	b := new(bucket)
	for _, perMinute := range []float64{60, 6, 0.6, 60, 0, 1e9} {
		was := b.sent
		now := b.tokenBucket(perMinute, 0)
		got := 60 * float64(now.TokensPerFill.Value) / float64(now.FillInterval.Seconds)
		if now.Validate() != nil || now.TokensPerFill.Value == was.GetTokensPerFill().GetValue() || math.Abs(got-perMinute) > perMinute/100+1e-6 {
			t.Errorf("%v a minute is %v, after %v", perMinute, now, was)
		}
	}
}
