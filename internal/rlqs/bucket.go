package rlqs

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	rlqsv3 "github.com/envoyproxy/go-control-plane/envoy/service/rate_limit_quota/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// bucket is one kind of request at one Envoy, and a client of each limit that those meet.
type bucket struct {
	id           *rlqsv3.BucketId
	wire, client string
	attributes   []weir.Attribute
	demand       demand
	arrears      arrears
	// stakes are by their pools' IDs.
	stakes map[string]*stake
	next   time.Time
	// refill is how long its slowest limit takes to come back in full.
	refill time.Duration
	// sent is the latest token bucket, made for so many requests a minute.
	sent     *typev3.TokenBucket
	sentRate float64
}

func newBucket(id *rlqsv3.BucketId, domain, client string) *bucket {
	b := &bucket{id: id, client: client, attributes: weir.Attrs("domain", domain)}
	b.arrears.unbound()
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

// standing is what the policy and the tallies make of a bucket's requests.
type standing uint8

const (
	// sharing is within its shares of the limits, if it meets any.
	sharing standing = iota
	// spent waits for a tally that comes back bit by bit.
	spent
	// barred is refused whatever its rate. Envoy fills the bucket that follows,
	// which suits a tally that comes back all at once.
	barred
)

// share judges b under the current policy, and leases its shares.
func (p *proxy) share(ctx context.Context, b *bucket) *typev3.RateLimitStrategy {
	b.next = time.Now().Add(refresh - tick/2)
	stakes, standing := p.judge(ctx, b)
	maps.DeleteFunc(b.stakes, func(id string, _ *stake) bool { return stakes[id] != nil })
	p.release(ctx, b.client, b.stakes)
	b.stakes = stakes

	var binding []*stake
	for _, st := range stakes {
		if shared := p.lease(ctx, b, st); shared || !st.posture.Blind || st.posture.DenyPercent%100 != 0 {
			binding = append(binding, st)
		} else if st.posture.DenyPercent == 100 {
			standing = barred
		}
	}
	return b.strategy(binding, standing)
}

// strategy gives b the least of its stakes.
func (b *bucket) strategy(stakes []*stake, standing standing) *typev3.RateLimitStrategy {
	rate, burst := math.Inf(1), math.Inf(1)
	if standing == spent {
		rate, burst = 0, 0
	}
	for _, st := range stakes {
		rate, burst = min(rate, st.rate), min(burst, st.burst*st.rate/st.limit)
	}
	if standing != barred && !math.IsInf(rate, 1) {
		return &typev3.RateLimitStrategy{Strategy: &typev3.RateLimitStrategy_TokenBucket{TokenBucket: b.tokenBucket(rate, burst)}}
	}
	rule := typev3.RateLimitStrategy_ALLOW_ALL
	if b.sent = nil; standing == barred {
		rule = typev3.RateLimitStrategy_DENY_ALL
	}
	return &typev3.RateLimitStrategy{Strategy: &typev3.RateLimitStrategy_BlanketRule_{BlanketRule: rule}}
}

// judge finds the limits that b's requests meet.
func (p *proxy) judge(ctx context.Context, b *bucket) (stakes map[string]*stake, found standing) {
	d, err := p.engine.Check(ctx, weir.Request{Attributes: b.attributes, Peek: true, Finish: weir.FinishNever})
	if err != nil || d.Reason == weir.Blocked {
		return nil, barred
	}
	stakes, b.refill = map[string]*stake{}, 0
	b.arrears.unbound()
	late := max(p.interval, usualInterval) + refresh
	for i := range d.Rules {
		o := &d.Rules[i]
		switch q := o.Quota; {
		case o.Mode != policy.Enforce:
		case o.Over && o.Reason != weir.OverLimit && o.Reason != weir.StoreError && o.Reason != weir.Duplicate:
			return nil, barred
		case !o.Rule.LimitsRate() || o.Cost == 0 || q.Limit == 0 || q.Limit == quota.Unlimited:
		default:
			st := p.newStake(o)
			if old := b.stakes[st.pool.ID]; old != nil {
				st.rate, st.most, st.guess = min(old.rate, st.limit), min(old.most, st.limit), old.guess
			}
			stakes[st.pool.ID] = st
			b.refill = max(b.refill, time.Duration(st.burst/st.limit*float64(time.Minute)))
			b.arrears.bound(st, late)
			found = max(found, b.standingWith(o, st, late))
		}
	}
	if found != sharing {
		return nil, found
	}
	return stakes, sharing
}

// standingWith reads a tally. Traffic that keeps to its share can fill that too: for
// as long as its reports are late, and until its next request is due.
func (b *bucket) standingWith(o *weir.Outcome, st *stake, late time.Duration) standing {
	tolerated := refresh
	if len(b.stakes) > 0 {
		tolerated = late + time.Duration(float64(time.Minute)/st.limit)
	}
	switch {
	case o.Wait <= tolerated:
		return sharing
	case o.Quota.Algorithm == quota.FixedWindow:
		return barred
	}
	return spent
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
