package guard

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T, clock func() quota.Time) store.Store {
		s := New(&faulty{Store: memory.New(memory.Options{Clock: clock}), nodes: 1}, Options{Clock: clock})
		t.Cleanup(s.Close)
		return s
	})
}

// randomCall draws a call in the shapes that the engine makes, and now and then in any other.
func randomCall(g *rand.Rand, quotas []quota.Quota) (ops []store.Op) {
	for _, which := range g.Perm(len(quotas))[:1+g.IntN(3)] {
		q := quotas[which]
		if g.IntN(40) == 0 && q.Algorithm == quota.TokenBucket {
			q.Burst = 1 + g.Int64N(12)
		} else if g.IntN(40) == 0 && q.Algorithm != quota.TokenBucket {
			q.Limit = g.Int64N(12)
		}
		op := charge(q, strconv.Itoa(g.IntN(2)))
		switch n := g.IntN(100); {
		case n < 15:
			op = shadow(op)
		case n < 25:
			op.Cost = g.Int64N(8)
		case n < 30:
			op.Kind, op.Veto, op.Unless = store.Kind(g.IntN(5)), store.Flags(g.IntN(4)), store.Flags(g.IntN(4))
		}
		ops = append(ops, op)
	}
	return ops
}

func TestMemoryChangesNoAnswerOnOneNode(t *testing.T) {
	for seed := range uint64(4) {
		simulate(t, func(r *rig) {
			g, quotas := rand.New(rand.NewPCG(seed, 1)), everyWay(6, 3*time.Second)
			plain := memory.New(memory.Options{Clock: backendTime})
			const calls = 5000
			var ops []store.Op
			for n := range calls {
				if time.Sleep(time.Duration(g.IntN(2)*g.IntN(40_000)) * time.Microsecond); n == 0 || g.IntN(2) == 0 {
					ops = randomCall(g, quotas)
				}
				got, due := r.call(ops...), slices.Clone(ops)
				plain.Do(context.Background(), due)
				for i, op := range due {
					if op.Quota.Algorithm == quota.SlidingLog && got[i].State.Used > op.State.Used && waitOf(got[i]) == waitOf(op) {
						got[i].State = op.State // hits may have lapsed unseen
					}
					if got[i].Result != op.Result {
						r.t.Fatalf("seed %d, call %d, %s, cost %d:\n got %+v\nwant %+v", seed, n, op.Quota.Identity(), op.Cost, got[i].Result, op.Result)
					}
				}
			}
			for _, q := range quotas {
				for _, key := range []string{"0", "1"} {
					op := as(store.Peek, charge(q, key))
					plain.One(&op)
					want(r, "the final state", r.elsewhere(op).State, op.State)
				}
			}
			want(r, "a third were recalled", r.Stats().Recalled > calls/3, true)
		})
	}
}

func TestFloodStaysAwayFromTheBackend(t *testing.T) {
	roomy := quota.MustParse("1000000/1h")
	eachWay(t, func(r *rig, q quota.Quota) {
		r.backend.latency = 10 * time.Millisecond
		if q.Algorithm == quota.TokenBucket {
			q.Period = 10 * time.Second // so that it refills during the flood
		}
		ops := []store.Op{charge(roomy, "all"), charge(q, "ann"), shadow(charge(roomy, "ann")), shadow(charge(quota.MustParse("5/1h"), "ann"))}
		admitted := int64(r.admitted(40, ops...))
		before := r.backend.calls.Load()

		var calls, more atomic.Int64
		var wg sync.WaitGroup
		end := time.Now().Add(2500 * time.Millisecond)
		for range 16 {
			wg.Go(func() {
				for ; time.Now().Before(end); time.Sleep(4 * time.Millisecond) {
					calls.Add(1)
					more.Add(int64(r.admitted(1, ops...)))
				}
			})
		}
		wg.Wait()
		if asked := r.backend.calls.Load() - before; asked*100 > calls.Load() {
			r.t.Errorf("%d of %d calls reached the backend", asked, calls.Load())
		}
		if q.Algorithm == quota.TokenBucket {
			want(r, "the bucket gave what it regained", more.Load() >= 7, true)
		}
		want(r, "the tally with room", r.tally(ops[0]), admitted+more.Load())
		want(r, "the shadow tally", r.tally(ops[2]), admitted+more.Load())
	})
}

func TestRefusalLastsASecondAtMostAfterAnotherNodeMakesRoom(t *testing.T) {
	for _, kind := range []store.Kind{store.Refund, store.Reset} {
		eachWay(t, func(r *rig, q quota.Quota) {
			q.Period = time.Hour
			op := charge(q, "ann")
			want(r, "admitted", r.admitted(40, op), 30)
			r.elsewhere(as(kind, op))
			want(r, "recalled at once", r.do(op).Fits, false)
			pass(time.Second)
			want(r, "fits a second on", r.do(op).Fits, true)
		})
	}
}

