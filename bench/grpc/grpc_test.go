// Package grpc_test measures ShouldRateLimit beside other servers of that call.
// An iteration is one round for each server, and this takes under three minutes:
//
//	WEIR_PEER_RATELIMIT=/path/to/ratelimit WEIR_PEER_LIMITADOR=/path/to/limitador-server \
//		go test -C bench ./grpc -bench . -benchtime 3x
//
// A peer whose variable is unset is left out. CPU is that of a server and its
// store for one call, and a ratio such as cpu:weir/tuned is below 1 where Weir
// uses less. WEIR_BENCH_STORE names the store's program, by default redis-server.
package grpc_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/bench/internal/child"
	"github.com/weir/weir/bench/internal/rlsload"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
)

func TestMain(m *testing.M) {
	// Weir is built in its own module.
	if err := os.Chdir("../.."); err != nil {
		panic(err)
	}
	testbed.Main(m)
}

const (
	keys = 100_000
	// ample is a limit per minute that counts every call and refuses none.
	ample = 10_000_000
)

var (
	uniform1 = rlsload.Load{Descriptors: 1, Keys: keys, Connections: 4, InFlight: 32}
	uniform3 = rlsload.Load{Descriptors: 3, Keys: keys, Connections: 4, InFlight: 32}
)

func eachLoad(b *testing.B, compare func(*testing.B, rlsload.Load, limits)) {
	for _, c := range []struct {
		name string
		load rlsload.Load
	}{
		{"uniform-1", uniform1},
		{"uniform-3", uniform3},
		{"zipf-1", rlsload.Load{Descriptors: 1, Keys: keys, Zipf: true, Connections: 4, InFlight: 32}},
		{"zipf-3", rlsload.Load{Descriptors: 3, Keys: keys, Zipf: true, Connections: 4, InFlight: 32}},
		{"single-caller", rlsload.Load{Descriptors: 1, Keys: keys, Connections: 1, InFlight: 1}},
		// Every server can keep up with this rate. The calls have a deadline, as Envoy's do.
		{"equal-load", rlsload.Load{Descriptors: 1, Keys: keys, Connections: 4, Rate: 8000, Timeout: 5 * time.Second}},
	} {
		b.Run(c.name, func(b *testing.B) { compare(b, c.load, limits{descriptors: c.load.Descriptors, perMinute: ample}) })
	}
}

// BenchmarkMemory has a policy on the memory store, an empty and equally tuned grpc-go handler, and Limitador.
func BenchmarkMemory(b *testing.B) {
	empty := child.Build(b, "bench", "./internal/emptyrls")
	eachLoad(b, func(b *testing.B, load rlsload.Load, l limits) {
		floor := rlsload.Server{Name: "empty", Addr: testbed.FreeAddress(b)}
		floor.Process = child.Start(b, floor.Addr, nil, empty, "--grpc", floor.Addr)
		ours := startWeir(b, "weir", nil, "--policy", l.policy(b))
		rlsload.Compare(b, load, append([]rlsload.Server{ours.Server, floor}, startLimitador(b, l, nil)...)...)
	})
}

// BenchmarkRedis gives Weir and envoyproxy/ratelimit the same file. Each server has a store of its own.
func BenchmarkRedis(b *testing.B) {
	eachLoad(b, func(b *testing.B, load rlsload.Load, l limits) {
		ours := startWeir(b, "weir", single(b), "--envoy-config", l.envoyConfig(b))
		rlsload.Compare(b, load, append([]rlsload.Server{ours.Server}, startPeers(b, l)...)...)
		ours.reportBatches(b)
	})
}

// BenchmarkAlgorithms has a policy with each algorithm, beside envoyproxy/ratelimit's file.
func BenchmarkAlgorithms(b *testing.B) {
	l := limits{descriptors: 1, perMinute: ample}
	servers := []rlsload.Server{startWeir(b, "file", single(b), "--envoy-config", l.envoyConfig(b)).Server}
	// A log's limit is capped, and a bucket that is always full again would have nothing to read.
	l.perMinute = 100
	for _, l.algorithm = range []string{"fixed_window", "token_bucket", "sliding_window", "sliding_log"} {
		servers = append(servers, startWeir(b, l.algorithm, single(b), "--policy", l.policy(b)).Server)
	}
	rlsload.Compare(b, uniform1, servers...)
}

// BenchmarkCluster counts the CPU of three shards and their replicas.
func BenchmarkCluster(b *testing.B) {
	for name, load := range map[string]rlsload.Load{"uniform-1": uniform1, "uniform-3": uniform3} {
		b.Run(name, func(b *testing.B) {
			l, c := limits{descriptors: load.Descriptors, perMinute: ample}, redistest.Cluster(b, storeOptions())
			shards := &store{c.URL(), c.Servers()}
			ours := startWeir(b, "weir", shards, "--envoy-config", l.envoyConfig(b))
			rlsload.Compare(b, load, append([]rlsload.Server{ours.Server}, startRatelimit(b, "tuned", l, shards, tuned...)...)...)
			ours.reportBatches(b)
		})
	}
}

// BenchmarkFlood has one key far past its limit.
func BenchmarkFlood(b *testing.B) {
	l := limits{descriptors: 1, perMinute: 5}
	load := rlsload.Load{Descriptors: 1, Keys: 1, Connections: 4, InFlight: 32, Refused: 0.9}
	// With no other server's turn in between, the flood is unbroken.
	b.Run("alone", func(b *testing.B) {
		ours := startWeir(b, "weir", single(b), "--envoy-config", l.envoyConfig(b))
		rlsload.Compare(b, load, ours.Server)
		recalled := ours.metric(b, "weir_store_recalled_total")
		b.ReportMetric(100*recalled/(recalled+ours.metric(b, "weir_store_operations_total")), "weir-without-store-%")
	})
	b.Run("peers", func(b *testing.B) {
		ours := startWeir(b, "weir", single(b), "--envoy-config", l.envoyConfig(b))
		cached := startRatelimit(b, "cached", l, single(b), append(tuned, "LOCAL_CACHE_SIZE_IN_BYTES=1048576")...)
		rlsload.Compare(b, load, slices.Concat([]rlsload.Server{ours.Server}, cached, startLimitador(b, l, single(b)))...)
	})
}
