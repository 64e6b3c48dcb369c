package guard

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

func under(posture store.Posture, op store.Op) store.Op {
	op.Posture = posture
	return op
}

func (r *rig) within(deadline time.Duration, op store.Op) (store.Op, time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	ops, start := []store.Op{op}, time.Now()
	r.Do(ctx, ops)
	return ops[0], time.Since(start)
}

func TestFrozenBackendIsFoundOutByHurriedCallers(t *testing.T) {
	simulate(t, func(r *rig) {
		op := charge(minutely, "ann")
		r.set(frozen)
		got, took := r.within(20*time.Millisecond, op)
		want(r, "the first wait", took, 10*time.Millisecond)
		want(r, "a degraded yes", got.Fits && got.Degraded, true)
		pass(defaultTimeout)
		_, took = r.within(time.Hour, op)
		want(r, "the wait once the circuit is open", took, 0)
		pass(time.Minute)
		r.heal()
		want(r, "degraded afterwards", r.do(op).Degraded, false)
		want(r, "lines", [3]int{r.log.count("\n"), r.log.count("is down"), r.log.count("is back")}, [3]int{2, 1, 1})
	})
}

func TestTinyDeadlineDegradesOnlyItsOwnCall(t *testing.T) {
	simulate(t, func(r *rig) {
		r.backend.latency = time.Millisecond
		op := charge(quota.MustParse("3000/1h"), "ann")
		for range 100 {
			got, _ := r.within(time.Microsecond, op)
			want(r, "degraded", got.Degraded, true)
			pass(tick / 3)
		}
		want(r, "another call is degraded", r.do(op).Degraded, false)
		pass(logEvery)
		want(r, "outages", r.Stats().Outages, 0)
		want(r, "the tally", r.tally(op), 101)
		want(r, "warnings", r.log.count("some decisions were degraded"), 1)
	})
}

func TestStartingDown(t *testing.T) {
	simulate(t, func(r *rig) {
		r.set(frozen)
		r.Store = New(r.backend, Options{Down: errors.New("no route"), Logger: slog.New(slog.NewTextHandler(&r.log, nil))})
		defer r.Close()
		got, took := r.within(time.Hour, charge(minutely, "ann"))
		want(r, "degraded at once", got.Degraded && took == 0 && r.Stats().Down, true)
		want(r, "lines with the cause", r.log.count("no route"), 1)
		r.heal()
		want(r, "down", r.Stats().Down, false)
	})
}

func TestFlappingGivesOneAllowanceAndFewLines(t *testing.T) {
	simulate(t, func(r *rig) {
		op, admitted := charge(quota.MustParse("31/1h"), "ann"), 0
		for range 20 {
			r.set(dead)
			admitted += r.admitted(4, op)
			pass(tick)
			r.heal()
		}
		want(r, "admitted", admitted, 11)
		want(r, "the tally", r.tally(op), 11)
		want(r, "outages", r.Stats().Outages, 20)
		want(r, "lines", r.log.count("\n") <= 6, true)
	})
}

func TestPostures(t *testing.T) {
	eachWay(t, func(r *rig, q quota.Quota) {
		r.set(dead)
		op := charge(q, "ann")
		want(r, "allow", r.admitted(100, under(store.Allow, op)), 100)
		want(r, "deny", r.admitted(100, under(store.Deny, op)), 0)
		want(r, "deny names no wait", waitOf(r.do(under(store.Deny, op))), 0)
		want(r, "a cost that never fits, under allow", r.do(under(store.Allow, costing(31, op))).Fits, false)
		some := r.admitted(1000, under(store.DenyPercent(25), op))
		want(r, "about three quarters", some > 650 && some < 850, true)
		want(r, "local", r.admitted(100, op), 10)
	})
}

