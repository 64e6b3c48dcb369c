package seats

import (
	"cmp"
	"math"
)

const (
	// A trend, or one block's error, beyond these is a change and not chance.
	trendLimit, errorLimit = 0.2, 0.45
	// probeBlocks measure the unloaded latency, once in so many blocks.
	probeBlocks              = 4
	minInterval, maxInterval = 48, 1024
	// A greater share of overload than this means that the server is turning work away.
	someFailures = 0.05
)

// knee steers latency to headroom times the unloaded latency. Below the
// knee, seats add throughput; above it they add only latency.
//
// Limits drift when they take a loaded latency for the unloaded one. Under load,
// knee believes a latency only after an experiment: it halves the total until
// throughput falls, which shows that nothing was queuing. It does so rarely while
// results agree, and at once when latency does not answer to the total.
type knee struct {
	bounded
	meter
	// base is the unloaded latency. It is 0 at first, while the total doubles in search of the knee.
	base float64
	// last is the previous block of that search.
	last block
	// trend averages the recent errors, and rate the throughput.
	trend, rate float64
	// slow counts the blocks in a row that were too slow. Anchor is the total before them, and worst their highest cost.
	slow          int
	anchor, worst float64
	// edge, unless it is 0, is the total at which the server last turned work away.
	edge float64
	// resume is the total to go back to when, after nothing but overload, work succeeds again.
	resume float64
	// due counts down the blocks until the next probe, and checked is the total when it was set.
	due, interval int
	checked       float64
	postponed     bool
	probe         *probe
}

// probe is an experiment under way.
type probe struct {
	sum    block
	blocks int
	// doubt says that it began because latency stayed high.
	doubt bool
}

func newKnee(b bounded) estimator {
	// The first work to end is the quickest, so it is left out.
	return &knee{bounded: b, meter: meter{skip: minBlock, spread: 1}, interval: minInterval}
}

// headroom is the latency to hold, as a multiple of the unloaded one. By Little's
// law, the total is then no more than that multiple of the knee. Even work needs
// less margin for error, and has no tail for the wait to hide in.
func (k *knee) headroom() float64 { return 1.3 + 0.25*min(2*k.spread, 1) }

func (k *knee) observe(s sample) int {
	if b, ok := k.take(s); ok {
		before := k.limit
		switch {
		case b.done == 0:
			k.probe, k.resume = nil, max(k.resume, k.limit)
			k.set(min(k.limit, float64(2*s.inFlight)) / 2)
		case k.resume > 0:
			k.set(k.resume)
			k.resume, k.edge = 0, 0
		case k.probe != nil:
			k.experiment(b)
		case b.hopeless() && b.pressed():
			k.base = cmp.Or(k.base, b.cost())
			k.beginProbe(b.throughput(), false)
		case k.base == 0:
			k.search(b)
		case b.pressed():
			k.steer(b)
		default:
			k.rest(b)
		}
		if math.Abs(math.Log(k.limit/before)) > 0.15 {
			k.skip = min(int(max(k.limit, before)), 2*s.inFlight) // The work in flight began under the old total.
		}
	}
	return int(math.Round(k.limit))
}

// search doubles the total for as long as that is needed and adds throughput.
func (k *knee) search(b block) {
	last := k.last
	switch k.last = b; {
	case !b.pressed():
		k.base = b.latency()
	case k.limit < k.hi && (last.done == 0 || b.cost() < 1.5*last.cost()):
		k.set(2 * k.limit)
	default:
		if k.base = b.cost(); last.done > 0 {
			k.base = min(k.base, last.cost())
			k.set(k.limit / 2)
		}
		k.beginProbe(b.throughput(), false)
	}
}

// rest learns from a block in which the limit held little back.
func (k *knee) rest(b block) {
	k.trend, k.rate, k.slow = 0, b.throughput(), 0
	if b.failures() > someFailures && b.cost() > k.headroom()*k.base {
		// The server is doing the refusing, which it does with no regard to levels or flows.
		k.set(min(k.limit, b.occupancy()+1))
		k.edge = k.limit
	} else if b.delayed == 0 {
		// The work may be queuing further on, so overload will have to check this.
		k.base += (b.cost() - k.base) / 16
		k.due = min(k.due, minInterval/4)
	} else if b.cost() < k.headroom()*k.base {
		k.set(k.limit * 1.1)
	}
}

