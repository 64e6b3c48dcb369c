package policy

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/weir/weir/quota"
)

// overrides reads a rule's overrides; numbers reads the limits of one.
func (c *compiler) overrides(in place, r *Rule, specs []OverrideSpec, numbers func(place, OverrideSpec) []quota.Quota) {
	for i, o := range specs {
		at := in.key("overrides").index(i)
		override := Override{When: c.requiredCondition(at, o.When), Until: c.until(at, o.Until)}
		c.requireTrust(at.key("when"), override.When.Reads(), "choose its own limit")
		override.Limits = numbers(at, o)
		r.Overrides = append(r.Overrides, override)
	}
}

// borrowPeriods gives an unlimited rule the periods that its overrides count.
// A limit that cannot be read is left for overrideLimits to report.
func (c *compiler) borrowPeriods(in place, overrides []OverrideSpec, shared counting) []quota.Quota {
	var limits []quota.Quota
	for i, o := range overrides {
		at := in.key("overrides").index(i)
		for j, item := range o.Limit {
			q, err := quota.Parse(item.Limit)
			if err != nil || q.Limit == quota.Unlimited {
				continue
			}
			itemAt := at.key("limit").index(j)
			if len(matching(limits, q, c.counting(itemAt, item, counting{}))) > 0 {
				continue
			}
			if len(limits) == maxLimits {
				c.fail(itemAt, "the overrides count more than %d periods; split the rule in two", maxLimits)
				return limits
			}
			q.Burst = c.burst(itemAt, item.Burst, at, o.Burst)
			c.counting(itemAt, item, shared).apply(&q)
			limits = append(limits, lifted(q))
		}
	}
	return limits
}

func lifted(q quota.Quota) quota.Quota {
	q.Limit, q.Burst = quota.Unlimited, 0
	return q
}

// matching lists the limits that an override's limit could stand for.
func matching(limits []quota.Quota, q quota.Quota, w counting) []int {
	var found []int
	for i, limit := range limits {
		if limit.Period == q.Period && w.describes(limit) {
			found = append(found, i)
		}
	}
	return found
}

// overrideLimits returns the rule's limits with an override's numbers in them.
func (c *compiler) overrideLimits(at place, spec OverrideSpec, rule []quota.Quota) []quota.Quota {
	limits := slices.Clone(rule)
	switch {
	case spec.Concurrency != "":
		c.fail(at.keyItself("concurrency"), "the rule has a limit, not concurrency; give the override a limit too")
	case slices.ContainsFunc(spec.Limit, func(item LimitSpec) bool { return item.LimitFrom != LimitFromSpec{} }):
		c.fail(at.key("limit"), "an override gives fixed numbers, and wins over limit_from; move limit_from to the rule's own limit")
	case isUnlimited(spec.Limit):
		c.refuseSettings(at, spec.Limit[0], spec.Burst)
		for i := range limits {
			limits[i] = lifted(limits[i])
		}
	case len(spec.Limit) == 0 && spec.Burst != "" && len(rule) == 1 && rule[0].Limit != quota.Unlimited:
		limits[0] = c.renumber(at.key("burst"), rule[0], rule[0].Limit, c.burst(at, spec.Burst, at, ""))
	case len(spec.Limit) == 0:
		c.fail(at.key("limit"), "the override has no limit; add one, such as \"limit: 1000/1m\", or \"limit: unlimited\"")
	case c.checkList(at, spec.Limit, spec.Burst):
		taken := map[int]bool{}
		for j, item := range spec.Limit {
			itemAt := at.key("limit").index(j)
			i, amount, ok := c.target(itemAt, item, rule)
			if !ok {
				continue
			}
			if taken[i] {
				c.fail(itemAt, "the override sets this period twice; keep one")
			}
			limits[i], taken[i] = c.renumber(itemAt, rule[i], amount, c.burst(itemAt, item.Burst, at, spec.Burst)), true
		}
	}
	return limits
}

