package policy

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/suggest"
	"github.com/weir/weir/quota"
)

func (c *compiler) rule(at place, spec RuleSpec) {
	r := &Rule{
		Name: spec.Name, ID: cmp.Or(spec.ID, spec.Name), Position: at.position(), Number: len(c.policy.Rules),
		Actions:      c.actions(at.key("action"), spec.Action),
		When:         c.condition(at, "when", spec.When),
		By:           c.slots(at, "by", spec.By),
		IfMissing:    IfMissing(c.choose(at.key("if_missing"), "if_missing", spec.IfMissing)),
		Unit:         c.unit(at.key("unit"), spec.Unit),
		CountRefused: spec.CountRefused,
		OnStoreError: c.onStoreError(at.key("on_store_error"), spec.OnStoreError),
	}
	c.policy.Rules, c.rulePlaces = append(c.policy.Rules, r), append(c.rulePlaces, at)
	c.identify(at, r, spec)
	c.counts(at, r, spec)
	c.rollout(at, r, spec)

	trust, gain := c.warnOfTrust, "choose whether this rule applies"
	lifts := r.unlimited() && len(spec.Replaces) > 0
	if lifts {
		trust, gain = c.requireTrust, "lift the rules that this one replaces"
	}
	trust(at.key("when"), r.When.Reads(), gain)
	trust(at.key("enforce_when"), r.EnforceWhen.Reads(), gain)
	if lifts && r.IfMissing != UseIP {
		trust(at.key("by"), r.By, gain)
	} else if r.Ban != nil {
		c.warnOfTrust(at.key("by"), r.By, "dodge the ban, or bring it on somebody else, by changing it")
	} else {
		c.warnOfTrust(at.key("by"), r.By, "get a fresh tally by changing it")
	}
}

// actions returns the keys of Policy.Actions that r belongs under.
func (r *Rule) actions() []string {
	if len(r.Actions) == 0 {
		return []string{""}
	}
	return r.Actions
}

// unlimited reports whether r limits nobody, its overrides aside.
func (r *Rule) unlimited() bool {
	return !slices.ContainsFunc(r.Limits, func(q quota.Quota) bool { return q.Limit != quota.Unlimited })
}

func (c *compiler) identify(at place, r *Rule, spec RuleSpec) {
	_, repeatedName := c.names[r.Name]
	c.name(at, r.Name)
	idAt := at.key("name")
	if spec.ID != "" {
		idAt = at.key("id")
		c.label(idAt, "id", spec.ID)
	} else if repeatedName || r.ID == "" {
		return
	}
	if first, ok := c.ids[r.ID]; ok {
		c.fail(idAt, "the id %q already identifies the rule at %s, and two rules cannot share a tally; give this one another id", r.ID, first.position())
		return
	}
	c.ids[r.ID] = idAt
}

func (c *compiler) actions(at place, names []string) []string {
	var actions []string
	seen := map[string]bool{}
	for i, name := range names {
		if c.label(at.index(i), "an action", name); !seen[name] {
			actions, seen[name] = append(actions, name), true
		}
	}
	return actions
}

// slots reads the list of attributes under a key.
func (c *compiler) slots(in place, key string, names []string) []int {
	var slots []int
	for i, name := range names {
		at := in.key(key).index(i)
		if strings.Contains(name, ",") {
			c.fail(at, "%q is one name; for several write %s: [%s]", name, key, name)
		} else if slot, ok := c.attribute(at, name); ok && slices.Contains(slots, slot) {
			c.fail(at, "%s lists %s twice; remove one", key, name)
		} else if ok {
			slots = append(slots, slot)
		}
	}
	return slots
}

func (c *compiler) attribute(at place, name string) (slot int, ok bool) {
	if slot, ok = c.policy.Slots[name]; !ok {
		unknown(c, at, "attribute", name, c.policy.Slots, "declare it under attributes")
		return slot, false
	}
	c.policy.Attributes[slot].Used = true
	return slot, true
}

func (c *compiler) unit(at place, name string) int {
	// Other units cost nothing by default, so "request" as a unit of its own would never limit.
	if slices.Contains([]string{"", Requests, "request", "reqs", "req"}, strings.ToLower(name)) {
		return 0
	}
	p := c.policy
	if i := slices.IndexFunc(p.Units, func(unit string) bool { return strings.EqualFold(unit, name) }); i >= 0 {
		if p.Units[i] != name {
			c.fail(at, "another rule spells this unit %s, and a cost would reach only one of them; write it in one way", p.Units[i])
		}
		return i
	}
	c.label(at, "unit", name)
	if len(p.Units) == maxUnits {
		c.fail(at, "the policy counts more than %d units; use fewer", maxUnits)
		return 0
	}
	if hint := suggest.Ask(name, p.Units, ""); hint != "" {
		c.warn(at, "the unit %q is counted only when a caller gives a cost under that very name; %s", name, hint)
	}
	p.Units = append(p.Units, name)
	return len(p.Units) - 1
}

var (
	percentage = regexp.MustCompile(`^\s*(\d+(?:\.\d+)?|\.\d+)\s*%?\s*$`)
	denyShare  = regexp.MustCompile(`^(?:deny )?(\d{1,3}) ?%$`)
)

// rollout reads the mode, and where a shadow rule is enforced all the same.
func (c *compiler) rollout(at place, r *Rule, spec RuleSpec) {
	r.Mode = Mode(c.choose(at.key("mode"), "mode", spec.Mode))
	r.EnforceWhen = c.condition(at, "enforce_when", spec.EnforceWhen)
	if spec.EnforcePercent != "" {
		percent, err := strconv.ParseFloat(percentage.ReplaceAllString(spec.EnforcePercent, "$1"), 64)
		if err != nil || percent > 100 || !percentage.MatchString(spec.EnforcePercent) {
			c.fail(at.key("enforce_percent"), "enforce_percent cannot be %q; write a number from 0 to 100, such as 25 or 0.5", spec.EnforcePercent)
		}
		r.EnforcePercent = percent
	}
	switch partly := spec.EnforceWhen != "" || spec.EnforcePercent != ""; {
	case r.Mode == Off:
		c.warn(at.key("mode"), "the rule is off, so it neither counts nor refuses; use shadow to watch it, or remove it")
	case partly && spec.Mode == "":
		r.Mode = Shadow
	case partly && strings.EqualFold(separators.Replace(spec.Mode), Enforce.String()):
		c.fail(at.key("mode"), "mode: enforce applies to everybody, but enforce_when or enforce_percent picks some; remove those, or write mode: shadow")
	}
}

func (c *compiler) onStoreError(at place, text string) OnStoreError {
	words := strings.ToLower(strings.Join(strings.Fields(text), " "))
	switch words {
	case "", "local":
		return OnStoreError{}
	case "allow":
		return OnStoreError{Blind: true}
	case "deny":
		return OnStoreError{Blind: true, DenyPercent: 100}
	}
	if parts := denyShare.FindStringSubmatch(words); parts != nil {
		if percent, _ := strconv.Atoi(parts[1]); percent <= 100 {
			return OnStoreError{Blind: true, DenyPercent: percent}
		}
	}
	c.fail(at, "on_store_error cannot be %q; write local, allow, deny, or a whole percentage such as deny 25%%", text)
	return OnStoreError{}
}
