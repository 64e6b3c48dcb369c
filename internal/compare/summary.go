package compare

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir"
)

// Gate bounds a rule's new refusals, as a ratio of its old ones.
type Gate struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
	// MinRefusals is how many one side must have for the ratio to be judged.
	MinRefusals uint64 `json:"min_refusals"`
}

// DefaultGate judges from the volume at which one refusal more or less is within its bounds.
var DefaultGate = Gate{Low: 0.95, High: 1.05, MinRefusals: 20}

// Verdict is what the gate makes of a rule.
type Verdict string

// The verdicts.
const (
	Pass   Verdict = "pass"
	Fail   Verdict = "fail"
	TooFew Verdict = "too_few"
)

// Cause is what differed in how the two sides of a rule judged the traffic.
type Cause string

// The causes. Alignment is named only when it is the sole one.
const (
	Added      Cause = "added"
	Removed    Cause = "removed"
	Split      Cause = "split"
	Merged     Cause = "merged"
	Traffic    Cause = "traffic"
	OtherKey   Cause = "key"
	OtherLimit Cause = "limit"
	OtherMode  Cause = "mode"
	Alignment  Cause = "alignment"
)

// Summary is a comparison so far.
type Summary struct {
	// Pass is false if any rule fails the gate.
	Pass     bool   `json:"pass"`
	Gate     Gate   `json:"gate"`
	Requests uint64 `json:"requests"`
	Old      Totals `json:"old"`
	New      Totals `json:"new"`
	Rules    []Rule `json:"rules"`
	// NewlyRefused are the requests that only the new policy refused; NewlyAdmitted, only the old.
	NewlyRefused  Flips `json:"newly_refused"`
	NewlyAdmitted Flips `json:"newly_admitted"`
}

// Totals counts one policy's decisions. Refused includes blocks.
type Totals struct {
	Version   string `json:"version"`
	Refused   uint64 `json:"refused"`
	Exempt    uint64 `json:"exempt"`
	Uncovered uint64 `json:"uncovered"`
}

func (t *Totals) add(d *weir.Decision) {
	switch {
	case !d.Allowed:
		t.Refused++
	case d.Reason == weir.Exempt:
		t.Exempt++
	case d.Uncovered():
		t.Uncovered++
	}
}

// Rule compares a rule or block entry, or several that are mapped to one another.
type Rule struct {
	Name string `json:"name"`
	Old  Counts `json:"old"`
	New  Counts `json:"new"`
	// Shadow says that both sides are in shadow, so that Ratio is of what they would refuse.
	Shadow bool `json:"shadow,omitempty"`
	// Ratio is new refusals over old. It is nil if there were no old ones.
	Ratio   *float64 `json:"ratio"`
	Verdict Verdict  `json:"verdict"`
	Causes  []Cause  `json:"causes,omitempty"`
	// Moved lists the other new rules that took over requests, as shares of Old.Matched.
	Moved []Share `json:"moved,omitempty"`
	// Note is Causes and Moved in words.
	Note string `json:"note,omitempty"`
}

// Counts are one side's requests. Each is counted once, however many of the Rules it met.
type Counts struct {
	Matched     uint64 `json:"matched"`
	Refused     uint64 `json:"refused"`
	WouldRefuse uint64 `json:"would_refuse"`
	// Rules gives each rule's share of Matched.
	Rules []Share `json:"rules"`
}

func (c *Counts) add(j judgement) {
	switch {
	case !j.met:
		return
	case j.refused:
		c.Refused++
	case j.over:
		c.WouldRefuse++
	}
	c.Matched++
}

// Share is the part of some traffic that met a rule.
type Share struct {
	Rule     string  `json:"rule"`
	Requests uint64  `json:"requests"`
	Share    float64 `json:"share"`
}

func newShare(m *member, n, of uint64) Share {
	return Share{m.name, n, float64(n) / float64(max(of, 1))}
}

// Flips are the requests that only one policy refused, and the keys that had most of them.
type Flips struct {
	Requests uint64     `json:"requests"`
	Keys     []KeyCount `json:"keys"`
}

// Key is whom a rule refused. For a block entry it is the client's address.
type Key struct {
	Rule string `json:"rule"`
	Key  string `json:"key"`
}

// KeyCount is a key that had from Requests to Requests+Error.
type KeyCount struct {
	Key
	Requests uint64 `json:"requests"`
	Error    uint64 `json:"error,omitempty"`
}

