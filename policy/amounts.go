package policy

import (
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/cond"
	"github.com/weir/weir/quota"
)

const (
	defaultMaxDelay, longestDelay = 5 * time.Second, time.Minute

	// Callers renew a ticket that has no lease once a minute, so the shortest survives a lost renewal.
	defaultTicketLifetime, minTicketLifetime, maxTicketLifetime = 10 * time.Minute, 3 * time.Minute, 7 * 24 * time.Hour
)

// duration reads the length of time under a key. One that is absent or faulty gives the default.
func (c *compiler) duration(in place, key, text string, byDefault, least, most time.Duration) time.Duration {
	if text == "" {
		return byDefault
	}
	d, err := quota.ParsePeriod(text)
	switch {
	case err != nil:
		c.fail(in.key(key), "%s: %v", key, err)
	case d < least:
		c.fail(in.key(key), "%s is too short; write at least %s", key, quota.FormatPeriod(least))
	case d > most:
		c.fail(in.key(key), "%s is too long; write at most %s", key, quota.FormatPeriod(most))
	default:
		return d
	}
	return byDefault
}

// cost reads a rule's cost: an amount, or an expression.
func (c *compiler) cost(in place, r *Rule, source string) {
	at := in.key("cost")
	if n, err := quota.ParseAmount(source); err == nil {
		source = strconv.FormatInt(n, 10)
	} else if _, notNumber := strconv.ParseFloat(source, 64); notNumber == nil && strings.ContainsAny(source, "0123456789") {
		c.fail(at, "cost cannot be %.60s; write a whole number from 0 to %d, and count fractions in a smaller unit, such as cents", source, int64(quota.MaxAmount))
		return
	} else if strings.TrimSpace(source) == "" {
		if source != "" || in.has("cost") {
			c.fail(at, "cost is blank; write a number or an expression, or remove the key")
		}
		return
	}
	var faults []cond.Error
	if r.Cost, faults = c.policy.Env.CompileInt(source); len(faults) > 0 {
		c.conditionErrors(at, source, faults)
		return
	}
	c.warnOfLiterals(at, r.Cost)
	c.warnOfTrust(at, r.Cost.Reads(), "choose its own cost")
	if len(r.Cost.Reads()) > 0 {
		return
	}
	var frame cond.Frame
	frame.Reset(c.policy.Env)
	if n, err := r.Cost.Int(&frame); err != nil {
		c.fail(at, "%v; write a cost of 0 or more", err)
	} else if i := slices.IndexFunc(r.Limits, func(q quota.Quota) bool { return q.Limit > 0 && q.Capacity() < n }); i >= 0 {
		c.warn(at, "a cost of %d never fits in %s; lower it, or raise the limit", n, describeLimit(r.Limits[i]))
	}
}

// thresholds reads warn, soft and max_delay.
func (c *compiler) thresholds(at place, r *Rule, spec RuleSpec) {
	r.Warn, r.Soft = c.share(at, "warn", spec.Warn, r.Limits), c.share(at, "soft", spec.Soft, r.Limits)
	if spec.Soft != "" {
		r.MaxDelay = c.duration(at, "max_delay", spec.MaxDelay, defaultMaxDelay, quota.MinPeriod, longestDelay)
	} else if spec.MaxDelay != "" {
		c.fail(at.key("max_delay"), "only requests past soft are held; add that, such as \"soft: 80%%\", or remove max_delay")
	}
}

var belowWhole = regexp.MustCompile(`^\s*(\d{1,2}(?:\.\d{1,6})?)\s*%\s*$`)

func (c *compiler) share(in place, key, text string, limits []quota.Quota) *Share {
	if text == "" {
		return nil
	}
	if parts := belowWhole.FindStringSubmatch(text); parts != nil {
		percent, _ := new(big.Rat).SetString(parts[1])
		return &Share{percent.Num().Int64(), 100 * percent.Denom().Int64()}
	}
	switch n, err := quota.ParseAmount(text); {
	case err != nil:
		c.fail(in.key(key), "%s cannot be %.60q; write a whole number below the limit, or a percentage below 100, such as 80%%", key, text)
	case len(limits) != 1 || limits[0].Limit == quota.Unlimited:
		c.fail(in.key(key), "%s can be a number only beside exactly one limit; write a percentage, such as 80%%", key)
	case n >= limits[0].Capacity():
		c.fail(in.key(key), "%s is never passed, because the rule refuses past %d; write a smaller number", key, limits[0].Capacity())
	default:
		return &Share{n, limits[0].Capacity()}
	}
	return nil
}

// distinct checks that a rule's limits can count different values.
func (c *compiler) distinct(at place, r *Rule) {
	for _, slot := range r.Distinct {
		if slices.Contains(r.By, slot) {
			c.fail(at.key("distinct"), "%s is in by too, so each tally would see one value of it; remove it from one", c.policy.Attributes[slot].Name)
		}
	}
	c.warnOfTrust(at.key("distinct"), r.Distinct, "go uncounted by repeating one value")
	check := func(at place, limits []quota.Quota) {
		for i, q := range limits {
			if q.Limit > r.most(q) && q.Limit != quota.Unlimited {
				c.fail(at.key("limit").index(i), "each distinct value is remembered, so the limit is at most %d; lower it", r.most(q))
			}
		}
	}
	check(at, r.Limits)
	for i, o := range r.Overrides {
		if !slices.Equal(o.Limits, r.Limits) {
			check(at.key("overrides").index(i), o.Limits)
		}
	}
	c.requireAlgorithm(at, r, "distinct", quota.FixedWindow, quota.SlidingLog)
}