func (k *knee) steer(b block) {
	err := math.Log(k.headroom() * k.base / b.cost())
	k.trend += 0.4 * (err - k.trend)
	k.rate += (b.throughput() - k.rate) / 4
	k.due--
	if k.slow == 0 {
		k.anchor, k.worst = k.limit, 0
	}
	k.worst = max(k.worst, b.cost())
	// Latency that has fallen nearly as far as the total was queuing, so a small error that remains needs no experiment.
	helped := b.cost()/k.worst < math.Pow(k.limit/k.anchor, 0.75)
	if k.slow++; err >= 0 {
		k.slow = 0
	}
	if math.Abs(math.Log(k.limit/k.checked)) > 0.35 {
		// A change in the work itself looks the same as one in capacity.
		// The probe waits for the change to settle, but only once, or a slow drift would put it off for ever.
		if !k.postponed {
			k.due = max(k.due, minInterval/2)
		}
		k.checked, k.due, k.postponed = k.limit, min(k.due, minInterval), true
	}
	factor := math.Exp(err / 8)
	switch {
	case k.slow >= 2 && k.limit < 0.8*k.anchor && (err < -trendLimit && k.slow >= 3 || err < -errorLimit || k.slow >= 8 && !helped):
		// Cuts have not helped.
		k.beginProbe(b.throughput(), true)
		return
	case err < -errorLimit || math.Abs(k.trend) > trendLimit:
		factor, k.trend, k.rate = min(max(math.Exp(0.75*err), 0.5), 1.5), k.trend/2, b.throughput()
	case k.due <= 0 && b.swamped():
		k.beginProbe(k.rate, false)
		return
	}
	if factor < 1 && b.failures() > someFailures {
		// A server that turns work away has an edge, not a knee, so a small step back is enough.
		factor, k.edge, k.trend = max(factor, min(0.93, b.occupancy()/k.limit)), k.limit, 0
	}
	k.move(k.limit * factor)
}

// move sets the total, but creeps past an edge.
func (k *knee) move(to float64) {
	if k.edge > 0 {
		to = min(to, max(0.9*k.edge, 1.015*k.limit))
	}
	if k.set(to); k.limit > 1.25*k.edge {
		k.edge = 0
	}
}

func (k *knee) beginProbe(rate float64, doubt bool) {
	k.probe, k.rate, k.postponed = &probe{doubt: doubt}, rate, false
	k.set(k.limit / 2)
}

func (k *knee) experiment(b block) {
	p := k.probe
	p.sum.add(b)
	p.blocks++
	cost, kept := p.sum.cost(), p.sum.throughput()/k.rate
	// To confirm an earlier result takes fewer samples than to find a new one.
	confirmed := p.blocks >= probeBlocks/2 && !p.doubt && k.checked > 0 && math.Abs(math.Log(cost/k.base)) < blockError
	switch {
	case b.hopeless() && k.limit > k.lo:
		k.beginProbe(b.throughput(), false)
	case p.doubt && p.blocks == 1 && cost < 1.1*k.headroom()*k.base && (kept > 0.6 || cost < 1.2*k.base):
		// There is less capacity, and the work is no slower. Had the cut halved throughput, all of this latency would be the work's own.
		k.move(k.limit * min(math.Pow(k.headroom()*k.base/cost, 0.75), 2))
		k.probe, k.trend, k.slow = nil, 0, 0
	case k.limit > k.lo && kept > 0.8+0.15/float64(p.blocks*p.blocks):
		k.beginProbe(max(k.rate, (k.rate+p.sum.throughput())/2), p.doubt)
	case p.blocks == probeBlocks, confirmed, p.doubt && kept < 0.6 && cost > k.headroom()*k.base:
		if math.Abs(math.Log(cost/k.base)) < 0.15 {
			k.base, k.interval = k.base+(cost-k.base)/3, min(4*k.interval, maxInterval)
		} else {
			k.base, k.interval = cost, minInterval
		}
		k.move(math.Round(k.limit) * (1 + k.headroom()) / 2 / min(max(kept, 0.4), 1))
		k.probe, k.trend, k.slow, k.due, k.checked = nil, 0, 0, k.interval, k.limit
	}
}
