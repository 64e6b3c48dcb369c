package weir

import (
	"log/slog"
	"slices"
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
	// Policy is base with the entries that controls add.
	*policy.Policy
	base *policy.Policy
	// controls are the operator's, and muting says that one of them puts something in shadow.
	controls []Control
	muting   bool
	// space keeps a candidate's tallies apart.
	space         string
	log           *slog.Logger
	clock         func() quota.Time
	loaded        time.Time
	exempt, block []filter
	rules         []rule
	// plain holds the rules that list no action.
	plain *policy.RuleSet
	// banningEverywhere holds the rules whose bans apply to requests that they do not match.
	banningEverywhere []*rule
	// bans says that some rule has one.
	bans        bool
	likelySlots likelySlots
	// sourced holds the slots of the attributes that are read from HTTP requests.
	sourced []int
	// headerNames gives the canonical name of each header that the policy reads.
	headerNames   map[string]string
	bypassHeaders []string
	readsQuery    bool
	// verifiers runs parallel to the policy's Issuers; keySets is by URL.
	verifiers []*credential.Verifier
	keySets   map[string]*credential.Remote
	// disagreements is by slot.
	disagreements []*trouble
	// counters are handed on to the next plan, so that a reload resets none.
	counters map[counterName]*counters
	seating
}

type counterName struct{ kind, name string }

type filter struct {
	*policy.Filter
	reason   Reason
	counters *counters
	muted    bool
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
	// special says that the rule does more than count requests against fixed limits.
	special bool
	terms   terms
	ban     *ban
	// renumberings holds the limits that limit_from and callers have named.
	renumberings *renumberings
	// muted and keyLimits are set by controls.
	muted     bool
	keyLimits map[keyDigest][]limit
}

type limit struct {
	rule     *rule
	quota    *quota.Quota
	tally    store.Tally
	counting store.Counting
	advert   advert
}

// under returns the plan of another policy, with p's controls.
func (p *plan) under(base *policy.Policy) *plan { return newPlan(base, p.controls, p) }

func newPlan(base *policy.Policy, controls []Control, old *plan) *plan {
	controls = slices.Clone(controls)
	for i := range controls {
		controls[i].Problem = "" // That was under another policy.
	}
	from := addEntries(base, controls)
	p := &plan{Policy: from, base: base, controls: controls, space: old.space, log: old.log, clock: old.clock, loaded: time.Now(), plain: from.Actions[""], counters: map[counterName]*counters{}}
	if base == old.base {
		p.loaded = old.loaded
	}
	countersOf := func(kind, name string) *counters {
		c := old.counters[counterName{kind, name}]
		if c == nil {
			c = &counters{counterName: counterName{kind, name}}
		}
		p.counters[c.counterName] = c
		return c
	}
	for _, f := range from.Exempt.List {
		p.exempt = append(p.exempt, filter{Filter: f, reason: Exempt, counters: countersOf("exempt", f.Name)})
	}
	for _, f := range from.Block.List {
		p.block = append(p.block, filter{Filter: f, reason: Blocked, counters: countersOf("block", f.Name)})
	}
	p.rules = make([]rule, len(from.Rules))
	for i, r := range from.Rules {
		p.rules[i] = rule{Rule: r, plan: p, salt: xxhash.Sum64String(r.ID), counters: countersOf("rule", r.Name)}
		p.rules[i].prepare()
		p.bans = p.bans || r.Ban != nil
		if r.Ban != nil && r.Ban.Everywhere && r.Mode != policy.Off {
			p.banningEverywhere = append(p.banningEverywhere, &p.rules[i])
		}
	}
	for slot, a := range from.Attributes {
		likely := &p.likelySlots[sketch(a.Name)]
		likely.name, likely.slot = a.Name, slot
		t := new(trouble)
		if old.Policy != nil {
			if slot, ok := old.Slots[a.Name]; ok {
				t = old.disagreements[slot]
			}
		}
		p.disagreements = append(p.disagreements, t)
	}
	p.prepareCredentials(old)
	p.prepareSeats(old, countersOf)
	p.obey()
	return p
}

func (r *rule) prepare() {
	if r.OnStoreError.Blind {
		r.posture = store.DenyPercent(r.OnStoreError.DenyPercent)
	}
	r.keyless = store.NewTally(&closed, r.plan.space+r.ID)
	whens := make([]*cond.Expr, len(r.Overrides))
	for i, o := range r.Overrides {
		whens[i] = o.When
		r.limits = append(r.limits, r.finite(o.Limits))
	}
	r.limits = append(r.limits, r.finite(r.Limits))
	if len(whens) > 0 {
		r.overrides = cond.NewIndex(whens)
	}
	r.terms = terms{rule: r.plan.space + r.Name, unit: r.plan.Units[r.Unit], settles: r.Settles, countOn: r.CountOn, clearOn: r.ClearOn}
	if len(r.LimitFrom) > 0 || r.CallerLimit {
		r.renumberings = new(renumberings)
	}
	if r.Ban != nil {
		r.ban = newBan(r)
	}
	r.special = r.holds() || r.Ban != nil || r.Cost != nil || len(r.Distinct) > 0 || r.Warn != nil || r.Soft != nil ||
		r.renumberings != nil
}

func (r *rule) finite(quotas []quota.Quota) []limit {
	var limits []limit
	for i := range quotas {
		if q := &quotas[i]; q.Limit != quota.Unlimited {
			limits = append(limits, r.newLimit(q, i))
		}
	}
	return limits
}

var countings = [...]store.Counting{policy.Exact: store.Exact, policy.Leased: store.Leased, policy.PerNode: store.PerNode}

// newLimit puts q in the place of the rule's limit i.
func (r *rule) newLimit(q *quota.Quota, i int) limit {
	names := []string{r.plan.space + r.ID, r.plan.Units[r.Unit]}
	if len(r.Distinct) > 0 {
		names = append(names, "distinct")
	}
	if r.Counting == policy.PerNode {
		names = append(names, "per node")
	}
	return limit{rule: r, quota: q, tally: store.NewTally(q, names...), counting: countings[r.Counting], advert: r.advertise(q, i)}
}

func (p *plan) rulesFor(action string) *policy.RuleSet {
	if action == "" {
		return p.plain
	}
	return p.Actions[action]
}
