package memory

import (
	"math/bits"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

var (
	hourly = &quota.Quota{Limit: 10, Period: time.Hour}
	logged = &quota.Quota{Limit: 10, Period: time.Hour, Algorithm: quota.SlidingLog}
)

func opOn(q *quota.Quota, key int, cost int64) store.Op {
	return store.Op{Quota: q, Tally: store.Tally{uint64(q.Algorithm), uint64(q.Period)}, Key: strconv.AppendInt(nil, int64(key), 10), Cost: cost}
}

func do(s *Store, kind store.Kind, q *quota.Quota, key int, cost int64) store.Result {
	op := opOn(q, key, cost)
	op.Kind = kind
	s.One(&op)
	return op.Result
}

// spend charges each key from first up to end.
func spend(s *Store, q *quota.Quota, first, end int, cost int64) {
	for key := first; key < end; key++ {
		do(s, store.Charge, q, key, cost)
	}
}

// having counts the keys from first up to end that have used so much.
func having(s *Store, q *quota.Quota, first, end int, used int64) (n int) {
	for key := first; key < end; key++ {
		if do(s, store.Peek, q, key, 1).State.Used == used {
			n++
		}
	}
	return n
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

// audit checks the shards' books against what they hold.
func audit(t testing.TB, s *Store) {
	t.Helper()
	for i := range s.shards {
		sh := &s.shards[i]
		sh.mu.Lock()
		count, blobs, weight := 0, 0, int64(0)
		for j := range sh.slots {
			sl := &sh.slots[j]
			if sl.expiry == 0 {
				continue
			}
			count, weight = count+1, weight+sh.weight(sl)
			if sl.word&hasBlob != 0 {
				blobs++
			}
			if sh.find(sl.key()) != sl || sl.word&pinned != 0 || sl.expiry < sh.soonest {
				t.Errorf("slot %+v is out of reach, pinned or due before %d", *sl, sh.soonest)
			}
		}
		expect(t, "count", sh.count, count)
		expect(t, "blobs", len(sh.numbered)-len(sh.unused), blobs)
		expect(t, "blobBytes", sh.blobBytes, weight-int64(count)*slotBytes)
		expect(t, "within the cap", sh.hasRoom(0, 0), true)
		sh.mu.Unlock()
	}
}

// small is a store of the least cap, and its clock.
func small() (*Store, *quota.Time) {
	now := time.Now().UnixMicro()
	return New(Options{MaxBytes: 1, Clock: func() quota.Time { return now }}), &now
}

func TestOneAllocatesNothing(t *testing.T) {
	for _, s := range []*Store{New(Options{}), mustOpen(t, t.TempDir(), Options{})} {
		expect(t, "allocations", testing.AllocsPerRun(1000, func() {
			q, key := *hourly, [3]byte{'a', 'n', 'n'}
			s.One(&store.Op{Quota: &q, Key: key[:], Cost: 1})
		}), 0)
	}
}

func TestAtMost64BytesAKey(t *testing.T) {
	expect(t, "size of a slot", unsafe.Sizeof(slot{}), slotBytes)
	s := New(Options{MaxBytes: 32 << 20})
	for keys := 0; keys < 400_000; keys += 2000 {
		if bytes := s.Stats().Bytes; keys >= 10_000 && bytes > 64*int64(keys) {
			t.Fatalf("%d bytes for %d keys", bytes, keys)
		}
		spend(s, hourly, keys, keys+2000, 1)
	}
	expect(t, "keys", s.Stats().Keys, 400_000)
}

func TestOnlySpendingMakesAKey(t *testing.T) {
	s := New(Options{})
	for _, q := range []*quota.Quota{hourly, logged} {
		for _, kind := range []store.Kind{store.Peek, store.Refund, store.Reset} {
			do(s, kind, q, 1, 1)
		}
		do(s, store.Charge, q, 1, 0)
		ops := []store.Op{opOn(q, 1, 1), opOn(q, 2, 11)}
		ops[0].Unless, ops[1].Veto = 1, 1
		s.Do(t.Context(), ops)
	}
	expect(t, "Stats", s.Stats(), Stats{})
}

func TestSweepGivesMemoryBack(t *testing.T) {
	s, now := small()
	daily := &quota.Quota{Limit: 10, Period: 24 * time.Hour}
	spend(s, hourly, 0, 5000, 1)
	spend(s, logged, 0, 1000, 1)
	spend(s, daily, 0, 100, 1)
	*now += 3602 * second
	s.Sweep()
	if stats := s.Stats(); stats.Keys != 100 || stats.Bytes > 100*100 {
		t.Errorf("after an hour: %+v", stats)
	}
	expect(t, "daily keys", having(s, daily, 0, 100, 1), 100)
	audit(t, s)
	*now += 24 * 3600 * second
	s.Sweep()
	expect(t, "Stats", s.Stats(), Stats{})
}

func TestStoreInUseSweepsItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Options{})
		spend(s, hourly, 0, 1000, 1)
		time.Sleep(2 * time.Hour)
		do(s, store.Peek, hourly, 0, 1)
		synctest.Wait()
		expect(t, "Stats", s.Stats(), Stats{})
	})
}

