package weir

import (
	"slices"
	"sync/atomic"

	"github.com/weir/weir/store"
)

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
