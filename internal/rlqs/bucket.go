package rlqs

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	rlqsv3 "github.com/envoyproxy/go-control-plane/envoy/service/rate_limit_quota/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/allocate"
	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// headroom is what a bucket asks for, over what it has been seen to need.
const headroom = 1.05

// bucket is one kind of request at one Envoy, and a client of each limit that those meet.
type bucket struct {
	id           *rlqsv3.BucketId
	wire, client string
	attributes   []weir.Attribute
	demand       demand
	// stakes are by their pools' IDs.
	stakes map[string]*stake
	next   time.Time
	// refill is how long its slowest limit takes to come back in full.
	refill time.Duration
	// sent is the latest token bucket, made for so many requests a minute.
	sent     *typev3.TokenBucket
	sentRate float64
}

// stake is a bucket's part in one limit. Its numbers are requests, and requests a minute.
type stake struct {
	pool    allocate.Pool
	request allocate.Request
	cost    float64
	posture policy.OnStoreError
	// limit and burst are the whole rule's. The bucket has rate of it, and could have most.
	limit, burst, rate, most float64
	// guess stands in for the demand until that is known.
	guess float64
}

func newBucket(id *rlqsv3.BucketId, domain, client string) *bucket {
	b := &bucket{id: id, client: client, attributes: weir.Attrs("domain", domain)}
	for _, name := range slices.Sorted(maps.Keys(id.Bucket)) {
		value := id.Bucket[name]
		if name == "remote_address" || name == "ip" {
			if addr, _ := normal.Address(value); !addr.IsValid() {
				continue
			}
			name = "ip"
		}
		if !slices.ContainsFunc(b.attributes, func(a weir.Attribute) bool { return a.Name == name }) {
			b.attributes = append(b.attributes, weir.Attribute{Name: name, Value: value})
		}
	}
	return b
}

// strategy judges b under the current policy, and leases its shares.
func (s *Service) strategy(ctx context.Context, b *bucket) *typev3.RateLimitStrategy {
	b.next = time.Now().Add(refresh - tick/2)
	stakes, admitted := s.findStakes(ctx, b)
	maps.DeleteFunc(b.stakes, func(id string, _ *stake) bool { return stakes[id] != nil })
	s.release(ctx, b.client, b.stakes)
	b.stakes = stakes

	rate, burst := math.Inf(1), math.Inf(1)
	for _, st := range stakes {
		if s.lease(ctx, b, st) != nil && st.posture.Blind && st.posture.DenyPercent%100 == 0 {
			admitted = admitted && st.posture.DenyPercent == 0
			continue
		}
		rate, burst = min(rate, st.rate), min(burst, st.burst*st.rate/st.limit)
	}
	if admitted && !math.IsInf(rate, 1) {
		return &typev3.RateLimitStrategy{Strategy: &typev3.RateLimitStrategy_TokenBucket{TokenBucket: b.tokenBucket(rate, burst)}}
	}
	rule := typev3.RateLimitStrategy_DENY_ALL
	if b.sent = nil; admitted {
		rule = typev3.RateLimitStrategy_ALLOW_ALL
	}
	return &typev3.RateLimitStrategy{Strategy: &typev3.RateLimitStrategy_BlanketRule_{BlanketRule: rule}}
}

// findStakes returns the limits that b's requests meet, unless those are refused whatever their rate.
func (s *Service) findStakes(ctx context.Context, b *bucket) (stakes map[string]*stake, admitted bool) {
	d, err := s.engine.Check(ctx, weir.Request{Attributes: b.attributes, Peek: true, Finish: weir.FinishNever})
	if err != nil || d.Reason == weir.Blocked {
		return nil, false
	}
	stakes, b.refill = map[string]*stake{}, 0
	for i := range d.Rules {
		o := &d.Rules[i]
		switch r, q := o.Rule, o.Quota; {
		case o.Mode != policy.Enforce:
		case o.Over && o.Reason != weir.OverLimit && o.Reason != weir.StoreError && o.Reason != weir.Duplicate:
			return nil, false
		case r.Concurrent() || len(r.Distinct) > 0 || len(r.CountOn) > 0 || o.Cost == 0 || q.Limit == 0 || q.Limit == quota.Unlimited:
		default:
			st := s.newStake(o)
			if old := b.stakes[st.pool.ID]; old != nil {
				st.rate, st.most, st.guess = min(old.rate, st.limit), min(old.most, st.limit), old.guess
			}
			stakes[st.pool.ID] = st
			b.refill = max(b.refill, time.Duration(st.burst/st.limit*float64(time.Minute)))
		}
	}
	return stakes, true
}