func TestLocalWaitIsTrue(t *testing.T) {
	for _, cost := range []int64{1, 4, 11} {
		eachWay(t, func(r *rig, q quota.Quota) {
			r.set(dead)
			q.Limit = 31
			op := costing(cost, charge(q, "ann"))
			for range 8 {
				got := r.do(op)
				for ; got.Fits; got = r.do(op) {
					want(r, "applied and degraded", got.Applied && got.Degraded, true)
					pass(123 * time.Millisecond)
				}
				want(r, "too little remains", q.Remaining(got.State, got.Now) < cost, true)
				pass(waitOf(got) - time.Microsecond)
				want(r, "fits just before", r.do(op).Fits, false)
				pass(time.Microsecond)
				want(r, "fits on time", r.do(op).Fits, true)
			}
		})
	}
}

func TestCostAboveTheShareIsNotCalledHopeless(t *testing.T) {
	eachWay(t, func(r *rig, q quota.Quota) {
		r.set(dead)
		op := charge(q, "ann")
		got := r.do(costing(11, op))
		want(r, "refused with no wait", !got.Fits && waitOf(got) == 0, true)
		want(r, "above the limit", waitOf(r.do(costing(31, op))), quota.Never)
		got = r.do(op)
		want(r, "remaining, were all nodes alike", q.Remaining(got.State, got.Now), 27)
	})
}

func TestSpentKeyStaysRefused(t *testing.T) {
	eachWay(t, func(r *rig, q quota.Quota) {
		q.Period = 5 * time.Minute
		op := charge(q, "ann")
		want(r, "admitted", r.admitted(30, op), 30)
		wait := waitOf(r.elsewhere(op))
		r.set(dead)
		pass(wait - time.Millisecond)
		got := r.do(op)
		want(r, "a degraded no", !got.Fits && got.Degraded, true)
		want(r, "wait", waitOf(got), time.Millisecond)
		pass(time.Millisecond)
		if q.Algorithm == quota.TokenBucket || q.Algorithm == quota.SlidingWindow {
			want(r, "admitted while one unit is back", r.admitted(30, op), 1)
		} else {
			want(r, "admitted in the next window", r.admitted(30, op), 10)
		}
	})
}

func TestDegradedGroupsAreAllOrNone(t *testing.T) {
	simulate(t, func(r *rig) {
		r.set(dead)
		all, each := charge(quota.MustParse("300/1h"), "all"), charge(minutely, "ann")
		rehearsed := shadow(charge(quota.MustParse("6/1h"), "ann"))
		forced := as(store.Force, charge(quota.MustParse("3000/1h"), "forced"))
		want(r, "admitted beside a denial", r.admitted(5, all, each, under(store.Deny, charge(minutely, "bob"))), 0)
		want(r, "admitted", r.admitted(20, all, each, rehearsed, forced), 10)
		r.heal()
		want(r, "tallies", [4]int64{r.tally(all), r.tally(each), r.tally(rehearsed), r.tally(forced)}, [4]int64{10, 10, 2, 20})
	})
}

func TestOnePartDown(t *testing.T) {
	for _, h := range []health{dead, frozen} {
		simulate(t, func(r *rig) {
			near, far := charge(quota.MustParse("15/1h"), "near"), charge(minutely, "far")
			r.backend.health[1].Store(h)
			got := r.call(near, under(store.Deny, far))
			want(r, "the counted charge stands", got[0].Applied || got[0].Degraded, false)
			pass(2 * time.Second)
			want(r, "its tally", r.tally(near), 0)

			want(r, "admitted by the share", r.admitted(20, near, far), 10)
			want(r, "the counted tally", r.tally(near), 10)
			other := charge(minutely, "far too")
			want(r, "admitted by the counted tally", r.admitted(20, near, other), 5)
			want(r, "the rest of the share", r.admitted(20, other), 5)
			want(r, "degraded in the sound part", r.do(charge(minutely, "ann")).Degraded, false)
			r.heal()
			want(r, "tallies", [3]int64{r.tally(near), r.tally(far), r.tally(other)}, [3]int64{15, 10, 10})
		})
	}
}