func TestCallThatWaitedForTheLockIsNotJudgedInThePast(t *testing.T) {
	s := New(Options{MaxBytes: MinMaxBytes})
	later := s.Now() + 3600*second
	spend(s, hourly, 0, 1, 1)
	s.shards[0].dropExpired(later + 5*second) // as if it had overtaken the next call
	expect(t, "Now", do(s, store.Charge, hourly, 0, 1).Now, later+5*second)
}

func TestShardsAreSmallAndShareNoCacheLine(t *testing.T) {
	if bits.UintSize == 64 {
		expect(t, "bytes beyond whole lines", unsafe.Sizeof(shard{})%64, 0)
	}
	for limit, want := range map[int64]int64{MinMaxBytes: 1 << 20, 64 << 20: 1 << 20, DefaultMaxBytes: 2 << 20, 32 << 30: 2 << 20} {
		expect(t, "a shard's budget", New(Options{MaxBytes: limit}).shards[0].budget, want)
	}
}

func TestCallOfManyOperations(t *testing.T) {
	s, _ := small()
	for _, n := range []int{0, 4, 5, 32, 33, 200} {
		ops := make([]store.Op, n)
		for i := range ops {
			ops[i] = opOn(hourly, n*1000+i, 1)
		}
		s.Do(t.Context(), ops)
		expect(t, "keys charged", having(s, hourly, n*1000, n*1000+n, 1), n)
	}
	audit(t, s)
}

func TestExpiredKeysMakeRoomWithoutSweep(t *testing.T) {
	for _, q := range []*quota.Quota{hourly, logged} {
		s, now := small()
		for key := 0; key < 50_000; key += 500 {
			spend(s, q, key, key+500, 10)
			*now += 3602 * second
		}
		if stats := s.Stats(); stats.Keys > 1200 || stats.Evictions+stats.NoRoom > 0 {
			t.Errorf("%s: %+v", q.Algorithm, stats)
		}
	}
}

func TestFloodEvictsTheLeastUsed(t *testing.T) {
	for _, flood := range []*quota.Quota{hourly, logged} {
		s, _ := small()
		for _, q := range []*quota.Quota{hourly, logged} {
			spend(s, q, 0, 500, 10)
			spend(s, q, 500, 1000, 5)
		}
		spend(s, flood, 1000, 80_000, 1)
		for _, q := range []*quota.Quota{hourly, logged} {
			expect(t, "keys still at their limit", having(s, q, 0, 500, 10), 500)
			expect(t, "keys still half used", having(s, q, 500, 1000, 5), 500)
		}
		if stats := s.Stats(); stats.Evictions == 0 || stats.NoRoom > 0 || stats.Bytes > MinMaxBytes {
			t.Errorf("%s: %+v", flood.Algorithm, stats)
		}
		audit(t, s)
	}
}

func TestKeyRefusedUnderALoweredLimitIsKept(t *testing.T) {
	s, _ := small()
	spend(s, &quota.Quota{Limit: 1000, Period: time.Hour}, 0, 100, 10)
	spend(s, hourly, 0, 100, 1)
	spend(s, hourly, 100, 50_000, 5)
	expect(t, "keys kept", having(s, hourly, 0, 100, 10), 100)
}

func TestLongestLogFitsAmongCounters(t *testing.T) {
	s, now := small()
	spend(s, hourly, 0, 30_000, 1)
	q := &quota.Quota{Limit: quota.MaxLogLimit, Period: time.Hour, Algorithm: quota.SlidingLog}
	for range q.Limit {
		*now++
		do(s, store.Charge, q, 0, 1)
	}
	expect(t, "full logs", having(s, q, 0, 1, q.Limit), 1)
	audit(t, s)
}

