package policy

import (
	"regexp"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // every node must know the same zones, in an empty container too

	"github.com/weir/weir/quota"
)

// limits reads a rule's limits and overrides, and reports whether the limits are sound.
func (c *compiler) limits(at place, r *Rule, spec RuleSpec) bool {
	before := len(c.errors)
	shared := c.counting(at, LimitSpec{Algorithm: spec.Algorithm, Align: spec.Align, Timezone: spec.Timezone}, counting{})
	switch {
	case len(spec.Limit) == 0:
		c.fail(at.key("limit"), "there is no limit; add one, such as \"limit: 100/1m\", or \"limit: unlimited\"")
	case isUnlimited(spec.Limit):
		c.refuseSettings(at, spec.Limit[0], spec.Burst)
		r.Limits = c.borrowPeriods(at, spec.Overrides, shared)
	case isZero(spec.Limit):
		r.Limits = c.zeroLimits(at, spec, shared)
	case c.checkList(at, spec.Limit, spec.Burst):
		r.Limits = c.ownLimits(at, spec, shared)
	}
	sound := len(c.errors) == before && (len(r.Limits) > 0 || isUnlimited(spec.Limit))
	c.overrides(at, r, spec.Overrides, func(at place, o OverrideSpec) []quota.Quota {
		if !sound {
			return nil
		}
		return c.overrideLimits(at, o, r.Limits)
	})
	if !sound && r.unlimited() {
		r.Limits = []quota.Quota{{}} // spares the errors about unlimited rules
	}
	return sound
}

// isZero reports whether the limit is a 0 with no period, which needs none to refuse everything.
func isZero(items []LimitSpec) bool {
	return len(items) == 1 && strings.TrimSpace(items[0].Limit) == "0"
}

// zeroLimits gives a bare 0 the periods that its overrides count, or else one that nothing depends on.
func (c *compiler) zeroLimits(at place, spec RuleSpec, shared counting) []quota.Quota {
	if limits := c.borrowPeriods(at, spec.Overrides, shared); limits != nil {
		for i := range limits {
			limits[i].Limit = 0
		}
		return limits
	}
	for i, o := range spec.Overrides {
		if len(o.Limit) > 0 && !isUnlimited(o.Limit) && !isZero(o.Limit) {
			c.fail(at.key("overrides").index(i).key("limit"), "the rule has no period, so the override needs one; write an amount and a period, such as 100/1m")
		}
	}
	spec.Limit = slices.Clone(spec.Limit)
	spec.Limit[0].Limit = "0/1d"
	return c.ownLimits(at, spec, shared)
}

func (c *compiler) ownLimits(at place, spec RuleSpec, shared counting) []quota.Quota {
	var limits []quota.Quota
	for i, item := range spec.Limit {
		itemAt := at.key("limit").index(i)
		q, err := quota.Parse(item.Limit)
		if err != nil {
			c.fail(itemAt.short("limit"), "%v", err)
			continue
		}
		q.Burst = c.burst(itemAt, item.Burst, at, spec.Burst)
		c.counting(itemAt, item, shared).apply(&q)
		if err := q.Validate(); err != nil {
			hint := ""
			if len(spec.Limit) > 1 && shared != (counting{}) {
				hint = " (to set one limit apart, write it as {limit: 1000/1d, align: clock})"
			}
			c.fail(itemAt, "%v%s", err, hint)
			continue
		}
		if j := slices.IndexFunc(limits, func(other quota.Quota) bool { return other.Identity() == q.Identity() }); j >= 0 {
			c.fail(itemAt, "%s and %s count the same period in the same way; keep one", limits[j], q)
			continue
		}
		limits = append(limits, q)
	}
	return limits
}

func isUnlimited(items []LimitSpec) bool {
	return len(items) == 1 && strings.EqualFold(strings.TrimSpace(items[0].Limit), "unlimited")
}

// refuseSettings refuses what cannot apply to the word unlimited.
func (c *compiler) refuseSettings(at place, item LimitSpec, burst string) {
	if burst != "" {
		c.fail(at.key("burst"), "unlimited has no burst; remove it, or put it beside a limit")
	}
	if item != (LimitSpec{Limit: item.Limit, LimitFrom: item.LimitFrom}) {
		c.fail(at.key("limit"), "unlimited counts nothing; write it alone")
	}
}

var (
	beforeComma = regexp.MustCompile(`^\d{1,3}$`)
	afterComma  = regexp.MustCompile(`^\d{3}(\D|$)`)
)

