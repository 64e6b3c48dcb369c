package seats

import (
	"math"
	"time"
)

const (
	// A block has enough samples for its latency to have this relative error.
	blockError      = 0.1
	minBlock        = 32
	minBlockSeconds = 0.01
	// A block of scarce work ends after slowBlockSeconds if it has minSlowBlock samples.
	slowBlockSeconds = 10
	minSlowBlock     = 8
	// maxOutlier, times the usual latency, is as much as one long stream counts for.
	maxOutlier = 100
	maxSpread  = 50
)

// block sums up a run of samples. Its length follows the work: the more that
// latencies vary, the more samples it takes to tell a change from chance.
type block struct {
	// samples counts successes. Done and failed count seats that ended in Success and in Overload.
	// Busy and roots sum the former's latencies, in seconds, and their square roots.
	samples, done, failed float64
	busy, roots           float64
	// abandoned is the part of done whose callers left. It shows latency, but is no throughput.
	abandoned float64
	seconds   float64
	demand
}

func (b *block) add(other block) {
	b.done, b.failed, b.abandoned = b.done+other.done, b.failed+other.failed, b.abandoned+other.abandoned
	b.busy, b.roots, b.seconds = b.busy+other.busy, b.roots+other.roots, b.seconds+other.seconds
}

func (b *block) throughput() float64 { return max(b.done-b.abandoned, 1) / b.seconds }
func (b *block) failures() float64   { return b.failed / (b.done + b.failed) }

func (b *block) occupancy() float64 { return b.busy / b.seconds }

// hopeless says that callers' patience, not the server, is what bounds the latency.
func (b *block) hopeless() bool { return 2*b.abandoned > b.done }

// latency is a mean of square roots, which sees queuing sooner than a plain mean, and a long tail less.
func (b *block) latency() float64 {
	root := b.roots / b.done
	return root * root
}

// cost is latency, raised steeply by overload, which may be quick.
func (b *block) cost() float64 { return b.latency() / math.Pow(1-b.failures(), 4) }

// spread is the squared relative error of a cost from one sample.
func (b *block) spread() float64 {
	return min(4*(b.busy*b.done/(b.roots*b.roots)-1), maxSpread)
}

// pressed says that the limit is what holds the work back, and swamped that it does so all the time.
func (b *block) pressed() bool { return 20*b.delayed > b.arrived || b.refused > 0 }
func (b *block) swamped() bool { return 4*b.delayed >= 3*b.arrived || 20*b.refused > b.arrived }

// meter cuts samples into blocks.
type meter struct {
	open block
	// began is when the open block did, and before the demand until then.
	began  time.Duration
	before demand
	// skip is the seats that have to end before the open block begins.
	skip int
	// These are as in recent blocks.
	spread, latency float64
}

// take adds s, and returns the block that s completes, if it does.
func (m *meter) take(s sample) (block, bool) {
	if m.skip > 0 {
		m.skip -= s.width
		m.began, m.before = s.now, s.demand
		return block{}, false
	}
	b, seats := &m.open, float64(s.width)
	if s.outcome == Overload {
		b.failed += seats
	} else {
		took := float64(max(s.took, 1)) / 1e9
		if m.latency > 0 {
			took = min(took, maxOutlier*m.latency)
		}
		if s.outcome == Abandoned {
			b.abandoned += seats
		}
		b.samples, b.done, b.busy, b.roots = b.samples+1, b.done+seats, b.busy+seats*took, b.roots+seats*math.Sqrt(took)
	}
	if b.seconds = float64(s.now-m.began) / 1e9; !m.enough() {
		return block{}, false
	}
	if b.done > 0 {
		m.spread, m.latency = m.spread+(b.spread()-m.spread)/4, b.latency()
	}
	whole := *b
	whole.demand = demand{s.demand.arrived - m.before.arrived, s.demand.delayed - m.before.delayed, s.demand.refused - m.before.refused}
	m.open, m.began, m.before = block{}, s.now, s.demand
	return whole, true
}

func (m *meter) enough() bool {
	b := &m.open
	switch {
	case b.failed >= minBlock+b.done && b.seconds >= max(1, 4*m.latency):
		return true
	case b.samples < minSlowBlock || b.seconds < minBlockSeconds:
		return false
	case b.seconds*b.done < 2*b.busy: // Work that ends together would make a shorter block look faster than it is.
		return false
	case b.seconds >= slowBlockSeconds:
		return true
	}
	return b.samples >= max(minBlock, m.spread/(blockError*blockError)) && b.samples >= b.spread()/(blockError*blockError)
}
