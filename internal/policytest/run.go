package policytest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/virtual"
	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/policy"
)

// Result is how one test went.
type Result struct {
	Name string `json:"name"`
	yamlfile.Position
	Requests int64 `json:"requests"`
	// Failures are those of the first step that failed, as later ones would only echo them.
	Failures yamlfile.Problems `json:"failures"`
	// Met names the rules and entries that judged some request.
	Met map[string]bool `json:"-"`
}

// Run runs each test on tallies of its own. If the file does not go with the
// policy, the error is yamlfile.Problems.
func (f *File) Run(ctx context.Context, p *policy.Policy) ([]Result, error) {
	c, tests := newCompiler(p), f.root.Get("tests")
	steps := make([][]step, len(f.spec.Tests))
	for i := range steps {
		steps[i] = c.test(&f.spec.Tests[i], tests.Index(i))
	}
	if len(c.problems) > 0 {
		return nil, c.problems.Sorted()
	}
	results := make([]Result, len(steps))
	for i, t := range f.spec.Tests {
		r := &results[i]
		*r = Result{Name: t.Name, Position: tests.Index(i).Position(), Failures: yamlfile.Problems{}, Met: map[string]bool{}}
		engine, start := virtual.New(p, 0), *cmp.Or(t.Start, f.spec.Start, &defaultStart)
		for j := 0; j < len(steps[i]) && len(r.Failures) == 0; j++ {
			if err := r.play(ctx, engine, int64(start), &steps[i][j]); err != nil {
				return nil, yamlfile.Problems{{Position: steps[i][j].position, Message: err.Error()}}
			}
		}
	}
	return results, nil
}

func (r *Result) play(ctx context.Context, engine *virtual.Engine, start int64, s *step) error {
	e, allowed := cmp.Or(s.expect, &expectSpec{}), int64(0)
	for n := range s.repeat {
		at := s.first + n*s.every
		d, err := engine.Decide(ctx, start+at, &s.request, &s.end)
		if err != nil {
			return err
		}
		if r.note(d); d.Allowed {
			allowed++
		}
		var wrong []string
		if e.Verdict != "" && !verdicts[e.Verdict](d) {
			wrong = append(wrong, fmt.Sprintf("expected %s, got %s", e.Verdict, describe(d)))
		} else if n == s.repeat-1 {
			wrong = e.checkLast(d, allowed, s.repeat-allowed)
		}
		for _, message := range wrong {
			which := "at " + offset(at).String()
			if s.repeat > 1 {
				which = fmt.Sprintf("request %d of %d, %s", n+1, s.repeat, which)
			}
			r.Failures.Add(s.position, "%s: %s", which, message)
		}
		if len(wrong) > 0 {
			break
		}
	}
	return nil
}

func (r *Result) note(d *weir.Decision) {
	if r.Requests++; d.Rule != "" {
		r.Met[d.Rule] = true
	}
	for i := range d.Rules {
		r.Met[d.Rules[i].Rule.Name] = true
	}
}

var verdicts = func() map[string]func(*weir.Decision) bool {
	all := map[string]func(*weir.Decision) bool{
		"allowed":   func(d *weir.Decision) bool { return d.Allowed },
		"refused":   func(d *weir.Decision) bool { return !d.Allowed },
		"delayed":   func(d *weir.Decision) bool { return d.Delay > 0 },
		"uncovered": (*weir.Decision).Uncovered,
	}
	for _, reason := range []weir.Reason{
		weir.WithinLimits, weir.Exempt, weir.Blocked, weir.OverLimit, weir.NeverFits, weir.MissingKey, weir.Banned, weir.Duplicate, weir.BadCost,
	} {
		all[reason.String()] = func(d *weir.Decision) bool { return d.Reason == reason }
	}
	return all
}()

// list is an expectation of exactly which rules have some kind of outcome.
type list struct {
	key  string
	want *[]string
	has  func(*weir.Outcome) bool
}

func (e *expectSpec) lists() []list {
	return slices.DeleteFunc([]list{
		{"matched", e.Matched, func(*weir.Outcome) bool { return true }},
		{"would_refuse", e.WouldRefuse, func(o *weir.Outcome) bool { return o.Over && o.Mode == policy.Shadow }},
		{"warned", e.Warned, func(o *weir.Outcome) bool { return o.Warned }},
	}, func(l list) bool { return l.want == nil })
}

// checkLast holds a step's totals, and its last decision, against what is expected.
func (e *expectSpec) checkLast(d *weir.Decision, allowed, refused int64) (wrong []string) {
	check := func(what string, want, got any) {
		if fmt.Sprint(want) != fmt.Sprint(got) {
			wrong = append(wrong, fmt.Sprintf("expected %s %v, got %v", what, want, got))
		}
	}
	if e.Allowed != nil {
		check("allowed", *e.Allowed, allowed)
	}
	if e.Refused != nil {
		check("refused", *e.Refused, refused)
	}
	if e.Rule != "" {
		check("rule", e.Rule, cmp.Or(d.Rule, "no rule"))
	}
	if e.RetryAfter != nil {
		check("retry_after", inMilliseconds(time.Duration(*e.RetryAfter)), inMilliseconds(d.RetryAfter))
	}
	if e.Delay != nil {
		check("delay", inMilliseconds(time.Duration(*e.Delay)), inMilliseconds(d.Delay))
	}
	for _, name := range slices.Sorted(maps.Keys(e.Remaining)) {
		check("remaining of "+name, e.Remaining[name], remaining(d, name))
	}
	for _, l := range e.lists() {
		var got []string
		for i := range d.Rules {
			if l.has(&d.Rules[i]) {
				got = append(got, d.Rules[i].Rule.Name)
			}
		}
		check(l.key, asSet(*l.want), asSet(got))
	}
	return wrong
}

// inMilliseconds rounds up, as the HTTP API does.
func inMilliseconds(d time.Duration) time.Duration {
	return (d + time.Millisecond - 1).Truncate(time.Millisecond)
}

func asSet(names []string) string {
	return "[" + strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", ") + "]"
}

// remaining is the least that is left of a rule's limits.
func remaining(d *weir.Decision, rule string) any {
	var left []int64
	for i := range d.Rules {
		if o := &d.Rules[i]; o.Rule.Name == rule {
			left = append(left, o.Remaining)
		}
	}
	if left == nil {
		return "none: the rule did not count the request"
	}
	return slices.Min(left)
}

// describe gives a verdict, and the tally that had most to do with it.
func describe(d *weir.Decision) string {
	text, o := d.Reason.String(), d.Tightest()
	switch {
	case d.Uncovered():
		return "allowed, as no enforcing rule covers the request"
	case d.Reason == weir.WithinLimits:
		text = "allowed"
	case d.Rule != "":
		text += " by " + d.Rule
	}
	if o != nil && (o.Reason == weir.WithinLimits || o.Reason == weir.OverLimit) {
		text += fmt.Sprintf(" (%s has used %d of %d in %s)", cmp.Or(o.Key(), "everybody"), o.Used, o.Quota.Capacity(), o.Rule.Name)
	}
	if d.RetryAfter > 0 {
		text += ", retry after " + inMilliseconds(d.RetryAfter).String()
	}
	return text
}
