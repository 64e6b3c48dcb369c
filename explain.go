package weir

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/internal/cond"
	"github.com/weir/weir/internal/credential"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// Explanation says how a policy sees one request.
type Explanation struct {
	// Attributes are those that are not empty, as the rules see them. Secret values are masked.
	Attributes []Attribute `json:"attributes"`
	// Ignored are the given attributes that the policy does not declare.
	Ignored []string `json:"ignored,omitempty"`
	// Token says why the request's JWT was not believed, if it was not.
	Token    string    `json:"token,omitempty"`
	Steps    []Step    `json:"steps"`
	Decision *Decision `json:"decision"`
}

// Step says why one entry of a policy does or does not apply.
type Step struct {
	// Kind is "exempt", "block", "rule" or "level".
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Position string `json:"position"`
	// Matched says that the entry has a say in the decision, if only in shadow.
	Matched bool   `json:"matched"`
	Why     string `json:"why"`
}

// Explain peeks at req, and says why each entry of the policy does or does not apply.
func (e *Engine) Explain(ctx context.Context, req Request) (*Explanation, error) {
	req.Peek = true
	p, d := e.plan.Load(), new(Decision)
	if err := e.decide(ctx, p, &req, d); err != nil {
		return nil, err
	}
	w := &explainer{workspace: &d.work}
	var scout identity
	for r := range scout.readings(&req) {
		id := new(identity)
		if err := id.identify(p, &req, r); err != nil {
			return nil, err
		}
		scout.pathState, w.readings = id.pathState, append(w.readings, id)
	}
	x := &Explanation{Attributes: []Attribute{}, Ignored: w.ignored, Steps: []Step{}, Decision: d}
	if w.rejected != nil {
		x.Token = credential.Cause(w.rejected)
	}
	for slot, a := range p.Attributes {
		if value := w.value(p, slot); value != "" {
			if a.Secret {
				value = masked
			}
			x.Attributes = append(x.Attributes, Attribute{a.Name, value})
		}
	}
	for _, f := range slices.Concat(p.exempt, p.block) {
		matched := w.filter != nil && w.filter.Filter == f.Filter
		why, holds := w.explainCondition(f.When)
		switch {
		case f.muted:
			why = "a control has put it in shadow"
		case w.lapsed(f.Until):
			why = "its until has passed"
		case f.Header != "" && !w.knowsSecret(f.Filter):
			why = "the header " + f.Header + " does not hold the secret"
		case f.Header != "" && f.When == nil && matched:
			why = "the header " + f.Header + " holds the secret"
		case !holds || matched:
		case w.filter == nil || f.reason == Exempt && w.filter.reason == Blocked:
			why += ", but not on every reading of the request"
		default:
			why += ", but " + w.explainFilter()
		}
		x.Steps = append(x.Steps, Step{f.counters.kind, f.Name, f.Position.String(), matched, why})
	}
	for i := range p.rules {
		r := &p.rules[i]
		matched, why := w.explainRule(r, req.Action)
		x.Steps = append(x.Steps, Step{r.counters.kind, r.Name, r.Position.String(), matched, why})
	}
	x.Steps = append(x.Steps, w.explainSeats()...)
	return x, nil
}

// explainer is a finished decision, and the request under each of its readings.
type explainer struct {
	*workspace
	readings []*identity
}

func (w *workspace) explainFilter() string {
	return fmt.Sprintf("%s entry %s decides first", w.filter.counters.kind, w.filter.Name)
}

func (w *explainer) explainCondition(x *cond.Expr) (why string, holds bool) {
	if x == nil {
		return "it has no condition", true
	}
	holds, err := x.Eval(&w.frame)
	if err != nil {
		return fmt.Sprintf("its condition fails (%q), so the stricter side is taken", w.plan.showFailure(x, err)), false
	}
	for _, id := range w.readings {
		if there, _ := x.Eval(&id.frame); there && !holds {
			return id.explainReading() + ", " + x.Why(&id.frame), true
		}
	}
	return x.Why(&w.frame), holds
}

