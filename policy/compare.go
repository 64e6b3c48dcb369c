package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/quota"
)

// ChangeKind says what becomes of a tally.
type ChangeKind string

const (
	// Added is a new rule or period, which starts from nothing.
	Added ChangeKind = "added"
	// Removed is a rule or period that is no longer counted.
	Removed ChangeKind = "removed"
	// Restarted is a tally that starts again from nothing.
	Restarted ChangeKind = "restarted"
	// Renamed is a rule under a new name, which keeps its tally only with an id.
	Renamed ChangeKind = "renamed"
	// Kept is a tally that carries on under another number, mode or condition.
	Kept ChangeKind = "kept"
)

// Change is one effect on a rule of going from one policy to another.
type Change struct {
	Rule string     `json:"rule"`
	Kind ChangeKind `json:"kind"`
	// Restarts is set if what keys have used so far is forgotten.
	Restarts bool   `json:"restarts"`
	Message  string `json:"message"`
}

// Compare lists what replacing one policy with another does to the tallies, in
// the order of the new rules and then the removed ones; and then to seats and resources.
func Compare(from, to *Policy) []Change {
	earlier := pairRules(from, to)
	var changes []Change
	paired := map[*Rule]bool{}
	for _, r := range to.Rules {
		if old := earlier[r]; old != nil {
			paired[old] = true
			changes = append(changes, compareRules(version{from, old}, version{to, r})...)
		} else {
			changes = append(changes, Change{r.Name, Added, false, "the rule is new, and its tally starts from nothing"})
		}
	}
	for _, old := range from.Rules {
		if !paired[old] {
			changes = append(changes, Change{old.Name, Removed, false, "the rule is gone, and its tally will expire"})
		}
	}
	return slices.Concat(changes, compareSeats(from, to), compareResources(from, to))
}

// version is a rule, and the policy that gives its slots and unit their names.
type version struct {
	policy *Policy
	*Rule
}

func (v version) unit() string { return v.policy.Units[v.Unit] }

func (v version) by() string { return v.names(v.By) }

func (v version) names(slots []int) string {
	names := make([]string, len(slots))
	for i, slot := range slots {
		names[i] = v.policy.Attributes[slot].Name
	}
	return "[" + strings.Join(names, ", ") + "]"
}

// shape is what a rule matches and how it counts, without its name and numbers.
func (v version) shape() string {
	parts := []string{v.unit(), v.by(), v.When.String(), strings.Join(v.Actions, " ")}
	for _, q := range v.Limits {
		parts = append(parts, q.Identity())
	}
	return strings.Join(parts, "\n")
}

// pairRules finds each new rule's earlier self: by id, else by name, else by shape.
func pairRules(from, to *Policy) map[*Rule]*Rule {
	earlier, taken := map[*Rule]*Rule{}, map[*Rule]bool{}
	for _, key := range []func(version) string{
		func(v version) string { return v.ID },
		func(v version) string { return v.Name },
		version.shape,
	} {
		free := map[string][]*Rule{}
		for _, old := range from.Rules {
			if !taken[old] {
				k := key(version{from, old})
				free[k] = append(free[k], old)
			}
		}
		for _, r := range to.Rules {
			if earlier[r] != nil {
				continue
			}
			if k := key(version{to, r}); len(free[k]) > 0 {
				earlier[r], taken[free[k][0]], free[k] = free[k][0], true, free[k][1:]
			}
		}
	}
	return earlier
}

type changeList struct {
	rule    string
	changes []Change
}

func (l *changeList) add(kind ChangeKind, restarts bool, format string, args ...any) {
	l.changes = append(l.changes, Change{l.rule, kind, restarts, fmt.Sprintf(format, args...)})
}

