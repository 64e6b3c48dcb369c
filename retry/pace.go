package retry

import "math"

const (
	// firstCrowd scales the first estimate. Below 1, the allowance is spent early
	// and little of it is left to expire.
	firstCrowd = 0.3
	// crowdCut is what each congestion event multiplies the estimate by.
	crowdCut = 1.6
	// relax is the seconds it takes to undo a cut when resets are a second apart.
	// It grows as their square root, so that a long reset does not keep a bad estimate.
	relax = 9
	// minCrowd is the estimate below which pacing ends.
	minCrowd = 1.0 / 1024
)

// pace spaces requests by the allowance that a server reports.
//
// A lone caller could spread what remains over the time to the reset. The headers
// do not say how many others are spending it too, so that gap is multiplied by an
// estimate of the crowd, which rises whenever the allowance runs out and then
// falls, ever faster. Busier callers see it run out more often, which evens the shares.
type pace struct {
	crowd float64 // as of the last cut; 0 while not pacing
	age   float64 // since the last cut, in units of relax
	gap   float64 // between sends

	size  float64 // the largest allowance seen lately
	spent float64 // by this caller, over about one reset
	time  float64 // of the last report
}

func (p *pace) estimate() float64 { return p.crowd * math.Pow(crowdCut, -p.age*p.age) }

// observe takes a report, which is a cut if it is the first of a congestion event.
func (p *pace) observe(now float64, a Allowance, cut bool, o *Options) {
	remaining, reset := float64(a.Remaining), max(a.Reset.Seconds(), 1)
	elapsed := now - p.time
	p.time = now
	p.size = max(remaining+1, 0.99*p.size)
	p.spent = 1 + p.spent*math.Exp(-elapsed/reset)
	p.age += elapsed / (relax * math.Sqrt(reset))

	switch crowd := p.estimate(); {
	case cut && crowd < minCrowd:
		p.crowd, p.age = firstCrowd*p.size/p.spent, 0
	case cut:
		p.crowd, p.age = crowdCut*crowd, 0
	case crowd < minCrowd:
		p.crowd, p.gap = 0, 0
		return
	}
	// No share is so small that it is worth waiting past the reset and a turn after it.
	// Rounded up to whole seconds, a reset is half a second late on average.
	gap := min(p.estimate()*reset/(remaining+1), reset-0.5+p.round(reset))
	p.gap = min(gap*o.jitter(), o.MaxWait.Seconds())
}

// round is about how long the server takes to admit each of the crowd once.
func (p *pace) round(reset float64) float64 {
	if p.crowd == 0 {
		return 0
	}
	return p.estimate() * reset / p.size
}
