package weir

import (
	"context"
	"math/bits"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
)

// candidateSpace has a space in it, as no rule's ID has.
const candidateSpace = "candidate "

// rehearsal is the part of a workspace where a candidate policy judges the same request.
type rehearsal struct {
	candidate *Decision
	rehearsed bool
	joint     []store.Op
}

// SetCandidate runs p beside e's policy, on tallies of its own and in the same store
// call. It changes no verdict, and does not see peeks or requests that wait. The
// engine that it returns is for Stats, SetPolicy and Explain; ask only e for decisions.
func (e *Engine) SetCandidate(p *policy.Policy) *Engine {
	c := newEngine(p, Options{Store: e.store, Logger: e.log.With("policy", "candidate"), Clock: e.plan.Load().clock}, candidateSpace)
	e.candidate.Store(c)
	return c
}

// OpenCandidate is SetCandidate with a file or directory. The engine that it returns can Watch and Reload.
func (e *Engine) OpenCandidate(path string) (*Engine, error) { return open(path, e.SetCandidate) }

// Candidate is what the candidate policy made of the same request, or nil.
func (d *Decision) Candidate() *Decision {
	if !d.work.rehearsed {
		return nil
	}
	return d.work.candidate
}

// countWith is count, with the same request judged by the engine c as well.
func (e *Engine) countWith(ctx context.Context, c *Engine, req *Request, d *Decision) {
	w, same := &d.work, *req
	if same.Finish == FinishByTicket {
		same.Finish = FinishHere // its holds go in d's ticket
	}
	if w.candidate == nil {
		w.candidate = new(Decision)
	}
	other := w.candidate
	other.work.begin(c, &same)
	if err := other.match(c.plan.Load(), &same); err != nil {
		c.totals.invalid.Add(1)
		e.count(ctx, req, d)
		return
	}
	other.prepare(&same)
	w.rehearsed, w.special = true, w.special || other.work.special
	d.prepare(req)
	w.doBoth(ctx, e.store, w.ops, other.work.ops)
	d.conclude(ctx, e.store)
	other.conclude(ctx, e.store)
	if other.work.special {
		_ = c.followUp(ctx, &same, other) // Only a wait can fail.
	}
	if !req.Settle {
		c.record(req, other)
	}
}

// doBoth carries out two lists of operations that know nothing of each other's flags.
func (r *rehearsal) doBoth(ctx context.Context, s store.Store, first, second []store.Op) {
	shift := flagsUsed(first)
	if shift+flagsUsed(second) > 32 {
		s.Do(ctx, first)
		s.Do(ctx, second)
		return
	}
	r.joint = append(append(r.joint[:0], first...), second...)
	if len(r.joint) == 0 {
		return
	}
	moved := r.joint[len(first):]
	for i := range moved {
		moved[i].Veto <<= shift
		moved[i].Unless <<= shift
	}
	s.Do(ctx, r.joint)
	copy(first, r.joint)
	for i := range moved {
		second[i].Result = moved[i].Result
	}
}

func flagsUsed(ops []store.Op) int {
	var used store.Flags
	for i := range ops {
		used |= ops[i].Veto | ops[i].Unless
	}
	return bits.Len32(uint32(used))
}

// adoptHolds lets the candidate's holds end with the request, or adds them to spent if it never runs.
func (w *workspace) adoptHolds(runs bool, spent []hold) []hold {
	for _, h := range w.candidate.work.holds {
		if h.shadow = true; runs {
			w.holds = append(w.holds, h)
		} else {
			spent = append(spent, h)
		}
	}
	return spent
}
