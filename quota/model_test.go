package quota_test

import (
	"math/big"
	"math/rand/v2"
	"testing"
	"time"

	xrate "golang.org/x/time/rate"

	"github.com/weir/weir/quota"
)

// model is the slow, plain reading of each algorithm: it keeps every charge, and a bucket's level as a fraction.
type model struct {
	quota.Quota
	charges []*charge
	level   big.Rat
	drained quota.Time
}

type charge struct{ at, windowEnd, cost, receipt int64 }

func (m *model) sum(counts func(*charge) bool) (n int64) {
	for _, c := range m.charges {
		if counts(c) {
			n += c.cost
		}
	}
	return n
}

func (m *model) inWindow(end quota.Time) int64 {
	return m.sum(func(c *charge) bool { return c.windowEnd == end })
}

func (m *model) windowEnd(now quota.Time) quota.Time {
	period := m.Period.Microseconds()
	if m.Align == quota.Clock {
		return (now/period + 1) * period
	}
	if len(m.charges) > 0 {
		last := m.charges[len(m.charges)-1].windowEnd
		if now < last {
			return last
		}
		if m.Algorithm == quota.SlidingWindow && now < last+period && m.inWindow(last) > 0 {
			return last + period
		}
	}
	return now + period
}

func product(a, b, over int64) *big.Rat {
	return new(big.Rat).Mul(big.NewRat(a, 1), big.NewRat(b, over))
}

func floor(r *big.Rat) int64 { return new(big.Int).Div(r.Num(), r.Denom()).Int64() }

func (m *model) lower(by *big.Rat) {
	if m.level.Sub(&m.level, by).Sign() < 0 {
		m.level.SetInt64(0)
	}
}

func (m *model) used(now quota.Time) int64 {
	period, end := m.Period.Microseconds(), m.windowEnd(now)
	switch m.Algorithm {
	case quota.TokenBucket:
		m.lower(product(m.Limit, now-m.drained, period))
		m.drained = now
		return -floor(new(big.Rat).Neg(&m.level))
	case quota.SlidingWindow:
		return m.inWindow(end) + floor(product(m.inWindow(end-period), end-now, period))
	case quota.SlidingLog:
		return m.sum(func(c *charge) bool { return now-c.at < period })
	default:
		return m.inWindow(end)
	}
}

func (m *model) spend(now quota.Time, cost, receipt int64) {
	m.level.Add(&m.level, big.NewRat(cost, 1))
	m.charges = append(m.charges, &charge{now, m.windowEnd(now), cost, receipt})
}

func (m *model) refund(now quota.Time, c *charge, cost int64) {
	if m.Algorithm == quota.SlidingWindow && c.windowEnd+m.Period.Microseconds() == m.windowEnd(now) {
		m.charges = append(m.charges, &charge{windowEnd: m.windowEnd(now)}) // the next window stays where it is
	}
	c.cost -= cost
	if refill := product(m.Capacity(), m.Period.Microseconds(), m.Limit); big.NewRat(now-c.at, 1).Cmp(refill) < 0 {
		m.lower(big.NewRat(cost, 1))
	}
}

func TestAgreesWithModel(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rand.Rand, k *key) {
		m, now := &model{Quota: k.Quota}, t0
		for step := range 60 {
			now += k.someGap(r, now)
			used, cost := m.used(now), k.someCost(r)
			fits := used+max(cost, 1) <= k.Capacity()
			if got := k.Used(k.at(now, cost), now); got != used || k.fits(now, cost) != fits {
				t.Fatalf("%#v step %d: used %d, want %d; cost %d should fit: %t", k, step, got, used, cost, fits)
			}
			switch {
			case len(m.charges) > 0 && r.IntN(5) == 0:
				if c := m.charges[max(len(m.charges)-1-r.IntN(3), 0)]; c.cost > 0 {
					back := 1 + r.Int64N(c.cost)
					m.refund(now, c, back)
					k.refund(now, back, c.receipt)
				}
			case cost > 0 && (fits || used <= k.Capacity() && r.IntN(8) == 0):
				m.spend(now, cost, k.force(now, cost))
			}
		}
	})
}

func TestBucketAgreesWithXTimeRate(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 2))
		// Steps of 1/64 s keep the peer's floating point exact.
		k, now := &key{Quota: quota.Quota{Limit: 1 + r.Int64N(50), Period: time.Second}.WithBurst(1 + r.Int64N(20))}, t0
		peer := xrate.NewLimiter(xrate.Limit(k.Limit), int(k.Burst))
		for step := range 200 {
			now += r.Int64N(20) * second / 64
			cost := 1 + r.Int64N(k.Burst+1)
			got, want := k.take(now, cost), peer.AllowN(time.UnixMicro(now), int(cost))
			if tokens := int64(peer.TokensAt(time.UnixMicro(now))); got != want || k.remaining(now) != tokens {
				t.Fatalf("%#v step %d: %t with %d left, want %t with %d", k, step, got, k.remaining(now), want, tokens)
			}
		}
	}
}
