package rlqs

import (
	"math/rand/v2"
	"os"
	"testing"
	"time"

	rlqsv3 "github.com/envoyproxy/go-control-plane/envoy/service/rate_limit_quota/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir"
)

// envoyBucket stays as full as it was when its assignment changes, and is full after a DENY_ALL.
type envoyBucket struct {
	fullness float64
	filled   time.Time
}

func (e *envoyBucket) take(b *typev3.TokenBucket) bool {
	if b == nil {
		e.fullness = 1
		return false
	}
	one := 1 / float64(b.MaxTokens)
	e.fullness = min(e.fullness+one*float64(b.TokensPerFill.Value)*time.Since(e.filled).Seconds()/float64(b.FillInterval.Seconds), 1)
	if e.filled = time.Now(); e.fullness < one {
		return false
	}
	e.fullness -= one
	return true
}

// split offers one tenant's requests at random, so many a second through an Envoy and so many
// through another door. It returns what each admitted a second, from the warm-up on.
func (f *fleet) split(viaEnvoy, direct float64, warmup, length time.Duration) (admitted [2]float64) {
	c, random := f.connect(f.node(), map[string]uint64{"acme": 0}, 0), rand.New(rand.NewPCG(1, 2))
	start, u := time.Now(), &usage{}
	tokens, report := envoyBucket{1, start}, start.Add(usualInterval)
	for next := start; time.Since(start) < warmup+length; {
		next = next.Add(time.Duration(random.ExpFloat64() / (viaEnvoy + direct) * 1e9))
		for ; report.Before(next); report, u = report.Add(usualInterval), new(usage) {
			time.Sleep(time.Until(report))
			u.BucketId, u.TimeElapsed = &rlqsv3.BucketId{Bucket: map[string]string{"tenant": "acme"}}, durationpb.New(usualInterval)
			c.send(&rlqsv3.RateLimitQuotaUsageReports{BucketQuotaUsages: []*usage{u}})
		}
		time.Sleep(time.Until(next))
		var door int
		var allowed bool
		if random.Float64()*(viaEnvoy+direct) < viaEnvoy {
			if allowed = tokens.take(c.action("acme").GetQuotaAssignmentAction().GetRateLimitStrategy().GetTokenBucket()); allowed {
				u.NumRequestsAllowed++
			} else {
				u.NumRequestsDenied++
			}
		} else {
			d, _ := f.engine.Check(f.t.Context(), weir.Request{Attributes: weir.Attrs("tenant", "acme")})
			door, allowed = 1, d.Allowed
		}
		if allowed && time.Since(start) >= warmup {
			admitted[door] += 1 / length.Seconds()
		}
	}
	return admitted
}

func TestEnvoyAndAnotherDoorShareOneTally(t *testing.T) {
	// Each is what is offered at the two doors, and the least and most to admit, all as parts of the limit.
	loads := [][4]float64{{0.5, 3, 0.95, 1.15}, {0.3, 0.3, 0.57, 0.63}, {3, 0, 0.95, 1.02}, {3, 3, 0.95, 1.15}}
	long := os.Getenv("WEIR_TEST_LONG") != ""
	for i, c := range []struct {
		limit     string
		perSecond float64
		length    time.Duration
	}{
		{"20/1s", 20, time.Minute},
		{"20/1s, align: clock", 20, time.Minute},
		{"20/1s, burst: 20", 20, time.Minute},
		{"20/1s, algorithm: sliding_window", 20, time.Minute},
		{"20/1s, algorithm: sliding_log", 20, time.Minute},
		{"100/10s", 10, 5 * time.Minute},
		{"120/1m", 2, 10 * time.Minute},
		{"120/1m, burst: 20", 2, 10 * time.Minute},
		{"120/1m, algorithm: sliding_window", 2, 10 * time.Minute},
		{"120/1m, algorithm: sliding_log", 2, 10 * time.Minute},
		{"40/1s, cost: 2", 20, time.Minute},
	} {
		for j, load := range loads {
			if !long && j != i%len(loads) {
				continue
			}
			run(t, "rules: [{name: a, by: [tenant], limit: "+c.limit+"}]", func(f *fleet) {
				got := f.split(load[0]*c.perSecond, load[1]*c.perSecond, c.length/5, c.length)
				used := (got[0] + got[1]) / c.perSecond
				if t.Logf("%s, offered %v: %.2f + %.2f", c.limit, load[:2], got[0]/c.perSecond, got[1]/c.perSecond); used < load[2] || used > load[3] {
					t.Errorf("%s, offered %v: %.2f of the limit was admitted", c.limit, load[:2], used)
				}
			})
		}
	}
}

func TestASlowLimitIsNotCutOffByItsOwnCharges(t *testing.T) {
	run(t, "rules: [{name: a, by: [tenant], limit: 1/1m, burst: 1}]", func(f *fleet) {
		if perMinute := 60 * f.split(1, 0, time.Minute, 20*time.Minute)[0]; perMinute < 0.94 || perMinute > 1.01 {
			t.Errorf("%.2f a minute were admitted", perMinute)
		}
	})
}

func TestAShadowRuleKeepsItsTally(t *testing.T) {
	run(t, "rules: [{name: a, by: [tenant], limit: 1000/1h, mode: shadow}]", func(f *fleet) {
		c := f.connect(f.node(), nil, 0)
		c.send(&rlqsv3.RateLimitQuotaUsageReports{BucketQuotaUsages: []*usage{
			{BucketId: &rlqsv3.BucketId{Bucket: map[string]string{"tenant": "acme"}}, NumRequestsAllowed: 7, NumRequestsDenied: 2},
		}})
		time.Sleep(time.Second)
		if d, err := f.engine.Lookup(f.t.Context(), "a", weir.Attrs("tenant", "acme")); err != nil || d.Rules[0].Used != 7 {
			t.Errorf("got %+v, %v; want 7 used", d, err)
		}
	})
}

func TestASpentTallyStopsItsBucketsUntilItIsBack(t *testing.T) {
	run(t, "rules: [{name: a, by: [tenant], limit: 60/1m}]", func(f *fleet) {
		if err := f.engine.Charge(f.t.Context(), weir.Request{Attributes: weir.Attrs("tenant", "acme")}, 60); err != nil {
			t.Fatal(err)
		}
		c := f.connect(f.node(), map[string]uint64{"acme": 5, "other": 5}, 0)
		c.expect("acme", 0)
		c.expect("other", 1)
		pass(12, c)
		c.expect("acme", 1)
	})
}
