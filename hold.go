package weir

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const maxHolderBytes = 256

// hold is one thing that an admitted request has to settle. It carries all that
// this takes, so that no later policy has a say.
type hold struct {
	kind           holdKind
	posture        store.Posture
	counting       store.Counting
	shadow, onNode bool
	terms          *terms
	tally          store.Tally
	quota          *quota.Quota
	key, member    []byte
	cost, receipt  int64
	sentence       *sentence
}

type holdKind uint8

const (
	// chargeHold is an estimate, or an attempt whose outcome is open.
	chargeHold holdKind = iota
	slotHold
	offenceHold
)

// terms are what a rule makes of the end of a request.
type terms struct {
	rule, unit       string
	settles          bool
	countOn, clearOn policy.Statuses
}

// sentence is the ban that an offence may bring, and its key as it is shown.
type sentence struct {
	tally store.Tally
	quota *quota.Quota
	key   string
	// left is how long the ban has to run, once the offence has brought it.
	left time.Duration
}

// holding is the part of a workspace that outlasts the verdict.
type holding struct {
	// decider is who settles the decision.
	decider Decider
	holds   []hold
	keeper  *keeper
	// name is random. It stands for the request among the holders of slots, and seals its ticket.
	name  [nameBytes]byte
	named bool
	// ended says that Finish has settled the charges, so that Cancel must not.
	ended bool
	// arrival is when the request first stood in line.
	arrival quota.Time
	marker  quota.Quota
	// settling and sealing are reused by Finish and for tickets.
	settling []store.Op
	sealing  []byte
}

func (h *holding) begin(e *Engine, req *Request) {
	if h.keeper != nil {
		h.stopKeeping()
	}
	h.decider, h.holds, h.named, h.ended = e, h.holds[:0], false, false
	if req.Wait > 0 {
		h.arrival = e.arrive()
	}
}

func (h *holding) ownName() []byte {
	for i := 0; i < nameBytes && !h.named; i += 8 {
		binary.LittleEndian.PutUint64(h.name[i:], rand.Uint64())
	}
	h.named = true
	return h.name[:]
}

// slotName is the caller's where another call has to find the slot. Elsewhere two
// runs of one job would share a slot.
func (h *holding) slotName(r *rule, req *Request) []byte {
	if req.Holder != "" && (r.Dedupe != 0 || req.Finish == FinishBySettle) {
		return []byte(req.Holder)
	}
	return h.ownName()
}

// holds reports whether the rule wants to hear of a request's end.
func (r *rule) holds() bool { return r.Settles || len(r.CountOn) > 0 || r.Concurrent() }

// unfinishable reports whether the rule will not hear what it needs to.
func (r *rule) unfinishable(req *Request) bool {
	switch req.Finish {
	case FinishNever:
		return r.holds()
	case FinishBySettle:
		return len(r.CountOn) > 0 || r.Concurrent() && req.Holder == ""
	default:
		return false
	}
}

// takeHolds notes what the request holds, and lets go of what it cannot keep.
func (e *Engine) takeHolds(ctx context.Context, req *Request, d *Decision) {
	w := &d.work
	var spent []hold
	for i := range w.matches {
		m := &w.matches[i]
		r := m.rule
		switch {
		case m.standing != counted || !r.holds():
			continue
		case r.unfinishable(req):
			w.reportUnfinishable(r)
			continue
		}
		runs := d.admits(m)
		for j := m.first; j < m.end; j++ {
			switch op := &w.ops[j]; {
			case !op.Applied || op.Kind == store.Refund:
			case runs && (r.Dedupe != policy.UntilStart || !w.started(req)):
				w.holds = append(w.holds, m.hold(op))
			case r.Concurrent() && (d.Allowed || r.Dedupe == 0 || req.Holder == ""):
				spent = append(spent, m.hold(op))
			}
		}
		if runs && r.ban != nil && r.Ban.Offence == policy.Outcome && !m.doubtful {
			w.holds = m.appendOffence(w.holds)
		}
	}
	if w.rehearsed {
		spent = w.adoptHolds(d.Allowed, spent)
	}
	if len(spent) > 0 {
		e.settle(ctx, spent, Result{}, nil, nil)
	}
	d.Lease = shortestLease(w.holds)
	switch {
	case req.Finish == FinishBySettle:
		w.holds = w.holds[:0]
	case req.Finish == FinishByTicket && len(w.holds) > 0:
		d.Ticket = e.sealer.seal(w)
	}
}

// admits reports whether the request runs, and would if m's rule were enforced.
func (d *Decision) admits(m *match) bool {
	return d.Allowed && (m.enforcing ||
		!slices.ContainsFunc(d.Rules[m.first:m.end], func(o Outcome) bool { return o.Over }) && !d.isBanned(m.rule))
}

// started reports whether admission starts a job, and does not only put it in the user's queue.
func (w *workspace) started(req *Request) bool {
	return req.Wait > 0 || slices.ContainsFunc(w.matches, func(m match) bool {
		return m.standing == counted && m.rule.Concurrent() && m.rule.Dedupe == 0
	})
}

func (m *match) hold(op *store.Op) hold {
	h := hold{
		posture: op.Posture, counting: op.Counting, shadow: !m.enforcing, onNode: op.Degraded, terms: m.terms(),
		tally: op.Tally, quota: op.Quota, key: op.Key, member: op.Member, cost: op.Cost, receipt: op.State.Time,
	}
	if op.Kind.OnSet() {
		h.kind = slotHold
	}
	return h
}

func (h *hold) op(kind store.Kind) store.Op {
	return store.Op{Kind: kind, Posture: h.posture, Counting: h.counting, Tally: h.tally, Quota: h.quota, Key: h.key, Member: h.member}
}

func (w *workspace) reportUnfinishable(r *rule) {
	if n, speak := r.counters.unfinished.note(); speak {
		w.plan.log.Warn("a rule needs to hear how requests end, and this door cannot tell it; it takes no slot, counts no outcome and keeps its estimate",
			"rule", r.Name, "requests", n)
	}
}
