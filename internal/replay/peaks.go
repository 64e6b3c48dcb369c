package replay

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/virtual"
	"github.com/weir/weir/quota"
)

// The rules of a policy share sampleBudget keys, within these bounds for each limit.
const (
	sampleBudget = 2_000_000
	minSample    = 10_000
	maxSample    = 200_000
)

// z95 is how many standard deviations hold 95% of a normal distribution.
const z95 = 1.96

// peaks follows what each key would have used of one limit if nothing had been
// refused. A key is spared by any limit at or above its peak, and by no lower one.
//
// When the keys are too many it follows those whose hash is small. A key is then
// in or out whatever its traffic, and those that are in have been followed from the start.
type peaks struct {
	quota quota.Quota
	size  int
	// The sample is 1 in 1<<shift keys.
	shift uint
	index map[uint64]int32
	keys  []peak
	// logs holds the hits that still count in a sliding log, or are in flight. It is swept when it outgrows sweepAt.
	logs    map[uint64][]hit
	sweepAt int
}

type peak struct {
	hash  uint64
	state quota.State
	most  int64
	hurt  bool
}

type hit struct {
	until quota.Time
	cost  int64
}

func newPeaks(q quota.Quota, size int) *peaks {
	return &peaks{quota: q, size: size, index: map[uint64]int32{}, logs: map[uint64][]hit{}}
}

func (p *peaks) follows(hash uint64) bool { return hash <= math.MaxUint64>>p.shift }

func (p *peaks) add(hash uint64, now quota.Time, o *weir.Outcome, end *virtual.End) {
	if !p.follows(hash) {
		return
	}
	i, known := p.index[hash]
	if !known {
		i = int32(len(p.keys))
		p.index[hash], p.keys = i, append(p.keys, peak{hash: hash})
	}
	k, r, spent := &p.keys[i], o.Rule, o.Cost
	if len(r.CountOn) > 0 && !r.CountOn.Has(end.Status) {
		spent = 0
	}
	var used int64
	switch p.quota.Algorithm {
	case quota.Leases:
		used = p.logHit(k, now, hit{now + min(end.Takes, virtual.MaxTakes).Microseconds(), 1})
	case quota.SlidingLog:
		used = p.logHit(k, now, hit{now + p.quota.Period.Microseconds(), spent})
	default:
		state := p.quota.Advance(k.state, now)
		if used = p.quota.Used(state, now); o.Cost > 0 {
			k.state = state.Spend(spent)
		}
	}
	k.most, k.hurt = max(k.most, used+max(o.Cost, 1)), k.hurt || o.Over
	if r.ClearOn.Has(end.Status) {
		k.state = quota.State{}
		delete(p.logs, hash)
	}
	if len(p.keys) > p.size {
		p.halve()
	}
}

// logHit returns what the key was using before this hit.
func (p *peaks) logHit(k *peak, now quota.Time, h hit) (used int64) {
	if len(p.logs) > p.sweepAt {
		maps.DeleteFunc(p.logs, func(hash uint64, log []hit) bool { return log[len(log)-1].until <= now || !p.follows(hash) })
		p.sweepAt = 2*len(p.logs) + minSample
	}
	log := p.logs[k.hash]
	for ; len(log) > 0 && log[0].until <= now; log = log[1:] {
		k.state.Used -= log[0].cost
	}
	if len(log) == 0 {
		k.state.Used = 0
	}
	used, k.state = k.state.Used, k.state.Spend(h.cost)
	h.cost = k.state.Used - used // less, where the count saturates
	if i, found := slices.BinarySearchFunc(log, h, func(a, b hit) int { return cmp.Compare(a.until, b.until) }); found {
		log[i].cost += h.cost
	} else {
		log = slices.Insert(log, i, h)
	}
	p.logs[k.hash] = log
	return used
}

func (p *peaks) halve() {
	p.shift++
	p.keys = slices.DeleteFunc(p.keys, func(k peak) bool { return !p.follows(k.hash) })
	clear(p.index)
	for i, k := range p.keys {
		p.index[k.hash] = int32(i)
	}
}