func (id *identity) explainReading() string {
	switch r := id.reading; {
	case r.variant > 0:
		return "with another value of a repeated attribute"
	case r.path == 0:
		return "with the path in any letter case"
	}
	return fmt.Sprintf("with the path read as %q", id.frame.Values[policy.SlotPath])
}

func (w *explainer) explainRule(r *rule, action string) (matched bool, why string) {
	switch {
	case r.Mode == policy.Off:
		return false, "it is off"
	case len(r.Actions) == 0 && action != "":
		return false, "it judges only requests with no action"
	case len(r.Actions) > 0 && !slices.Contains(r.Actions, action):
		return false, "it judges only the action " + strings.Join(r.Actions, " or ")
	case w.filter != nil:
		return false, w.explainFilter()
	}
	why, _ = w.explainCondition(r.When)
	i := w.firstMatch(r.Rule)
	if i == len(w.matches) || w.matches[i].rule != r {
		return false, why
	}
	m := &w.matches[i]
	switch m.standing {
	case replaced:
		by := slices.IndexFunc(w.matches, func(other match) bool {
			return (other.enforcing || other.rule.muted) && other.displaces() && slices.Contains(other.rule.Replaces, r.Rule)
		})
		return false, fmt.Sprintf("%s, but rule %s replaces it", why, w.matches[by].rule.Name)
	case skipped:
		return false, fmt.Sprintf("%s, but it is skipped: %s", why, w.explainMissing(r))
	case keyless:
		why += "; it refuses: " + w.explainMissing(r)
	case costless:
		why += "; it refuses: its cost cannot be worked out"
	case watched:
		if w.ops[m.first].Fits {
			return false, why
		}
		why += ", but it has banned " + r.describeKey(m.key)
	case counted:
		why += "; " + w.explainCount(m)
	}
	if !m.enforcing {
		why += "; in shadow, so it refuses nothing"
	}
	return true, why
}

func (w *workspace) explainMissing(r *rule) string {
	i := slices.IndexFunc(r.By, func(slot int) bool { return w.frame.Values[slot] == "" })
	slot := r.By[max(i, 0)]
	why := w.plan.Attributes[slot].Name + " is empty"
	if r.IfMissing == policy.UseIP && slot != policy.SlotIP {
		why += ", and there is no ip to count by instead"
	}
	return why
}

func (w *workspace) explainCount(m *match) string {
	r := m.rule
	var limits []string
	for _, l := range m.limits {
		switch {
		case r.Dedupe != 0:
			limits = append(limits, "one job (dedupe: "+r.Dedupe.String()+")")
		case len(r.Distinct) > 0:
			limits = append(limits, l.quota.String()+" different values")
		default:
			limits = append(limits, l.quota.Describe())
		}
	}
	why := "it is unlimited"
	if len(limits) > 0 {
		why = "it allows " + strings.Join(limits, " and ") + " to " + cmp.Or(r.describeKey(m.key), "everybody together")
	}
	if m.byIP {
		why += " (the address stands in for an empty attribute)"
	}
	if m.fellBack {
		why += " (limit_from gives no number)"
	}
	if m.override < len(r.Overrides) {
		why += ", by the override " + r.Overrides[m.override].When.String()
	}
	return why + explainOutcomes(r.Rule)
}

func explainOutcomes(r *policy.Rule) (why string) {
	if len(r.CountOn) > 0 {
		why = "; only a request that ends with " + r.CountOn.String() + " counts"
	}
	if b := r.Ban; b != nil {
		offences := map[policy.Offence]string{policy.Refusal: "refusals", policy.Outcome: "of those", policy.Match: "requests"}[b.Offence]
		why += fmt.Sprintf("; it bans for %s at %s %s", quota.FormatPeriod(b.Term.Period), b.Offences, offences)
	}
	return why
}
