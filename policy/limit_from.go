package policy

import (
	"slices"

	"github.com/weir/weir/quota"
)

// limitsFrom reads limit_from, beside a rule's limit or within its entries.
func (c *compiler) limitsFrom(at place, r *Rule, spec RuleSpec) {
	add := func(in place, i int, from LimitFromSpec) {
		if r.LimitFrom == nil {
			r.LimitFrom = make([]*LimitSource, len(r.Limits))
		}
		r.LimitFrom[i] = c.limitSource(in.key("limit_from"), r, r.Limits[i], from)
	}
	own := func(item LimitSpec) bool { return item.LimitFrom != LimitFromSpec{} }
	beside := spec.LimitFrom != LimitFromSpec{} || at.has("limit_from")
	switch within := slices.ContainsFunc(spec.Limit, own); {
	case !beside && !within:
	case isUnlimited(spec.Limit) || isZero(spec.Limit):
		c.fail(at.key("limit"), "limit_from gives only a number, so the limit must give the period and the number to fall back on; write one such as 100/1m, or 0/1m")
	case beside && within:
		c.fail(at.key("limit_from"), "the limit has a limit_from of its own; keep one")
	case beside && len(r.Limits) > 1:
		c.fail(at.key("limit_from"), "it is not clear which limit this is for; move it into that one, as in {limit: %s, limit_from: ...}", r.Limits[0])
	case beside:
		add(at, 0, spec.LimitFrom)
	default:
		for i, item := range spec.Limit {
			if own(item) {
				add(at.key("limit").index(i), i, item.LimitFrom)
			}
		}
	}
}

func (c *compiler) limitSource(at place, r *Rule, q quota.Quota, spec LimitFromSpec) *LimitSource {
	s := &LimitSource{name: spec.Attribute, own: q.Limit, most: r.most(q)}
	switch {
	case spec.Attribute != "" && given(spec.Table, spec.Column) == 0:
		var ok bool
		if s.slot, ok = c.attribute(at.short("attribute"), spec.Attribute); ok && s.slot < len(builtIn) {
			c.fail(at, "%s is never a number; name an attribute that holds the limit, or look it up with {table: NAME, column: COLUMN}", spec.Attribute)
		}
		c.requireTrust(at, []int{s.slot}, "choose its own limit")
	case spec.Attribute == "" && given(spec.Table, spec.Column) == 2:
		c.fromTable(at, r, s, spec)
	default:
		c.fail(at, "limit_from is an attribute, as in limit_from: max_rpm, or a table and a column, as in limit_from: {table: plans, column: rpm}")
	}
	return s
}

func (c *compiler) fromTable(at place, r *Rule, s *LimitSource, spec LimitFromSpec) {
	t := c.tables[spec.Table]
	if t == nil {
		unknown(c, at.key("table"), "table", spec.Table, c.tables, "declare it under tables")
		return
	}
	if t.used = true; t.sheet == nil {
		return
	}
	// Whoever claims a key of the tally takes its limit together with its use.
	if !slices.Contains(r.By, t.slot) {
		c.requireTrust(at.key("table"), []int{t.slot}, "choose its row of the table while by does not list it")
	}
	s.name, s.slot, s.rows, s.anyCase = spec.Table+"."+spec.Column, t.slot, t.rows, t.anyCase
	s.cells = c.column(at.key("column"), t, spec.Column)
	c.warnOfExcess(t, s, r.Name)
}

// most is the largest number that one of r's limits can count.
func (r *Rule) most(q quota.Quota) int64 {
	switch {
	case q.Algorithm == quota.SlidingLog:
		return quota.MaxLogLimit
	case q.Algorithm == quota.Leases || len(r.Distinct) > 0:
		return quota.MaxMembers
	}
	return quota.MaxAmount
}
