package policy

import (
	"slices"
	"strings"
)

// linkReplaces resolves the names under replaces, once every rule is known.
func (c *compiler) linkReplaces() {
	rules := c.policy.Rules
	named := make(map[string]*Rule, len(rules))
	type listing struct {
		rule   *Rule
		action string
	}
	lists := map[listing]bool{}
	for _, r := range slices.Backward(rules) {
		named[r.Name] = r
		for _, action := range r.actions() {
			lists[listing{r, action}] = true
		}
	}
	for _, r := range rules {
		seen := map[*Rule]bool{}
		for i, name := range c.whole.Rules[r.Number].Replaces {
			at := c.rulePlaces[r.Number].key("replaces").index(i)
			switch other := named[name]; {
			case other == nil:
				unknown(c, at, "rule", name, named, "replaces takes the names of other rules")
			case other == r:
				c.fail(at, "a rule cannot replace itself; name another rule")
			case seen[other]:
			case !slices.ContainsFunc(r.actions(), func(action string) bool { return lists[listing{other, action}] }):
				c.fail(at, "it shares no action with %q, so they never judge the same check; give them a common action, or remove this", name)
			default:
				r.Replaces, seen[other] = append(r.Replaces, other), true
			}
		}
	}
	c.refuseCycles()
}

func (c *compiler) refuseCycles() {
	var (
		trail  []string
		onPath = map[*Rule]int{} // a rule's place in trail
		done   = map[*Rule]bool{}
		visit  func(*Rule)
	)
	visit = func(r *Rule) {
		onPath[r], trail = len(trail), append(trail, r.Name)
		for _, other := range r.Replaces {
			if start, ok := onPath[other]; ok && !c.errors.Full() {
				c.fail(c.rulePlaces[r.Number].key("replaces"), "replaces goes in a circle (%s, %s), so none of these rules would count; remove one link",
					strings.Join(trail[start:], ", "), other.Name)
			} else if !ok && !done[other] {
				visit(other)
			}
		}
		delete(onPath, r)
		done[r], trail = true, trail[:len(trail)-1]
	}
	for _, r := range c.policy.Rules {
		if !done[r] && len(r.Replaces) > 0 {
			visit(r)
		}
	}
}
