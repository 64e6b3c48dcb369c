package guard

import (
	"crypto/rand"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

var slots = quota.Quota{Limit: 6, Period: time.Minute, Algorithm: quota.Leases}

func onSet(kind store.Kind, q quota.Quota, key, member string) store.Op {
	op := store.Op{Kind: kind, Quota: &q, Tally: store.NewTally(&q, "set"), Key: []byte(key), Member: []byte(member)}
	if kind == store.Acquire || kind == store.Queue {
		op.Veto, op.Unless = 1, 1
	}
	return op
}

func lease(kind store.Kind, member string) store.Op { return onSet(kind, slots, "jobs", member) }

func marker(kind store.Kind, key string) store.Op {
	op := onSet(kind, slots, key, "ticket")
	if op.Tally = (store.Tally{1}); kind == store.Issue {
		op.Unless = 1
	} else {
		op.Veto = 1
	}
	return op
}

func yielding(op store.Op) store.Op {
	op.Veto, op.Unless = 0, 1
	return op
}

func (r *rig) holders() int64 { return r.elsewhere(lease(store.Probe, "")).State.Used }

// fail begins an outage, and waits until the guard knows of it.
func (r *rig) fail(parts ...int) {
	for _, part := range parts {
		r.backend.health[part].Store(dead)
		r.do(as(store.Peek, charge(minutely, []string{"near", "far"}[part])))
	}
	pass(time.Second)
}

func TestLeasesInAnOutage(t *testing.T) {
	simulate(t, func(r *rig) {
		r.call(lease(store.Acquire, "old"))
		r.elsewhere(lease(store.Acquire, "done"))
		r.backend.nodes = 2
		r.fail(0, 1)
		for i, fits := range []bool{true, true, false} {
			want(r, "a lease of the share", r.do(lease(store.Acquire, strconv.Itoa(i))).Fits, fits)
		}
		want(r, "the wait", waitOf(r.do(lease(store.Acquire, "2"))), time.Minute-time.Second)
		r.call(lease(store.Release, "1"))
		want(r, "a freed slot", r.do(lease(store.Acquire, "2")).Applied, true)
		want(r, "a lease in a refused call", r.call(lease(store.Acquire, "2"), costing(99, charge(minutely, "ann")))[0].Applied, false)
		for posture, fits := range map[store.Posture]bool{store.Local: true, store.DenyPercent(99): true, store.Deny: false} {
			op := lease(store.Renew, "old")
			op.Posture, op.Veto = posture, 1
			op = r.do(op)
			want(r, "renewed and degraded", [2]bool{op.Fits, op.Degraded}, [2]bool{fits, true})
		}
		grant := r.do(costing(3, onSet(store.Grant, slots, "db", "a")))
		want(r, "a grant", [3]any{grant.Granted, grant.Applied, grant.Degraded}, [3]any{int64(0), false, true})
		r.call(lease(store.Release, "done"))

		r.heal()
		want(r, "holders and owed afterwards", [2]int64{r.holders(), r.Stats().Owed}, [2]int64{3, 0})
		for member, fits := range map[string]bool{"0": true, "1": false, "2": true, "old": true} {
			op := r.do(lease(store.Renew, member))
			want(r, "renewal of "+member, [2]bool{op.Fits, op.Degraded}, [2]bool{fits, false})
		}
		r.call(lease(store.Release, "0"))
		r.fail(0, 1)
		want(r, "leases in the next outage", r.leases(5), 1)
	})
}

// leases asks for so many new ones, and counts those that it gets.
func (r *rig) leases(n int) (got int) {
	for range n {
		got += r.admitted(1, lease(store.Acquire, rand.Text()))
	}
	return got
}

func TestLeaseOfAnOutageWaitsForRoom(t *testing.T) {
	simulate(t, func(r *rig) {
		for i := range 6 {
			r.elsewhere(lease(store.Acquire, strconv.Itoa(i)))
		}
		r.fail(0)
		r.call(lease(store.Acquire, "lost"))
		r.call(lease(store.Acquire, "patient"))
		r.heal()
		want(r, "a renewal with no room", r.do(lease(store.Renew, "lost")).Fits, false)
		r.elsewhere(lease(store.Release, "0"))
		pass(time.Second)
		want(r, "a renewal on another node", r.elsewhere(lease(store.Renew, "patient")).Fits, true)
	})
}

// Whenever a lease of an outage is released, its hand-over does not bring it back.
func TestHandOverLeavesNoLeaseBehind(t *testing.T) {
	simulate(t, func(r *rig) {
		r.backend.latency = 3 * time.Millisecond
		for after := time.Duration(0); after < 3*tick; after += time.Millisecond {
			r.fail(0)
			r.call(lease(store.Acquire, "a"))
			r.set(well)
			time.Sleep(after)
			r.call(lease(store.Release, "a"))
			pass(4 * time.Second)
			want(r, "holders after "+after.String(), r.holders(), 0)
		}
	})
}

func TestHeldLeasesCountAgainstTheShare(t *testing.T) {
	for name, c := range map[string]struct {
		before func(*rig)
		room   int
	}{
		"one held":           {func(*rig) {}, 1},
		"more than a share":  {func(r *rig) { r.leases(3) }, 0},
		"released":           {func(r *rig) { r.call(lease(store.Release, "a")) }, 2},
		"acquired twice":     {func(r *rig) { r.call(lease(store.Acquire, "a")) }, 1},
		"lapsed":             {func(*rig) { pass(time.Minute) }, 2},
		"reset":              {func(r *rig) { pass(tick); r.call(lease(store.Reset, "")) }, 2},
		"another node's":     {func(r *rig) { r.elsewhere(lease(store.Acquire, "b")) }, 1},
		"released meanwhile": {func(r *rig) { r.fail(0); r.call(lease(store.Release, "a")) }, 2},
		"acquired meanwhile": {func(r *rig) { r.fail(0); r.call(lease(store.Acquire, "a")) }, 1},
		"renewed": {func(r *rig) {
			pass(40 * time.Second)
			r.call(lease(store.Renew, "a"))
			pass(40 * time.Second)
		}, 1},
		"finished on other nodes": {func(r *rig) {
			for i := range 100 {
				r.elsewhere(lease(store.Release, "a"))
				r.elsewhere(lease(store.Release, strconv.Itoa(i-1)))
				pass(time.Millisecond)
				r.call(lease(store.Acquire, strconv.Itoa(i)))
			}
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				r.call(lease(store.Acquire, "a"))
				c.before(r)
				r.fail(0)
				want(r, "leases", r.leases(5), c.room)
				want(r, "a refusal names a wait", waitOf(r.do(lease(store.Acquire, "z"))) > 0, true)
				pass(time.Minute + logEvery)
				want(r, "remembered in the end", r.Store.holders.size.Load(), 0)
			})
		})
	}
}