// Overridden returns the rule's limits as an override with this limit would leave
// them. Several limits stand between commas and spaces, as in "50/1s, 9000/1h".
func (r *Rule) Overridden(limit string) ([]quota.Quota, error) {
	if len(r.Limits) == 0 {
		return nil, errors.New("the rule has no limit to change")
	}
	var spec OverrideSpec
	for item := range strings.SplitSeq(limit, ", ") {
		spec.Limit = append(spec.Limit, LimitSpec{Limit: item})
	}
	c := &compiler{policy: new(Policy)}
	limits := c.overrideLimits(place{}, spec, r.Limits)
	if len(c.errors) > 0 {
		return nil, errors.New(c.errors[0].Message)
	}
	return limits, nil
}

// target finds the limit of the rule that an item of an override gives a new amount.
func (c *compiler) target(at place, item LimitSpec, rule []quota.Quota) (index int, amount int64, ok bool) {
	q, err := quota.Parse(item.Limit)
	if amount, notBare := quota.ParseAmount(item.Limit); notBare == nil {
		if len(rule) != 1 {
			c.fail(at, "a bare number needs a rule with exactly one period; add the period, as in %s/1m", item.Limit)
			return 0, 0, false
		}
		q, err = quota.Quota{Limit: amount, Period: rule[0].Period}, nil
	}
	if err != nil {
		c.fail(at.short("limit"), "%v", err)
		return 0, 0, false
	}
	switch found := matching(rule, q, c.counting(at, item, counting{})); {
	case len(found) == 1:
		return found[0], q.Limit, true
	case len(found) > 1:
		c.fail(at, "the rule counts this period in several ways; say which, as in {limit: %s, algorithm: %s, align: %s}", q, rule[found[0]].Algorithm, rule[found[0]].Align)
	case len(matching(rule, q, counting{})) > 0:
		c.fail(at, "an override keeps the rule's tally, so it cannot change the algorithm, align or timezone; remove that, or write a rule that replaces this one")
	default:
		periods := make([]string, len(rule))
		for i, limit := range rule {
			periods[i] = periodOf(limit)
		}
		c.fail(at, "an override keeps the rule's tally, so it must use the rule's period (%s), not %s; convert it, or write a rule that replaces this one",
			strings.Join(periods, " or "), periodOf(q))
	}
	return 0, 0, false
}

// renumber returns q with another limit. Without a new burst, the old one keeps
// its share of the limit.
func (c *compiler) renumber(at place, q quota.Quota, limit, burst int64) quota.Quota {
	if burst > 0 && q.Algorithm != quota.TokenBucket {
		c.fail(at, "the rule counts this period as a %s, which has no burst; remove the burst, or give the rule algorithm: token_bucket", q.Algorithm)
		return q
	}
	if burst > 0 {
		q.Limit, q.Burst = limit, burst
	}
	q, err := WithLimit(q, limit)
	if err != nil {
		c.fail(at, "%v", err)
	}
	return q
}

// WithLimit returns q with the limit n, which may be quota.Unlimited. A burst
// keeps its share of the limit, rounded up. With an error, the quota must not be counted.
func WithLimit(q quota.Quota, n int64) (quota.Quota, error) {
	if n == quota.Unlimited {
		return lifted(q), nil
	}
	if q.Burst > 0 && q.Limit > 0 && n != q.Limit {
		q.Burst = int64(min(math.Ceil(float64(q.Burst)*float64(n)/float64(q.Limit)), quota.MaxAmount))
	}
	q.Limit = n
	if q.Algorithm == quota.Leases && n > quota.MaxMembers {
		return q, fmt.Errorf("each holder is remembered, so concurrency is at most %d; lower it, or write unlimited", quota.MaxMembers)
	}
	err := q.Validate()
	return q, err
}

// periodOf writes a quota's period as a limit does.
func periodOf(q quota.Quota) string {
	q.Limit = 0
	return strings.TrimPrefix(q.String(), "0/")
}
