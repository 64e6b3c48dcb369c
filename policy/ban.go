package policy

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/quota"
)

// outcomes reads count_on and clear_on.
func (c *compiler) outcomes(at place, r *Rule, spec RuleSpec) {
	r.CountOn, r.ClearOn = c.statuses(at, "count_on", spec.CountOn), c.statuses(at, "clear_on", spec.ClearOn)
	if len(spec.ClearOn) > 0 && len(spec.CountOn) == 0 {
		c.fail(at.key("clear_on"), "clear_on needs count_on; add the statuses that count, such as \"count_on: 401\"")
	}
	for status := minStatus; status <= maxStatus && len(r.ClearOn) > 0; status++ {
		if r.CountOn.Has(status) && r.ClearOn.Has(status) {
			c.fail(at.key("clear_on"), "status %d is in count_on too; a status either counts or clears, so remove it from one", status)
			return
		}
	}
}

const minStatus, maxStatus = 100, 599

var statusForm = regexp.MustCompile(`^(?:([1-5])xx|([1-5]\d\d)(?:\s*[-–]\s*([1-5]\d\d))?)$`)

// statuses returns sorted ranges that do not touch, so that a long list costs a request nothing.
func (c *compiler) statuses(in place, key string, texts []string) Statuses {
	if len(texts) == 0 && in.has(key) {
		c.fail(in.key(key), "%s lists no status; add one, such as 401, or remove the key", key)
	}
	var ranges, merged Statuses
	for i, text := range texts {
		at := in.key(key).index(i)
		parts := statusForm.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
		if parts == nil {
			c.fail(at, "%.60q is not a status; write 401, 4xx or 500-504, or a list such as [401, 403]", text)
			continue
		}
		low, _ := strconv.Atoi(cmp.Or(parts[2], parts[1]+"00"))
		high, _ := strconv.Atoi(cmp.Or(parts[3], parts[2], parts[1]+"99"))
		if low > high {
			c.fail(at, "the range runs backwards; write %d-%d", high, low)
		}
		ranges = append(ranges, [2]uint16{uint16(low), uint16(high)})
	}
	slices.SortFunc(ranges, func(a, b [2]uint16) int { return cmp.Compare(a[0], b[0]) })
	for _, r := range ranges {
		if last := len(merged) - 1; last >= 0 && r[0] <= merged[last][1]+1 {
			merged[last][1] = max(merged[last][1], r[1])
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

// ban reads the ban of a rule whose limits are sound.
func (c *compiler) ban(in place, r *Rule, spec RuleSpec) {
	at, before := in.key("ban"), len(c.errors)
	b := &Ban{Everywhere: c.choose(at.key("scope"), "scope", spec.Ban.Scope) == 1}
	switch r.Ban = b; {
	case len(spec.CountOn) > 0:
		b.Offence = Outcome
	case len(spec.Limit) == 0:
		b.Offence = Match
	case len(r.Limits) == 0:
		c.fail(in.key("limit"), "an unlimited rule refuses nobody, so it would ban nobody; remove the ban, or to ban whoever matches the rule, leave the limit out")
	}
	if len(spec.By) == 0 {
		c.fail(in.keyItself("ban"), "without by, a ban would shut everybody out at once; add whom to ban, such as \"by: [ip]\"")
	}
	if spec.Ban.For == "" {
		c.fail(at, "the ban does not say how long it lasts; add that, as in \"ban: 1h\" or \"ban: {for: 1h, after: 5}\"")
		return
	}
	b.Term = quota.Quota{Limit: 1, Period: c.duration(at, "for", spec.Ban.For, quota.MinPeriod, quota.MinPeriod, quota.MaxPeriod)}

	// The limit with the longest period gives the defaults. That of a bare 0 was not written, so it gives none.
	var longest *quota.Quota
	if len(r.Limits) > 0 && !isZero(spec.Limit) {
		longest = new(slices.MaxFunc(r.Limits, func(a, b quota.Quota) int { return cmp.Compare(a.Period, b.Period) }))
	}
	after := c.offencesAllowed(at, r, spec, longest)
	b.Offences = c.offenceWindow(in, spec, longest)
	b.Offences.Limit = after
	switch {
	case len(c.errors) > before:
	case b.Offences.Period == 0 && after > 1:
		c.fail(at, "the rule has no period in which to count %d offences; add one, such as \"within: 10m\"", after)
	case b.Offence == Match && after == 1 && spec.When == "" && len(spec.Action) == 0:
		c.fail(in.keyItself("ban"), "with no limit and no when, everybody would be banned at their first request; add a limit, or a when that picks the offences")
	case b.Offences.Period == 0:
		b.Offences.Period = b.Term.Period
	case b.Offence == Outcome && r.outgrows(after):
		c.warn(at.key("after"), "a refused request is no offence here, and the limit refuses before there are %d; lower after, or lengthen within", after)
	}
}

// offencesAllowed reads after.
func (c *compiler) offencesAllowed(at place, r *Rule, spec RuleSpec, longest *quota.Quota) int64 {
	if spec.Ban.After != "" {
		n, err := quota.ParseAmount(spec.Ban.After)
		if err != nil || n == 0 {
			c.fail(at.key("after"), "after cannot be %.60q; write the number of offences that brings the ban, 1 or more", spec.Ban.After)
		}
		return n
	}
	if r.Ban.Offence != Outcome || longest == nil {
		return 1
	}
	if longest.Limit == 0 || longest.Limit == quota.Unlimited || r.Unit != 0 || spec.Cost != "" {
		c.fail(at, "the rule's limit is not a number of offences; say how many bring the ban, as in \"ban: {for: %s, after: 5}\"", spec.Ban.For)
	}
	r.Ban.Follows = longest.Period
	return longest.Limit
}

// offenceWindow reads within. The period is zero if neither it nor the rule gives one.
func (c *compiler) offenceWindow(in place, spec RuleSpec, longest *quota.Quota) quota.Quota {
	w := c.counting(in, LimitSpec{Align: spec.Align, Timezone: spec.Timezone}, counting{})
	if spec.Ban.Within == "" {
		if longest == nil {
			return quota.Quota{}
		}
		return quota.Quota{Period: longest.Period, Months: longest.Months, Align: longest.Align, Zone: longest.Zone}
	}
	q, err := quota.Parse("1/" + spec.Ban.Within)
	if err != nil {
		c.fail(in.key("ban").key("within"), "within: %v", err)
		return q
	}
	// A span that the calendar does not have, such as 10m, follows the clock.
	if w.apply(&q); q.Validate() != nil {
		q.Align, q.Zone = quota.Clock, nil
	}
	return q
}

// outgrows reports whether a window of r, the same for every key, fills before that many offences.
func (r *Rule) outgrows(offences int64) bool {
	fixed := len(r.Overrides) == 0 && r.LimitFrom == nil && !r.CallerLimit && r.Unit == 0
	return fixed && slices.ContainsFunc(r.Limits, func(q quota.Quota) bool {
		return q.Algorithm != quota.TokenBucket && q.Period >= r.Ban.Offences.Period && q.Limit < offences
	})
}
