package weir

import (
	"time"

	"github.com/weir/weir/policy"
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
