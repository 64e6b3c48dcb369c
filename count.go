package weir

import (
	"context"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	// refused is the flag that ties the enforcing operations into one group.
	refused store.Flags = 1 << iota
	// banned holds back even the rules that count refusals. The higher flags go to shadow rules.
	banned
)

// hintedWait is the wait named when there is no telling: the tally is out of
// reach, or is of slots, which come back as their holders finish.
const hintedWait = time.Second

// closed and unpriced stand in for the limit of a rule whose key or cost is missing, so that such a
// refusal holds back the other charges as any refusal does.
var closed, unpriced = quota.Quota{Period: time.Second}, quota.Quota{Period: time.Second}

// prepare turns the matches into store operations, and outcomes still to be filled in.
func (d *Decision) prepare(req *Request) {
	w := &d.work
	d.Rules, d.Skipped, w.ops, w.late = d.Rules[:0], d.Skipped[:0], w.ops[:0], w.late[:0]
	if w.filter != nil {
		w.matches = w.matches[:0]
	}
	shadows := false
	for i := range w.matches {
		m := &w.matches[i]
		m.first = len(w.ops)
		switch {
		case req.Settle || w.costs[m.rule.Unit].refund && m.standing != watched:
			d.addAdjustments(m, req)
		case m.standing == counted:
			for j := range m.limits {
				d.addCharge(m, &m.limits[j], req)
			}
		case m.standing == watched:
			d.addBanCheck(m)
		case m.standing == skipped:
			d.Skipped = append(d.Skipped, m.rule.Rule)
		case m.standing != replaced && len(m.limits) > 0:
			op := d.addOp(m, &m.limits[0], store.Peek)
			op.Tally, op.Quota, op.Posture = m.rule.keyless, &closed, store.Deny
			if m.standing == costless {
				op.Quota = &unpriced
			}
		}
		m.end = len(w.ops)
		shadows = shadows || !m.enforcing
	}
	if shadows {
		w.groupShadows()
	}
	if w.special && req.Finish == FinishByTicket && !req.Peek && !req.Settle {
		w.addMarker()
	}
}

// addOp adds an operation that, if m is enforcing, can refuse the request.
func (d *Decision) addOp(m *match, l *limit, kind store.Kind) *store.Op {
	w, r := &d.work, m.rule
	w.ops = append(w.ops, store.Op{})
	op := &w.ops[len(w.ops)-1]
	op.Kind, op.Posture, op.Tally, op.Key, op.Quota, op.Cost = kind, r.posture, l.tally, m.key, l.quota, m.cost
	op.Counting = l.counting
	d.Rules = append(d.Rules, Outcome{})
	o := &d.Rules[len(d.Rules)-1]
	o.Rule, o.Quota, o.Unit, o.Cost, o.limit, o.key = r.Rule, l.quota, r.terms.unit, m.cost, l, m.key
	if m.enforcing {
		op.Veto = refused
	} else {
		o.Mode = policy.Shadow
	}
	return op
}

func (d *Decision) addCharge(m *match, l *limit, req *Request) {
	op := d.addOp(m, l, store.Charge)
	op.Unless = refused
	if max(op.Cost, 1) > op.Quota.Capacity() {
		op.Posture = store.Deny // no tally is needed to refuse this
	}
	// A request in line asks many times, and must be counted once.
	if m.rule.CountRefused && req.Wait == 0 {
		op.Kind, op.Unless = store.Force, banned
	}
	if m.rule.special {
		d.work.specialise(op, m, req)
	}
	if req.Peek {
		onlyLook(op)
	}
}

// specialise turns a charge into what m's kind of rule does.
func (w *workspace) specialise(op *store.Op, m *match, req *Request) {
	r := m.rule
	switch {
	case len(r.Distinct) > 0:
		op.Kind, op.Member = store.Acquire, m.member
	case r.Concurrent():
		op.Kind, op.Member = store.Acquire, w.slotName(r, req)
		if req.Wait > 0 {
			w.standInLine(op, m)
		}
	}
	if r.unfinishable(req) && (r.Concurrent() || len(r.CountOn) > 0) {
		onlyLook(op)
	}
}