// Peaks is how the keys' peak offered traffic, refused requests included, lies against one limit.
type Peaks struct {
	Limit     string `json:"limit"`
	Algorithm string `json:"algorithm"`
	// Capacity is what a peak is held against: the limit, or a token bucket's burst.
	Capacity int64 `json:"capacity"`
	// Sampled is how many keys were followed. If that is all of them, every figure is exact.
	Sampled int `json:"sampled"`
	// Keys counts those that met the limit, and KeysOver those that it found over.
	Keys     Estimate `json:"keys"`
	KeysOver Estimate `json:"keys_over"`
	// These are the least capacities that would have refused nothing of 50%, 99% and 99.9% of the keys.
	Median   Estimate `json:"median"`
	Spare99  Estimate `json:"spares_99"`
	Spare999 Estimate `json:"spares_99_9"`
	// Highest is the peak of the busiest key that was followed.
	Highest   int64 `json:"highest"`
	Histogram []Bin `json:"histogram"`
}

// Estimate is a figure and its 95% confidence interval, which is the figure alone if it is exact.
type Estimate struct {
	Value int64 `json:"value"`
	Low   int64 `json:"low"`
	High  int64 `json:"high"`
}

// Bin counts the followed keys whose peak is From to To, inclusive.
type Bin struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
	Keys int   `json:"keys"`
}

// binEdges are in hundredths of the capacity.
var binEdges = []float64{1, 2, 5, 10, 25, 50, 75, 100, 150, 200, 500, 1000}

func (p *peaks) summary() Peaks {
	s := Peaks{Limit: p.quota.Describe(), Algorithm: p.quota.Algorithm.String(), Capacity: p.quota.Capacity(), Sampled: len(p.keys)}
	sorted, hurt := make([]int64, len(p.keys)), 0
	for i, k := range p.keys {
		if sorted[i] = k.most; k.hurt {
			hurt++
		}
	}
	if slices.Sort(sorted); len(sorted) == 0 {
		return s
	}
	s.Keys, s.KeysOver, s.Highest = p.scale(len(sorted)), p.scale(hurt), sorted[len(sorted)-1]
	s.Median, s.Spare99, s.Spare999 = p.quantile(sorted, 500), p.quantile(sorted, 990), p.quantile(sorted, 999)
	from := int64(1)
	bin := func(to int64) {
		if to >= from {
			low, _ := slices.BinarySearch(sorted, from)
			high, _ := slices.BinarySearch(sorted, to+1)
			s.Histogram, from = append(s.Histogram, Bin{from, to, high - low}), to+1
		}
	}
	for _, edge := range binEdges {
		if edge == 100 {
			bin(s.Capacity)
		} else {
			bin(int64(float64(s.Capacity) * edge / 100))
		}
	}
	bin(s.Highest)
	return s
}

// unsampled is the share of keys that are not followed.
func (p *peaks) unsampled() float64 { return 1 - math.Ldexp(1, -int(p.shift)) }

// scale estimates how many keys n followed ones stand for, by the score interval, which is sound at 0 too.
func (p *peaks) scale(n int) Estimate {
	z2 := z95 * z95 * p.unsampled()
	middle, spread := float64(n)+z2/2, math.Sqrt(z2*float64(n)+z2*z2/4)
	times := func(x float64) int64 { return int64(math.Round(math.Ldexp(x, int(p.shift)))) }
	return Estimate{times(float64(n)), max(times(middle-spread), int64(n)), times(middle + spread)}
}

// quantile takes its interval from the ranks that the true quantile may have in the sample.
func (p *peaks) quantile(sorted []int64, thousandths int) Estimate {
	n, share := len(sorted), float64(thousandths)/1000
	rank := (n*thousandths+999)/1000 - 1
	spread := int(math.Ceil(z95 * math.Sqrt(float64(n)*share*(1-share)*p.unsampled())))
	return Estimate{sorted[rank], sorted[max(rank-spread, 0)], sorted[min(rank+spread, n-1)]}
}