func TestLineAndDistinctValuesInAnOutage(t *testing.T) {
	simulate(t, func(r *rig) {
		r.fail(0)
		one, seen := slots, quota.Quota{Limit: 6, Period: time.Hour}
		one.Limit = 1
		// The far counter is reachable, so the shares are looked at first.
		queue := func(member string) bool {
			pass(time.Millisecond)
			return r.call(onSet(store.Queue, one, "line", member), charge(minutely, "far"))[0].Applied
		}
		want(r, "admitted", [3]bool{queue("a"), queue("b"), queue("c")}, [3]bool{true, false, false})
		r.call(onSet(store.Release, one, "line", "a"))
		want(r, "admitted", [2]bool{queue("c"), queue("b")}, [2]bool{false, true})
		want(r, "the far tally", r.tally(charge(minutely, "far")), 2)

		for i, fits := range []bool{true, true, false, true} {
			want(r, "a value", r.do(onSet(store.Acquire, seen, "ann", strconv.Itoa(i%3))).Fits, fits)
		}
		r.heal()
		want(r, "values added", r.elsewhere(onSet(store.Probe, seen, "ann", "")).State.Used, 2)
	})
}

func TestLeaseYieldsToARefusalOnAnotherPart(t *testing.T) {
	for _, known := range []bool{true, false} {
		simulate(t, func(r *rig) {
			if r.backend.health[1].Store(dead); known {
				r.fail(1)
			}
			ops := r.call(lease(store.Acquire, "a"), costing(20, charge(minutely, "far")), marker(store.Issue, "ann"))
			want(r, "applied", ops[0].Applied || ops[2].Applied, false)
			pass(2 * time.Second)
			want(r, "holders", r.holders(), 0)
		})
	}
}

