package guard

import (
	"context"
	"slices"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// drawRounds bounds how often a call waits for a chunk that others then spend.
const drawRounds = 3

// progress is what has become of one operation of a call that is not all Exact.
type progress struct {
	draw
	// added says that a PerNode operation put its member in the set.
	added bool
}

// doNearby carries out a call of which this node may judge some operations by itself.
// Those go first, and are undone if the backend raises a flag that they yield to.
// Until then they may keep out another call, but never let one in.
func (s *Store) doNearby(ctx context.Context, ops []store.Op, now quota.Time) {
	var few [4]progress
	done := few[:min(len(ops), len(few))]
	if len(ops) > len(few) {
		done = make([]progress, len(ops))
	}
	var kinds [store.PerNode + 1]int
	for i := range ops {
		kinds[ops[i].Counting]++
	}
	if kinds[store.PerNode] == len(ops) {
		s.perNode.Do(ctx, ops)
		return
	}
	if kinds[store.PerNode] > 0 && s.spendOnNode(ops, done) {
		s.finishOnNode(ops, done)
		return
	}
	if kinds[store.Leased] > 0 {
		var cancel context.CancelFunc
		if ctx, cancel = s.drawAll(ctx, ops, done, now, kinds[store.Exact] == 0); cancel != nil {
			defer cancel()
			now = s.clock.own()
		}
	}
	s.askRest(ctx, ops, done, now)
	if kinds[store.PerNode] > 0 {
		s.finishOnNode(ops, done)
	}
	raised := store.Raised(ops)
	for i := range ops {
		if ops[i].Counting == store.Leased {
			s.conclude(&ops[i], &done[i].draw, raised, now)
		}
	}
}

// drawAll puts the Leased operations to their budgets. If the call has no other need of
// the backend, it waits for chunks on their way, and returns a context with the patience that is left.
func (s *Store) drawAll(ctx context.Context, ops []store.Op, done []progress, now quota.Time, alone bool) (context.Context, context.CancelFunc) {
	var timer *time.Timer
	var deadline time.Time
	for round := range drawRounds {
		var refilled <-chan struct{}
		for i := range ops {
			if p := &done[i]; ops[i].Counting == store.Leased && !p.answered {
				if p.draw = s.draw(&ops[i], now, round == 0, alone); p.refilled != nil {
					refilled = p.refilled
				}
			}
		}
		if refilled == nil || !alone || round == drawRounds-1 {
			break
		}
		if timer == nil {
			patience := Patience(ctx, s.breaker.timeout)
			timer, deadline = time.NewTimer(patience/2), time.Now().Add(patience)
			defer timer.Stop()
		}
		select {
		case <-refilled:
		case <-timer.C:
			alone = false
		}
		now = s.clock.own()
	}
	if timer == nil {
		return ctx, nil
	}
	return context.WithTimeout(ctx, 2*time.Until(deadline)) // of which a call takes half
}

// askRest sends the backend the operations that have no answer yet.
func (s *Store) askRest(ctx context.Context, ops []store.Op, done []progress, now quota.Time) {
	var raised store.Flags
	open := 0
	for i := range ops {
		if !done[i].answered {
			open++
		} else if !ops[i].Fits {
			raised |= ops[i].Veto
		}
	}
	switch open {
	case 0:
		return
	case len(ops):
		s.doExact(ctx, ops, now)
		return
	}
	rest := make([]store.Op, 0, open+1)
	for i := range ops {
		if !done[i].answered {
			rest = append(rest, heldBy(ops[i], raised))
		}
	}
	rest = raising(rest, raised)
	if slices.ContainsFunc(rest, func(op store.Op) bool { return op.Kind.OnSet() }) {
		s.dispatch(ctx, rest, now) // a recalled refusal leaves out a set's veto, which the others may yield to
	} else {
		s.doExact(ctx, rest, now)
	}
	for i := range ops {
		if op := &ops[i]; !done[i].answered {
			op.Result, rest = rest[0].Result, rest[1:]
			op.Fits = op.Fits || !op.Kind.Judged()
		}
	}
}

// spends reports whether op takes something that can be given back.
func spends(op *store.Op) bool {
	return op.Kind == store.Charge || op.Kind == store.Force || op.Kind == store.Acquire || op.Kind == store.Queue
}

// isMember returns a probe that fits only if op's member is in the set.
func isMember(op store.Op) store.Op {
	full := *op.Quota
	op.Kind, op.Quota, op.At, full.Limit = store.Probe, &full, 0, 0
	return op
}

// spendOnNode judges the PerNode operations, and applies those that can be undone.
// It reports whether they refuse the call so that the others need not be asked.
func (s *Store) spendOnNode(ops []store.Op, done []progress) (refused bool) {
	var few [4]store.Op
	own := few[:0]
	for i, op := range ops {
		if op.Counting != store.PerNode {
			continue
		}
		switch {
		case op.Kind == store.Renew, op.Kind == store.Release:
			op = isMember(op)
		case !op.Kind.Judged():
			op = look(op)
		case spends(&op) && op.Kind.OnSet():
			probe := isMember(op)
			s.perNode.One(&probe)
			done[i].added = !probe.Fits
		}
		own = append(own, op)
	}
	s.perNode.Do(context.Background(), own)
	var raised store.Flags
	for i := range ops {
		if op := &ops[i]; op.Counting == store.PerNode {
			op.Result, own, done[i].answered = own[0].Result, own[1:], true
			if op.Fits = op.Fits || !op.Kind.Judged(); !op.Fits && spends(op) {
				raised |= op.Veto
			}
		}
	}
	if raised&1 == 0 || slices.ContainsFunc(ops, func(op store.Op) bool {
		return op.Counting != store.PerNode && op.Kind != store.Peek && op.Kind != store.Probe && op.Unless&raised == 0
	}) {
		return false
	}
	now := s.clock.shared()
	for i := range ops {
		if op := &ops[i]; op.Counting != store.PerNode {
			op.Result = store.Result{Now: now, Fits: true, Unasked: true}
			if !op.Kind.OnMarker() {
				op.State = untouched(op.Quota, now)
				op.Fits = !op.Kind.Judged() || op.Quota.Fits(op.State, now, op.Cost)
			}
		}
	}
	return true
}

// finishOnNode brings the PerNode operations into line with the flags of the whole call.
func (s *Store) finishOnNode(ops []store.Op, done []progress) {
	raised := store.Raised(ops)
	for i := range ops {
		op := &ops[i]
		if op.Counting != store.PerNode || op.Applied == op.Proceeds(raised) || op.Degraded {
			continue
		}
		again := *op
		again.Unless = 0
		switch {
		case !op.Applied:
		case op.Kind.OnCounter():
			again.Kind, again.At = store.Refund, op.State.Time
		case done[i].added:
			again.Kind, again.At = store.Release, 0
		default:
			op.Applied = false
			continue
		}
		s.perNode.One(&again)
		op.State, op.Now, op.Applied = again.State, again.Now, !op.Applied && again.Applied
	}
}
