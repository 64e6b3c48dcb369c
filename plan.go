package weir

import (
	"log/slog"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir/internal/cond"
	"github.com/weir/weir/internal/credential"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// plan is a policy, with all that the engine can work out before any request.
type plan struct {
	*policy.Policy
	log           *slog.Logger
	clock         func() quota.Time
	loaded        time.Time
	exempt, block []filter
	rules         []rule
	// plain holds the rules that list no action.
	plain *policy.RuleSet
	// sourced holds the slots of the attributes that are read from HTTP requests.
	sourced []int
	// headerNames gives the canonical name of each header that the policy reads.
	headerNames   map[string]string
	bypassHeaders []string
	// verifiers runs parallel to the policy's Issuers; keySets is by URL.
	verifiers []*credential.Verifier
	keySets   map[string]*credential.Remote
	// disagreements is by slot.
	disagreements []*trouble
	// counters are handed on to the next plan, so that a reload resets none.
	counters map[counterName]*counters
}

type counterName struct{ kind, name string }

type filter struct {
	*policy.Filter
	reason   Reason
	counters *counters
}

type rule struct {
	*policy.Rule
	plan *plan
	// limits holds those in force under each override, and last the rule's own.
	// What is unlimited is left out.
	limits    [][]limit
	overrides *cond.Index
	posture   store.Posture
	// keyless is the tally that stands in when a key is missing.
	keyless store.Tally
	// salt makes each rule's enforce_percent pick other keys.
	salt     uint64
	counters *counters
}

type limit struct {
	rule  *rule
	quota *quota.Quota
	tally store.Tally
	// label and terms are the limit's name and description in the IETF headers.
	label, terms string
}

func newPlan(from *policy.Policy, old *plan) *plan {
	p := &plan{Policy: from, log: old.log, clock: old.clock, loaded: time.Now(), plain: from.Actions[""], counters: map[counterName]*counters{}}
	countersOf := func(kind, name string) *counters {
		c := old.counters[counterName{kind, name}]
		if c == nil {
			c = &counters{counterName: counterName{kind, name}}
		}
		p.counters[c.counterName] = c
		return c
	}
	for _, f := range from.Exempt.List {
		p.exempt = append(p.exempt, filter{f, Exempt, countersOf("exempt", f.Name)})
	}
	for _, f := range from.Block.List {
		p.block = append(p.block, filter{f, Blocked, countersOf("block", f.Name)})
	}
	p.rules = make([]rule, len(from.Rules))
	for i, r := range from.Rules {
		p.rules[i] = rule{Rule: r, plan: p, salt: xxhash.Sum64String(r.ID), counters: countersOf("rule", r.Name)}
		p.rules[i].prepare()
	}
	for _, a := range from.Attributes {
		t := new(trouble)
		if old.Policy != nil {
			if slot, ok := old.Slots[a.Name]; ok {
				t = old.disagreements[slot]
			}
		}
		p.disagreements = append(p.disagreements, t)
	}
	p.prepareCredentials(old)
	return p
}

func (r *rule) prepare() {
	if r.OnStoreError.Blind {
		r.posture = store.DenyPercent(r.OnStoreError.DenyPercent)
	}
	r.keyless = store.NewTally(&closed, r.ID)
	whens := make([]*cond.Expr, len(r.Overrides))
	for i, o := range r.Overrides {
		whens[i] = o.When
		r.limits = append(r.limits, r.finite(o.Limits))
	}
	r.limits = append(r.limits, r.finite(r.Limits))
	if len(whens) > 0 {
		r.overrides = cond.NewIndex(whens)
	}
}

func (r *rule) finite(quotas []quota.Quota) []limit {
	var limits []limit
	unit := r.plan.Units[r.Unit]
	for i := range quotas {
		if q := &quotas[i]; q.Limit != quota.Unlimited {
			l := limit{rule: r, quota: q, tally: store.NewTally(q, r.ID, unit)}
			l.label, l.terms = advertise(r.Name, unit, quotas, i)
			limits = append(limits, l)
		}
	}
	return limits
}

func (p *plan) rulesFor(action string) *policy.RuleSet {
	if action == "" {
		return p.plain
	}
	return p.Actions[action]
}
