package seats

import (
	"context"
	"fmt"
	"hash/maphash"
	"sync"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing/eventclock"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing/queueset"
	"k8s.io/apiserver/pkg/util/flowcontrol/metrics"
	"k8s.io/apiserver/pkg/util/flowcontrol/request"

	"github.com/weir/weir/seats"
)

// A door runs work, for a flow, under a seat.
type door func(flow string, work func())

func weirDoor(b *testing.B, c seats.Config) door {
	l, err := seats.New(c)
	if err != nil {
		b.Fatal(err)
	}
	return func(flow string, work func()) {
		seat, err := l.Acquire(context.Background(), seats.Request{Flow: flow})
		if err != nil {
			b.Error(err)
		}
		work()
		seat.Release(seats.Success)
	}
}

func failsafeDoor(b *testing.B) door {
	l := adaptivelimiter.NewWithDefaults[any]()
	return func(_ string, work func()) {
		permit, err := l.AcquirePermit(context.Background())
		if err != nil {
			b.Error(err)
			return
		}
		work()
		permit.Record()
	}
}

// idle spares the queueset the cost of the gauges that its caller supplies.
type idle struct{}

func (idle) Set(float64)            {}
func (idle) Inc()                   {}
func (idle) Dec()                   {}
func (idle) Add(float64)            {}
func (idle) SetToCurrentTime()      {}
func (idle) SetDenominator(float64) {}

func kubernetesDoor(b *testing.B, total, queues int) door {
	completer, err := queueset.NewQueueSetFactory(eventclock.Real{}).BeginConstruction(
		fairqueuing.QueuingConfig{Name: "level", DesiredNumQueues: queues, QueueLengthLimit: seats.MaxSeats, HandSize: 6},
		metrics.RatioedGaugePair{RequestsWaiting: idle{}, RequestsExecuting: idle{}}, idle{}, idle{})
	if err != nil {
		b.Fatal(err)
	}
	set := completer.Complete(fairqueuing.DispatchingConfig{ConcurrencyLimit: total, ConcurrencyDenominator: total})
	seed, width := maphash.MakeSeed(), &request.WorkEstimate{InitialSeats: 1}
	return func(flow string, work func()) {
		r, _ := set.StartRequest(context.Background(), width, maphash.String(seed, flow), flow, "schema", nil, nil, nil)
		if r == nil {
			b.Error("refused")
			return
		}
		r.Finish(work)
	}
}

var flows = func() (names [1 << 14]string) {
	for i := range names {
		names[i] = fmt.Sprint("tenant-", i)
	}
	return names
}()

// BenchmarkFreeSeat takes and gives back a seat that is free. Failsafe-go has no flows.
func BenchmarkFreeSeat(b *testing.B) {
	for _, c := range []struct {
		name string
		door door
	}{
		{"weir/fixed", weirDoor(b, seats.Config{Total: 600})},
		{"weir/adaptive", weirDoor(b, seats.Config{})},
		{"failsafe-go", failsafeDoor(b)},
		{"kubernetes/64-queues", kubernetesDoor(b, 600, 64)},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				for i := 0; pb.Next(); i++ {
					c.door(flows[i%len(flows)], func() {})
				}
			})
		})
	}
}

// BenchmarkWaiting passes one seat round many flows that all wait for it. Waking the goroutine is included.
func BenchmarkWaiting(b *testing.B) {
	for _, n := range []int{16, 128, 1024} {
		b.Run(fmt.Sprintf("weir/%d-queues", n), func(b *testing.B) {
			passRound(b, n, weirDoor(b, seats.Config{Total: 1, Levels: []seats.Level{{Queue: n, MaxWait: time.Hour}}}))
		})
		b.Run(fmt.Sprintf("kubernetes/%d-queues", n), func(b *testing.B) { passRound(b, n, kubernetesDoor(b, 1, n)) })
	}
}

func passRound(b *testing.B, n int, through door) {
	var callers sync.WaitGroup
	left := b.N // The seat guards it.
	through("first", func() {
		for _, flow := range flows[:n] {
			callers.Go(func() {
				for more := true; more; {
					through(flow, func() { left--; more = left > 0 })
				}
			})
		}
		time.Sleep(50 * ms)
		b.ResetTimer()
	})
	callers.Wait()
}
