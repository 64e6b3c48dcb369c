package weir

import (
	"context"
	"slices"
	"time"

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
		term:     limit{rule: r, quota: &b.Term, tally: term, advert: newAdvert(r.Name+"/ban", ";q=0")},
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
	if !d.work.plan.bans {
		return
	}
	d.Rules = slices.DeleteFunc(d.Rules, func(o Outcome) bool { return o.limit.isBan() && !o.Over })
}

// isBan reports whether l is the counter that is full while a key is banned.
func (l *limit) isBan() bool { return l.rule.ban != nil && l == &l.rule.ban.term }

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
			offences = m.appendOffence(offences)
		}
	}
	if len(offences) == 0 {
		return
	}
	e.settle(ctx, offences, Result{}, nil, nil)
	for _, h := range offences {
		if !h.shadow && d.RetryAfter > 0 {
			d.RetryAfter = max(d.RetryAfter, h.sentence.left)
		}
	}
}

// appendOffence adds the request as an offence, unless its key is allowed any number.
func (m *match) appendOffence(holds []hold) []hold {
	r := m.rule
	allowed := &r.Ban.Offences
	if period := r.Ban.Follows; period > 0 {
		i := slices.IndexFunc(m.limits, func(l limit) bool { return l.quota.Period == period })
		if len(m.limits) == 0 {
			return holds
		} else if i >= 0 && m.limits[i].quota.Limit != allowed.Limit {
			allowed = new(*allowed)
			allowed.Limit = m.limits[i].quota.Limit
		}
	}
	return append(holds, hold{
		kind: offenceHold, terms: m.terms(), shadow: !m.enforcing, tally: r.ban.offences, quota: allowed, key: m.key, cost: 1,
		sentence: &sentence{tally: r.ban.term.tally, quota: &r.Ban.Term, key: r.describeKey(m.key)},
	})
}

// impose bans the key of an offence that has reached the limit, and says how long its ban has to run.
func (e *Engine) impose(ctx context.Context, h *hold) time.Duration {
	s := h.sentence
	ops := []store.Op{{Tally: s.tally, Quota: s.quota, Key: h.key, Cost: 1}}
	e.store.Do(ctx, ops)
	if c := e.plan.Load().counters[counterName{"rule", h.terms.rule}]; c != nil && ops[0].Applied {
		if bans, speak := c.bans.noteOften(); speak {
			e.log.Warn("a key is banned", "rule", h.terms.rule, "key", s.key, "for", s.quota.Period.String(), "shadow", h.shadow, "bans", bans)
		}
	}
	return s.quota.Wait(ops[0].State, ops[0].Now, 1)
}
