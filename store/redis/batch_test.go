package redis

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// The script works out a step once for the keys that hold the same value.
func TestKeysThatAreAlikeFareAsTheyWouldAlone(t *testing.T) {
	t.Parallel()
	keysFareAlike(t, redistest.Single(t, redistest.Options{}))
}

func keysFareAlike(t *testing.T, server *redistest.Server) {
	now, random := time.Now().Add(time.Hour).UnixMicro(), rand.New(rand.NewPCG(1, 2))
	options := Options{Clock: func() quota.Time { return now }}
	together := openBare(t, server.URL(), options)
	options.Prefix = "alone:"
	alone := openBare(t, server.URL(), options)
	for _, q := range []quota.Quota{
		{Limit: 3, Period: time.Minute}, {Limit: 3, Period: time.Minute, Align: quota.Clock},
		{Limit: 3, Period: time.Minute, Algorithm: quota.SlidingWindow, Align: quota.Clock}, {Limit: 3, Period: time.Minute, Algorithm: quota.TokenBucket},
	} {
		for range 40 {
			now += random.Int64N(20_000_000)
			ops := make([]store.Op, 12)
			for i, key := range random.Perm(16)[:len(ops)] {
				ops[i] = chargeOf(q, string(rune('a'+key)))
				ops[i].Veto, ops[i].Unless = 0, 0
				ops[i].Kind = []store.Kind{store.Charge, store.Charge, store.Force, store.Force, store.Peek, store.Refund, store.Reset}[random.IntN(7)]
			}
			together.Do(t.Context(), ops)
			for _, op := range ops {
				if want := doOne(alone, op); op.Result != want || want.Degraded {
					t.Fatalf("%s, kind %d: got %+v, want %+v", q.Identity(), op.Kind, op.Result, want)
				}
			}
		}
	}
	for _, key := range tallyKeys(server) {
		if server.Do("TTL", key).(int64) == -1 {
			t.Errorf("%s has no TTL", key)
		}
	}
}

// A small set is written at the end of its batch, which the other operations on its key must allow for.
func TestOperationsOnOneSetInABatchFareAsTheyWouldInTurn(t *testing.T) {
	t.Parallel()
	now, random := time.Now().Add(time.Hour).UnixMicro(), rand.New(rand.NewPCG(1, 2))
	clock := func() quota.Time { return now }
	s, twin := openBare(t, redistest.Single(t, redistest.Options{}).URL(), Options{Clock: clock}), memory.New(memory.Options{Clock: clock})
	kinds := []store.Kind{store.Acquire, store.Acquire, store.Acquire, store.Release, store.Release, store.Renew, store.Probe, store.Queue, store.Reset}
	for _, algorithm := range []quota.Algorithm{quota.Leases, quota.FixedWindow, quota.SlidingLog} {
		for range 200 {
			now += random.Int64N(20_000_000)
			ops := make([]store.Op, 1+random.IntN(8))
			for i := range ops {
				q := quota.Quota{Limit: 2, Period: time.Minute, Algorithm: algorithm}
				ops[i] = memberOf(kinds[random.IntN(len(kinds))], q, "ann", strconv.Itoa(random.IntN(3)))
				ops[i].Veto, ops[i].Unless, ops[i].At = 0, 0, 0
				if ops[i].Kind == store.Queue {
					ops[i].At = now + int64(i) // no two arrive together
				}
			}
			s.Do(t.Context(), ops) // without flags each is a decision of its own
			for i, op := range ops {
				if want := doOne(twin, op); op.Result != want && op.Kind != store.Reset {
					t.Fatalf("%s, operation %d of kind %d: got %+v, want %+v", algorithm, i, op.Kind, op.Result, want)
				}
			}
		}
	}
}

func TestLargestDecisionIsAllOrNone(t *testing.T) {
	t.Parallel()
	s := openBare(t, redistest.Single(t, redistest.Options{}).URL(), Options{})
	ops := make([]store.Op, maxOps)
	for i := range ops {
		if ops[i] = chargeOf(eachAlgorithm(2)[i%4], strconv.Itoa(i)); i%5 == 0 {
			ops[i] = memberOf(store.Acquire, leased, strconv.Itoa(i), "a")
		}
	}
	ops[maxOps-2].Cost = 2
	for _, applied := range []bool{true, false} {
		if s.Do(t.Context(), ops); slices.ContainsFunc(ops, func(op store.Op) bool { return op.Applied != applied }) {
			t.Errorf("Applied is not %t for all", applied)
		}
	}
}
