package weir

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/cond"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
)

// Stats counts what an engine has done since it was made. Peeks are left out.
type Stats struct {
	// Version is that of the policy in force, and Loaded when it came into force.
	Version                 string
	Loaded                  time.Time
	Reloads, ReloadFailures uint64
	// ReloadError is why the policy's files are not in force, or nil.
	ReloadError error

	Decisions map[Reason]uint64
	// Uncovered requests were admitted with no enforcing rule to judge them.
	Uncovered, Degraded, Invalid uint64
	// These count the names in requests that the policy does not know.
	UnknownAttributes, UnknownActions, UnknownUnits uint64
	// RejectedTokens counts the requests that had tokens of which none verified.
	RejectedTokens, KeyFetchFailures uint64
	// UnknownTickets could not be settled, and LeasesLost had lapsed when they were renewed.
	UnknownTickets, LeasesLost uint64
	// Waiting is how many requests stand in line for a slot now.
	Waiting int64
	// Disagreements counts, by attribute, where the application authenticated somebody else than the limiter saw.
	Disagreements map[string]uint64

	Rules         []RuleStats
	Exempt, Block []FilterStats
	// Seats is nil if the policy has none.
	Seats *SeatStats
}

// RuleStats counts the requests that matched one rule.
type RuleStats struct {
	Name string
	Mode policy.Mode
	// Each request is in one of these, by the rule's own verdict.
	Allowed, Refused, WouldRefuse, Skipped, Replaced uint64
	// Warned and Delayed requests were past warn and soft. Bans is how often a key was banned.
	Warned, Delayed, Bans uint64
	// LimitFallbacks found no number by limit_from. Unfinished requests came through a door that cannot tell their end.
	LimitFallbacks, Unfinished uint64
	// ByIP requests were counted by their address for want of a key. Errors are failed conditions.
	ByIP, Degraded, Errors uint64
}

// FilterStats counts the requests that one entry exempted or blocked, and the failures of its condition.
type FilterStats struct {
	Name            string
	Matched, Errors uint64
}

type totals struct {
	decisions                                    [numReasons]atomic.Uint64
	uncovered, degraded, invalid, rejectedTokens atomic.Uint64
	unknownAttributes                            atomic.Uint64
	unknownActions, unknownUnits                 trouble
	unknownTickets, leasesLost                   atomic.Uint64
	unseated, unseatedUncovered                  withheld
}

// withheld is the part of a count of admitted requests that waits for a seat, or got none.
type withheld struct {
	n atomic.Int64
	// told is the most that has been reported, under the engine's lock.
	told int64
}

func (t *totals) withhold(n int64, uncovered bool) {
	if t.unseated.n.Add(n); uncovered {
		t.unseatedUncovered.n.Add(n)
	}
}

// from takes it off that count. The result never falls, which Prometheus would take for a restart.
func (w *withheld) from(count uint64) uint64 {
	w.told = max(w.told, int64(count)-w.n.Load())
	return uint64(w.told)
}

// result is what became of a request under one rule. Of several, the greatest is counted.
type result uint8

const (
	// resultNone is that of a ban that is not in force, or of a limit that was not asked.
	resultNone result = iota
	resultSkipped
	resultReplaced
	resultAllowed
	resultWouldRefuse
	resultRefused

	numResults
)

// counters belong to one rule or filter.
type counters struct {
	counterName
	results                             [numResults]atomic.Uint64
	matched, byIP, degraded             atomic.Uint64
	warned, delayed, fellBack           atomic.Uint64
	errors, unfinished, bans, crossings trouble
}

// trouble counts something that is worth a log line, but not a flood of them.
type trouble struct {
	atomic.Uint64
	spoke atomic.Int64 // in Unix milliseconds
}

// note counts one more, and says whether to log it: once a minute.
func (t *trouble) note() (count uint64, speak bool) { return t.noteEvery(time.Minute) }

// noteOften is note for events that each name another key.
func (t *trouble) noteOften() (count uint64, speak bool) { return t.noteEvery(100 * time.Millisecond) }

func (t *trouble) noteEvery(pause time.Duration) (count uint64, speak bool) {
	now, spoke := time.Now().UnixMilli(), t.spoke.Load()
	return t.Add(1), now >= spoke+pause.Milliseconds() && t.spoke.CompareAndSwap(spoke, now)
}

