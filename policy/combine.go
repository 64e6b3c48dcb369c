package policy

import (
	"reflect"
	"slices"
	"strings"

	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/quota"
)

// counts reads what a rule counts and how, and refuses the keys that do not go together.
func (c *compiler) counts(at place, r *Rule, spec RuleSpec) {
	r.Counting = Counting(c.choose(at.key("counting"), "counting", spec.Counting))
	r.Distinct = c.slots(at, "distinct", spec.Distinct)
	r.CallerLimit, r.Refunds = spec.CallerLimit, spec.Refunds
	if r.Settles = r.Unit != 0; spec.Settle != nil {
		r.Settles = *spec.Settle
	}
	c.outcomes(at, r, spec)

	before := len(c.errors)
	switch c.refuseMixtures(at, r, spec); {
	case spec.Concurrency != "" || spec.Dedupe != "":
		c.concurrency(at, r, spec)
	case len(spec.Limit) > 0 || spec.Ban == nil || at.has("limit"):
		if !c.limits(at, r, spec) {
			return
		}
	}
	if len(c.errors) > before {
		return // what follows would repeat those errors in other words
	}
	if len(r.Limits) > 0 || len(spec.Limit) > 0 {
		c.limitsFrom(at, r, spec)
	}
	c.cost(at, r, spec.Cost)
	c.thresholds(at, r, spec)
	if spec.Ban != nil {
		c.ban(at, r, spec)
	}
	if len(r.Distinct) > 0 {
		c.distinct(at, r)
	}
	if r.Counting == Leased {
		c.requireAlgorithm(at, r, "counting", quota.FixedWindow, quota.SlidingWindow, quota.TokenBucket)
	}
}

var ruleFields = yamlfile.Fields(reflect.TypeFor[RuleSpec]())

func (c *compiler) refuseMixtures(at place, r *Rule, spec RuleSpec) {
	// To spell out a default is to ask for nothing.
	if r.Unit == 0 {
		spec.Unit = ""
	}
	if !r.Settles {
		spec.Settle = nil
	}
	// refuse reports each of the keys that the rule has, once.
	refuse := func(because, keys string) {
		for _, f := range ruleFields {
			if value := reflect.ValueOf(&spec).Elem().FieldByIndex(f.Index); !value.IsZero() && slices.Contains(strings.Fields(keys), f.Key) {
				c.fail(at.keyItself(f.Key), "%s, so it cannot have %s; remove it, or move it to a rule of its own", because, f.Key)
				value.SetZero()
			}
		}
	}
	const (
		ofAmounts = "unit cost settle count_refused caller_limit refunds soft max_delay "
		ofRates   = ofAmounts + "limit burst algorithm align timezone count_on clear_on distinct ban "
	)
	switch {
	case spec.Dedupe != "":
		refuse("a rule with dedupe admits one job for each key", ofRates+"concurrency overrides limit_from warn")
	case spec.Concurrency != "":
		refuse("a rule with concurrency counts what is running now", ofRates)
	case spec.Lease != "":
		c.fail(at.keyItself("lease"), "only a slot has a lease; write concurrency in place of limit, or remove it")
	case spec.Ban != nil && len(spec.Limit) == 0:
		refuse("a ban with no limit counts only offences", ofAmounts+"burst algorithm overrides limit_from distinct warn")
	case len(spec.Distinct) > 0:
		refuse("a rule with distinct counts different values", ofAmounts+"count_on clear_on")
	}
	switch r.Counting {
	case Leased:
		refuse("a rule with counting: leased spends units that its node took in advance", "count_refused count_on distinct concurrency dedupe")
	case PerNode:
		const because = "a request may finish on any node, and this rule keeps a tally on each"
		if spec.Settle == nil && spec.Unit != "" && r.Settles {
			c.fail(at.key("counting"), "%s, so it cannot settle a cost in %s; add \"settle: false\", or remove counting", because, spec.Unit)
		}
		if spec.Concurrency != "" {
			c.fail(at.key("counting"), "%s, so a slot could stay held; remove counting, or limit what one process runs with the Go package seats", because)
		}
		refuse(because, "dedupe settle count_on")
	}
}

// requireAlgorithm refuses the key of a rule that counts in any other way.
func (c *compiler) requireAlgorithm(at place, r *Rule, key string, allowed ...quota.Algorithm) {
	for _, q := range r.Limits {
		if !slices.Contains(allowed, q.Algorithm) {
			names := make([]string, len(allowed))
			for i, a := range allowed {
				names[i] = a.String()
			}
			c.fail(at.key(key), "a %s cannot count in this way; use one of %s, or remove %s", q.Algorithm, strings.Join(names, ", "), key)
		}
	}
}
