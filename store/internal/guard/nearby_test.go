package guard

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

func perNode(op store.Op) store.Op {
	op.Counting = store.PerNode
	return op
}

// eachLeased runs a simulation in which the node has spent 200 of a key's 10,000 a day, and holds more.
func eachLeased(t *testing.T, test func(r *rig, op store.Op)) {
	for _, q := range leasable(10_000, 24*time.Hour) {
		t.Run(q.Algorithm.String()+"_"+q.Align.String(), func(t *testing.T) {
			simulate(t, func(r *rig) {
				op := leased(charge(q, "hot"))
				for range 200 {
					want(r, "admitted", r.admitted(1, op), 1)
					synctest.Wait()
				}
				if r.tally(op) <= 220 {
					t.Fatalf("the node holds only %d", r.tally(op)-200)
				}
				test(r, op)
			})
		})
	}
}

func TestUnusedUnitsGoBack(t *testing.T) {
	t.Run("idle", func(t *testing.T) {
		eachLeased(t, func(r *rig, op store.Op) {
			pass(400 * time.Millisecond)
			want(r, "the tally", r.tally(op), 200)
			pass(time.Second)
			stats := r.Stats().Leases
			want(r, "keys", stats.Keys, 0)
			want(r, "spent of the chunks", stats.Taken-stats.Returned, stats.Answered)
		})
	})
	t.Run("close", func(t *testing.T) {
		eachLeased(t, func(r *rig, op store.Op) {
			r.Close()
			want(r, "the tally", r.tally(op), 200)
		})
	})
}

func TestLeaseIsAllOrNoneWithExactLimits(t *testing.T) {
	eachLeased(t, func(r *rig, op store.Op) {
		exact := charge(minutely, "user")
		want(r, "admitted", r.admitted(100, op, exact), 30)
		if got := r.call(op, exact)[0]; !got.Fits || got.Applied {
			r.t.Errorf("held back: %+v", got.Result)
		}
		pass(400 * time.Millisecond)
		want(r, "the leased tally", r.tally(op), 230)

		r.elsewhere(as(store.Force, costing(10_000, op)))
		exact = charge(minutely, "other")
		want(r, "admitted of a spent key", r.admitted(100, op)+r.admitted(10, op, exact), 0)
		want(r, "the exact tally", r.tally(exact), 0)
		want(r, "admitted in shadow", r.admitted(100, shadow(op), exact), 30)
	})
}

func TestChunkServesOnlyItsLimit(t *testing.T) {
	eachLeased(t, func(r *rig, op store.Op) {
		lower := *op.Quota
		lower.Limit = 205
		r.elsewhere(costing(5, op))
		want(r, "admitted under a lowered limit", r.admitted(50, leased(charge(lower, "hot"))), 0)
		want(r, "admitted under the old one", r.admitted(50, op), 50)
	})
}

func TestResetVoidsChunks(t *testing.T) {
	t.Run("here", func(t *testing.T) {
		eachLeased(t, func(r *rig, op store.Op) {
			r.do(as(store.Reset, op))
			want(r, "admitted", r.admitted(3, op), 3)
			pass(400 * time.Millisecond)
			want(r, "the tally", r.tally(op), 3)
		})
	})
	t.Run("elsewhere", func(t *testing.T) {
		eachLeased(t, func(r *rig, op store.Op) {
			held := int(r.tally(op)) - 200
			r.elsewhere(as(store.Reset, op))
			if n := r.admitted(11_000, op); n < 10_000 || n > 10_000+held {
				r.t.Errorf("admitted %d, with %d held at the reset", n, held)
			}
		})
	})
}

func TestLeasedChargeIsRefundedByItsReceipt(t *testing.T) {
	eachLeased(t, func(r *rig, op store.Op) {
		paid := r.do(costing(10, op))
		want(r, "used, as the caller is told", op.Quota.Used(paid.State, paid.Now), 210)
		refund := as(store.Refund, costing(7, op))
		refund.At = paid.State.Time
		r.do(refund)
		want(r, "a look spends nothing, and fits", r.do(as(store.Peek, op)).Fits, true)
		pass(400 * time.Millisecond)
		want(r, "the tally", r.tally(op), 203)
	})
}

