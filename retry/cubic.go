package retry

import "math"

// The constants of botocore's adaptive mode. In this file and pace.go, times are
// in seconds and rates in requests a second.
const (
	cubicScale = 0.4
	cubicBeta  = 0.7
	minRate    = 0.5
	smoothing  = 0.8
	meterStep  = 0.5
)

// calm is how long after the last refusal the send rate is lifted. Kept for ever,
// it would make every burst that follows a quiet spell start at minRate.
const calm = 60

// curve is CUBIC's: it climbs back to the rate that was refused, lingers there, then accelerates.
type curve struct{ peak, since, climb float64 }

func (c *curve) cut(now, rate float64) float64 {
	*c = curve{peak: rate, since: now, climb: math.Cbrt(rate * (1 - cubicBeta) / cubicScale)}
	return rate * cubicBeta
}

func (c *curve) at(now float64) float64 {
	x := now - c.since - c.climb
	return cubicScale*x*x*x + c.peak
}

// meter measures the rate of answers.
type meter struct{ rate, count, since float64 }

func (m *meter) record(now float64) float64 {
	m.count++
	if step := math.Floor(now/meterStep) * meterStep; step > m.since {
		*m = meter{rate: smoothing*m.count/(step-m.since) + (1-smoothing)*m.rate, since: step}
	}
	return m.rate
}

// bucket holds a second's worth of sends. Its time is in the future during a pause.
type bucket struct{ rate, tokens, time float64 }

func (b *bucket) refill(now float64) {
	if now > b.time {
		b.tokens += (now - b.time) * b.rate
		b.time = now
	}
	b.tokens = min(b.tokens, max(b.rate, 1))
}

func (b *bucket) setRate(now, rate float64) {
	b.refill(now)
	b.rate = max(rate, minRate)
	b.refill(now)
}

func (b *bucket) due() float64 { return b.time + max(1-b.tokens, 0)/b.rate }

func (b *bucket) take(now float64) {
	b.refill(now)
	b.tokens--
}

// cubic finds a send rate from refusals alone.
type cubic struct {
	on     bool
	curve  curve
	meter  meter
	bucket bucket
}

func newCubic() cubic { return cubic{bucket: bucket{rate: 1}} }

func (c *cubic) active(now float64) bool { return c.on && now-c.curve.since < calm }

// observe takes an answer, which cuts the rate if it is the first of a congestion event.
func (c *cubic) observe(now float64, cut bool) {
	measured := c.meter.record(now)
	rate := c.curve.at(now)
	if cut {
		refused := measured
		if c.active(now) {
			refused = min(measured, c.bucket.rate)
		}
		rate, c.on = c.curve.cut(now, refused), true
	}
	c.bucket.setRate(now, min(rate, 2*measured))
}