func TestFullStoreDegrades(t *testing.T) {
	s, now := small()
	spend(s, hourly, 0, 1, 1)
	spend(s, hourly, 0, 1, 9)
	spend(s, hourly, 1, 30_000, 10)
	stats := s.Stats()
	if stats.Keys < MinMaxBytes/50 || stats.Keys+stats.NoRoom != 30_000 || stats.Evictions != 0 {
		t.Fatalf("%+v", stats)
	}
	expect(t, "keys at their limit", having(s, hourly, 0, 30_000, 10), int(stats.Keys))
	for posture, fits := range map[store.Posture]bool{store.Local: true, store.Allow: true, store.Deny: false} {
		for _, q := range []*quota.Quota{hourly, logged} {
			op := opOn(q, -1, 1)
			op.Posture = posture
			s.One(&op)
			expect(t, "Fits, Applied, Degraded", [3]bool{op.Fits, op.Applied, op.Degraded}, [3]bool{fits, false, true})
		}
		ops := []store.Op{opOn(hourly, 0, 1), opOn(hourly, -1, 1)}
		ops[0].Kind, ops[0].Unless, ops[1].Veto, ops[1].Posture = store.Force, 1, 1, posture
		s.Do(t.Context(), ops)
		expect(t, "the group's other member applied", ops[0].Applied, fits)
	}
	expect(t, "a cost that never fits is admitted", do(s, store.Charge, hourly, -1, 11).Fits, false)
	*now += 3602 * second
	expect(t, "applied once keys have expired", do(s, store.Charge, hourly, -1, 1).Applied, true)
	audit(t, s)
}

func TestCallKeepsItsOwnKeysWhileEvicting(t *testing.T) {
	s, _ := small()
	vast := &quota.Quota{Limit: 1e12, Period: time.Minute} // always the least filled
	for key := range 30_000 {
		ops := []store.Op{opOn(vast, 0, 1), opOn(hourly, key, 1), opOn(logged, key, 1)}
		if s.Do(t.Context(), ops); ops[0].State.Used != int64(key+1) || !ops[1].Applied || !ops[2].Applied {
			t.Fatalf("call %d: %+v", key, ops)
		}
	}
	expect(t, "evicted", s.Stats().Evictions > 0, true)
	audit(t, s)
}

// churn makes random calls, on more keys than the least cap holds.
func churn(t testing.TB, s *Store, random *rand.Rand, calls int) {
	for range calls {
		key := random.IntN(1 + random.IntN(churnKeys))
		ops := []store.Op{opOn(hourly, key, random.Int64N(11)), opOn(logged, key, random.Int64N(5))}
		for i := range ops {
			ops[i].Kind, ops[i].Posture = store.Kind(max(random.IntN(16)-11, 0)), store.Deny
			ops[i].Veto, ops[i].Unless = 1, store.Flags(random.IntN(2))
		}
		s.Do(t.Context(), ops[:1+random.IntN(2)])
	}
}

const churnKeys = 20_000

func TestChurnKeepsTheBooks(t *testing.T) {
	s, now := small()
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 20 {
		churn(t, s, random, 5000)
		if *now += 400 * second; round%5 == 0 {
			s.Sweep()
		}
		audit(t, s)
	}
	expect(t, "evicted", s.Stats().Evictions > 0, true)
}

func TestStoresHashApart(t *testing.T) {
	op := opOn(hourly, 1, 1)
	for _, pair := range [][2]*Store{
		{New(Options{}), New(Options{})},
		{mustOpen(t, t.TempDir(), Options{}), mustOpen(t, t.TempDir(), Options{})},
	} {
		if pair[0].hash(op.Key, forKeys) == pair[1].hash(op.Key, forKeys) || pair[0].Secret() == pair[1].Secret() {
			t.Error("two stores share a hash or a secret")
		}
	}
}

func TestClockFollowsOnlyForwardSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c clock
		c.start(nil)
		time.Sleep(1500 * time.Millisecond)
		expect(t, "now", c.now(), time.Now().UnixMicro())
		c.origin.Add(-60 * second) // as if suspended for a minute
		time.Sleep(time.Second)
		expect(t, "now after a step forward", c.now(), time.Now().UnixMicro())
		c.origin.Add(60 * second) // as if the wall had been set back
		time.Sleep(time.Second)
		expect(t, "now after a step back", c.now(), time.Now().UnixMicro()+60*second)
	})
}
