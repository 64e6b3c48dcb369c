package redis

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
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
