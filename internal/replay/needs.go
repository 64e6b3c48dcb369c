package replay

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/accesslog"
	"github.com/weir/weir/internal/cond"
	"github.com/weir/weir/policy"
)

// needs is what a policy reads that no request has had yet.
type needs struct{ list []*need }

type need struct {
	// what is the thing in words, and fix how to supply it.
	what, fix string
	has       func(*accesslog.Record, *weir.Decision) bool
	rules     []string
}

func newNeeds(p *policy.Policy) *needs {
	n := &needs{}
	attributes := func(rule string, slots []int, conditions ...*cond.Expr) {
		for _, x := range conditions {
			if x != nil {
				slots = slices.Concat(slots, x.Reads())
			}
		}
		for _, slot := range slots {
			name := p.Attributes[slot].Name
			n.add(rule, "the attribute "+name, name, func(_ *accesslog.Record, d *weir.Decision) bool { return d.Attribute(name) != "" })
		}
	}
	for _, f := range slices.Concat(p.Exempt.List, p.Block.List) {
		attributes(f.Name, nil, f.When)
		if f.Header != "" {
			n.add(f.Name, "the header "+f.Header, "header."+f.Header, func(line *accesslog.Record, _ *weir.Decision) bool {
				named := func(a weir.Attribute) bool { return strings.EqualFold(a.Name, f.Header) }
				return slices.ContainsFunc(line.Headers, named) || slices.ContainsFunc(line.Attributes, named)
			})
		}
	}
	for _, r := range p.Rules {
		if r.Mode == policy.Off {
			continue
		}
		attributes(r.Name, slices.Concat(r.By, r.Distinct), r.When, r.EnforceWhen, r.Cost)
		for _, o := range r.Overrides {
			attributes(r.Name, nil, o.When)
		}
		n.addFields(r, p.Units[r.Unit])
	}
	return n
}

// addFields adds what a rule needs of a log besides attributes.
func (n *needs) addFields(r *policy.Rule, unit string) {
	if len(r.Actions) > 0 {
		n.add(r.Name, "an action", "action", func(line *accesslog.Record, _ *weir.Decision) bool { return line.Action != "" })
	}
	if unit != policy.Requests && r.Cost == nil && len(r.Distinct) == 0 && !r.Concurrent() {
		n.add(r.Name, "a cost in "+unit, "cost."+unit, func(line *accesslog.Record, _ *weir.Decision) bool {
			return slices.ContainsFunc(line.Costs, func(c weir.Cost) bool { return c.Unit == unit })
		})
	}
	if len(r.CountOn)+len(r.ClearOn) > 0 {
		n.add(r.Name, "a status", "status", func(line *accesslog.Record, _ *weir.Decision) bool { return line.Status != 0 })
	}
	if r.Concurrent() {
		n.add(r.Name, "a duration", "duration_ms", func(line *accesslog.Record, _ *weir.Decision) bool { return line.Duration != 0 })
	}
}

func (n *needs) add(rule, what, fix string, has func(*accesslog.Record, *weir.Decision) bool) {
	i := slices.IndexFunc(n.list, func(other *need) bool { return other.what == what })
	if i < 0 {
		n.list = append(n.list, &need{what, fix, has, []string{rule}})
	} else if rules := n.list[i].rules; rules[len(rules)-1] != rule {
		n.list[i].rules = append(rules, rule)
	}
}

func (n *needs) see(r *accesslog.Record, d *weir.Decision) {
	if len(n.list) > 0 {
		n.list = slices.DeleteFunc(n.list, func(unmet *need) bool { return unmet.has(r, d) })
	}
}

func (n *need) warning() string {
	const shown = 5
	rules := strings.Join(n.rules[:min(len(n.rules), shown)], ", ")
	if len(n.rules) > shown {
		rules += fmt.Sprintf(" and %d more", len(n.rules)-shown)
	}
	return fmt.Sprintf("no request has %s, which is needed by %s; if the log has it, pass --field %s=FIELD", n.what, rules, n.fix)
}
