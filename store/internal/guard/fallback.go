package guard

import (
	"context"
	"errors"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// fallback finishes a call of which the backend counts only some operations, or none.
type fallback struct {
	*Store
	ops   []store.Op
	roles []role
	nodes int64
	now   quota.Time
}

// role says who judges an operation.
type role struct {
	// taken is set once the operation is left to its posture; local, if that is Local.
	taken, local bool
	// unsent says that it cannot have reached the backend.
	unsent bool
	// spent says that it is known not to fit, in the state that its Result holds.
	spent bool
	// share is what is left of this node's, beside the leases that it held before.
	share quota.Quota
	held  holding
}

func (s *Store) newFallback(ops []store.Op) fallback {
	s.degraded.Add(1)
	return fallback{s, ops, make([]role, len(ops)), int64(max(s.backend.Nodes(), 1)), s.clock.shared()}
}

// goAround carries out a call of which some operations are barred from the backend.
func (s *Store) goAround(ctx context.Context, ops []store.Op, barred func(*store.Op) bool) {
	var reachable []int
	for i := range ops {
		ops[i].Result = store.Result{Fits: true, Degraded: barred(&ops[i])}
		if !ops[i].Degraded {
			reachable = append(reachable, i)
		}
	}
	f := s.newFallback(ops)
	f.takeOver(true)
	if len(reachable) > 0 {
		// A look at the shares first spares the backend charges that would have to be undone.
		looks := f.askLocal(true)
		raised := store.Raised(ops) | store.Raised(looks)
		sent := make([]store.Op, len(reachable))
		for j, i := range reachable {
			sent[j] = heldBy(ops[i], raised)
		}
		sent = raising(sent, raised)
		err := s.try(ctx, sent, s.clock.own())
		for j, i := range reachable {
			ops[i].Result = sent[j].Result
			ops[i].Fits = ops[i].Fits || !ops[i].Kind.Judged()
		}
		f.takeOver(errors.Is(err, ErrNotSent))
	}
	f.finish()
}

// heldBy returns op or, on a counter, op made into a mere look if flags raised elsewhere hold it back.
func heldBy(op store.Op, raised store.Flags) store.Op {
	if op.Unless&raised != 0 && op.Kind.OnCounter() {
		return look(op)
	}
	return op
}

func look(op store.Op) store.Op {
	if !op.Kind.Judged() {
		op.Veto, op.At = 0, 0
	}
	op.Kind = store.Peek
	return op
}

// takeOver gives each operation that has no result the verdict that needs no local tally.
func (f *fallback) takeOver(unsent bool) {
	for i := range f.ops {
		op, r := &f.ops[i], &f.roles[i]
		if !op.Degraded || r.taken {
			continue
		}
		*r = role{taken: true, local: op.Posture == store.Local, unsent: unsent, share: shareOf(op.Quota, f.nodes)}
		if !op.Kind.OnCounter() {
			f.takeOverMember(op, r)
			continue
		}
		at := f.now
		if op.Kind.Judged() {
			at = max(at, op.At)
		}
		op.Result = store.Result{State: untouched(op.Quota, at), Now: at, Degraded: true}
		if state, refused := f.known.refusal(op, at); refused && r.local && op.Kind.Judged() {
			op.State, r.spent = state, true
		}
		op.Fits = !op.Kind.Judged() || op.Quota.Fits(op.State, at, op.Cost) && !op.Posture.Refuses()
	}
}

// askLocal puts the Local operations to this node's shares, in one atomic call, and returns them.
func (f *fallback) askLocal(onlyLook bool) []store.Op {
	raised := store.Raised(f.ops)
	if onlyLook {
		raised = ^store.Flags(0)
	}
	local := make([]store.Op, 0, len(f.ops))
	for i, op := range f.ops {
		if !f.roles[i].local {
			continue
		}
		if op.Quota = &f.roles[i].share; !asks(&op) {
			op.Veto = 0
		}
		switch {
		case op.Kind.OnCounter() && (onlyLook || !op.Fits && op.Kind == store.Charge):
			op = look(op)
		case onlyLook:
			op.Unless = raised
		}
		local = append(local, heldBy(op, raised))
	}
	all := raising(local, raised)
	f.local.Do(context.Background(), all)
	return all[:len(local)]
}

// finish judges and applies the Local operations, and keeps every group all or none.
func (f *fallback) finish() {
	local := f.askLocal(false)
	raised := store.Raised(f.ops) | store.Raised(local)
	for i := range f.ops {
		op, r := &f.ops[i], &f.roles[i]
		switch {
		case r.local:
			f.adopt(op, r, &local[0], raised)
			local = local[1:]
		case !op.Degraded && op.Applied && op.Unless&raised != 0:
			f.undo(op)
		case r.unsent && op.Kind == store.Refund && op.Proceeds(raised):
			// A charge that the backend counted is due back under any posture.
			f.ledger.refund(f.names.of(op), op, op.Cost, op.At, op.Now)
		}
		if r.taken && !op.Kind.OnCounter() && op.Proceeds(raised) {
			f.finishMember(op, r)
		}
		// The backend may have granted a lease that nobody will release. A waiter asks again, and finds it.
		if r.taken && !r.unsent && !op.Applied && op.Quota.Algorithm == quota.Leases &&
			(op.Kind == store.Acquire || op.Kind == store.Queue && op.Proceeds(raised)) {
			f.release(op)
		}
	}
	f.postpone(raised)
}

// adopt completes op from its twin in the local store, and books what it used.
func (f *fallback) adopt(op *store.Op, r *role, twin *store.Op, raised store.Flags) {
	if twin.Fits = twin.Fits || !asks(op); r.held != (holding{}) {
		r.held.widen(twin, shareOf(op.Quota, f.nodes))
	}
	state, q := restate(twin, op.Quota, f.nodes), op.Quota
	if !r.spent || q.Wait(state, twin.Now, op.Cost) > q.Wait(op.State, op.Now, op.Cost) {
		op.State, op.Now = state, twin.Now
	}
	op.Fits = op.Fits && twin.Fits
	if op.Applied = op.Proceeds(raised); !op.Applied || !op.Kind.OnCounter() {
		return
	}
	f.known.amend(op)
	switch n := f.names.of(op); {
	case op.Kind == store.Reset:
		f.ledger.forgive(n)
	case !r.unsent || op.Cost == 0:
	case op.Kind == store.Refund:
		f.ledger.credit(n, twin)
	default:
		f.ledger.charge(n, op, twin)
	}
}

// undo takes back what the backend applied before its group was refused.
// The caller has waited long enough, so the refund is sent in the background.
func (f *fallback) undo(op *store.Op) {
	switch op.Kind {
	case store.Charge, store.Force:
		if op.Cost > 0 {
			f.ledger.refund(f.names.of(op), op, op.Cost, op.State.Time, f.now)
		}
		op.Applied, op.State.Used = false, op.State.Used-op.Cost
	case store.Acquire, store.Queue:
		// A distinct value stays, since earlier calls may have counted it too.
		if op.Applied = false; op.Quota.Algorithm == quota.Leases {
			f.release(op)
		}
	case store.Issue:
		op.Applied = false // nobody learns of the marker, and it lapses
	default:
	}
}
