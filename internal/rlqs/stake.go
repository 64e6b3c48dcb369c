package rlqs

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/allocate"
	"github.com/weir/weir/policy"
)

// headroom is what a bucket asks for, over what it has been seen to need.
const headroom = 1.05

// stake is a bucket's part in one limit. Its numbers are requests, and requests a minute.
type stake struct {
	pool    allocate.Pool
	request allocate.Request
	cost    float64
	posture policy.OnStoreError
	perNode bool
	// limit and burst are the whole rule's. The bucket has rate of it, and could have most.
	limit, burst, rate, most float64
	// guess stands in for the demand until that is known.
	guess float64
}

// newStake has the whole limit, until it is first leased.
func (s *Service) newStake(o *weir.Outcome) *stake {
	q, cost, secret := o.Quota, float64(o.Cost), s.fleet.Secret()
	id := hmac.New(sha256.New, secret[:])
	_, _ = fmt.Fprintf(id, "quota service %q %q %q %s", o.Rule.ID, o.Unit, q.Identity(), o.KeyBytes())
	perMinute := float64(q.Limit) * float64(time.Minute) / float64(q.Period)
	_, period, _ := strings.Cut(q.String(), "/")
	st := &stake{
		cost: cost, posture: o.Rule.OnStoreError, perNode: o.Rule.Counting == policy.PerNode,
		limit: perMinute / cost, burst: float64(q.Capacity()) / cost,
	}
	st.rate, st.most = st.limit, st.limit
	st.pool = allocate.Pool{
		Kind: allocate.Rule, ID: hex.EncodeToString(id.Sum(nil)[:16]), Name: o.Rule.Name + "/" + period, Key: o.Key(),
		Capacity: allocate.Of(perMinute), Lease: lease, Refresh: refresh,
	}
	return st
}

// lease refreshes one stake. If the store is away it reports false, and the
// stake is a share of this node's part of the limit.
func (s *Service) lease(ctx context.Context, b *bucket, st *stake) bool {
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
	if !st.perNode {
		if l, err := s.fleet.Allocator.Lease(ctx, st.pool, st.request); err == nil {
			st.take(b, l)
			return true
		}
	}
	part := st.pool
	part.Capacity /= allocate.Amount(s.nodesSharing(st))
	if l, err := s.local.Lease(ctx, part, st.request); err == nil {
		st.take(b, l)
	} else { // This node is full too.
		st.rate = min(st.rate, part.Capacity.Units()/st.cost)
	}
	return st.perNode
}

func (s *Service) nodesSharing(st *stake) int {
	if st.perNode {
		return 1
	}
	return max(s.fleet.Nodes(), 1)
}

func (st *stake) take(b *bucket, l allocate.Lease) {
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
}

func (s *Service) release(ctx context.Context, client string, stakes map[string]*stake) {
	for _, st := range stakes {
		// Failing these, the leases lapse.
		if _ = s.local.Release(ctx, st.pool, client); !st.perNode {
			_ = s.fleet.Allocator.Release(ctx, st.pool, client)
		}
	}
}

// shorten makes st's lease end after so long.
func (s *Service) shorten(ctx context.Context, st *stake, left time.Duration) {
	allocator := s.fleet.Allocator
	if st.perNode {
		allocator = s.local
	}
	st.pool.Lease = max(left.Truncate(time.Millisecond), time.Millisecond)
	_, _ = allocator.Lease(ctx, st.pool, st.request) // Failing that, the longer lease lapses.
}
