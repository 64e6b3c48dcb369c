// Package capacity_test measures a refresh of a lease among 80 and 8,000 clients:
//
//	go test -C bench ./capacity -bench . -benchtime 80000x
//
// The clock is virtual, and moves as if each client refreshed every two seconds,
// so that a refresh bears its true part of the censuses. Each asks for a new amount.
package capacity_test

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/allocate"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/redis"
)

// clocked puts a store's nodes on its virtual clock.
type clocked struct {
	store.Keeper
	clock *atomic.Int64
}

func (c clocked) Now() int64 { return c.clock.Load() }

func BenchmarkRefresh(b *testing.B) {
	for _, kind := range []string{"memory", "redis"} {
		for _, clients := range []int{80, 8000} {
			b.Run(fmt.Sprintf("%s/%d", kind, clients), func(b *testing.B) {
				clock := new(atomic.Int64)
				clock.Store(time.Now().Add(time.Hour).UnixMicro())
				if kind == "memory" {
					refresh(b, clocked{memory.New(memory.Options{Clock: clock.Load}), clock}, clients, ownCPU)
					return
				}
				server := redistest.Single(b, redistest.Options{})
				shared, err := redis.Open(server.URL(), redis.Options{Clock: clock.Load, Timeout: time.Minute})
				if err != nil {
					b.Fatal(err)
				}
				defer shared.Close()
				refresh(b, clocked{shared, clock}, clients, func() time.Duration { return ownCPU() + server.CPU() })
			})
		}
	}
}

func ownCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only on a bad argument.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func refresh(b *testing.B, s clocked, clients int, cpu func() time.Duration) {
	p, err := policy.Parse("weir.yaml", fmt.Appendf(nil, "resources: [{name: db, capacity: %d}]", 10*clients))
	if err != nil {
		b.Fatal(err)
	}
	node, random := allocate.New(s, func() *policy.Policy { return p }), rand.New(rand.NewPCG(1, 2))
	requests := make([]allocate.Request, clients)
	for i := range requests {
		requests[i].Client = fmt.Sprintf("worker-%08x", random.Uint32())
	}
	var done int
	next := func() {
		r := &requests[done%clients]
		r.Wants = allocate.Of(30 * random.Float64())
		pool, _ := node.Resource("db")
		lease, err := node.Lease(b.Context(), pool, *r)
		if err != nil {
			b.Fatal(err)
		}
		r.Has, done = lease.Gets, done+1
		s.clock.Add(pool.Refresh.Microseconds() / int64(clients))
	}
	for range 2 * clients {
		next()
	}
	b.ReportAllocs()
	before := cpu()
	for b.Loop() {
		next()
	}
	b.ReportMetric(float64(cpu()-before)/float64(b.N), "cpu-ns/op")
}