// newStake has the whole limit, which it keeps only while the store is away.
func (s *Service) newStake(o *weir.Outcome) *stake {
	q, cost, secret := o.Quota, float64(o.Cost), s.secret()
	id := hmac.New(sha256.New, secret[:])
	_, _ = fmt.Fprintf(id, "quota service %s %s %d %s", o.Rule.ID, o.Unit, q.Period, o.KeyBytes())
	perMinute := float64(q.Limit) * float64(time.Minute) / float64(q.Period)
	_, period, _ := strings.Cut(q.String(), "/")
	st := &stake{cost: cost, posture: o.Rule.OnStoreError, limit: perMinute / cost, burst: float64(q.Capacity()) / cost}
	st.rate, st.most = st.limit, st.limit
	st.pool = allocate.Pool{
		Kind: allocate.Rule, ID: hex.EncodeToString(id.Sum(nil)[:16]), Name: o.Rule.Name + "/" + period, Key: o.Key(),
		Capacity: allocate.Of(perMinute), Lease: lease, Refresh: refresh,
	}
	return st
}

// lease refreshes one stake, which keeps its rate after an error.
func (s *Service) lease(ctx context.Context, b *bucket, st *stake) error {
	// A quiet bucket keeps a trickle. What another limit would refuse is of no use.
	if b.demand.known {
		st.guess = 0
	}
	wants := min(max(b.demand.perMinute*headroom, st.guess, min(1, st.limit/1000)), st.limit)
	for _, other := range b.stakes {
		if other != st {
			wants = min(wants, other.most)
		}
	}
	st.request = allocate.Request{Client: b.client, Wants: allocate.Of(wants * st.cost)}
	l, err := s.allocator.Lease(ctx, st.pool, st.request)
	if err != nil {
		return err
	}
	// What nobody wants is spread over all, so that traffic under the limit can grow between reports.
	// A bucket is not cut below its due while it waits for the others to be.
	due := min(st.request.Wants, l.Most)
	st.rate = max((l.Gets+l.Spare).Units()/st.cost, min(st.rate, due.Units()/st.cost))
	if st.most = l.Most.Units() / st.cost; l.Gets < due-due/100 {
		b.next = time.Now()
	}
	// With little to spare, a newcomer claims an equal share, or it would be refused until its first report.
	if !b.demand.known && st.guess == 0 && l.Spare < l.Safe/2 {
		st.guess, b.next = l.Safe.Units()/st.cost, time.Now()
	}
	return nil
}

func (s *Service) release(ctx context.Context, client string, stakes map[string]*stake) {
	for _, st := range stakes {
		_ = s.allocator.Release(ctx, st.pool, client) // Failing that, the lease lapses.
	}
}

// tokenBucket writes a rate in the numbers that Envoy reads: whole seconds, and
// tokens that differ when the rate does. It rounds down by less than 1%. A share
// of nothing is a bucket too, since Envoy would fill the one that followed a DENY_ALL.
func (b *bucket) tokenBucket(perMinute, burst float64) *typev3.TokenBucket {
	const slack = 1 + 1e-9
	most := uint32(min(max(burst*slack, 1), math.MaxUint32))
	if b.sent != nil && perMinute >= b.sentRate && perMinute < 1.02*b.sentRate && most >= b.sent.MaxTokens && float64(most) < 1.02*float64(b.sent.MaxTokens) {
		return b.sent
	}
	tokens, seconds := perMinute/60*slack, int64(1)
	for tokens < 100 && seconds < 1e9 {
		tokens, seconds = tokens*10, seconds*10
	}
	perFill := uint32(min(max(tokens, 1), math.MaxUint32))
	if b.sent.GetTokensPerFill().GetValue() == perFill && b.sent.FillInterval.Seconds != seconds {
		perFill, seconds = 2*perFill, 2*seconds
	}
	b.sent = &typev3.TokenBucket{MaxTokens: most, TokensPerFill: wrapperspb.UInt32(perFill), FillInterval: &durationpb.Duration{Seconds: seconds}}
	b.sentRate = perMinute
	return b.sent
}
