package weir

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir/internal/cond"
	"github.com/weir/weir/policy"
)

// match is a rule that applies to a request, under one key.
type match struct {
	rule *rule
	key  []byte
	cost int64
	// member is the value that a distinct rule counts.
	member []byte
	// limits are those in force, and override is their place in rule.limits.
	limits    []limit
	override  int
	standing  standing
	enforcing bool
	// byIP says that the address stands in for part of the key.
	byIP bool
	// fellBack says that limit_from gave no number.
	fellBack bool
	// doubtful says that a condition failed, so the rule may not apply, or not be enforcing.
	doubtful bool
	merging
	// first and end bound the match's operations and outcomes.
	first, end int
}

type standing uint8

const (
	counted standing = iota
	// keyless is refused for want of a key.
	keyless
	// costless is refused for want of a cost.
	costless
	skipped
	replaced
	// watched only asks whether the key is banned.
	watched
)

// match finds the filter, or else the rules, that apply to req.
func (w *workspace) match(req *Request) error {
	switch {
	case len(req.Action) > MaxAttributeBytes:
		return fmt.Errorf("%w: the action has %d bytes; the most is %d", ErrInvalid, len(req.Action), MaxAttributeBytes)
	case len(req.Also) > MaxVariants:
		return fmt.Errorf("%w: %d sets of repeated attributes; the most is %d", ErrInvalid, len(req.Also), MaxVariants)
	case len(req.Holder) > maxHolderBytes:
		return fmt.Errorf("%w: the holder has %d bytes; the most is %d", ErrInvalid, len(req.Holder), maxHolderBytes)
	case req.Wait < 0 || req.Wait > MaxWait:
		return fmt.Errorf("%w: the wait is %s; it must be from 0 to %s", ErrInvalid, req.Wait, MaxWait)
	}
	if err := w.readCosts(req); err != nil {
		return err
	}
	rules := w.plan.rulesFor(req.Action)
	w.unknownAction = rules == nil && req.Action != ""
	w.beginRequest()
	err := w.matchReading(req, reading{}, rules)
	if err == nil && (w.ambiguousPath() || len(req.Also) > 0) {
		err = w.matchOtherReadings(req, rules)
	}
	// Only now, so that a muted rule has still taken the traffic from those it replaces.
	for i := 0; w.plan.muting && i < len(w.matches); i++ {
		m := &w.matches[i]
		m.enforcing = m.enforcing && !m.rule.muted
	}
	return err
}

func (w *workspace) matchReading(req *Request, how reading, rules *policy.RuleSet) error {
	p := w.plan
	if err := w.identify(p, req, how); err != nil {
		return err
	}
	if len(p.exempt) > 0 {
		w.tryFilters(p.exempt, p.Exempt.Index)
	}
	if len(p.block) > 0 && w.filter == nil {
		w.tryFilters(p.block, p.Block.Index)
	}
	if w.filter != nil {
		return nil
	}
	for _, r := range p.banningEverywhere {
		w.watch(r)
	}
	if rules != nil {
		w.tryRules(req, rules)
	}
	if len(p.banningEverywhere) > 0 {
		w.mergeMatches()
	}
	for i := range w.matches {
		if m := &w.matches[i]; m.enforcing && m.displaces() {
			w.eachReplaced(m, func(other *match) { other.standing = replaced })
		}
	}
	return nil
}

func (w *workspace) tryRules(req *Request, rules *policy.RuleSet) {
	w.candidates = rules.Index.Candidates(&w.frame, w.candidates[:0])
	for _, i := range w.candidates {
		r := &w.plan.rules[rules.List[i].Number]
		holds, failed := rules.Index.Exact(), false
		if !holds {
			holds, failed = w.eval(r.When, r.counters)
		}
		if holds || failed {
			w.matches = append(w.matches, match{rule: r, doubtful: failed, cost: w.costs[r.Unit].n})
			w.complete(&w.matches[len(w.matches)-1], req)
		}
	}
}

// complete works out how m's rule counts the request. It may move the matches.
func (w *workspace) complete(m *match, req *Request) {
	r := m.rule
	w.findKey(m)
	m.enforcing = r.Mode == policy.Enforce || w.promoted(m)
	m.limits = r.limits[0]
	if r.overrides != nil {
		w.overrides = r.overrides.Candidates(&w.frame, w.overrides[:0])
		m.override, m.limits = w.pickOverride(r, w.overrides)
	}
	if r.special {
		w.refine(m, req)
	}
}

