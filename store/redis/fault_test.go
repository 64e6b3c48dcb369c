package redis

import (
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// These tests measure the whole process, so none of them is parallel.

func awaitDown(t *testing.T, s *Store) {
	t.Helper()
	testbed.Eventually(t, "the breaker to open", func() bool {
		doOne(s, chargeOf(ample, "canary"))
		return s.Stats().Down
	})
}

// suffer waits out an outage that has begun.
func (l *load) suffer() {
	l.t.Helper()
	awaitDown(l.t, l.store)
	time.Sleep(outage)
	l.staysFlat()
}

func TestFaultSingle(t *testing.T) {
	// A primary that never answers, so that its replica keeps its data.
	host, port, _ := net.SplitHostPort(testbed.Listen(t).Addr().String())
	for _, fault := range []struct {
		name       string
		begin, end func(*redistest.Server)
		dataKept   bool
	}{
		{"killed", (*redistest.Server).Kill, (*redistest.Server).Restart, false},
		{"frozen", (*redistest.Server).Freeze, (*redistest.Server).Thaw, true},
		{"demoted", func(s *redistest.Server) { s.Do("REPLICAOF", host, port) }, func(s *redistest.Server) { s.Do("REPLICAOF", "NO", "ONE") }, true},
	} {
		t.Run(fault.name, func(t *testing.T) {
			server := redistest.Single(t, redistest.Options{})
			l := startLoad(t, server.URL())
			fault.begin(server)
			l.suffer()
			fault.end(server)
			l.recovers("the server's return")
			l.finish(fault.dataKept)
		})
	}
}

func TestFaultScriptFlush(t *testing.T) {
	server := redistest.Single(t, redistest.Options{})
	l := startLoad(t, server.URL())
	for range 20 {
		server.Do("SCRIPT", "FLUSH")
		time.Sleep(20 * time.Millisecond)
	}
	l.recovers("the last flush")
	l.finish(true)
}

func TestFaultDownAtStart(t *testing.T) {
	server := redistest.Single(t, redistest.Options{})
	server.Kill()
	l := startLoad(t, server.URL())
	l.suffer()
	server.Restart()
	l.recovers("the first start")
	l.finish(true)
}

func TestFaultSentinel(t *testing.T) {
	for name, fail := range map[string]func(*redistest.Watched){
		"planned": func(w *redistest.Watched) { w.Failover() },
		"killed":  func(w *redistest.Watched) { w.Servers[0].Kill() },
		"frozen":  func(w *redistest.Watched) { w.Servers[0].Freeze() },
	} {
		t.Run(name, func(t *testing.T) {
			watched := redistest.Sentinel(t, redistest.Options{})
			l := startLoad(t, watched.URL())
			fail(watched)
			watched.AwaitSuccessor(watched.Servers[0])
			l.recovers("the failover")
			l.staysFlat()
			l.finish(false)
		})
	}
}

func TestFaultClusterFailover(t *testing.T) {
	cluster := redistest.Cluster(t, redistest.Options{})
	l := startLoad(t, cluster.URL())
	cluster.Shards[0].Failover()
	l.recovers("a planned failover")

	for i, fault := range []struct {
		name  string
		begin func(*redistest.Server)
	}{{"killed", (*redistest.Server).Kill}, {"frozen", (*redistest.Server).Freeze}} {
		shard := cluster.Shards[1+i]
		fault.begin(shard.Primary)
		shard.AwaitSuccessor()
		for _, other := range cluster.Shards {
			testbed.Eventually(t, "the others to hear of it", func() bool {
				return strings.Contains(other.Primary.Do("CLUSTER", "INFO").(string), "cluster_state:ok")
			})
		}
		l.recovers("the failover of a " + fault.name + " primary")
		l.staysFlat()
	}
	l.finish(false)
}

func TestFaultOneShardFrozen(t *testing.T) {
	cluster := redistest.Cluster(t, redistest.Options{Config: []string{"cluster-require-full-coverage no"}})
	l := startLoad(t, cluster.URL())
	shard := cluster.Shards[2]
	shard.Replica.Freeze()
	shard.Primary.Freeze()
	time.Sleep(outage)
	calls, exact := l.calls.Load(), l.exact.Load()
	l.suffer()
	calls, exact = l.calls.Load()-calls, l.exact.Load()-exact
	// Four calls in nine have both keys on the other shards.
	if t.Logf("%d of %d calls were exact meanwhile", exact, calls); exact == 0 || exact == calls {
		t.Error("want some, and not all")
	}
	shard.Primary.Thaw()
	shard.Replica.Thaw()
	testbed.Eventually(t, "the primary to take writes", func() bool {
		return strings.Contains(shard.Primary.Do("CLUSTER", "INFO").(string), "cluster_state:ok")
	})
	l.recovers("a thaw")
	l.finish(false)
}

func TestFaultClockJumpDegradesNothing(t *testing.T) {
	b := openBare(t, redistest.Single(t, redistest.Options{}).URL(), Options{})
	b.origin.Add(-time.Hour.Microseconds())
	wantUsed(t, b, "ann", 1)
}

func TestFaultReshard(t *testing.T) {
	cluster := redistest.Cluster(t, redistest.Options{})
	l := startLoad(t, cluster.URL())
	from, to := cluster.Shards[0], cluster.Shards[1]
	for _, slot := range from.Slots()[:3] {
		cluster.MoveSlot(slot, from, to, func() { time.Sleep(50 * time.Millisecond) })
	}
	l.recovers("the last move")
	l.staysFlat()
	l.finish(true)
}

// openFleet returns one of three nodes, once it has seen the others. Its timeout
// is long enough that only the test's own fault degrades a call.
func openFleet(t *testing.T, url string) *Store {
	t.Helper()
	openGuarded(t, url, Options{})
	openGuarded(t, url, Options{})
	s := openGuarded(t, url, Options{})
	testbed.Eventually(t, "three nodes", func() bool { return s.Stats().Nodes == 3 })
	return s
}

func admittedOf(s store.Store, times int, op store.Op) (n int64) {
	for range times {
		if doOne(s, op).Fits {
			n++
		}
	}
	return n
}

func TestFaultShareIsEnforcedAndRepaid(t *testing.T) {
	server := redistest.Single(t, redistest.Options{})
	s := openFleet(t, server.URL())
	for _, q := range eachAlgorithm(100) {
		admittedOf(s, 100, chargeOf(q, "spent"))
	}
	server.Kill()
	awaitDown(t, s)
	for _, q := range eachAlgorithm(100) {
		if spent, fresh := admittedOf(s, 100, chargeOf(q, "spent")), admittedOf(s, 100, chargeOf(q, "fresh")); spent != 0 || fresh != 34 {
			t.Errorf("%s admitted %d of a spent key and %d of a fresh one, want 0 and 34", q.Algorithm, spent, fresh)
		}
	}
	server.Restart()
	testbed.Eventually(t, "repayment", func() bool { return !s.Stats().Down && s.Stats().Owed == 0 })
	for _, q := range eachAlgorithm(100) {
		if rest := admittedOf(s, 100, chargeOf(q, "fresh")); rest != 66 {
			t.Errorf("%s admitted %d afterwards, want 66", q.Algorithm, rest)
		}
	}
}

// The first calls wait in the frozen server's socket, and are read when it thaws.
func TestFaultLongFreezeChargesNoLaterWindow(t *testing.T) {
	const period = 2 * time.Second
	server := redistest.Single(t, redistest.Options{})
	s, witness := openGuarded(t, server.URL(), Options{Timeout: DefaultTimeout}), openBare(t, server.URL(), Options{})
	var ops []store.Op
	for _, q := range append(eachAlgorithm(100), quota.Quota{Limit: 100, Align: quota.Clock}) {
		q.Period = period
		ops = append(ops, chargeOf(q, "ann"))
		ops[len(ops)-1].Cost = 40
	}
	total(witness, []store.Op{chargeOf(ample, "loads the script")})
	testbed.Eventually(t, "a connection", func() bool { return !doOne(s, chargeOf(ample, "canary")).Degraded })

	server.Freeze()
	s.Do(t.Context(), ops)
	awaitDown(t, s)
	s.Do(t.Context(), ops)
	time.Sleep(period)
	server.Thaw()
	sum := total(witness, ops)
	testbed.Eventually(t, "recovery", func() bool { return !s.Stats().Down && s.Stats().Owed == 0 })
	if sum += total(witness, ops); sum != 0 {
		t.Errorf("the later window holds %d", sum)
	}
}

func TestFaultFloodIsAnsweredWithoutTheServer(t *testing.T) {
	const calls = 50_000
	s := openGuarded(t, redistest.Single(t, redistest.Options{}).URL(), Options{})
	for i, q := range eachAlgorithm(10) {
		ops := []store.Op{chargeOf(q, "ann"), chargeOf(ample, "all"+strconv.Itoa(i)), chargeOf(hourly, "shadow"+strconv.Itoa(i))}
		ops[2].Veto = 0
		before := s.Stats().Batches
		for range calls {
			s.Do(t.Context(), ops)
		}
		sent := s.Stats().Batches - before
		t.Logf("%s: %d of %d calls reached the server", q.Algorithm, sent, calls)
		if sent > calls/100 || ops[1].State.Used != 10 || ops[2].State.Used != 10 {
			t.Errorf("want at most 1%%, and 10 in the other tallies, which hold %d and %d", ops[1].State.Used, ops[2].State.Used)
		}
	}
}