func TestChunksInAnOutage(t *testing.T) {
	for name, h := range map[string]health{"dead": dead, "frozen": frozen, "mute": mute} {
		t.Run(name, func(t *testing.T) {
			eachLeased(t, func(r *rig, op store.Op) {
				held := int(r.tally(op)) - 200
				r.set(h)
				op.Posture = store.Deny
				admitted := 0
				for range held + 20 {
					began := time.Now()
					if admitted += r.admitted(1, op); time.Since(began) > defaultTimeout {
						r.t.Fatalf("an answer took %s", time.Since(began))
					}
				}
				if admitted > held || admitted < held-2 {
					r.t.Errorf("admitted %d, with %d held", admitted, held)
				}
				op.Posture = store.Local
				pass(time.Second)
				want(r, "admitted on the node's share", r.admitted(4000, op), 3334)
				r.heal()
				if tally := r.tally(op); tally < int64(200+admitted+3334)-1 {
					r.t.Errorf("the tally is only %d", tally)
				}
			})
		})
	}
	t.Run("returned afterwards", func(t *testing.T) {
		eachLeased(t, func(r *rig, op store.Op) {
			tally := r.tally(op)
			r.set(dead)
			pass(time.Second)
			if r.heal(); op.Quota.Algorithm != quota.TokenBucket {
				tally = 200
			}
			want(r, "the tally", r.tally(op), tally)
		})
	})
}

func TestLeasedWaitIsTrue(t *testing.T) {
	for _, q := range leasable(1000, time.Second) {
		simulate(t, func(r *rig) {
			r.backend.latency = time.Millisecond
			op, rng := leased(charge(q, "hot")), rand.New(rand.NewPCG(1, 2))
			for range 200 {
				op.Cost = 1 + rng.Int64N(3)
				got := r.do(op)
				for got.Fits {
					got = r.do(op)
				}
				if pass(waitOf(got)); !r.do(op).Fits {
					t.Fatalf("%s: refused after waiting %s", q.Identity(), waitOf(got))
				}
			}
		})
	}
}

func TestLeasesAreBounded(t *testing.T) {
	simulate(t, func(r *rig) {
		op := leased(charge(minutely, ""))
		for i := range 200 {
			op.Key = []byte(strconv.Itoa(i))
			r.do(op)
		}
		if stats := r.Stats().Leases; stats.Keys > 1 || stats.Calls > 0 {
			t.Errorf("quiet keys are leased: %+v", stats)
		}
		for i := range 2 * maxBudgets {
			op.Key = []byte(strconv.Itoa(i))
			for range busyAsks/2 + 1 {
				r.draw(&op, r.clock.own(), false, true)
			}
		}
		want(r, "keys", r.Stats().Leases.Keys, maxBudgets)
		want(r, "admitted beyond the bound", r.admitted(50, leased(charge(minutely, "one more"))), 30)
		for range 4 {
			pass(300 * time.Millisecond)
			for i := range 100 {
				op.Key = []byte(strconv.Itoa(i))
				r.do(op)
			}
		}
		if keys := r.Stats().Leases.Keys; keys > 1 {
			t.Errorf("%d keys that are no longer busy keep their room", keys)
		}
	})
}