// addAdjustments adds a settlement or a refund, neither of which can refuse the request.
func (d *Decision) addAdjustments(m *match, req *Request) {
	r, cost := m.rule, d.work.costs[m.rule.Unit]
	kind := store.Force
	switch {
	case m.standing != counted || req.Peek || len(r.Distinct) > 0:
		return
	case r.Concurrent() && req.Settle && req.Holder != "":
		kind = store.Release
	case r.Concurrent() || !cost.given || cost.refund && !r.Refunds:
		return
	case cost.refund:
		kind = store.Refund
	}
	for j := range m.limits {
		op := d.addOp(m, &m.limits[j], kind)
		if op.Veto = 0; kind == store.Release {
			op.Member = []byte(req.Holder)
		} else if !req.Settle {
			op.Unless = refused // it may be sent again
		}
	}
}

// onlyLook keeps op's verdict and takes away its effect.
func onlyLook(op *store.Op) { op.Kind, op.Unless = looking(op.Kind), 0 }

func looking(kind store.Kind) store.Kind {
	if kind.OnSet() {
		return store.Probe
	}
	return store.Peek
}

// conclude reads the store's results into the outcomes and the verdict.
func (d *Decision) conclude(ctx context.Context, s store.Store) {
	w := &d.work
	d.Allowed, d.Reason, d.Rule, d.RetryAfter, d.Degraded = true, WithinLimits, "", 0, false
	if w.filter != nil {
		d.Allowed, d.Reason, d.Rule = w.filter.reason == Exempt, w.filter.reason, w.filter.Name
		return
	}
	for _, group := range w.late {
		w.chargeLate(ctx, s, group)
	}
	var wait time.Duration
	for i := range d.Rules {
		o := &d.Rules[i]
		o.read(&d.work.ops[i])
		d.Degraded, w.unasked = d.Degraded || o.Degraded, w.unasked || o.unasked
		if o.Mode == policy.Enforce {
			d.Allowed = d.Allowed && !o.Over
			// A limit that is not over can still ask for a wait, if it counts refusals.
			wait = max(wait, o.Wait)
		}
	}
	if d.Allowed {
		return
	}
	o := &d.Rules[0]
	if len(d.Rules) > 1 {
		o = d.Tightest()
	}
	d.Rule, d.Reason = o.Rule.Name, o.Reason
	if wait != quota.Never {
		d.RetryAfter = wait
	}
}

func (o *Outcome) read(op *store.Op) {
	q := op.Quota
	o.Over, o.Degraded, o.Now, o.unasked = !op.Fits, op.Degraded, op.Now, op.Unasked && op.Fits
	o.Used, o.Remaining, o.Reset = q.Used(op.State, op.Now), q.Remaining(op.State, op.Now), q.Reset(op.State, op.Now)
	if o.Remaining < max(op.Cost, 1) && (!op.Fits || !op.Kind.OnSet()) {
		o.Wait = q.Wait(op.State, op.Now, op.Cost)
	}
	if o.Over {
		o.blame(op)
	}
}

// blame says why op did not fit.
func (o *Outcome) blame(op *store.Op) {
	r := o.limit.rule
	switch q := op.Quota; {
	case o.Mode == policy.Enforce && op.Veto == 0, op.Kind == store.Release:
		o.Over = false // an adjustment
	case q == &closed:
		o.Reason = MissingKey
	case q == &unpriced:
		o.Reason = BadCost
	case o.limit.isBan():
		o.Reason = Banned
	case r.ban != nil && q.Limit == 0:
		o.Reason = Blocked
	case o.Wait == quota.Never:
		o.Reason = NeverFits
	case o.Wait == 0:
		o.Reason, o.Wait, o.Remaining = StoreError, hintedWait, 0
	case r.Dedupe != 0:
		o.Reason, o.Wait = Duplicate, quota.Never
	case r.Concurrent():
		o.Reason, o.Wait = OverLimit, min(o.Wait, hintedWait)
	default:
		o.Reason = OverLimit
	}
}
