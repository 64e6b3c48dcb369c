package replay

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/accesslog"
	"github.com/weir/weir/internal/compare"
	"github.com/weir/weir/internal/topk"
	"github.com/weir/weir/internal/virtual"
)

// Report is what a policy would have done to some logs.
type Report struct {
	Version string            `json:"version"`
	Files   []*accesslog.File `json:"files"`
	From    time.Time         `json:"from"`
	To      time.Time         `json:"to"`
	// Every request is Allowed or Refused. Exempt and Uncovered ones are among the first, Blocked ones among the second.
	Requests  uint64   `json:"requests"`
	Allowed   uint64   `json:"allowed"`
	Refused   uint64   `json:"refused"`
	Exempt    uint64   `json:"exempt"`
	Blocked   uint64   `json:"blocked"`
	Uncovered uint64   `json:"uncovered"`
	Warnings  []string `json:"warnings"`

	Rules          []Rule               `json:"rules"`
	Exemptions     []Filter             `json:"exemptions"`
	Blocks         []Filter             `json:"blocks"`
	UncoveredPaths []topk.Entry[string] `json:"uncovered_paths"`
	Comparison     *compare.Summary     `json:"comparison,omitempty"`

	// Each timeline has a point for every StepSeconds from TimelineStart, up to its last request.
	TimelineStart time.Time `json:"timeline_start"`
	StepSeconds   int64     `json:"step_seconds"`
	Timeline      []Point   `json:"timeline"`
}

// Rule is what one rule met.
type Rule struct {
	Name string `json:"name"`
	Mode string `json:"mode"`
	Unit string `json:"unit"`
	// Matched requests were judged by the rule. Skipped ones had no key, and Replaced ones went to another rule.
	Matched     uint64 `json:"matched"`
	Refused     uint64 `json:"refused"`
	WouldRefuse uint64 `json:"would_refuse"`
	Skipped     uint64 `json:"skipped"`
	Replaced    uint64 `json:"replaced"`
	// ByIP requests were counted by their address for want of a key.
	ByIP uint64 `json:"by_ip"`
	// Warned and Delayed requests were past warn and soft. Bans is how often a key was banned.
	Warned  uint64 `json:"warned"`
	Delayed uint64 `json:"delayed"`
	Bans    uint64 `json:"bans"`
	// Hurt are the keys that were over most often.
	Hurt []topk.Entry[string] `json:"hurt"`
	// Peaks has an entry for each limit that was in force, those of overrides included.
	Peaks    []Peaks `json:"peaks"`
	Timeline []Point `json:"timeline,omitempty"`
}

// Filter is an entry of exempt or block.
type Filter struct {
	Name    string `json:"name"`
	Matched uint64 `json:"matched"`
}

func (r *run) report(files []*accesslog.File) *Report {
	t := r.tally
	stats, _ := r.engine.Stats()
	report := &Report{
		Version: r.Policy.Version, Files: files, From: utc(t.first), To: utc(t.last),
		Requests: t.requests, Allowed: t.requests - t.refused, Refused: t.refused,
		Exempt: stats.Decisions[weir.Exempt], Blocked: stats.Decisions[weir.Blocked], Uncovered: stats.Uncovered,
		Warnings: r.warnings(), Rules: []Rule{}, Exemptions: filters(stats.Exempt), Blocks: filters(stats.Block),
		UncoveredPaths: t.uncovered.Top(r.Top),
		TimelineStart:  utc(t.timeline.start), StepSeconds: t.timeline.step / 1e6, Timeline: t.timeline.series[len(t.rules)],
	}
	for i, s := range stats.Rules {
		rule := Rule{
			Name: s.Name, Mode: s.Mode.String(), Unit: r.Policy.Units[r.Policy.Rules[i].Unit],
			Refused: s.Refused, WouldRefuse: s.WouldRefuse, Skipped: s.Skipped, Replaced: s.Replaced, ByIP: s.ByIP,
			Matched: s.Allowed + s.Refused + s.WouldRefuse, Warned: s.Warned, Delayed: s.Delayed, Bans: s.Bans,
			Hurt: t.rules[i].hurt.Top(r.Top), Peaks: []Peaks{}, Timeline: t.timeline.series[i],
		}
		for _, p := range t.rules[i].peaks {
			rule.Peaks = append(rule.Peaks, p.summary())
		}
		report.Rules = append(report.Rules, rule)
	}
	if r.comparison != nil {
		report.Comparison = r.comparison.Summary(r.Top)
	}
	return report
}

func utc(micros int64) time.Time { return time.UnixMicro(micros).UTC() }

func filters(stats []weir.FilterStats) []Filter {
	list := []Filter{}
	for _, s := range stats {
		list = append(list, Filter{s.Name, s.Matched})
	}
	return list
}

func (r *run) warnings() []string {
	warnings := doubts(r.engine, r.unmet[0])
	for i, rule := range r.tally.rules {
		if rule.unfollowed > 0 {
			warnings = append(warnings, fmt.Sprintf("%s has more than %d different limits; peaks are given for the first that were met", r.Policy.Rules[i].Name, maxLimits))
		}
	}
	if r.old != nil {
		for _, w := range doubts(r.old, r.unmet[1]) {
			if !slices.Contains(warnings, w) {
				warnings = append(warnings, "under the old policy, "+w)
			}
		}
	}
	return warnings
}

// doubts lists the reasons why one engine's verdicts may not be those of production.
func doubts(e *virtual.Engine, unmet *needs) []string {
	warnings := []string{}
	for _, n := range unmet.list {
		warnings = append(warnings, n.warning())
	}
	warn := func(n uint64, format string, args ...any) {
		if n > 0 {
			warnings = append(warnings, fmt.Sprintf(format, append([]any{count(n)}, args...)...))
		}
	}
	stats, memory := e.Stats()
	warn(uint64(memory.Evictions+memory.NoRoom), "the store was full and lost %s tallies, so refusals are undercounted; raise --max-memory")
	warn(stats.UnknownActions, "no rule lists the action of %s of the requests")
	warn(stats.RejectedTokens, "no token verified on %s of the requests that had one")
	const failed = "a condition failed %s times in %s, so the stricter side was taken"
	for _, s := range stats.Rules {
		warn(s.Errors, failed, s.Name)
	}
	for _, s := range slices.Concat(stats.Exempt, stats.Block) {
		warn(s.Errors, failed, s.Name)
	}
	return warnings
}
