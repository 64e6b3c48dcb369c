package memory

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

var leased = &quota.Quota{Limit: quota.MaxMembers, Period: time.Hour, Algorithm: quota.Leases}

func onMember(s *Store, kind store.Kind, q *quota.Quota, key, member int) store.Result {
	op := opOn(q, key, 1)
	op.Kind, op.Member = kind, strconv.AppendInt(nil, int64(member), 10)
	s.One(&op)
	return op.Result
}

func TestRankingMatchesASortedSlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var r ranking
	var want []entry
	for step := range 5000 {
		e := entry{member: random.Uint64N(200), at: random.Int64N(50)}
		want = slices.DeleteFunc(want, func(other entry) bool { return other.member == e.member })
		if random.IntN(10) < 2+step/500%2*7 {
			r.remove(e.member)
		} else {
			r.put(e)
			rank := slices.IndexFunc(append(slices.Clone(want), entry{at: 99}), e.before)
			want = slices.Insert(want, rank, e)
			expect(t, "rank", r.rank(e), rank)
		}
		if step%333 == 0 {
			r.compact()
		}
		if expect(t, "len", r.len(), len(want)); len(want) > 0 {
			expect(t, "nth", r.nth(step%len(want)), want[step%len(want)])
			expect(t, "first and last", [2]int64{r.first, r.last}, [2]int64{want[0].at, want[len(want)-1].at})
		}
	}
}

func TestFullStoreDropsMarkersFirstAndNeverLeasesOrBans(t *testing.T) {
	s, _ := small()
	ample, ban := &quota.Quota{Limit: 1e6, Period: 2 * time.Hour}, &quota.Quota{Limit: 1, Period: 3 * time.Hour}
	spend(s, ample, 0, 2000, 1)
	spend(s, ban, 0, 100, 1)
	for key := range 100 {
		onMember(s, store.Acquire, leased, key, 0)
	}
	for member := range 50_000 {
		expect(t, "issued", onMember(s, store.Issue, hourly, 0, member).Applied, true)
	}
	expect(t, "some evicted", s.Stats().Evictions > 0, true)
	expect(t, "counters kept", having(s, ample, 0, 2000, 1), 2000)
	spend(s, hourly, 0, 50_000, 9)
	expect(t, "bans kept", having(s, ban, 0, 100, 1), 100)
	for key := range 100 {
		expect(t, "lease kept", onMember(s, store.Renew, leased, key, 0).Fits, true)
	}
	audit(t, s)
}

func TestLargestSetOutgrowsItsShardAndGivesMemoryBack(t *testing.T) {
	now, unbounded := time.Now().UnixMicro(), *leased
	unbounded.Limit++
	s := New(Options{Clock: func() quota.Time { return now }})
	for member := range quota.MaxMembers + 1 {
		if r := onMember(s, store.Acquire, &unbounded, 0, member); r.Degraded || r.Applied != (member < quota.MaxMembers) {
			t.Fatalf("member %d: %+v", member, r)
		}
	}
	now += time.Hour.Microseconds()
	expect(t, "used", onMember(s, store.Acquire, leased, 0, 0).State.Used, 1)
	expect(t, "memory is back", s.Stats().Bytes < 4096, true)
	audit(t, s)
}

func TestSetsAndRecordsStayWithinTheCap(t *testing.T) {
	s, _ := small()
	var r store.Result
	for member := 0; !r.Degraded; member++ {
		r = onMember(s, store.Acquire, leased, 0, member)
	}
	expect(t, "applied without room", r.Applied, false)
	expect(t, "a holder renews", onMember(s, store.Renew, leased, 0, 1).Applied, true)
	var err error
	for i := 0; err == nil; i++ {
		err = s.Put(t.Context(), strconv.Itoa(i), "a", make([]byte, 1000), time.Hour)
	}
	expect(t, "full", errors.Is(err, store.ErrFull), true)
	expect(t, "within the cap", s.Stats().Bytes <= MinMaxBytes, true)
}

func TestRecordsSurviveARestart(t *testing.T) {
	for _, rewritten := range []bool{false, true} {
		dir := t.TempDir()
		s := mustOpen(t, dir, Options{})
		check(s.Put(t.Context(), "t", "kept", []byte("1"), time.Hour))
		check(s.Put(t.Context(), "t", "deleted", []byte("2"), time.Hour))
		check(s.Close())
		s = mustOpen(t, dir, Options{})
		check(s.Delete(t.Context(), "t", "deleted"))
		before, _, _ := s.List(t.Context(), "t", 0)
		if check(s.Close()); rewritten {
			check(s.saver.rewrite(""))
		}
		after, _, _ := mustOpen(t, dir, Options{}).List(t.Context(), "t", 0)
		if len(after) != 1 || after[0].Name != "kept" || string(after[0].Value) != "1" || after[0].Expires != before[0].Expires {
			t.Errorf("got %v, want %v", after, before)
		}
	}
}