func TestPerNodeRefusalStaysOnTheNode(t *testing.T) {
	eachWay(t, func(r *rig, q quota.Quota) {
		near, far := perNode(charge(q, "near")), charge(quota.MustParse("100/1h"), "all")
		ban := as(store.Peek, charge(minutely, "ban"))
		before := r.backend.calls.Load()
		want(r, "admitted", r.admitted(100, near, far, ban, shadow(leased(charge(minutely, "rehearsed")))), 30)
		want(r, "unasked", r.call(near, far)[1].Unasked, true)
		want(r, "the global tally", r.tally(far), 30)
		want(r, "the backend's tally of the node's limit", r.tally(near), 0)
		if calls := r.backend.calls.Load() - before - r.Stats().Leases.Calls; calls != 30 {
			r.t.Errorf("%d calls", calls)
		}

		other := New(r.backend, Options{Logger: slog.New(slog.DiscardHandler)})
		defer other.Close()
		ops := []store.Op{near, far}
		other.Do(context.Background(), ops)
		want(r, "admitted by another node", ops[0].Applied && ops[1].Applied, true)

		r.set(dead)
		near.Key, near.Posture = []byte("in an outage"), store.Deny
		want(r, "admitted in an outage", r.admitted(100, near), 30)
	})
}

// With one node and one caller, where an operation is counted changes no verdict.
func TestPerNodeAgreesWithOneStore(t *testing.T) {
	counter, slots := quota.MustParse("6/1h"), quota.Quota{Limit: 2, Period: time.Hour, Algorithm: quota.Leases}
	simulate(t, func(r *rig) {
		model, rng := memory.New(memory.Options{Clock: backendTime}), rand.New(rand.NewPCG(3, 4))
		for step := range 4000 {
			var ops []store.Op
			for _, key := range rng.Perm(6)[:1+rng.IntN(4)] {
				op := charge(counter, strconv.Itoa(key))
				op.Kind = []store.Kind{store.Charge, store.Charge, store.Force, store.Peek, store.Refund, store.Reset}[rng.IntN(6)]
				if key >= 4 {
					op = charge(slots, strconv.Itoa(key))
					op.Kind = []store.Kind{store.Acquire, store.Acquire, store.Probe, store.Renew, store.Release}[rng.IntN(5)]
					op.Member, op.Cost = []byte{byte(rng.IntN(4))}, 0
				}
				op.Counting = []store.Counting{store.Exact, store.PerNode}[key%2]
				op.Veto, op.Unless = store.Flags(rng.IntN(4)), store.Flags(rng.IntN(4))
				ops = append(ops, op)
			}
			got := r.call(ops...)
			model.Do(context.Background(), ops)
			for i, op := range ops {
				// The memory of refusals does not know of sets, so their verdicts in a refused call may differ.
				exactly := !got[i].Unasked && (op.Kind.OnCounter() || op.Counting == store.PerNode || op.Applied)
				if got[i].Applied != op.Applied || exactly && (got[i].Fits != op.Fits || got[i].State.Used != op.State.Used) {
					t.Fatalf("step %d, operation %d:\n got %+v\nwant %+v", step, i, got, ops)
				}
			}
		}
	})
}

// Were the chunk returned, one that lies behind it in the bucket would drain
// before its holder expects, and could be spent on top of a whole burst.
func TestChunkStaysInABucketThatMayEmpty(t *testing.T) {
	simulate(t, func(r *rig) {
		op := leased(charge(quota.MustParse("1000/1s").WithBurst(1000), "hot"))
		r.elsewhere(costing(600, op))
		r.admitted(40, op)
		synctest.Wait()
		before := r.tally(op)
		r.Close()
		want(r, "the tally", r.tally(op), before)
		want(r, "lapsed", r.Stats().Leases.Lapsed, before-640)
		want(r, "held", before > 640, true)
	})
}

func TestChunkIsNotSpentOnTopOfANewAllowance(t *testing.T) {
	for _, q := range leasable(1000, time.Second) {
		simulate(t, func(r *rig) {
			op := leased(charge(q, "hot"))
			r.elsewhere(op)
			pass(910 * time.Millisecond)
			r.admitted(40, op)
			if synctest.Wait(); r.Stats().Leases.Taken <= r.Stats().Leases.Answered {
				t.Errorf("%s: nothing is held", q.Identity())
			}
			pass(95 * time.Millisecond) // the window has turned, or the bucket has drained
			seen := r.elsewhere(as(store.Peek, op))
			r.elsewhere(costing(q.Remaining(seen.State, seen.Now), op))
			want(r, q.Identity()+": admitted", r.admitted(20, op), 0)
		})
	}
}
