package rlqs

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	rlqsv3 "github.com/envoyproxy/go-control-plane/envoy/service/rate_limit_quota/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir"
)

// workers is how many of a proxy's buckets wait for the store at once.
const workers = 16

// proxy is the other end of a stream. The protocol gives it no identity beyond that.
type proxy struct {
	*Service
	name, domain string
	// held has the buckets by their ids' wire form; made counts all there have been.
	held map[string]*bucket
	made int
	// reported is when the last periodic report came, and interval how far apart those are.
	reported time.Time
	interval time.Duration
}

// read takes in a report, and answers for the buckets that are new, or whose demand has moved.
func (p *proxy) read(ctx context.Context, r *report) []*action {
	p.domain = cmp.Or(p.domain, r.Domain)
	var longest time.Duration
	for _, u := range r.BucketQuotaUsages {
		longest = max(longest, u.TimeElapsed.AsDuration())
	}
	if longest >= time.Second {
		p.reported, p.interval = r.at, min(longest, minIdle)
	}
	moved := map[*bucket]bool{}
	var unkept []*usage
	for _, u := range r.BucketQuotaUsages {
		p.allowed.Add(u.NumRequestsAllowed)
		p.denied.Add(u.NumRequestsDenied)
		id, _ := proto.MarshalOptions{Deterministic: true}.Marshal(u.BucketId) // It has just been decoded.
		switch b := p.held[string(id)]; {
		case b != nil:
			if b.arrears.add(u, r.at, p.interval); b.demand.add(u, r.at) {
				moved[b] = true
			}
		case len(u.BucketId.GetBucket()) == 0:
			p.refused.Add(1)
		case len(id) > maxIDBytes || len(p.held) >= maxStreamBuckets || p.buckets.Load() >= maxBuckets:
			p.refused.Add(1)
			unkept = append(unkept, u)
		default:
			p.made++
			p.buckets.Add(1)
			b = newBucket(u.BucketId, p.domain, p.name+"/"+strconv.Itoa(p.made))
			b.wire, b.demand = string(id), newDemand(u, r.at)
			b.arrears.add(u, r.at, p.interval)
			p.held[b.wire], moved[b] = b, true
		}
	}
	actions := make([]*action, len(unkept))
	each(unkept, func(i int, u *usage) { actions[i] = p.answerOnce(ctx, u) })
	return append(actions, p.assign(ctx, slices.Collect(maps.Keys(moved)))...)
}

// answerOnce limits a bucket that there is no room to keep. Left unanswered, it would have no limit.
func (p *proxy) answerOnce(ctx context.Context, u *usage) *action {
	if requests(u) == 0 {
		return abandon(u.BucketId)
	}
	b := newBucket(u.BucketId, p.domain, "")
	stakes, standing := p.judge(ctx, b)
	for _, st := range stakes {
		st.rate /= float64(p.nodesSharing(st))
	}
	b.arrears.add(u, time.Now(), 0)
	p.charge(ctx, b, b.arrears.take(b.arrears.until))
	return assignment(b.id, b.strategy(slices.Collect(maps.Values(stakes)), standing))
}

func (p *proxy) due() (due []*bucket) {
	now := time.Now()
	for _, b := range p.held {
		if !now.Before(b.next) {
			due = append(due, b)
		}
	}
	return due
}

// chargeDue charges each bucket's arrears as far as they are due.
func (p *proxy) chargeDue(ctx context.Context) {
	var owing []*bucket
	var amounts []int64
	now := time.Now()
	for _, b := range p.held {
		if n := b.arrears.take(now); n > 0 {
			owing, amounts = append(owing, b), append(amounts, n)
		}
	}
	each(owing, func(i int, b *bucket) { p.charge(ctx, b, amounts[i]) })
}

func (p *proxy) charge(ctx context.Context, b *bucket, n int64) {
	_ = p.engine.Charge(ctx, weir.Request{Attributes: b.attributes}, n) // An invalid bucket is barred, and has no tally.
}

// assign gives each bucket its strategy, or abandons it.
func (p *proxy) assign(ctx context.Context, buckets []*bucket) []*action {
	actions := make([]*action, len(buckets))
	each(buckets, func(i int, b *bucket) {
		// A bucket that comes back starts full, so it must have had the time to fill.
		if b.demand.idle() >= max(minIdle, b.refill) {
			p.charge(ctx, b, b.arrears.take(b.arrears.until))
			p.release(ctx, b.client, b.stakes)
			actions[i] = abandon(b.id)
		} else {
			actions[i] = assignment(b.id, p.share(ctx, b))
		}
	})
	for i, a := range actions {
		if a.GetAbandonAction() != nil {
			delete(p.held, buckets[i].wire)
			p.buckets.Add(-1)
			p.abandoned.Add(1)
		}
	}
	return actions
}

// leave keeps the shares booked until the Envoy's next report is due. It goes on
// using them till then, and at that moment subscribes anew, here or on another node.
func (p *proxy) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, refresh)
	defer cancel()
	back := p.reported.Add(min(p.interval, lease))
	each(slices.Collect(maps.Values(p.held)), func(_ int, b *bucket) {
		if ctx.Err() != nil {
			return
		}
		p.charge(ctx, b, b.arrears.take(b.arrears.until))
		for _, st := range b.stakes {
			p.shorten(ctx, st, time.Until(back))
		}
	})
	p.buckets.Add(-int64(len(p.held)))
}

func each[T any](buckets []T, do func(int, T)) {
	var group sync.WaitGroup
	for first := range min(workers, len(buckets)) {
		group.Go(func() {
			for i := first; i < len(buckets); i += workers {
				do(i, buckets[i])
			}
		})
	}
	group.Wait()
}

func abandon(id *rlqsv3.BucketId) *action {
	return &action{BucketId: id, BucketAction: &rlqsv3.RateLimitQuotaResponse_BucketAction_AbandonAction_{
		AbandonAction: &rlqsv3.RateLimitQuotaResponse_BucketAction_AbandonAction{},
	}}
}

func assignment(id *rlqsv3.BucketId, strategy *typev3.RateLimitStrategy) *action {
	return &action{BucketId: id, BucketAction: &rlqsv3.RateLimitQuotaResponse_BucketAction_QuotaAssignmentAction_{
		QuotaAssignmentAction: &rlqsv3.RateLimitQuotaResponse_BucketAction_QuotaAssignmentAction{
			AssignmentTimeToLive: durationpb.New(lease), RateLimitStrategy: strategy,
		},
	}}
}