// Summary reports on the pairs so far, with up to top keys in each direction.
func (c *Comparison) Summary(top int) *Summary {
	s := &Summary{
		Pass: true, Gate: c.gate, Requests: c.requests, Old: c.sides[before].totals, New: c.sides[after].totals, Rules: []Rule{},
		NewlyRefused: c.flipped(after, top), NewlyAdmitted: c.flipped(before, top),
	}
	s.Old.Version, s.New.Version = c.sides[before].version, c.sides[after].version
	for _, g := range c.groups {
		r := g.summary(c.gate)
		s.Rules, s.Pass = append(s.Rules, r), s.Pass && r.Verdict != Fail
	}
	return s
}

func (c *Comparison) flipped(which, top int) Flips {
	f := Flips{c.flips[which], []KeyCount{}}
	for _, e := range c.keys[which].Top(top) {
		f.Keys = append(f.Keys, KeyCount{e.Key, e.Count, e.Error})
	}
	return f
}

func (g *group) summary(gate Gate) Rule {
	r := Rule{Old: g.side(before), New: g.side(after), Shadow: g.rehearsal(), Verdict: Fail}
	old, current := names(r.Old.Rules), names(r.New.Rules)
	if r.Name = cmp.Or(current, old); old != "" && r.Name != old {
		r.Name = old + "=" + current
	}
	was, is := r.Refusals()
	if was > 0 {
		r.Ratio = new(float64(is) / float64(was))
	}
	switch {
	case max(was, is) < max(gate.MinRefusals, 1):
		r.Verdict = TooFew
	case r.Ratio != nil && gate.Low <= *r.Ratio && *r.Ratio <= gate.High:
		r.Verdict = Pass
	}
	for m, n := range g.moved {
		r.Moved = append(r.Moved, newShare(m, n, r.Old.Matched))
	}
	slices.SortFunc(r.Moved, func(a, b Share) int { return cmp.Or(cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.Rule, b.Rule)) })
	g.explain(&r)
	return r
}

// Refusals are the two numbers that the gate compares.
func (r *Rule) Refusals() (old, current uint64) {
	if r.Shadow {
		return r.Old.WouldRefuse, r.New.WouldRefuse
	}
	return r.Old.Refused, r.New.Refused
}

func (g *group) side(which int) Counts {
	c := g.counts[which]
	c.Rules = []Share{}
	for _, m := range g.members[which] {
		c.Rules = append(c.Rules, newShare(m, m.matched, c.Matched))
	}
	return c
}

func (g *group) explain(r *Rule) {
	var notes []string
	cause := func(applies bool, c Cause, note string) {
		if applies {
			r.Causes, notes = append(r.Causes, c), append(notes, note)
		}
	}
	olds, news := len(r.Old.Rules), len(r.New.Rules)
	cause(olds == 0, Added, "a new rule")
	cause(news == 0, Removed, "the rule is gone")
	if olds > 0 && news > 0 {
		cause(news > olds, Split, "the tally is split: "+shares(r.New.Rules))
		cause(news < olds, Merged, "tallies are merged: "+shares(r.Old.Rules))
		cause(g.differences&inTraffic != 0, Traffic, "it matches other requests")
		cause(g.differences&inKey != 0, OtherKey, "it counts by another key")
		cause(g.differences&inLimit != 0, OtherLimit, "its limit or way of counting differs")
		cause(g.differences&inMode != 0, OtherMode, "its mode differs")
		cause(g.differences == inAlignment && news == olds, Alignment, "only the windows' alignment differs: the traffic, keys and limit are the same")
	}
	if len(r.Moved) > 0 {
		notes = append(notes, "its traffic went elsewhere: "+shares(r.Moved))
	}
	if was, is := r.Refusals(); len(notes) == 0 && was != is {
		notes = append(notes, "the same traffic, keys and limit; what is spent has changed, as when another rule refuses more or less")
	}
	r.Note = strings.Join(notes, "; ")
}

func names(list []Share) string {
	return join(list, ",", func(s Share) string { return s.Rule })
}

func shares(list []Share) string {
	return join(list, ", ", func(s Share) string { return fmt.Sprintf("%.1f%% in %s", 100*s.Share, s.Rule) })
}

func join(list []Share, separator string, show func(Share) string) string {
	parts := make([]string, len(list))
	for i, s := range list {
		parts[i] = show(s)
	}
	return strings.Join(parts, separator)
}
