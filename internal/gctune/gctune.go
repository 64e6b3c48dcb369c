// Package gctune sizes the garbage collector's headroom for a server whose heap
// is either tiny or mostly free of pointers.
//
// Go lets the heap double between collections. That collects a tiny heap many
// times a second, and doubles a large table of tallies that costs nothing to
// scan. Here the headroom follows the work that a collection has to do.
package gctune

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	minHeadroom = 64 << 20
	// runtimeMinHeap is the runtime's smallest heap goal, which it scales by GOGC.
	runtimeMinHeap = 4 << 20
)

// Start adjusts the collector after every collection, until stop puts the
// settings back. It does nothing if GOGC is set. Without GOMEMLIMIT, it sets the
// soft memory limit to nine tenths of the cgroup's.
func Start() (stop func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	oldLimit := debug.SetMemoryLimit(-1)
	t := &tuner{limit: uint64(oldLimit)}
	if os.Getenv("GOMEMLIMIT") == "" {
		// An error means that there is no cgroup, or that it has no limit.
		if limit, err := memlimit.FromCgroup(); err == nil {
			t.limit = min(t.limit, limit/10*9)
			debug.SetMemoryLimit(int64(t.limit))
		}
	}
	oldPercent := debug.SetGCPercent(100)
	t.adjust()
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.stopped = true
		debug.SetGCPercent(oldPercent)
		debug.SetMemoryLimit(oldLimit)
	}
}

type tuner struct {
	limit   uint64
	mu      sync.Mutex
	stopped bool
}

// adjust sets the percentage, and has the next collection call it again.
func (t *tuner) adjust() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped {
		return
	}
	debug.SetGCPercent(readHeap().percent(t.limit))
	// The bait holds a pointer, or the allocator might batch it with a live object.
	runtime.AddCleanup(new(*byte), (*tuner).adjust, t)
}

// heap is what the last collection found, in bytes.
type heap struct {
	live uint64
	// scannable is the part of live that may hold pointers.
	scannable uint64
	// roots are stacks and globals.
	roots uint64
}

func readHeap() heap {
	s := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/gc/scan/heap:bytes"},
		{Name: "/gc/scan/stack:bytes"},
		{Name: "/gc/scan/globals:bytes"},
	}
	metrics.Read(s)
	live := s[0].Value.Uint64()
	return heap{live, min(live, s[1].Value.Uint64()), s[2].Value.Uint64() + s[3].Value.Uint64()}
}

// percent is the GOGC that gives h its headroom under a memory limit.
func (h heap) percent(limit uint64) int {
	headroom := float64(max(min(minHeadroom, limit/4), h.scannable+h.roots, h.live/8))
	return int(math.Ceil(100 * min(
		headroom/float64(max(h.live+h.roots, 1)),
		(float64(h.live)+headroom)/runtimeMinHeap,
	)))
}
