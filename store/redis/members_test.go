package redis

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

var leased = quota.Quota{Limit: 5000, Period: time.Hour, Algorithm: quota.Leases}

func memberOf(kind store.Kind, q quota.Quota, key, member string) store.Op {
	op := chargeOf(q, key)
	op.Kind, op.Member = kind, []byte(member)
	return op
}

func TestMembersAndRecordsExpireAndAreHashed(t *testing.T) {
	t.Parallel()
	server := redistest.Single(t, redistest.Options{})
	s, none := openGuarded(t, server.URL(), Options{}), leased
	none.Limit = 0
	for _, kind := range []store.Kind{store.Acquire, store.Grant, store.Issue} {
		doOne(s, memberOf(kind, leased, strconv.Itoa(int(kind)), "secret"))
	}
	doOne(s, memberOf(store.Queue, none, "line", "secret"))
	if err := s.Put(t.Context(), "t", "a", nil, time.Hour); err != nil {
		t.Fatal(err)
	}
	keys := slices.Concat(tallyKeys(server), server.Strings("KEYS", "*records*"))
	for _, key := range keys {
		if ttl := server.Do("TTL", key).(int64); ttl == -1 || ttl > 3602 {
			t.Errorf("%s has a TTL of %d", key, ttl)
		}
		if server.Do("TYPE", key) == "zset" && strings.Contains(strings.Join(server.Strings("ZRANGE", key, "0", "-1"), ""), "secret") {
			t.Errorf("%s shows a member", key)
		}
	}
	if len(keys) < 5 {
		t.Errorf("only these keys: %q", keys)
	}
	if before, now := time.Now().Add(-testbed.Patience).UnixMicro(), s.Now(); now < before || now > time.Now().UnixMicro() {
		t.Errorf("Now = %d", now)
	}
	server.Kill()
	_, _, listErr := s.List(t.Context(), "t", 0)
	if listErr == nil || s.Put(t.Context(), "t", "a", nil, time.Hour) == nil || s.Delete(t.Context(), "t", "a") == nil {
		t.Error("records answer without a server")
	}
}

func TestManyGrantsAndRecordsLapseAtOnce(t *testing.T) {
	t.Parallel()
	var now atomic.Int64
	now.Store(time.Now().Add(time.Hour).UnixMicro())
	s := &Store{backend: openBare(t, redistest.Single(t, redistest.Options{}).URL(), Options{Clock: now.Load}).backend}
	b := bare{s.backend, t}
	var wg sync.WaitGroup
	for caller := range 50 {
		wg.Go(func() {
			for i := range 22 {
				name := strconv.Itoa(caller*100 + i)
				doOne(b, memberOf(store.Grant, leased, "db", name))
				if err := s.Put(t.Context(), "t", name, nil, time.Hour); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	for _, want := range []int{1100, 0} {
		records, _, err := s.List(t.Context(), "t", 0)
		if used := doOne(b, memberOf(store.Probe, leased, "db", "")).State.Used; used != int64(want) || len(records) != want || err != nil {
			t.Errorf("%d granted, %d records, %v; want %d", used, len(records), err, want)
		}
		now.Add(time.Hour.Microseconds())
	}
}

func TestSetsKeepTheirHoldersAsTheyOutgrowAString(t *testing.T) {
	t.Parallel()
	now, random := time.Now().Add(time.Hour).UnixMicro(), rand.New(rand.NewPCG(1, 2))
	clock, server := func() quota.Time { return now }, redistest.Single(t, redistest.Options{})
	s, twin := openBare(t, server.URL(), Options{Clock: clock}), memory.New(memory.Options{Clock: clock})
	kinds := []store.Kind{store.Acquire, store.Acquire, store.Acquire, store.Acquire, store.Renew, store.Release, store.Probe}
	for key, c := range map[string]struct {
		limit, queueAt int64
		stored         string
	}{"few": {8, -1, "string"}, "many": {40, -1, "zset"}, "with a line": {8, 150, "zset"}} {
		for i := range int64(300) {
			now += random.Int64N(400_000)
			q := quota.Quota{Limit: c.limit, Period: time.Duration(10+random.IntN(50)) * time.Second, Algorithm: quota.Leases}
			op := memberOf(kinds[random.IntN(len(kinds))], q, key, strconv.Itoa(random.IntN(80)))
			if op.Tally = (store.Tally{1}); i == c.queueAt {
				op.Kind = store.Queue
			}
			if got, want := doOne(s, op), doOne(twin, op); got != want {
				t.Fatalf("%s, step %d, kind %d: got %+v, want %+v", key, i, op.Kind, got, want)
			}
		}
		name := tallyKeys(server)[0]
		if stored := server.Do("TYPE", name); stored != c.stored || server.Do("TTL", name).(int64) < 0 {
			t.Errorf("%s is a %s, or has no TTL", key, stored)
		}
		server.Do("DEL", name)
	}
}

// A value that a second request relied on must stay counted when the first is undone.
func TestUndoKeepsAMemberThatAnotherCallAcquired(t *testing.T) {
	t.Parallel()
	s := openBare(t, redistest.Single(t, redistest.Options{}).URL(), Options{})
	for want, key := range []string{"alone", "shared"} {
		op := memberOf(store.Acquire, hourly, key, "project")
		p := []piece{{op: op, member: s.session.Load().member(&op)}}
		p[0].name, p[0].lane = s.session.Load().locate(&op)
		if s.scatter(p, never-1, 1, false); key == "shared" {
			doOne(s, op)
		}
		p[0].back = true
		if s.scatter(p, never-1, 0, false); p[0].err != nil || p[0].op.State.Used != int64(want) {
			t.Errorf("%s: %+v, %v", key, p[0].op.Result, p[0].err)
		}
	}
}
