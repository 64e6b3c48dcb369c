package seats

import (
	"math"
	"math/rand/v2"
	"time"
)

// estimator finds the total. The limiter's lock is held for it.
type estimator interface {
	observe(sample) (total int)
}

// sample is work that has ended, and is not Ignored.
type sample struct {
	now, took       time.Duration
	width, inFlight int
	outcome         Outcome
	demand          demand
}

// demand counts the requests so far, those that could not start at once, and those that never did.
type demand struct{ arrived, delayed, refused uint64 }

// bounded is a limit and its range.
type bounded struct{ limit, lo, hi float64 }

func (b *bounded) set(limit float64) { b.limit = min(max(limit, b.lo), b.hi) }
func (b *bounded) total() int        { return int(b.limit) }

// The three estimators below follow Netflix's concurrency-limits with its default settings.

type aimd struct{ bounded }

func newAIMD(b bounded) estimator { return &aimd{b} }

func (a *aimd) observe(s sample) int {
	if s.outcome != Success || s.took > 5*time.Second {
		a.set(math.Floor(0.9 * a.limit))
	} else if 2*s.inFlight >= a.total() {
		a.set(a.limit + 1)
	}
	return a.total()
}

type vegas struct {
	bounded
	base time.Duration
	// The base is replaced after jitter times 30 times the limit of samples.
	samples, jitter float64
	random          *rand.Rand
}

func newVegas(b bounded) estimator {
	v := &vegas{bounded: b, random: rand.New(rand.NewPCG(1, 1))}
	v.rebase(0)
	return v
}

func (v *vegas) rebase(base time.Duration) {
	v.base, v.samples, v.jitter = base, 0, 0.5+v.random.Float64()/2
}

func (v *vegas) observe(s sample) int {
	if v.samples++; v.samples >= v.jitter*30*v.limit {
		v.rebase(s.took)
		return v.total()
	}
	if v.base == 0 || s.took < v.base {
		v.base = s.took
		return v.total()
	}
	step := max(1, math.Floor(math.Log10(math.Floor(v.limit))))
	switch queued := math.Ceil(v.limit * (1 - float64(v.base)/float64(s.took))); {
	case s.outcome != Success:
		v.set(v.limit - step)
	case float64(2*s.inFlight) < v.limit:
	case queued <= step:
		v.set(v.limit + 6*step)
	case queued < 3*step:
		v.set(v.limit + step)
	case queued > 6*step:
		v.set(v.limit - step)
	}
	return v.total()
}

type gradient2 struct {
	bounded
	long, samples float64
}

func newGradient2(b bounded) estimator { return &gradient2{bounded: b} }

func (g *gradient2) observe(s sample) int {
	took, weight := float64(max(s.took, 1)), 2.0/601
	if g.samples < 10 {
		g.samples++
		weight = 1 / g.samples
	}
	g.long += weight * (took - g.long)
	ratio := g.long / took
	if ratio > 2 {
		g.long *= 0.95
	}
	if float64(s.inFlight) >= g.limit/2 {
		gradient := min(max(1.5*ratio, 0.5), 1)
		g.set(0.8*g.limit + 0.2*(g.limit*gradient+4))
	}
	return g.total()
}
