package weir

import (
	"context"
	"slices"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// refused is the flag that ties the enforcing operations into one group. The
// other flags go to shadow rules.
const refused store.Flags = 1

// storeErrorWait is the wait named when a rule refuses without knowing its tally.
const storeErrorWait = time.Second

// closed stands in for the limit of a rule whose key is missing, so that such a
// refusal holds back the other charges as any refusal does.
var closed = quota.Quota{Period: time.Second}

// addOps turns the matches into store operations, and outcomes still to be filled in.
func (d *Decision) addOps(peek bool) {
	w := &d.work
	shadows := false
	for i := range w.matches {
		m := &w.matches[i]
		m.first = len(w.ops)
		limits := m.limits
		switch m.standing {
		case counted:
			for j := range limits {
				d.addOp(m, &limits[j], peek)
			}
		case keyless:
			if len(limits) > 0 {
				d.addOp(m, &limits[0], true)
			}
		case skipped:
			d.Skipped = append(d.Skipped, m.rule.Rule)
		case replaced:
		}
		m.end = len(w.ops)
		shadows = shadows || !m.enforcing
	}
	if shadows {
		w.groupShadows()
	}
}

func (d *Decision) addOp(m *match, l *limit, peek bool) {
	w, r := &d.work, m.rule
	w.ops = append(w.ops, store.Op{})
	op := &w.ops[len(w.ops)-1]
	op.Posture, op.Tally, op.Key, op.Quota, op.Cost = r.posture, l.tally, m.key, l.quota, w.costs[r.Unit]
	d.Rules = append(d.Rules, Outcome{})
	o := &d.Rules[len(d.Rules)-1]
	o.Rule, o.Quota, o.Unit, o.Cost, o.limit, o.key = r.Rule, l.quota, w.plan.Units[r.Unit], op.Cost, l, m.key

	if m.standing == keyless {
		op.Tally, op.Quota = r.keyless, &closed
	}
	if max(op.Cost, 1) > op.Quota.Capacity() {
		op.Posture = store.Deny // no tally is needed to refuse this
	}
	switch {
	case peek:
		op.Kind = store.Peek
	case r.CountRefused:
		op.Kind = store.Force
	default:
		op.Unless = refused
	}
	if m.enforcing {
		op.Veto = refused
	} else {
		o.Mode = policy.Shadow
	}
}

// groupShadows makes each shadow rule's charges hang on what they would hang on
// if that rule alone were enforced: its own limits, and the enforcing limits that
// it would not replace. A rule with one limit that replaces nothing needs no flag.
func (w *workspace) groupShadows() {
	flag := refused
	for i := 0; i < len(w.matches); {
		m := &w.matches[i]
		first, end, displaces := m.first, m.end, false
		for ; i < len(w.matches) && w.matches[i].rule == m.rule; i++ {
			end, displaces = w.matches[i].end, displaces || !w.matches[i].enforcing && w.matches[i].displaces()
		}
		if end-first < 2 && !displaces || !slices.ContainsFunc(w.ops[first:end], isShadowCharge) {
			continue
		}
		group := shadowGroup{m, first, end, displaces}
		if flag <<= 1; flag != 0 {
			w.tie(group, flag)
			continue
		}
		w.late = append(w.late, group)
		for j := first; j < end; j++ {
			if isShadowCharge(w.ops[j]) {
				w.ops[j].Kind = store.Peek
			}
		}
	}
}

// shadowGroup bounds the operations of one shadow rule.
type shadowGroup struct {
	match      *match
	first, end int
	displaces  bool
}

func (w *workspace) tie(g shadowGroup, flag store.Flags) {
	for j := range w.ops {
		op := &w.ops[j]
		own := g.first <= j && j < g.end
		if own && isShadowCharge(*op) {
			op.Unless = flag
		}
		if own || op.Veto&refused != 0 {
			op.Veto |= flag
		}
	}
	if g.displaces {
		w.eachReplaced(g.match, func(other *match) {
			for j := other.first; j < other.end; j++ {
				w.ops[j].Veto &^= flag
			}
		})
	}
}

// chargeLate charges a shadow rule that the first call had no flag left for, and only peeked at.
func (w *workspace) chargeLate(ctx context.Context, s store.Store, g shadowGroup) {
	const flag = refused << 1
	for j := range w.ops {
		w.ops[j].Veto &= refused
	}
	if w.tie(g, flag); store.Raised(w.ops)&flag != 0 {
		return
	}
	own := w.ops[g.first:g.end]
	again := slices.Clone(own)
	for j := range again {
		op := &again[j]
		if op.Kind == store.Peek && op.Veto&refused == 0 {
			op.Kind, op.Unless = store.Charge, flag
		} else {
			op.Kind, op.Veto = store.Peek, 0
		}
	}
	s.Do(ctx, again)
	for j := range again {
		if again[j].Kind == store.Charge {
			own[j].Result = again[j].Result
		}
	}
}

func isShadowCharge(op store.Op) bool { return op.Kind == store.Charge && op.Veto&refused == 0 }

// conclude reads the store's results into the outcomes and the verdict.
func (d *Decision) conclude() {
	d.Allowed = true
	var wait time.Duration
	for i := range d.Rules {
		o := &d.Rules[i]
		o.read(&d.work.ops[i])
		d.Degraded = d.Degraded || o.Degraded
		if o.Mode == policy.Enforce {
			d.Allowed = d.Allowed && !o.Over
			// A limit that is not over can still ask for a wait, if it counts refusals.
			wait = max(wait, o.Wait)
		}
	}
	if d.Allowed {
		return
	}
	o := d.Tightest()
	d.Rule, d.Reason = o.Rule.Name, o.Reason
	if wait != quota.Never {
		d.RetryAfter = wait
	}
}

func (o *Outcome) read(op *store.Op) {
	q := op.Quota
	o.Over, o.Degraded, o.Now = !op.Fits, op.Degraded, op.Now
	o.Used, o.Remaining, o.Reset = q.Used(op.State, op.Now), q.Remaining(op.State, op.Now), q.Reset(op.State, op.Now)
	if o.Remaining < max(op.Cost, 1) {
		o.Wait = q.Wait(op.State, op.Now, op.Cost)
	}
	switch {
	case op.Fits:
	case q == &closed:
		o.Reason = MissingKey
	case o.Wait == quota.Never:
		o.Reason = NeverFits
	case o.Wait == 0:
		o.Reason, o.Wait, o.Remaining = StoreError, storeErrorWait, 0
	default:
		o.Reason = OverLimit
	}
}
