package redis

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os/exec"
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
	"github.com/weir/weir/store/storetest"
)

// bare is a backend without its guard, so that every answer is the server's.
type bare struct {
	*backend
	t testing.TB
}

func (b bare) Do(ctx context.Context, ops []store.Op) {
	if err := b.Try(ctx, ops); err != nil {
		b.t.Error(err)
	}
}

// patient fills in options under which a loaded machine causes no timeout.
func patient(opts Options) Options {
	if opts.Timeout == 0 {
		opts.Timeout = testbed.Patience
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	return opts
}

func openBare(t testing.TB, url string, opts Options) bare {
	t.Helper()
	b, _, err := openBackend(url, patient(opts))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.close)
	testbed.Eventually(t, "a connection", func() bool {
		for part := range b.Parts() {
			if b.Ping(t.Context(), part) != nil {
				return false
			}
		}
		return true
	})
	return bare{b, t}
}

func openGuarded(t testing.TB, url string, opts Options) *Store {
	t.Helper()
	s, err := Open(url, patient(opts))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func chargeOf(q quota.Quota, key string) store.Op {
	return store.Op{Quota: &q, Tally: store.NewTally(&q, "rule"), Key: []byte(key), Cost: 1, Veto: 1, Unless: 1}
}

func doOne(s store.Store, op store.Op) store.Result {
	ops := []store.Op{op}
	s.Do(context.Background(), ops)
	return ops[0].Result
}

// eachAlgorithm is limit in a period so long that nothing comes back during a test.
func eachAlgorithm(limit int64) []quota.Quota {
	var all []quota.Quota
	for algorithm := range quota.SlidingLog + 1 {
		all = append(all, quota.Quota{Limit: limit, Period: 1000 * 24 * time.Hour, Algorithm: algorithm})
	}
	return all
}

func conforms(t *testing.T, url string) {
	storetest.Run(t, func(t *testing.T, clock func() quota.Time) store.Store {
		return openBare(t, url, Options{Clock: clock, Prefix: rand.Text()})
	})
	storetest.RunRecords(t, func(t *testing.T, clock func() quota.Time) store.Records {
		return &Store{backend: openBare(t, url, Options{Clock: clock, Prefix: rand.Text()}).backend}
	})
}

// admitsExactly hammers one key through three stores.
func admitsExactly(t *testing.T, url string) {
	const limit = 1000
	stores := []*Store{openGuarded(t, url, Options{}), openGuarded(t, url, Options{}), openGuarded(t, url, Options{})}
	for _, q := range eachAlgorithm(limit) {
		var admitted, degraded atomic.Int64
		var wg sync.WaitGroup
		for caller := range 48 {
			wg.Go(func() {
				for range 50 {
					switch r := doOne(stores[caller%3], chargeOf(q, "ann")); {
					case r.Degraded:
						degraded.Add(1)
					case r.Applied:
						admitted.Add(1)
					}
				}
			})
		}
		wg.Wait()
		if admitted.Load() != limit || degraded.Load() != 0 {
			t.Errorf("%s admitted %d of %d, and %d were degraded", q.Algorithm, admitted.Load(), limit, degraded.Load())
		}
	}
}

func suite(t *testing.T, url string) {
	t.Run("conformance", func(t *testing.T) { conforms(t, url) })
	t.Run("three stores admit exactly the limit", func(t *testing.T) { admitsExactly(t, url) })
}

func TestSingleServer(t *testing.T) {
	t.Parallel()
	suite(t, redistest.Single(t, redistest.Options{}).URL())
}

func TestValkey(t *testing.T) {
	t.Parallel()
	_, noValkey := exec.LookPath("valkey-server")
	if _, noInstaller := exec.LookPath("micromamba"); noValkey != nil && noInstaller != nil {
		t.Skip("needs valkey-server, or micromamba to install it")
	}
	server := redistest.Single(t, redistest.Options{Program: "valkey-server"})
	keysFareAlike(t, server)
	if known, _ := server.Do("COMMAND", "INFO", "MSETEX").([]any); known[0] != nil && server.Info("cmdstat_msetex") == "" {
		t.Error("keys are written one by one")
	}
	t.Run("without the right to MSETEX", func(t *testing.T) {
		keysFareAlike(t, redistest.Single(t, redistest.Options{Program: "valkey-server", Config: []string{
			strings.Replace(minimalACL(t), "weir on >secret ~weir:*", "default on nopass ~* +keys +ttl", 1),
		}}))
	})
	suite(t, server.URL())
}

func TestCluster(t *testing.T) {
	t.Parallel()
	c := redistest.Cluster(t, redistest.Options{Config: []string{minimalACL(t)}})
	url := "redis://weir:secret@" + c.Shards[0].Primary.Addr
	q := eachAlgorithm(1_000_000)[0]

	t.Run("keys spread evenly", func(t *testing.T) {
		s := openBare(t, url, Options{})
		for i := range 3000 {
			doOne(s, chargeOf(q, strconv.Itoa(i)))
		}
		for i, shard := range c.Shards {
			if keys := shard.Primary.Do("DBSIZE").(int64); keys < 800 || keys > 1200 {
				t.Errorf("shard %d has %d of 3000 keys", i, keys)
			}
		}
	})
	t.Run("one key's rules share a call", func(t *testing.T) {
		s := openBare(t, url, Options{})
		var ops []store.Op
		for _, q := range eachAlgorithm(10) {
			ops = append(ops, chargeOf(q, "bob"))
		}
		if s.Do(t.Context(), ops); s.batches.Load() != 1 {
			t.Errorf("%d calls", s.batches.Load())
		}
	})
	t.Run("refusals across tags spend nothing", func(t *testing.T) {
		s := openBare(t, url, Options{})
		for _, shared := range eachAlgorithm(5000) {
			var wg sync.WaitGroup
			for caller := range 16 {
				wg.Go(func() {
					own := shared
					own.Limit = 10
					for range 30 {
						s.Do(t.Context(), []store.Op{chargeOf(shared, "all"), chargeOf(own, "user"+strconv.Itoa(caller))})
					}
				})
			}
			wg.Wait()
			if used := doOne(s, chargeOf(shared, "all")).State.Used; used != 161 {
				t.Errorf("%s: used %d, want 161", shared.Algorithm, used)
			}
		}
	})
	t.Run("counting is exact while a slot migrates", func(t *testing.T) {
		s := openBare(t, url, Options{})
		var keys []string // of lane 0, which has the heartbeat too
		for i := 0; len(keys) < 20; i++ {
			if op := chargeOf(q, "moving"+strconv.Itoa(i)); s.Part(&op) == 0 {
				keys = append(keys, string(op.Key))
			}
		}
		var rounds int64
		round := func() {
			rounds++
			var wg sync.WaitGroup
			for _, key := range keys {
				wg.Go(func() {
					ops := []store.Op{chargeOf(q, key+"-"+strconv.FormatInt(rounds, 10))}
					for _, q := range eachAlgorithm(1000) {
						ops = append(ops, chargeOf(q, key))
					}
					fresh := chargeOf(quota.Quota{Limit: 1, Period: time.Duration(rounds) * time.Hour}, key)
					s.Do(t.Context(), append(ops, fresh)[1:])
					ops = append(ops, fresh) // which now refuses the rest
					s.Do(t.Context(), ops)
					for _, op := range ops[1:5] {
						if op.Applied || op.State.Used != rounds {
							t.Errorf("%s in round %d: %+v", op.Quota.Algorithm, rounds, op.Result)
						}
					}
				})
			}
			wg.Wait()
			// A set that is due to change its form, by its size or for a line, loses nobody.
			for i := range int64(10) {
				kind := []store.Kind{store.Acquire, store.Queue}[min(rounds/6, 1)]
				r := doOne(s, memberOf(kind, leased, keys[0], strconv.FormatInt(rounds*10+i, 10)))
				if want := rounds*10 + i - 9; !r.Applied || r.State.Used != want {
					t.Errorf("%+v, want %d holders", r, want)
				}
			}
		}
		round()
		c.MoveSlot(slotOf(tags()[0][1:len(tags()[0])-1]), c.Shards[0], c.Shards[1], func() {
			if rounds < 8 {
				round()
			}
		})
		round()
	})
	suite(t, c.URL())
}
