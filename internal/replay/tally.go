package replay

import (
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/topk"
	"github.com/weir/weir/internal/virtual"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

const (
	// keysHeld is the least size of a table of leading keys or paths.
	keysHeld = 2048
	// maxPath bounds the bytes of a path that are shown.
	maxPath = 200
	// maxLimits bounds the limits of one rule whose peaks are followed, since each customer may have another.
	maxLimits = 16
)

// tally is what a report needs beyond the engine's own counts.
type tally struct {
	requests, refused uint64
	first, last       quota.Time
	rules             []ruleTally
	uncovered         *topk.Sketch[string]
	timeline          timeline
	// sampleSize is how many keys each limit follows, and held how many a list is taken from.
	sampleSize, held int
}

type ruleTally struct {
	// met and over are the last request that the rule met, and that it was over on.
	met, over uint64
	hurt      *topk.Sketch[string]
	// peaks are in the order met. own finds those of the rule's own limits quickly, and byQuota any.
	peaks   []*peaks
	own     []*peaks
	byQuota map[quota.Quota]*peaks
	// unfollowed counts the outcomes under limits past maxLimits.
	unfollowed uint64
}

func newTally(p *policy.Policy, top int) *tally {
	t := &tally{rules: make([]ruleTally, len(p.Rules)), held: max(keysHeld, top), timeline: newTimeline(len(p.Rules) + 1)}
	t.uncovered = topk.New[string](t.held)
	t.sampleSize = min(max(sampleBudget/max(len(p.Rules), 1), minSample), maxSample)
	for i, r := range p.Rules {
		t.rules[i] = ruleTally{hurt: topk.New[string](t.held), own: make([]*peaks, len(r.Limits)), byQuota: map[quota.Quota]*peaks{}}
	}
	return t
}

func (t *tally) add(now quota.Time, d *weir.Decision, end *virtual.End) {
	if t.requests++; t.requests == 1 {
		t.first = now
	}
	t.last = now
	t.timeline.advance(now)
	all := t.timeline.point(len(t.rules))
	if all.Requests++; !d.Allowed {
		all.Over++
		t.refused++
	}
	for i := range d.Rules {
		t.addOutcome(now, &d.Rules[i], end)
	}
	if d.Uncovered() {
		path := d.Attribute("path")
		t.uncovered.Add(xxhash.Sum64String(path), 1, func() string { return strings.Clone(path[:min(len(path), maxPath)]) })
	}
}

func (t *tally) addOutcome(now quota.Time, o *weir.Outcome, end *virtual.End) {
	r, hash := &t.rules[o.Rule.Number], xxhash.Sum64(o.KeyBytes())
	point := t.timeline.point(o.Rule.Number)
	if r.met != t.requests {
		r.met = t.requests
		point.Requests++
	}
	if o.Over && r.over != t.requests {
		r.over = t.requests
		point.Over++
		r.hurt.Add(hash, 1, func() string {
			if o.Reason == weir.MissingKey {
				return "(no key)"
			}
			return o.Key()
		})
	}
	if o.Reason == weir.MissingKey || o.Reason == weir.BadCost || o.Reason == weir.Banned || len(o.Rule.Distinct) > 0 || o.Rule.Dedupe != 0 {
		return
	}
	if p := t.peaksOf(r, o); p != nil {
		p.add(hash, now, o, end)
	} else {
		r.unfollowed++
	}
}

// peaksOf is nil if the rule has met too many different limits.
func (t *tally) peaksOf(r *ruleTally, o *weir.Outcome) *peaks {
	own := -1
	for i := range r.own {
		if o.Quota == &o.Rule.Limits[i] {
			own = i
		}
	}
	if own >= 0 && r.own[own] != nil {
		return r.own[own]
	}
	p := r.byQuota[*o.Quota]
	if p == nil && (own >= 0 || len(r.peaks) < maxLimits) {
		p = newPeaks(*o.Quota, t.sampleSize)
		r.byQuota[*o.Quota], r.peaks = p, append(r.peaks, p)
	}
	if own >= 0 {
		r.own[own] = p
	}
	return p
}