// refine works out what a special rule needs from the frame.
func (w *workspace) refine(m *match, req *Request) {
	r := m.rule
	w.special = true
	if m.standing == counted {
		w.findCost(m, req)
		w.findLimits(m, req)
		w.findMember(m)
		m.takeKeyLimits()
	}
	if r.ban != nil && !r.Ban.Everywhere {
		w.watch(r)
	}
}

func (w *workspace) tryFilters(filters []filter, index *cond.Index) {
	w.candidates = index.Candidates(&w.frame, w.candidates[:0])
	for _, i := range w.candidates {
		f := &filters[i]
		if f.muted || w.lapsed(f.Until) || f.Header != "" && !w.knowsSecret(f.Filter) {
			continue
		}
		if holds, failed := w.eval(f.When, f.counters); holds || failed && f.reason == Blocked {
			w.filter = f
			return
		}
	}
}

func (w *workspace) lapsed(until time.Time) bool {
	return !until.IsZero() && w.plan.clock() >= until.UnixMicro()
}

// eval works out a condition. One that fails is reported, and its caller takes the stricter side.
func (w *workspace) eval(x *cond.Expr, owner *counters) (holds, failed bool) {
	if x == nil {
		return true, false
	}
	holds, err := x.Eval(&w.frame)
	if err != nil {
		w.reportFailure(x, owner, err)
		return false, true
	}
	return holds, false
}

// promoted reports whether a shadow rule is enforced on this request.
func (w *workspace) promoted(m *match) bool {
	r := m.rule
	holds, failed := false, false
	if r.EnforceWhen != nil {
		holds, failed = w.eval(r.EnforceWhen, r.counters)
	}
	if holds || m.sampled() {
		return true
	}
	m.doubtful = m.doubtful || failed
	return failed
}

// sampled reports whether m's key is among those of the rule's enforce_percent.
func (m *match) sampled() bool {
	r := m.rule
	if r.EnforcePercent == 0 {
		return false
	}
	var h xxhash.Digest
	h.ResetWithSeed(r.salt)
	_, _ = h.Write(m.key)
	return math.Ldexp(float64(h.Sum64()>>11), -53) < r.EnforcePercent/100
}

// pickOverride returns the first of the candidates that holds, or the place of the
// rule's own limits; and the limits, lowered by any earlier candidate that failed.
func (w *workspace) pickOverride(r *rule, candidates []int32) (int, []limit) {
	var lowest []limit
	pick := len(r.Overrides)
	for _, i := range candidates {
		if w.lapsed(r.Overrides[i].Until) {
			continue
		}
		holds, failed := w.eval(r.Overrides[i].When, r.counters)
		if holds {
			pick = int(i)
			break
		}
		if failed {
			lowest = stricter(lowest, r.limits[i])
		}
	}
	return pick, stricter(r.limits[pick], lowest)
}

// stricter returns limits that admit only what both of two sets of one rule's limits do.
func stricter(limits, others []limit) []limit {
	if len(others) == 0 || len(limits) == len(others) && &limits[0] == &others[0] {
		return limits
	}
	limits = slices.Clone(limits)
	for _, other := range others {
		i := slices.IndexFunc(limits, func(l limit) bool { return l.tally == other.tally })
		if i < 0 {
			limits = append(limits, other)
			continue
		}
		l := &limits[i]
		if other.quota.Limit < l.quota.Limit {
			*l, other = other, *l
		}
		if burst := other.quota.Capacity(); burst < l.quota.Capacity() {
			q := *l.quota
			q.Burst, l.quota = burst, &q
		}
	}
	return limits
}

// displaces reports whether m takes over from other rules where it is enforcing.
// One that is itself replaced still does, so that chains work in any order.
func (m *match) displaces() bool {
	return len(m.rule.Replaces) > 0 && m.inPlay() && !m.doubtful
}

func (m *match) inPlay() bool { return m.standing != skipped && m.standing != watched }

// eachReplaced visits the matches of the rules that m's rule replaces.
func (w *workspace) eachReplaced(m *match, visit func(*match)) {
	for _, target := range m.rule.Replaces {
		for i := w.firstMatch(target); i < len(w.matches) && w.matches[i].rule.Rule == target; i++ {
			if w.matches[i].inPlay() {
				visit(&w.matches[i])
			}
		}
	}
}

// firstMatch is where r's matches begin, if it has any.
func (w *workspace) firstMatch(r *policy.Rule) int {
	return sort.Search(len(w.matches), func(i int) bool { return w.matches[i].rule.Number >= r.Number })
}
