// Package storetest is the suite that every store.Store passes, so that a rule
// means the same whichever store counts it.
//
// Beyond what package store says, the suite holds a store to these:
//
//   - An operation booked for a later At is judged at that instant, which is its Result.Now.
//   - Only a charge of more than 0, a refund that returns something, and a reset
//     change a key. Nothing else opens a window or moves a key's time.
//   - A key is kept for a second after it has expired, for a clock that steps back.
//   - A token bucket that refuses under a lowered rate is kept until that rate has repaid it.
//   - Any operation on a set drops the members and waiters that have lapsed.
package storetest

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// Run tests the stores that open returns. Each must hold no tallies, and must
// judge by the given clock. That clock starts within two days after the real
// time, moves only when the suite moves it, and is safe for concurrent use.
func Run(t *testing.T, open func(t *testing.T, clock func() quota.Time) store.Store) {
	for _, c := range storeCases() {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			r.store = open(t, r.now.Load)
			c.test(r)
		})
	}
}

func storeCases() []testCase {
	var counters []testCase
	for _, q := range everyWay(10) {
		for _, c := range forEveryWay {
			counters = append(counters, testCase{c.name + "/" + q.Algorithm.String() + "_" + q.Align.String(), func(r *rig) { c.test(r, q) }})
		}
	}
	return slices.Concat(timelines, counters, calls, sets)
}

type testCase struct {
	name string
	test func(*rig)
}

const (
	tick   = time.Microsecond
	minute = time.Minute
	hour   = time.Hour
	day    = 24 * hour
)

func window(limit int64, period time.Duration) quota.Quota {
	return quota.Quota{Limit: limit, Period: period}
}

func counted(algorithm quota.Algorithm, align quota.Align, limit int64, period time.Duration) quota.Quota {
	return quota.Quota{Limit: limit, Period: period, Algorithm: algorithm, Align: align}
}

// everyWay is limit a day, in each way of counting.
func everyWay(limit int64) []quota.Quota {
	return []quota.Quota{
		window(limit, day),
		counted(quota.FixedWindow, quota.Clock, limit, day),
		counted(quota.FixedWindow, quota.Calendar, limit, day),
		counted(quota.TokenBucket, quota.FirstHit, limit, day),
		counted(quota.SlidingWindow, quota.FirstHit, limit, day),
		counted(quota.SlidingWindow, quota.Clock, limit, day),
		counted(quota.SlidingLog, quota.FirstHit, limit, day),
	}
}

func withLimit(q quota.Quota, limit int64) quota.Quota {
	q.Limit = limit
	return q
}

// rig is a store under test and its clock, which starts at a midnight in UTC.
type rig struct {
	t       reporter
	store   store.Store
	records store.Records
	start   quota.Time
	now     atomic.Int64
}

func newRig(t reporter) *rig {
	r := &rig{t: t, start: time.Now().Truncate(day).Add(2 * day).UnixMicro()}
	return r.at(0)
}

func (r *rig) instant(since time.Duration) quota.Time { return r.start + since.Microseconds() }

// at sets the clock.
func (r *rig) at(since time.Duration) *rig {
	r.now.Store(r.instant(since))
	return r
}

func newOp(kind store.Kind, q quota.Quota, cost int64) store.Op {
	return store.Op{Kind: kind, Quota: &q, Tally: store.NewTally(&q, "rule"), Key: []byte("ann"), Cost: cost}
}

// call makes one call, all of which a healthy store counts.
func (r *rig) call(ops ...store.Op) []answer {
	r.t.Helper()
	r.store.Do(r.t.Context(), ops)
	answers := make([]answer, len(ops))
	for i, op := range ops {
		if op.Degraded {
			r.t.Errorf("operation %d is degraded", i)
		}
		answers[i] = answer{r.t, op}
	}
	return answers
}

func (r *rig) do(kind store.Kind, q quota.Quota, cost int64, at quota.Time) answer {
	r.t.Helper()
	op := newOp(kind, q, cost)
	op.At = at
	return r.call(op)[0]
}

func (r *rig) charge(q quota.Quota, cost int64) answer {
	r.t.Helper()
	return r.do(store.Charge, q, cost, 0)
}

func (r *rig) peek(q quota.Quota, cost int64) answer {
	r.t.Helper()
	return r.do(store.Peek, q, cost, 0)
}

func (r *rig) refund(q quota.Quota, cost int64, receipt quota.Time) answer {
	r.t.Helper()
	return r.do(store.Refund, q, cost, receipt)
}

// answer is an operation that has been carried out, with checks that chain.
type answer struct {
	t reporter
	store.Op
}

func (a answer) check(what string, got, want any) answer {
	a.t.Helper()
	if got != want {
		a.t.Errorf("%s = %v, want %v (%s, cost %d: %+v)", what, got, want, a.Quota, a.Cost, a.Result)
	}
	return a
}

func (a answer) is(fits, applied bool) answer {
	a.t.Helper()
	return a.check("Fits", a.Fits, fits).check("Applied", a.Applied, applied)
}

func (a answer) leaves(remaining int64) answer {
	a.t.Helper()
	return a.check("remaining", a.Quota.Remaining(a.State, a.Now), remaining)
}

// admits checks that the operation fitted, took effect and left so much.
func (a answer) admits(remaining int64) answer {
	a.t.Helper()
	return a.is(true, true).leaves(remaining)
}

// refuses checks that the operation did nothing, and would fit after wait.
func (a answer) refuses(wait time.Duration) answer {
	a.t.Helper()
	return a.is(false, false).check("wait", a.Quota.Wait(a.State, a.Now, a.Cost), wait)
}

func (a answer) receipt() quota.Time { return a.State.Time }
