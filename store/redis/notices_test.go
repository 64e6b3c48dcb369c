package redis

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store/internal/guard"
)

func TestNewNodeRefusesSpentKeysWithoutTheServer(t *testing.T) {
	t.Parallel()
	server := redistest.Single(t, redistest.Options{Config: []string{minimalACL(t)}})
	options := Options{Username: "weir", Password: "secret"}
	old := openGuarded(t, server.URL(), options)
	for _, q := range eachAlgorithm(3) {
		admittedOf(old, 3, chargeOf(q, "ann"))
	}
	_ = old.Close()
	s := openGuarded(t, server.URL(), options)
	server.Kill()
	for _, q := range eachAlgorithm(3) {
		if spent, fresh := admittedOf(s, 5, chargeOf(q, "ann")), admittedOf(s, 5, chargeOf(q, "bob")); spent != 0 || fresh != 3 {
			t.Errorf("%s admitted %d of a spent key and %d of a fresh one, want 0 and 3", q.Algorithm, spent, fresh)
		}
	}
	server.Restart() // which spares Close its wait
}

func TestBoardKeepsTheLatestNotices(t *testing.T) {
	t.Parallel()
	now, server := time.Now().Add(time.Hour).UnixMicro(), redistest.Single(t, redistest.Options{})
	b := openBare(t, server.URL(), Options{Clock: func() quota.Time { return now }})
	var cursor quota.Time
	post := func(notices ...guard.Notice) []guard.Notice {
		t.Helper()
		reading, err := b.Post(t.Context(), notices, cursor)
		if err != nil || reading.Now != now {
			t.Fatalf("at %d, %v", reading.Now, err)
		}
		cursor = reading.Cursor
		return reading.Notices
	}
	ban := guard.Notice{At: now, Until: now + 1e9, State: quota.State{Time: 1, Used: quota.MaxAmount, Part: 3}, Used: 4, Basis: -5, Name: [2]uint64{1<<64 - 1, 7}}
	older, newer := ban, ban
	older.At, newer.At = now-1, now+1
	for _, c := range []struct{ posted, read []guard.Notice }{
		{[]guard.Notice{ban}, []guard.Notice{ban}}, {}, {posted: []guard.Notice{older}}, {[]guard.Notice{newer}, []guard.Notice{newer}},
	} {
		if read := post(c.posted...); !slices.Equal(read, c.read) {
			t.Errorf("read %v, want %v", read, c.read)
		}
	}

	// A node that frees a key may not know how long the others believe it spent.
	freed := guard.Notice{At: now + 2, Until: now + 1e6, Name: ban.Name}
	post(freed)
	now += 2e6
	post()
	if cursor = 0; !slices.Equal(post(), []guard.Notice{freed}) {
		t.Error("a notice did not last as long as the one that it replaced")
	}

	batch := make([]guard.Notice, guard.NoticeBatch)
	for n := 0; n <= guard.MaxNotices; n += len(batch) {
		for i := range batch {
			batch[i] = guard.Notice{At: now, Until: now + 2e6, Name: [2]uint64{uint64(n + i)}}
		}
		post(batch...)
	}
	if freed.Until = now + 1e6; !slices.Equal(post(freed), []guard.Notice{freed}) {
		t.Error("a full board dropped a notice before anybody read it")
	}
	if kept := server.Do("HLEN", "weir:1:spent"); kept != int64(guard.MaxNotices) {
		t.Errorf("%v notices are kept", kept)
	}
	newer.At = now + 1
	post(newer)
	now += 2e6
	for range guard.MaxNotices / guard.NoticeBatch {
		post()
	}
	if cursor = 0; !slices.Equal(post(), []guard.Notice{newer}) {
		t.Error("want only the notice that has not lapsed")
	}
	for _, key := range server.Strings("KEYS", "*spent*") {
		if server.Do("TTL", key).(int64) < 0 {
			t.Errorf("%s has no TTL", key)
		}
	}
	server.Do("DEL", "weir:1:spent:order")
	if now += 1e6; !slices.Equal(post(older), []guard.Notice{older}) {
		t.Error("a cursor does not outlast a loss of data")
	}
}

// Trouble keeps the count of nodes from falling, and so every share small.
func TestDeniedBoardIsNoTroubleWithTheServer(t *testing.T) {
	t.Parallel()
	server := redistest.Single(t, redistest.Options{Config: []string{minimalACL(t) + " -hmget"}})
	b := openBare(t, server.URL(), Options{Username: "weir", Password: "secret"})
	before := b.troubled.Load()
	_, err := b.Post(t.Context(), []guard.Notice{{Until: b.expected(b.elapsed()) + 1e9}}, 0)
	if troubled := b.troubled.Load() != before; err == nil || troubled {
		t.Errorf("error: %v, troubled: %t", err, troubled)
	}
}

func TestBoardMovesWithItsSlot(t *testing.T) {
	t.Parallel()
	cluster := redistest.Cluster(t, redistest.Options{})
	b := openBare(t, cluster.URL(), Options{})
	ban := guard.Notice{Until: time.Now().Add(time.Hour).UnixMicro(), Used: 1}
	reads := func(posted ...guard.Notice) func() bool {
		return func() bool {
			reading, err := b.Post(t.Context(), posted, 0)
			return err == nil && slices.Equal(reading.Notices, []guard.Notice{ban})
		}
	}
	testbed.Eventually(t, "a notice", reads(ban))
	slot := slotOf(strings.Trim(tags()[slotOf("spent")%tagCount], "{}"))
	from := slices.IndexFunc(cluster.Shards, func(s *redistest.Shard) bool { return slices.Contains(s.Slots(), slot) })
	cluster.MoveSlot(slot, cluster.Shards[from], cluster.Shards[(from+1)%len(cluster.Shards)], nil)
	testbed.Eventually(t, "the notice on its new shard", reads())
}
