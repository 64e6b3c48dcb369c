package weir

import (
	"context"
	"slices"
	"strconv"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// ban is two counters: one of offences, and one that is full while the key is banned.
type ban struct {
	offences store.Tally
	term     limit
}

func newBan(r *rule) *ban {
	b := r.Ban
	// A ban stores its end, so its tally need not depend on how long new ones last.
	term := store.NewTally(&quota.Quota{}, r.plan.space+r.ID, "", "ban")
	return &ban{
		offences: store.NewTally(&b.Offences, r.plan.space+r.ID, "", "offences"),
		term:     limit{rule: r, quota: &b.Term, tally: term, label: strconv.Quote(r.Name + "/ban"), terms: ";q=0"},
	}
}

// watch adds a match that asks whether r has banned the request's key.
func (w *workspace) watch(r *rule) {
	m := match{rule: r, cost: 1}
	if w.findKey(&m); m.standing == counted {
		m.standing, m.enforcing = watched, r.Mode == policy.Enforce || w.promoted(&m)
		w.matches, w.special = append(w.matches, m), true
	}
}

func (d *Decision) addBanCheck(m *match) {
	op := d.addOp(m, &m.rule.ban.term, store.Peek)
	op.Posture = store.Local
	if m.enforcing {
		op.Veto |= banned
	}
}

// dropIdleBans leaves out of the outcomes the bans that are not in force.
func (d *Decision) dropIdleBans() {
	d.Rules = slices.DeleteFunc(d.Rules, func(o Outcome) bool {
		b := o.limit.rule.ban
		return b != nil && o.limit == &b.term && !o.Over
	})
}

// isBanned reports whether r's ban, enforced or not, lies on the request.
func (d *Decision) isBanned(r *rule) bool {
	return slices.ContainsFunc(d.Rules, func(o Outcome) bool { return o.Rule == r.Rule && o.Reason == Banned })
}

// punish counts the offences that are known as soon as the request is judged.
func (e *Engine) punish(ctx context.Context, d *Decision) {
	w := &d.work
	var offences []hold
	for i := range w.matches {
		m := &w.matches[i]
		r := m.rule
		if r.ban == nil || m.standing != counted || m.doubtful || d.Reason == Banned || d.isBanned(r) {
			continue
		}
		isRefusal := func(o Outcome) bool { return o.Over && o.Reason != StoreError }
		if r.Ban.Offence == policy.Match || r.Ban.Offence == policy.Refusal && slices.ContainsFunc(d.Rules[m.first:m.end], isRefusal) {
			offences = append(offences, m.offence())
		}
	}
	if len(offences) > 0 {
		e.settle(ctx, offences, Result{}, nil, nil)
	}
}

func (m *match) offence() hold {
	r := m.rule
	return hold{
		kind: offenceHold, terms: &r.terms, shadow: !m.enforcing, tally: r.ban.offences, quota: &r.Ban.Offences, key: m.key, cost: 1,
		sentence: &sentence{r.ban.term.tally, &r.Ban.Term, r.describeKey(m.key)},
	}
}

// impose bans the key of an offence that has reached the limit.
func (e *Engine) impose(ctx context.Context, h *hold) {
	s := h.sentence
	ops := []store.Op{{Tally: s.tally, Quota: s.quota, Key: h.key, Cost: 1}}
	e.store.Do(ctx, ops)
	c := e.plan.Load().counters[counterName{"rule", h.terms.rule}]
	if !ops[0].Applied || c == nil {
		return
	}
	if bans, speak := c.bans.noteOften(); speak {
		e.log.Warn("a key is banned", "rule", h.terms.rule, "key", s.key, "for", s.quota.Period.String(), "shadow", h.shadow, "bans", bans)
	}
}