// checkList checks the limit of a rule or override as a whole.
func (c *compiler) checkList(in place, items []LimitSpec, burst string) bool {
	at := in.key("limit")
	if len(items) > maxLimits {
		c.fail(at, "there are more than %d limits; split the rule in two", maxLimits)
		return false
	}
	for i, item := range items {
		switch {
		case item.Limit == "":
			c.fail(at.index(i).short("limit"), "this item has no limit; add one, such as \"limit: 100/1m\"")
		case isUnlimited(items[i : i+1]):
			c.fail(at.index(i), "unlimited cannot stand beside other limits; write it alone, or remove it")
		case i+1 < len(items) && beforeComma.MatchString(item.Limit) && afterComma.MatchString(items[i+1].Limit):
			c.fail(at.index(i), "inside [ ] a comma starts a new item, which splits this number; write it without commas, or in quotes")
		default:
			continue
		}
		return false
	}
	if burst != "" && len(items) > 1 {
		c.fail(in.key("burst"), "it is not clear which limit the burst is for; move it into that one, as in {limit: %s, burst: %s}", items[0].Limit, burst)
		return false
	}
	return true
}

// burst reads the burst of a limit, given in the item or beside the list. Zero means none.
func (c *compiler) burst(itemAt place, own string, listAt place, beside string) int64 {
	at, text := itemAt, own
	switch {
	case own == "" && beside == "":
		return 0
	case own == "":
		at, text = listAt, beside
	case beside != "":
		c.fail(listAt.key("burst"), "the limit has a burst of its own; keep one")
	}
	n, err := quota.ParseAmount(text)
	if err != nil {
		c.fail(at.key("burst"), "burst: %v", err)
	} else if n == 0 {
		c.fail(at.key("burst"), "burst is the bucket's whole capacity, so 0 would admit nothing; write 1 for evenly spaced requests")
	}
	return n
}

// counting is the way of counting that a rule or one of its limits asks for.
type counting struct {
	algorithm              quota.Algorithm
	align                  quota.Align
	zone                   *time.Location
	hasAlgorithm, hasAlign bool
}

// counting reads the settings of spec, and takes from the rule's those that fit them.
func (c *compiler) counting(at place, spec LimitSpec, rule counting) counting {
	own := counting{
		algorithm: quota.Algorithm(c.choose(at.key("algorithm"), "algorithm", spec.Algorithm)), hasAlgorithm: spec.Algorithm != "",
		align: quota.Align(c.choose(at.key("align"), "align", spec.Align)), hasAlign: spec.Align != "",
	}
	if spec.Timezone != "" {
		if own.hasAlign && own.align != quota.Calendar {
			c.fail(at.key("timezone"), "only calendar windows have a timezone; write align: calendar, or remove the timezone")
		}
		own.zone, own.align, own.hasAlign = c.zone(at.key("timezone"), spec.Timezone), quota.Calendar, true
	}
	windowless := spec.Burst != "" || own.algorithm == quota.TokenBucket || own.algorithm == quota.SlidingLog
	if !own.hasAlgorithm && spec.Burst == "" {
		own.algorithm, own.hasAlgorithm = rule.algorithm, rule.hasAlgorithm
	}
	if !own.hasAlign && !windowless {
		own.align, own.hasAlign = rule.align, rule.hasAlign
	}
	if own.zone == nil && own.align == quota.Calendar {
		own.zone = rule.zone
	}
	return own
}

func (w counting) apply(q *quota.Quota) {
	q.Algorithm, q.Align, q.Zone = w.algorithm, w.align, w.zone
	if q.Burst > 0 && !w.hasAlgorithm {
		q.Algorithm = quota.TokenBucket
	}
}

// describes reports whether q is counted as w asks, in all that w names.
func (w counting) describes(q quota.Quota) bool {
	return (!w.hasAlgorithm || w.algorithm == q.Algorithm) && (!w.hasAlign || w.align == q.Align) &&
		(w.zone == nil || w.zone.String() == q.Zone.String())
}

func (c *compiler) zone(at place, name string) *time.Location {
	if zone := c.zones[name]; zone != nil {
		return zone
	}
	if strings.EqualFold(name, "Local") || strings.EqualFold(name, "localtime") {
		c.fail(at, "the local timezone differs from node to node; name one, such as Europe/Berlin or UTC")
		return time.UTC
	}
	if strings.EqualFold(name, "UTC") {
		return time.UTC
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		c.fail(at, "unknown timezone %q; write an IANA name with its capitals, such as Europe/Berlin, America/New_York or UTC", name)
		return time.UTC
	}
	c.zones[name] = zone
	return zone
}