// Whatever fails when a ticket is issued and settled, and however often that is repeated, it counts once.
func TestSettlementTakesEffectOnce(t *testing.T) {
	hourly := quota.Quota{Limit: 300, Period: time.Hour, Align: quota.Clock}
	for name, c := range map[string]struct{ issue, settle [2]health }{
		"issued before an outage":       {settle: [2]health{dead, dead}},
		"issued and settled in one":     {issue: [2]health{dead, dead}, settle: [2]health{dead, dead}},
		"settled after one":             {issue: [2]health{dead, dead}},
		"the marker is out of reach":    {settle: [2]health{well, dead}},
		"only the marker is in reach":   {settle: [2]health{dead, well}},
		"the settlement gets no answer": {settle: [2]health{frozen, frozen}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				become := func(healths [2]health) {
					for part, h := range healths {
						r.backend.health[part].Store(h)
						r.do(as(store.Peek, charge(minutely, []string{"near", "far"}[part])))
					}
					pass(time.Second)
				}
				become(c.issue)
				estimate, extra := costing(50, charge(hourly, "estimate")), costing(7, charge(hourly, "extra"))
				issued := r.call(estimate, lease(store.Acquire, "a"), marker(store.Issue, "far"))
				want(r, "issued", issued[2].Applied, true)
				become(c.settle)
				want(r, "extended", r.do(marker(store.Extend, "far")).Fits, true)
				refund := costing(10, as(store.Refund, estimate))
				refund.At = issued[0].State.Time
				settle := func() store.Op {
					return r.call(yielding(refund), yielding(as(store.Force, extra)), yielding(lease(store.Release, "a")), marker(store.Redeem, "far"))[3]
				}
				want(r, "settled", settle().Applied, true)
				settle()
				want(r, "settled a third time", settle().Fits, false)
				r.heal()
				want(r, "settled afterwards", settle().Fits, false)
				pass(5 * time.Second)
				want(r, "tallies and holders", [3]int64{r.tally(estimate), r.tally(extra), r.holders()}, [3]int64{40, 7, 0})
				want(r, "owed", r.Stats().Owed, 0)
			})
		})
	}
}

func TestSettlementWaitsForAnotherNodesMarker(t *testing.T) {
	simulate(t, func(r *rig) {
		r.fail(0, 1)
		cost := yielding(as(store.Force, costing(7, charge(minutely, "ann"))))
		r.call(marker(store.Redeem, "ann"), cost)
		r.heal()
		want(r, "the tally without a marker", r.tally(cost), 0)
		r.elsewhere(marker(store.Issue, "ann"))
		pass(3 * time.Second)
		want(r, "the tally", r.tally(cost), 7)
	})
}

func TestMarkerThatMayHaveArrivedIsNotKeptHereToo(t *testing.T) {
	simulate(t, func(r *rig) {
		r.set(mute)
		r.call(marker(store.Issue, "ann"))
		r.elsewhere(marker(store.Redeem, "ann"))
		r.fail(0, 1)
		cost := yielding(as(store.Force, costing(7, charge(minutely, "ann"))))
		r.call(marker(store.Redeem, "ann"), cost)
		r.heal()
		pass(5 * time.Second)
		want(r, "the tally", r.tally(cost), 0)
	})
}

func TestErrandsAreBoundedAndLapse(t *testing.T) {
	simulate(t, func(r *rig) {
		r.fail(0, 1)
		op, issued := marker(store.Issue, string(make([]byte, 1<<20))), 0
		for i := range 40 {
			if op.Member = []byte{byte(i)}; r.do(op).Applied {
				issued++
			}
		}
		want(r, "issued and lost", [2]int64{int64(issued), r.Stats().Lost}, [2]int64{31, 9})
		pass(time.Minute + time.Second)
		want(r, "owed", r.Stats().Owed, 0)
	})
}

func TestBans(t *testing.T) {
	simulate(t, func(r *rig) {
		ban := charge(quota.Quota{Limit: 1, Period: time.Hour}, "ann")
		request := func() bool {
			return store.Raised(r.call(as(store.Peek, ban), charge(minutely, "ann"), lease(store.Acquire, "a"), marker(store.Issue, "ann"))) == 0
		}
		r.elsewhere(ban)
		before := r.backend.calls.Load()
		for range 400 {
			want(r, "a banned request", request(), false)
		}
		want(r, "calls for a flood", r.backend.calls.Load()-before, 1)
		r.fail(0, 1)
		pass(30 * time.Minute)
		want(r, "a banned request in an outage", request(), false)
		r.heal()
		want(r, "a banned request afterwards", request(), false)
		r.elsewhere(as(store.Reset, ban))
		pass(time.Second)
		want(r, "a request a second after the ban is lifted", request(), true)
	})
}

func TestFullSetIsNotRemembered(t *testing.T) {
	simulate(t, func(r *rig) {
		for i := range 9 {
			want(r, "admitted", r.admitted(1, lease(store.Acquire, strconv.Itoa(i)), charge(minutely, "ann")) == 1, i < 6)
		}
		want(r, "a member", r.admitted(1, lease(store.Acquire, "0"), charge(minutely, "ann")), 1)
		r.elsewhere(lease(store.Release, "0"))
		want(r, "a stranger", r.admitted(1, lease(store.Acquire, "9"), charge(minutely, "ann")), 1)
	})
}
