package memory

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// driven is a saved store whose saver and clock the test drives.
func driven(t testing.TB) (s *Store, dir string, now *quota.Time) {
	now, dir = new(time.Now().UnixMicro()), t.TempDir()
	s = mustOpen(t, dir, Options{MaxBytes: 4 << 20, Clock: func() quota.Time { return *now }})
	check(s.Close())
	return s, dir, now
}

// changes returns the frames that a save would append.
func changes(s *Store) []byte {
	var e encoder
	for i := range s.shards {
		e.addChanges(&s.shards[i])
	}
	return e.frames()
}

func TestSmallChangeIsASmallWrite(t *testing.T) {
	s, _, now := driven(t)
	long := &quota.Quota{Limit: quota.MaxLogLimit, Period: time.Hour, Algorithm: quota.SlidingLog}
	distinct := &quota.Quota{Limit: 5000, Period: 2 * time.Hour}
	for i := range 2000 {
		*now++
		onMember(s, store.Acquire, leased, 0, i)
		onMember(s, store.Acquire, distinct, 0, i)
		do(s, store.Charge, long, 0, 1)
		do(s, store.Charge, hourly, i, 1)
	}
	for name, change := range map[string]func(){
		"acquire": func() { onMember(s, store.Acquire, leased, 0, -1) },
		"renew":   func() { onMember(s, store.Renew, leased, 0, 1) },
		"release": func() { onMember(s, store.Release, leased, 0, 2) },
		"hit":     func() { do(s, store.Charge, long, 0, 1) },
		"refund":  func() { do(s, store.Refund, long, 0, 1) },
		"charge":  func() { do(s, store.Charge, hourly, 0, 1) },
	} {
		changes(s)
		*now++
		change()
		scans := slices.ContainsFunc([]int{0, 1, 2, 3}, func(i int) bool { return s.shards[i].journal.scan })
		if n := len(changes(s)); n == 0 || n > 200 || scans {
			t.Errorf("%s wrote %d bytes; a table was scanned: %t", name, n, scans)
		}
	}
	onMember(s, store.Acquire, distinct, 0, 1)
	expect(t, "bytes for a value that was already counted", len(changes(s)), 0)
}

// liveOf is what matters of a key's blob at now.
func liveOf(s *Store, q *quota.Quota, now quota.Time) (live []entry) {
	op := opOn(q, 0, 0)
	k := s.hash(op.Key, forKeys).in(op.Tally)
	sh := &s.shards[s.shardOf(k)]
	switch b := sh.blobOf(sh.find(k)).(type) {
	case *set:
		b.dropLapsed(now)
		for _, r := range []*ranking{&b.holders, &b.line, &b.lapses} {
			for i := range r.len() {
				live = append(live, r.nth(i))
			}
		}
	case *hitLog:
		total := b.Lapsed
		for _, hit := range b.Hits {
			if hit.Time > now-q.Period.Microseconds() {
				live = append(live, entry{at: hit.Time, weight: hit.Total - total})
			}
			total = hit.Total
		}
	}
	return live
}

// Over several periods, so that a record builds on others that have expired, and with rewrites in between.
func TestPartialRecordsAddUp(t *testing.T) {
	s, dir, now := driven(t)
	log := &quota.Quota{Limit: 300, Period: 8 * time.Second, Algorithm: quota.SlidingLog}
	slots := &quota.Quota{Limit: 40, Period: 8 * time.Second, Algorithm: quota.Leases}
	distinct := &quota.Quota{Limit: 200, Period: 6 * time.Second}
	random, state, receipts := rand.New(rand.NewPCG(9, 10)), readState(dir), []quota.Time{0}
	for round := range 150 {
		calls, gap := random.IntN(12), second/15
		if round%30 == 0 { // a crowd, which soon gives up
			calls, gap = 600, second/1000
		}
		for range calls {
			*now += random.Int64N(gap)
			kind := []store.Kind{store.Acquire, store.Queue, store.Queue, store.Queue, store.Renew, store.Release}[random.IntN(6)]
			onMember(s, kind, slots, 0, random.IntN(300))
			onMember(s, store.Acquire, distinct, 0, random.IntN(300))
			op := opOn(log, 0, 1+random.Int64N(2))
			if random.IntN(5) == 0 {
				op.Kind, op.At = store.Refund, receipts[len(receipts)-1-random.IntN(min(len(receipts), 100))]
			}
			s.One(&op)
			receipts = append(receipts, op.State.Time)
		}
		if round%40 == 35 { // and the key comes back before the next save
			do(s, store.Reset, log, 0, 0)
			do(s, store.Reset, distinct, 0, 0)
			do(s, store.Charge, log, 0, 1)
			onMember(s, store.Acquire, distinct, 0, 0)
		}
		if round%50 == 49 {
			check(s.saver.rewrite(""))
			state = readState(dir)
			continue
		}
		state = append(state, changes(s)...)
		again := newStore(Options{MaxBytes: MinMaxBytes, Clock: s.clock.custom})
		again.saver = s.saver // to hash as the file does
		expect(t, "damage", must(again.load(bytes.NewReader(state), int64(len(state)))).damage, "")
		for _, q := range []*quota.Quota{log, slots, distinct} {
			if got, want := liveOf(again, q, *now), liveOf(s, q, *now); !slices.Equal(got, want) {
				t.Fatalf("round %d: %s holds %v, want %v", round, q.Algorithm, got, want)
			}
		}
		audit(t, again)
	}
}

func TestRecordsThatCannotBeSavedDoNotPileUp(t *testing.T) {
	s, dir, _ := driven(t)
	check(s.Put(t.Context(), "t", "kept", nil, time.Hour))
	for i := range mostUnsaved {
		s.records.note("t", strconv.Itoa(i))
	}
	expect(t, "names that wait", len(s.records.unsaved), 1)
	check(s.saver.finish())
	records, _, _ := mustOpen(t, dir, Options{}).List(t.Context(), "t", 0)
	expect(t, "records", len(records), 1)
}