func TestRaiseAndSmallerCostFitAtOnce(t *testing.T) {
	eachWay(t, func(r *rig, q quota.Quota) {
		want(r, "admitted at 7 each", r.admitted(10, costing(7, charge(q, "ann"))), 4)
		want(r, "admitted at 1 each", r.admitted(10, charge(q, "ann")), 2)
		q.Limit++
		want(r, "admitted after a raise", r.admitted(10, charge(q, "ann")), 1)
	})
}

func TestRecalledWaitIsTrueDespiteLatency(t *testing.T) {
	eachWay(t, func(r *rig, q quota.Quota) {
		r.backend.latency = 3 * time.Millisecond
		op := charge(q, "ann")
		r.do(costing(30, op))
		r.do(op)
		pass(300 * time.Millisecond)
		calls := r.backend.calls.Load()
		got, truth := r.do(op), waitOf(r.elsewhere(op))
		want(r, "calls to the backend", r.backend.calls.Load(), calls)
		if over := waitOf(got) - truth; over < 0 || over > 2*r.backend.latency {
			r.t.Errorf("wait = %s, and truly %s", waitOf(got), truth)
		}
		pass(truth - 100*time.Millisecond)
		r.do(op)
		pass(waitOf(r.elsewhere(as(store.Peek, op))))
		want(r, "fits as soon as the backend says so", r.do(op).Fits, true)
	})
}

func TestWhatIsNotHeldBackLands(t *testing.T) {
	simulate(t, func(r *rig) {
		roomy := quota.MustParse("1000/1h")
		free := charge(roomy, "free")
		free.Veto, free.Unless = 0, 0
		for _, other := range []store.Op{free, as(store.Force, charge(minutely, "forced"))} {
			r.admitted(100, charge(minutely, "ann"), other)
			want(r, string(other.Key), r.tally(other), 100)
		}
	})
}

func TestShadowRefusalNeverAdmitsFromMemory(t *testing.T) {
	simulate(t, func(r *rig) {
		asks, spent := costing(0, charge(minutely, "ann")), shadow(charge(minutely, "bob"))
		r.admitted(40, asks, spent)
		r.elsewhere(costing(30, asks))
		want(r, "admitted", r.admitted(1, asks, spent), 0)
	})
}

func TestShadowVerdictFollowsOtherNodes(t *testing.T) {
	simulate(t, func(r *rig) {
		limited, rehearsed := charge(minutely, "ann"), shadow(charge(quota.MustParse("200/1h"), "all"))
		r.do(costing(30, limited))
		for range 3000 {
			pass(time.Millisecond)
			if time.Now().UnixMilli()%10 == 0 {
				r.elsewhere(rehearsed)
			}
			if got := r.call(limited, rehearsed)[1]; got.Fits != r.elsewhere(as(store.Peek, rehearsed)).Fits {
				r.t.Fatalf("the shadow's Fits = %v at a tally of %d", got.Fits, r.tally(rehearsed))
			}
		}
		want(r, "99% recalled", r.Stats().Recalled >= 2970, true)
	})
}

func TestSightingsAreBoundedAndLapse(t *testing.T) {
	simulate(t, func(r *rig) {
		op := charge(quota.MustParse("1/1s"), "")
		for i := range maxSightings * 5 / 4 {
			op.Key = strconv.AppendInt(op.Key[:0], int64(i), 10)
			r.do(op)
		}
		want(r, "keys", r.known.size.Load(), maxSightings)
		pass(logEvery)
		want(r, "keys later", r.known.size.Load(), 0)
	})
}

func BenchmarkDo(b *testing.B) {
	for _, name := range []string{"unguarded", "none_refused", "others_refused", "recalled"} {
		b.Run(name, func(b *testing.B) {
			backend := &faulty{Store: memory.New(memory.Options{}), nodes: 1}
			guarded := New(backend, Options{})
			defer guarded.Close()
			var s store.Store = guarded
			ops, spent := []store.Op{charge(quota.MustParse("1t/1h"), "ann")}, []store.Op{charge(quota.MustParse("1/1h"), "bob")}
			switch name {
			case "unguarded":
				s = backend.Store
			case "others_refused":
				s.Do(b.Context(), spent)
			case "recalled":
				ops = spent
			}
			b.ReportAllocs()
			for b.Loop() {
				s.Do(context.Background(), ops)
			}
		})
	}
}
