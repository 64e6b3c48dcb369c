package storetest

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// members is the model of a set. A marker is a set of its own, with one holder.
type members struct {
	holders, waiters map[string]stay
	weighted         bool
}

// stay is a holder's weight or a waiter's arrival, and when that lapses.
type stay struct{ value, lapse int64 }

func (m model) members(op *store.Op) *members {
	e := m[nameOf(op)]
	if e.set == nil {
		e.set = &members{holders: map[string]stay{}, waiters: map[string]stay{}}
		m[nameOf(op)] = e
	}
	return e.set
}

func (s *members) arrival(op *store.Op) quota.Time {
	if place, ok := s.waiters[string(op.Member)]; ok && op.At == 0 {
		return place.value
	}
	return cmp.Or(op.At, op.Now)
}

// read is the set's state for one who arrived at that instant.
func (s *members) read(op *store.Op, arrival quota.Time) quota.State {
	var used, next, last int64
	var lapses []quota.Time
	for _, h := range s.holders {
		used, last, lapses = used+h.value, max(last, h.lapse), append(lapses, h.lapse)
	}
	for member, w := range s.waiters {
		if member != string(op.Member) && (op.Kind != store.Queue || w.value < arrival || w.value == arrival && member < string(op.Member)) {
			used++
		}
	}
	if slices.Sort(lapses); last != 0 && s.weighted {
		next = lapses[0]
	} else if over := used - op.Quota.Limit; last != 0 && over >= 0 {
		next = lapses[min(int(over), len(lapses)-1)]
	}
	return store.SetState(op.Quota, op.Now, used, next, last)
}

func (s *members) judge(op *store.Op) {
	own, held := s.holders[string(op.Member)]
	if held = held && op.Now < own.lapse; op.Kind.OnMarker() {
		op.Fits = held || op.Kind == store.Issue
		return
	}
	for _, stays := range []map[string]stay{s.holders, s.waiters} {
		maps.DeleteFunc(stays, func(_ string, s stay) bool { return s.lapse <= op.Now })
	}
	op.State = s.read(op, s.arrival(op))
	switch op.Kind {
	case store.Renew, store.Release:
		op.Fits = held
	case store.Grant:
		op.Fits = true
	default:
		op.Fits = held && (op.Kind != store.Probe || len(op.Member) > 0) || op.State.Used < op.Quota.Limit
	}
}

func (s *members) apply(op *store.Op) {
	member, q, arrival := string(op.Member), op.Quota, s.arrival(op)
	own, held := s.holders[member]
	lapse := op.Now + q.Period.Microseconds()
	if q.Algorithm == quota.FixedWindow && op.Kind.OnSet() {
		lapse = q.WindowEnd(op.Now)
		for _, h := range s.holders {
			lapse = h.lapse
		}
	}
	switch {
	case !op.Applied && op.Kind == store.Queue && !held:
		s.waiters[member] = stay{arrival, op.Now + store.Patience.Microseconds()}
	case !op.Applied:
	case op.Kind == store.Release, op.Kind == store.Redeem:
		delete(s.holders, member)
	case op.Kind == store.Grant:
		op.Granted = min(op.Cost, max(q.Limit-op.State.Used+own.value, 0))
		s.holders[member], s.weighted = stay{op.Granted, lapse}, true
	case op.Kind == store.Renew:
		s.holders[member] = stay{own.value, lapse}
	default:
		s.holders[member] = stay{1, lapse}
	}
	if op.Applied {
		delete(s.waiters, member)
	}
	if op.Kind.OnSet() {
		op.State = s.read(op, arrival)
	}
}

// memberTraffic draws an operation on a set or a marker. Each member arrives at
// instants of its own, since stores break ties by a secret hash.
func (g *traffic) memberTraffic(now quota.Time) store.Op {
	who := g.Int64N(6)
	op := store.Op{
		Key: []byte{byte(g.IntN(2))}, Member: []byte{byte(who)},
		Veto: store.Flags(g.IntN(4) & g.IntN(4)), Unless: store.Flags(g.IntN(4) & g.IntN(4)),
	}
	q, use := leases(g.Int64N(5), time.Duration(4+g.IntN(6))*time.Second), g.IntN(8)
	kinds := []store.Kind{store.Acquire, store.Acquire, store.Probe, store.Renew, store.Release}
	switch use {
	case 0:
		kinds = []store.Kind{store.Issue, store.Redeem, store.Extend}
	case 1:
		q.Limit = quota.MaxAmount >> g.IntN(2)
		kinds, op.Cost = []store.Kind{store.Grant, store.Grant, store.Probe, store.Renew, store.Release}, g.Int64N(q.Limit)>>g.IntN(3)
	case 2:
		q.Algorithm, q.Period = quota.SlidingLog, 8*time.Second
	case 3:
		q.Algorithm, q.Period = quota.FixedWindow, 8*time.Second
	case 4:
		q.Algorithm, q.Period, q.Align = quota.FixedWindow, 8*time.Second, quota.Clock
	default:
		use, kinds = 5, append(kinds, store.Queue, store.Queue, store.Queue, store.Queue)
	}
	if op.Kind = kinds[g.IntN(len(kinds))]; use > 0 && g.IntN(60) == 0 {
		op.Kind, op.Cost = store.Reset, 0
	}
	if op.Kind == store.Queue {
		op.At = now - now%8 + 8*(g.Int64N(2e6)-1e6) + who
	}
	op.Quota, op.Tally = &q, store.NewTally(&q, "members", strconv.Itoa(use))
	return op
}

func membersMatchModel(r *rig) {
	g := traffic{rand.New(rand.NewPCG(3, 4)), everyWay(1000), map[name][]quota.Time{}}
	g.compare(r, 3000, func(time.Duration) time.Duration {
		return time.Duration(g.IntN(3)*g.IntN(2)) * time.Second / 4
	}, func(now quota.Time) store.Op {
		if g.IntN(8) == 0 {
			return g.op(now)
		}
		return g.memberTraffic(now)
	})
}