func compareRules(old, now version) []Change {
	l := &changeList{rule: now.Name}
	counted := len(old.Limits) > 0 && old.Mode != Off
	switch {
	case old.ID != now.ID && old.Name != now.Name:
		l.add(Renamed, counted, "it looks like %q under a new name, which restarts the tally; add \"id: %s\" to keep it", old.Name, old.ID)
	case old.ID != now.ID:
		l.add(Restarted, counted, "the id changes from %s to %s, which restarts the tally", old.ID, now.ID)
	case old.Name != now.Name:
		l.add(Renamed, false, "it was %q; the id keeps the tally", old.Name)
	}
	if old.unit() != now.unit() {
		l.add(Restarted, counted, "the unit changes from %s to %s, which restarts the tally", old.unit(), now.unit())
	}
	if old.by() != now.by() {
		l.add(Restarted, counted, "by changes from %s to %s, which restarts the tally", old.by(), now.by())
	}
	if old.policy.IPv6Prefix != now.policy.IPv6Prefix && (slices.Contains(now.By, SlotIP) || len(now.By) > 0 && now.IfMissing == UseIP) {
		l.add(Restarted, counted, "ipv6_prefix changes from %d to %d, which restarts the tallies that are keyed by an IPv6 address", old.policy.IPv6Prefix, now.policy.IPv6Prefix)
	}
	if old.policy.CaseSensitivePaths != now.policy.CaseSensitivePaths && slices.Contains(now.By, SlotPath) {
		l.add(Restarted, counted, "case_sensitive_paths changes, which restarts the tallies of paths that have capital letters")
	}
	kept := l.compareLimits(old.Limits, now.Limits, counted)
	kept = append(kept, l.compareKinds(old, now, counted)...)
	if was, is := describeMode(old.Rule), describeMode(now.Rule); was != is {
		kept = append(kept, fmt.Sprintf("the mode changes from %s to %s", was, is))
	}
	if old.When.String() != now.When.String() || !slices.Equal(old.Actions, now.Actions) {
		kept = append(kept, "it matches other requests")
	}
	if describeOverrides(old.Rule) != describeOverrides(now.Rule) {
		kept = append(kept, "the overrides change")
	}
	restarts := slices.ContainsFunc(l.changes, func(c Change) bool { return c.Restarts })
	if kept = append(kept, l.compareHoldings(old.Rule, now.Rule, old.ID != now.ID || old.by() != now.by())...); len(kept) > 0 && !restarts {
		l.add(Kept, false, "%s; the tally is kept", strings.Join(kept, ", and "))
	}
	return l.changes
}

// compareLimits adds the periods that come, go or restart, and returns the changes of number.
func (l *changeList) compareLimits(old, now []quota.Quota, counted bool) (renumbered []string) {
	gone := slices.Clone(old)
	take := func(same func(quota.Quota) bool) (q quota.Quota, ok bool) {
		i := slices.IndexFunc(gone, same)
		if i < 0 {
			return q, false
		}
		q = gone[i]
		gone = slices.Delete(gone, i, i+1)
		return q, true
	}
	var fresh []quota.Quota
	for _, q := range now {
		if was, ok := take(func(was quota.Quota) bool { return was.Identity() == q.Identity() }); !ok {
			fresh = append(fresh, q)
		} else if was.Limit != q.Limit || was.Capacity() != q.Capacity() {
			renumbered = append(renumbered, fmt.Sprintf("the limit changes from %s to %s", describeLimit(was), describeLimit(q)))
		}
	}
	for _, q := range fresh {
		samePeriod := slices.ContainsFunc(gone, func(was quota.Quota) bool { return was.Period == q.Period })
		was, ok := take(func(was quota.Quota) bool { return !samePeriod || was.Period == q.Period })
		switch {
		case !ok:
			l.add(Added, false, "the limit %s is new, and its tally starts from nothing", describeLimit(q))
		case was.Algorithm == quota.Leases || q.Algorithm == quota.Leases:
			l.add(Restarted, counted, "the limit changes from %s to %s, which restarts the tally", describeLimit(was), describeLimit(q))
		case was.Period != q.Period:
			l.add(Restarted, counted, "the period changes from %s to %s, which restarts that tally", periodOf(was), periodOf(q))
		case was.Algorithm != q.Algorithm:
			l.add(Restarted, counted, "the algorithm of %s changes from %s to %s, which restarts that tally", q, was.Algorithm, q.Algorithm)
		case was.Align != q.Align:
			l.add(Restarted, counted, "the alignment of %s changes from %s to %s, which restarts that tally", q, was.Align, q.Align)
		default:
			l.add(Restarted, counted, "the timezone of %s changes from %s to %s, which restarts that tally", q, was.Zone, q.Zone)
		}
	}
	for _, was := range gone {
		l.add(Removed, false, "the limit %s is gone, and its tally will expire", describeLimit(was))
	}
	return renumbered
}

func describeLimit(q quota.Quota) string {
	switch {
	case q.Algorithm == quota.Leases && q.Limit == quota.Unlimited:
		return "any number at once"
	case q.Algorithm == quota.Leases:
		return q.Describe()
	case q.Limit == quota.Unlimited:
		return "unlimited/" + periodOf(q)
	case q.Burst > 0:
		return fmt.Sprintf("%s with burst %d", q, q.Burst)
	}
	return q.String()
}

func describeMode(r *Rule) string {
	text := r.Mode.String()
	if r.Mode == Shadow && r.EnforcePercent > 0 {
		text += fmt.Sprintf(" (enforced for %g%%)", r.EnforcePercent)
	}
	if r.Mode == Shadow && r.EnforceWhen != nil {
		text += fmt.Sprintf(" (enforced when %s)", strings.Join(strings.Fields(r.EnforceWhen.String()), " "))
	}
	return text
}

// describeOverrides leaves out the numbers that an override takes from its rule.
func describeOverrides(r *Rule) string {
	var parts []string
	for _, o := range r.Overrides {
		parts = append(parts, o.When.String())
		for i, q := range o.Limits {
			if q != r.Limits[i] {
				parts = append(parts, describeLimit(q))
			}
		}
	}
	return strings.Join(parts, "\n")
}
