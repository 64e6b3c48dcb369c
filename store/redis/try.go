package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/store"
	"github.com/weir/weir/store/internal/guard"
)

// maxOps keeps a batch within what Lua can unpack.
const maxOps = 4096

var errTooLarge = notSent(fmt.Errorf("a decision has more than %d operations", maxOps))

// Try implements guard.Backend. It heeds ctx's deadline but not its cancellation,
// which would cost every decision a select to spare a few a short wait.
func (b *backend) Try(ctx context.Context, ops []store.Op) error {
	if len(ops) == 0 {
		return nil
	}
	if len(ops) > maxOps {
		return degrade(ops, errTooLarge)
	}
	s := b.session.Load()
	if s == nil {
		return degrade(ops, b.unconnected())
	}
	now := b.elapsed()
	deadline := now + guard.Patience(ctx, b.timeout)

	c, expected, first := newCall(deadline), b.expected(now), 0
	defer c.release()
	for i := range ops {
		n, lane := s.locate(&ops[i])
		if i == 0 {
			first = lane
		} else if lane != first {
			return b.span(s, ops, deadline, false)
		}
		c.add(&ops[i], n, s.member(&ops[i]), final, expected, "")
	}
	b.lanes[first].submit(c, now)
	<-c.done
	if c.err != nil && replied(c.err, migrating) {
		return b.span(s, ops, deadline, true)
	}
	var failure error
	for i := range ops {
		if _, err := c.read(i, &ops[i]); err != nil {
			failure = err
		}
	}
	return failure
}

func degrade(ops []store.Op, err error) error {
	for i := range ops {
		ops[i].Result = store.Result{Degraded: true}
	}
	return err
}

// piece is an operation of a decision that takes several calls.
type piece struct {
	op     store.Op
	name   name
	member uint64
	lane   int
	// back says that an operation on a set or a marker is to be undone.
	back bool
	tail string // see call.add
	err  error
}

func (p *piece) mode(vetoes store.Flags) mode {
	switch kind := p.op.Kind; {
	case p.back:
		return undoing
	case p.op.Unless&vetoes == 0:
		return final
	case kind == store.Charge, kind == store.Acquire, kind == store.Queue, kind.OnMarker():
		return tentative
	default:
		return held
	}
}

// span carries out a decision whose keys no one script can reach: they have
// different tags or, if apart is set, lie in a slot that is migrating.
//
// Each call judges its own operations and applies those that can be undone. A flag
// that one raises is raised for all, so a second round undoes what should have
// yielded to it. The other kinds wait for that round, so a settlement's refunds
// follow only a Redeem that is known to have found its marker.
func (b *backend) span(s *session, ops []store.Op, deadline time.Duration, apart bool) error {
	pieces := make([]piece, len(ops))
	var vetoes store.Flags
	for i := range ops {
		p := &pieces[i]
		p.op = ops[i]
		p.name, p.lane = s.locate(&ops[i])
		p.member = s.member(&ops[i])
		vetoes |= ops[i].Veto
	}
	b.scatter(pieces, deadline, vetoes, apart)

	var raised store.Flags
	for i := range pieces {
		if ops[i].Result = pieces[i].op.Result; !ops[i].Fits && (!ops[i].Degraded || ops[i].Kind == store.Redeem) {
			raised |= ops[i].Veto
		}
	}
	var again []piece
	var places []int
	for i, p := range pieces {
		op := &ops[i]
		if op.Degraded || op.Applied == op.Proceeds(raised) {
			continue
		}
		switch {
		case !op.Applied:
			p.tail = ""
		case !op.Kind.OnCounter():
			op.Applied, p.back = false, true
		default:
			if op.Applied, p.op.Kind = false, undo; op.Cost == 0 {
				continue
			}
		}
		q := *op.Quota
		p.op.Key, p.op.Member, p.op.Quota, p.op.Veto, p.op.Unless = nil, nil, &q, 0, 0
		again, places = append(again, p), append(places, i)
	}
	if len(again) > 0 {
		for j, p := range b.settle(again, deadline, apart) {
			switch op := &ops[places[j]]; {
			case p.err == nil:
				op.State, op.Now, op.Applied, op.Granted = p.op.State, p.op.Now, p.op.Applied, p.op.Granted
				if op.Kind == store.Renew || op.Kind == store.Release {
					op.Fits = p.op.Fits
				}
			case p.op.Kind != undo && !p.back: // a failed undo leaves the verdict standing
				op.Result, pieces[places[j]].err = store.Result{Degraded: true}, p.err
			}
		}
	}

	// An unknown outcome must not pass for one that was not sent.
	var failure error
	for i := range pieces {
		if err := pieces[i].err; err != nil && (failure == nil || errors.Is(failure, guard.ErrNotSent)) {
			failure = err
		}
	}
	return failure
}

// settle is the second round. It goes on past the caller's deadline, or a
// refused request would keep what it was charged.
func (b *backend) settle(pieces []piece, deadline time.Duration, apart bool) []piece {
	done, own := make(chan struct{}), slices.Clone(pieces)
	go func() {
		b.scatter(own, b.elapsed()+b.patience, 0, apart)
		close(done)
	}()
	timer := time.NewTimer(deadline - b.elapsed())
	defer timer.Stop()
	select {
	case <-done:
		return own
	case <-timer.C:
		for i := range pieces {
			pieces[i].err = errNoAnswer
		}
		return pieces
	}
}

// scatter sends the pieces in parallel, in a call for each lane or, if apart,
// for each key. Those that yield to one of the vetoes are not made final.
func (b *backend) scatter(pieces []piece, deadline time.Duration, vetoes store.Flags, apart bool) {
	type part struct {
		*call
		lane, read int
	}
	now := b.elapsed()
	parts, partOf := make([]part, 0, 8), make([]int, 0, 8)
	for i := range pieces {
		p := &pieces[i]
		j := -1
		if !apart {
			j = slices.IndexFunc(parts, func(other part) bool { return other.lane == p.lane })
		}
		if j < 0 {
			j, parts = len(parts), append(parts, part{call: newCall(deadline), lane: p.lane})
			parts[j].alone = apart
		}
		parts[j].add(&p.op, p.name, p.member, p.mode(vetoes), b.expected(now), p.tail)
		partOf = append(partOf, j)
	}
	for _, part := range parts {
		b.lanes[part.lane].submit(part.call, now)
	}
	for _, part := range parts {
		<-part.done
	}

	var retry []piece
	var places []int
	for i := range pieces {
		p, part := &pieces[i], &parts[partOf[i]]
		if !apart && part.err != nil && replied(part.err, migrating) {
			retry, places = append(retry, *p), append(places, i)
			continue
		}
		p.tail, p.err = part.call.read(part.read, &p.op)
		part.read++
	}
	for _, part := range parts {
		part.release()
	}
	if len(retry) > 0 {
		b.scatter(retry, deadline, vetoes, true)
		for j, i := range places {
			pieces[i] = retry[j]
		}
	}
}