// Stats returns the engine's counts. Those of a rule follow its name across reloads.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	p, r, t := e.plan.Load(), e.reloads, &e.totals
	e.mu.Unlock()
	s := Stats{
		Version: p.Version, Loaded: p.loaded, Reloads: r.done, ReloadFailures: r.failed, ReloadError: r.err,
		Decisions: map[Reason]uint64{}, Uncovered: t.uncovered.Load(), Degraded: t.degraded.Load(), Invalid: t.invalid.Load(),
		UnknownAttributes: t.unknownAttributes.Load(), UnknownActions: t.unknownActions.Load(), UnknownUnits: t.unknownUnits.Load(),
		RejectedTokens: t.rejectedTokens.Load(), Disagreements: map[string]uint64{},
		UnknownTickets: t.unknownTickets.Load(), LeasesLost: t.leasesLost.Load(), Waiting: e.lines.waiting.Load(),
		Exempt: filterStats(p.exempt), Block: filterStats(p.block), Seats: p.seatStats(),
	}
	for slot, a := range p.Attributes {
		s.Disagreements[a.Name] = p.disagreements[slot].Load()
	}
	for _, set := range p.keySets {
		s.KeyFetchFailures += set.Failures()
	}
	for reason := range numReasons {
		s.Decisions[reason] = t.decisions[reason].Load()
	}
	e.mu.Lock()
	s.Decisions[WithinLimits], s.Uncovered = t.unseated.from(s.Decisions[WithinLimits]), t.unseatedUncovered.from(s.Uncovered)
	e.mu.Unlock()
	for i := range p.rules {
		c := p.rules[i].counters
		s.Rules = append(s.Rules, RuleStats{
			Name: c.name, Mode: p.rules[i].mode(),
			Allowed: c.results[resultAllowed].Load(), Refused: c.results[resultRefused].Load(),
			WouldRefuse: c.results[resultWouldRefuse].Load(), Skipped: c.results[resultSkipped].Load(),
			Replaced: c.results[resultReplaced].Load(), ByIP: c.byIP.Load(), Degraded: c.degraded.Load(), Errors: c.errors.Load(),
			Warned: c.warned.Load(), Delayed: c.delayed.Load(), Bans: c.bans.Load(), LimitFallbacks: c.fellBack.Load(), Unfinished: c.unfinished.Load(),
		})
	}
	return s
}

func filterStats(filters []filter) []FilterStats {
	var stats []FilterStats
	for _, f := range filters {
		stats = append(stats, FilterStats{f.Name, f.counters.matched.Load(), f.counters.errors.Load()})
	}
	return stats
}

func (e *Engine) record(req *Request, d *Decision) {
	w, t := &d.work, &e.totals
	t.decisions[d.Reason].Add(1)
	countIf(d.Degraded, &t.degraded)
	countIf(w.rejected != nil, &t.rejectedTokens)
	if len(w.disagreements) > 0 {
		w.reportDisagreements()
	}
	if w.unknownAction || len(w.ignored)+w.unknownUnits > 0 {
		e.recordUnknown(req, w)
	}
	if w.filter != nil {
		w.filter.counters.matched.Add(1)
		return
	}
	for i := 0; i < len(w.matches); {
		r, worst, byIP, degraded, fellBack := w.matches[i].rule, resultNone, false, false, false
		for ; i < len(w.matches) && w.matches[i].rule == r; i++ {
			m := &w.matches[i]
			worst = max(worst, m.result(w.ops[m.first:m.end]))
			if m.byIP || m.fellBack || d.Degraded {
				byIP = byIP || m.byIP && m.standing == counted
				degraded = degraded || m.end > m.first && w.ops[m.first].Degraded
				fellBack = fellBack || m.fellBack && m.standing == counted
			}
		}
		r.counters.results[worst].Add(1)
		countIf(fellBack, &r.counters.fellBack)
		countIf(byIP, &r.counters.byIP)
		countIf(degraded, &r.counters.degraded)
	}
	countIf(d.Uncovered(), &t.uncovered)
}

// recordUnknown also logs actions and units, since a misspelt one lifts its limits.
func (e *Engine) recordUnknown(req *Request, w *workspace) {
	note := func(t *trouble, kind, name string) {
		if count, speak := t.note(); speak {
			e.log.Warn("a request names what the policy does not have, so no rule counts it", kind, name[:min(len(name), maxShown)], "times", count)
		}
	}
	e.totals.unknownAttributes.Add(uint64(len(w.ignored)))
	if w.unknownAction {
		note(&e.totals.unknownActions, "action", req.Action)
	}
	for _, c := range req.Costs {
		if !slices.ContainsFunc(w.plan.Units, func(known string) bool { return sameUnit(c.Unit, known) }) {
			note(&e.totals.unknownUnits, "unit", c.Unit)
		}
	}
}

func (m *match) result(ops []store.Op) result {
	over := false
	for i := 0; i < len(ops) && !over; i++ {
		over = !ops[i].Fits
	}
	switch {
	case m.standing == watched && !over, len(ops) > 0 && ops[0].Unasked && !over:
		return resultNone
	case m.standing == skipped:
		return resultSkipped
	case m.standing == replaced:
		return resultReplaced
	case !over:
		return resultAllowed
	case m.enforcing:
		return resultRefused
	}
	return resultWouldRefuse
}

func countIf(yes bool, n *atomic.Uint64) {
	if yes {
		n.Add(1)
	}
}

// reportFailure counts a condition's failure, and logs one a minute for each owner.
func (w *workspace) reportFailure(x *cond.Expr, owner *counters, err error) {
	failures, speak := owner.errors.note()
	if !speak {
		return
	}
	w.plan.log.Warn("a condition failed, so the stricter side was taken",
		owner.kind, owner.name, "condition", x.String(), "error", w.plan.showFailure(x, err), "failures", failures)
}

// showFailure is an error's text, unless that could quote a secret.
func (p *plan) showFailure(x *cond.Expr, err error) string {
	if slices.ContainsFunc(x.Reads(), func(slot int) bool { return p.Attributes[slot].Secret }) {
		return masked
	}
	text := err.Error()
	return text[:min(len(text), maxShown)]
}
