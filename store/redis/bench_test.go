//go:build unix

package redis

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const benchKeys = 100_000

// measure has callers share b.N decisions on random keys, after as many as there
// are keys, and reports the processor time of this process and of the servers.
func measure(b *testing.B, servers []*redistest.Server, callers int, caller func() (decide func(key uint32))) {
	run := func(n int) {
		var left atomic.Int64
		left.Store(int64(n))
		var wg sync.WaitGroup
		for range callers {
			wg.Go(func() {
				for decide := caller(); left.Add(-1) >= 0; {
					decide(rand.Uint32N(benchKeys))
				}
			})
		}
		wg.Wait()
	}
	cpu := func() (client, server time.Duration) {
		for _, s := range servers {
			server += s.CPU()
		}
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), server
	}
	run(min(b.N, benchKeys))
	client, server := cpu()
	b.ReportAllocs()
	b.ResetTimer()
	run(b.N)
	b.StopTimer()
	clientAfter, serverAfter := cpu()
	b.ReportMetric(float64(clientAfter-client)/float64(b.N), "client-ns/op")
	b.ReportMetric(float64(serverAfter-server)/float64(b.N), "server-ns/op")
}

func benchStore(b *testing.B, url string, servers []*redistest.Server, algorithm quota.Algorithm, callers, rules int) {
	s, q := openGuarded(b, url, Options{}), quota.Quota{Limit: 1000, Period: time.Minute, Algorithm: algorithm}
	measure(b, servers, callers, func() func(uint32) {
		ops, key := make([]store.Op, rules), make([]byte, 4)
		for i := range ops {
			ops[i] = store.Op{Quota: &q, Tally: store.NewTally(&q, strconv.Itoa(i)), Key: key, Cost: 1, Veto: 1, Unless: 1}
		}
		return func(n uint32) {
			binary.LittleEndian.PutUint32(key, n)
			if s.Do(context.Background(), ops); ops[0].Degraded {
				b.Error("degraded")
			}
		}
	})
	stats := s.Stats()
	b.ReportMetric(float64(stats.Operations)/float64(stats.Batches), "ops/call")
}

// BenchmarkDecide is best run with a fixed count, such as -benchtime 500000x.
func BenchmarkDecide(b *testing.B) {
	single := func(name string, algorithm quota.Algorithm, rules int) {
		b.Run(name, func(b *testing.B) {
			server := redistest.Single(b, redistest.Options{})
			benchStore(b, server.URL(), []*redistest.Server{server}, algorithm, 128, rules)
		})
	}
	for algorithm := range quota.SlidingLog + 1 {
		single(algorithm.String(), algorithm, 1)
	}
	single("three_windows", quota.FixedWindow, 3)
	b.Run("cluster", func(b *testing.B) {
		c := redistest.Cluster(b, redistest.Options{})
		benchStore(b, c.URL(), c.Servers()[:len(c.Shards)], quota.FixedWindow, 128, 1)
	})
}

// BenchmarkOneCaller sets a lone decision beside the least that counting can take.
func BenchmarkOneCaller(b *testing.B) {
	server := redistest.Single(b, redistest.Options{})
	servers := []*redistest.Server{server}
	b.Run("fixed_window", func(b *testing.B) { benchStore(b, server.URL(), servers, quota.FixedWindow, 1, 1) })
	b.Run("incrby_expire", func(b *testing.B) {
		c := openBare(b, server.URL(), Options{}).session.Load().client
		measure(b, servers, 1, func() func(uint32) {
			return func(n uint32) {
				key := strconv.Itoa(int(n))
				for _, r := range c.DoMulti(context.Background(), c.B().Incrby().Key(key).Increment(1).Build(), c.B().Expire().Key(key).Seconds(60).Build()) {
					if r.Error() != nil {
						b.Error(r.Error())
					}
				}
			}
		})
	})
}

// BenchmarkMembers sets the calls of a ticket, a lease and a grant beside a plain charge.
func BenchmarkMembers(b *testing.B) {
	window, leases := quota.MustParse("1000/1m"), quota.Quota{Limit: 1000, Period: time.Minute, Algorithm: quota.Leases}
	for _, c := range []struct {
		name          string
		keys, members uint32
		calls         [][]store.Kind
	}{
		{"charge", benchKeys, 1, [][]store.Kind{{store.Charge}}},
		{"ticket", benchKeys, benchKeys, [][]store.Kind{{store.Charge, store.Issue}, {store.Force, store.Redeem}}},
		{"lease", benchKeys, benchKeys, [][]store.Kind{{store.Acquire}, {store.Release}}},
		{"grant_80", 1, 80, [][]store.Kind{{store.Grant}}},
		{"grant_8000", 1, 8000, [][]store.Kind{{store.Grant}}},
	} {
		b.Run(c.name, func(b *testing.B) {
			server := redistest.Single(b, redistest.Options{})
			s := openGuarded(b, server.URL(), Options{})
			measure(b, []*redistest.Server{server}, 128, func() func(uint32) {
				ops, key, member := make([]store.Op, 0, 2), make([]byte, 4), make([]byte, 4)
				return func(n uint32) {
					binary.LittleEndian.PutUint32(key, n%c.keys)
					binary.LittleEndian.PutUint32(member, n%c.members)
					for _, kinds := range c.calls {
						ops = ops[:0]
						for _, kind := range kinds {
							op := store.Op{Kind: kind, Quota: &window, Key: key, Member: member, Cost: 1}
							if !kind.OnCounter() {
								op.Quota, op.Tally = &leases, store.Tally{1}
							}
							ops = append(ops, op)
						}
						s.Do(context.Background(), ops)
					}
				}
			})
		})
	}
}
