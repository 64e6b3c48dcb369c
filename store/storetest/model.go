package storetest

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// model is the plainest store there can be: a map that forgets nothing.
type model map[name]entry

type name struct {
	tally       store.Tally
	key, marker string
}

type entry struct {
	state quota.State
	log   quota.Log
	set   *members
}

func nameOf(op *store.Op) name {
	if op.Kind.OnMarker() {
		return name{op.Tally, string(op.Key), string(op.Member)}
	}
	return name{tally: op.Tally, key: string(op.Key)}
}

// read is the key's state at op.Now.
func (m model) read(op *store.Op, now quota.Time) quota.State {
	switch e := m[nameOf(op)]; {
	case op.Quota.Algorithm == quota.SlidingLog:
		return op.Quota.View(&e.log, op.Now, op.Cost)
	case op.Now > now:
		return op.Quota.Book(e.state, op.Now)
	default:
		return op.Quota.Advance(e.state, now)
	}
}

func (m model) do(ops []store.Op, now quota.Time) {
	for i := range ops {
		op := &ops[i]
		if op.Result = (store.Result{Now: now}); !op.Kind.OnCounter() {
			m.members(op).judge(op)
			continue
		}
		if op.Kind != store.Refund {
			op.Now = max(now, op.At)
		}
		op.State = m.read(op, now)
		op.Fits = !op.Kind.Judged() || op.Quota.Fits(op.State, op.Now, op.Cost)
	}
	raised := store.Raised(ops)
	for i := range ops {
		op := &ops[i]
		if op.Applied = op.Proceeds(raised); !op.Kind.OnCounter() {
			m.members(op).apply(op)
		} else if op.Applied {
			m.apply(op, now)
			op.State = m.read(op, now)
		}
	}
}

func (m model) apply(op *store.Op, now quota.Time) {
	e, isLog := m[nameOf(op)], op.Quota.Algorithm == quota.SlidingLog
	switch {
	case op.Kind == store.Reset:
		e = entry{}
	case op.Kind == store.Refund && isLog:
		e.log.Refund(op.Cost, op.At)
	case op.Kind == store.Refund:
		if state := op.Quota.Refund(op.State, now, op.Cost, op.At); state != op.State {
			e.state = state
		}
	case op.Cost == 0:
	case isLog:
		op.Quota.Record(&e.log, now, op.Now, op.Cost)
	default:
		e.state = op.State.Spend(op.Cost)
	}
	m[nameOf(op)] = e
}

// traffic draws operations on a few keys, of small and of huge limits.
type traffic struct {
	*rand.Rand
	quotas   []quota.Quota
	receipts map[name][]quota.Time
}

func (g *traffic) op(now quota.Time) store.Op {
	which := g.IntN(len(g.quotas))
	q := g.quotas[which]
	// A bucket keeps its rate: when a store forgets it depends on the rates it has seen.
	if other := q.Limit/2 + g.Int64N(q.Limit); q.Algorithm == quota.TokenBucket {
		q.Burst = other
	} else if g.IntN(4) == 0 {
		q.Limit = other
	}
	kinds := []store.Kind{store.Charge, store.Force, store.Peek, store.Refund, store.Refund, store.Reset}
	op := store.Op{
		Kind: kinds[max(g.IntN(20)-14, 0)], Quota: &q, Tally: store.NewTally(&q, strconv.Itoa(which)),
		Key: []byte{byte(g.IntN(2))}, Cost: g.Int64N(q.Limit/2 + 1),
		Veto: store.Flags(g.IntN(4)), Unless: store.Flags(g.IntN(4) & g.IntN(4)),
	}
	if past := g.receipts[nameOf(&op)]; op.Kind == store.Refund && len(past) > 0 && g.IntN(4) > 0 {
		op.At = past[max(len(past)-1-g.IntN(3), 0)]
		if q.Algorithm == quota.TokenBucket && g.IntN(2) == 0 {
			op.At = quota.Reserved(op.At + g.Int64N(6*hour.Microseconds()))
		}
	} else if op.Kind.Judged() && g.IntN(20) == 0 {
		op.At = now + g.Int64N(day.Microseconds())
	}
	return op
}

// step is how far the clock moves on. Whole hours land on boundaries.
func (g *traffic) step(since time.Duration) time.Duration {
	switch g.IntN(200) {
	case 0:
		return 3 * day
	case 1, 2, 3, 4, 5, 6:
		return hour - since%hour
	}
	return time.Duration(g.IntN(2)*g.IntN(1_000_000_000)) * tick
}

func matchesModel(r *rig) {
	g := traffic{rand.New(rand.NewPCG(1, 2)), everyWay(12), map[name][]quota.Time{}}
	g.quotas = append(g.quotas, everyWay(quota.MaxAmount / 2)[:6]...) // all but the log
	g.compare(r, 6000, g.step, g.op)
}

// compare makes so many calls, of drawn operations, to the store and to the model.
func (g *traffic) compare(r *rig, calls int, step func(since time.Duration) time.Duration, draw func(now quota.Time) store.Op) {
	m := model{}
	var since time.Duration
	for n := range calls {
		since += step(since)
		if r.at(since); g.IntN(10) == 0 {
			r.at(since - time.Duration(g.IntN(900_000))*tick)
		}
		var want []store.Op
		for range 1 + g.IntN(4) {
			op := draw(r.now.Load())
			if !slices.ContainsFunc(want, func(other store.Op) bool { return nameOf(&other) == nameOf(&op) }) {
				want = append(want, op)
			}
		}
		got := r.call(slices.Clone(want)...)
		m.do(want, r.now.Load())
		for i, op := range want {
			if got[i].Result != op.Result {
				r.t.Errorf("call %d at %s, operation %d (kind %d, %s, limit %d, burst %d, cost %d, At %d):\n got %+v\nwant %+v",
					n, since, i, op.Kind, op.Quota.Identity(), op.Quota.Limit, op.Quota.Burst, op.Cost, op.At, got[i].Result, op.Result)
				return
			}
			if op.Applied && op.Kind <= store.Force {
				g.receipts[nameOf(&op)] = append(g.receipts[nameOf(&op)], op.State.Time)
			}
		}
	}
}
