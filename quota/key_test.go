package quota_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir/quota"
)

// Spans of quota.Time.
const (
	ms     = 1000
	second = 1000 * ms
	minute = 60 * second
)

// t0 lies on a whole hour.
var t0 = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()

func span(us int64) time.Duration { return time.Duration(us) * time.Microsecond }

func limit(text string, algorithm quota.Algorithm, align quota.Align) quota.Quota {
	q := quota.MustParse(text)
	q.Algorithm, q.Align = algorithm, align
	return q
}

// key keeps one tally the way a store does.
type key struct {
	quota.Quota
	state quota.State
	log   quota.Log
}

func (k *key) at(now quota.Time, cost int64) quota.State {
	if k.Algorithm == quota.SlidingLog {
		return k.View(&k.log, now, cost)
	}
	return k.Advance(k.state, now)
}

func (k *key) remaining(now quota.Time) int64 { return k.Remaining(k.at(now, 0), now) }

func (k *key) fits(now quota.Time, cost int64) bool { return k.Fits(k.at(now, cost), now, cost) }

func (k *key) wait(now quota.Time, cost int64) time.Duration {
	return k.Wait(k.at(now, cost), now, cost)
}

func (k *key) take(now quota.Time, cost int64) bool {
	fits := k.fits(now, cost)
	if fits && cost > 0 {
		k.force(now, cost)
	}
	return fits
}

func (k *key) force(now quota.Time, cost int64) (receipt quota.Time) {
	if k.Algorithm == quota.SlidingLog {
		k.Record(&k.log, now, now, cost)
	} else {
		k.state = k.at(now, cost).Spend(cost)
	}
	return k.at(now, cost).Time
}

func (k *key) refund(now quota.Time, cost int64, receipt quota.Time) {
	if k.Algorithm == quota.SlidingLog {
		k.log.Refund(cost, receipt)
	} else if s := k.at(now, cost); k.Used(s, now) > 0 || now < k.state.Time || s.Part > 0 {
		k.state = k.Refund(s, now, cost, receipt)
	}
}

// eachKind runs check on seeded keys of every way of counting, from tiny quotas to the largest.
func eachKind(t *testing.T, check func(t *testing.T, r *rand.Rand, k *key)) {
	for _, kind := range []quota.Quota{
		{Algorithm: quota.FixedWindow},
		{Algorithm: quota.FixedWindow, Align: quota.Clock},
		{Algorithm: quota.TokenBucket},
		{Algorithm: quota.SlidingWindow},
		{Algorithm: quota.SlidingWindow, Align: quota.Clock},
		{Algorithm: quota.SlidingLog},
	} {
		t.Run(kind.Algorithm.String()+"/"+kind.Align.String(), func(t *testing.T) {
			for seed := range uint64(200) {
				r := rand.New(rand.NewPCG(seed, 1))
				check(t, r, &key{Quota: draw(r, kind)})
			}
		})
	}
}

func draw(r *rand.Rand, q quota.Quota) quota.Quota {
	for {
		most := pick(r, 3, 20, quota.MaxLogLimit, 1e9, quota.MaxAmount)
		q.Limit = 1 + r.Int64N(most)
		q.Period = span(ms + r.Int64N(pick(r, 1, second, 60*minute, quota.MaxPeriod.Microseconds()/10)))
		if q.Algorithm == quota.TokenBucket {
			q.Burst = pick(r, 0, 1+r.Int64N(most))
		}
		if q.Validate() == nil {
			return q
		}
	}
}

func pick(r *rand.Rand, from ...int64) int64 { return from[r.IntN(len(from))] }

func (k *key) someCost(r *rand.Rand) int64 {
	most := k.Capacity()
	return min(pick(r, 0, 1, 1, 1+r.Int64N(most/4+1), 1+r.Int64N(most), most, most+1), quota.MaxAmount)
}

// someGap favours the instants at which an answer changes.
func (k *key) someGap(r *rand.Rand, now quota.Time) int64 {
	period := k.Period.Microseconds()
	edge := min(k.wait(now, 1+r.Int64N(k.Capacity())).Microseconds(), 2*period)
	return pick(r, 0, 0, 1, r.Int64N(period/10), r.Int64N(period/10), r.Int64N(2*period), period, edge, max(edge-1, 0))
}

// wander makes random charges and calls visit after each.
func (k *key) wander(r *rand.Rand, visit func(now quota.Time)) {
	now := t0
	for range 60 {
		now += k.someGap(r, now)
		if cost := k.someCost(r); !k.take(now, cost) && cost > 0 && r.IntN(8) == 0 {
			k.force(now, cost)
		}
		visit(now)
	}
}
