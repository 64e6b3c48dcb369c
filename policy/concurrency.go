package policy

import (
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/quota"
)

const defaultLease, minLease = 30 * time.Second, 100 * time.Millisecond

// concurrency reads the one limit of a rule with concurrency or dedupe, and its overrides.
func (c *compiler) concurrency(at place, r *Rule, spec RuleSpec) {
	q := quota.Quota{Limit: 1, Algorithm: quota.Leases, Period: c.duration(at, "lease", spec.Lease, defaultLease, minLease, quota.MaxPeriod)}
	if spec.Dedupe != "" {
		r.Limits, r.Dedupe = []quota.Quota{q}, UntilStart+Dedupe(c.choose(at.key("dedupe"), "dedupe", spec.Dedupe))
		if spec.IfMissing == "" {
			r.IfMissing = Skip
		}
		if len(spec.By) == 0 {
			c.fail(at.key("dedupe"), "without by, every job would be a duplicate of every other; add the attributes that make two jobs the same, as in by: [project]")
		}
		return
	}
	r.Limits = []quota.Quota{c.holders(at.key("concurrency"), q, spec.Concurrency)}
	c.overrides(at, r, spec.Overrides, func(at place, o OverrideSpec) []quota.Quota {
		switch {
		case o.Burst == "" && o.Concurrency != "" && len(o.Limit) == 0:
			return []quota.Quota{c.holders(at.key("concurrency"), q, o.Concurrency)}
		case o.Burst == "" && o.Concurrency == "" && len(o.Limit) == 1 && slices.Equal(o.Limit, Limits(o.Limit[0].Limit)):
			return []quota.Quota{c.holders(at.key("limit"), q, o.Limit[0].Limit)}
		}
		c.fail(at, "an override of concurrency gives one number and nothing else; write it as \"concurrency: 50\"")
		return r.Limits
	})
}

// holders returns q with the number of slots that text gives.
func (c *compiler) holders(at place, q quota.Quota, text string) quota.Quota {
	if strings.EqualFold(strings.TrimSpace(text), "unlimited") {
		return lifted(q)
	}
	n, err := quota.ParseAmount(text)
	if err != nil {
		c.fail(at, "concurrency cannot be %.60q; write how many may run at once, with no period, such as 20, or unlimited", text)
		return q
	}
	return c.renumber(at, q, n, 0)
}
