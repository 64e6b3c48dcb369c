package gctune

import (
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"
)

const mib = 1 << 20

func read(name string) uint64 {
	s := []metrics.Sample{{Name: name}}
	metrics.Read(s)
	return s[0].Value.Uint64()
}

func TestPercent(t *testing.T) {
	for _, c := range []struct {
		name  string
		heap  heap
		limit uint64
		want  int
	}{
		{"before the first collection", heap{}, math.MaxInt64, 1600},
		{"tiny heap", heap{live: mib}, math.MaxInt64, 1625},
		{"small heap", heap{live: 30 * mib, roots: 2 * mib}, math.MaxInt64, 200},
		{"large table", heap{live: 4096 * mib, scannable: 8 * mib}, math.MaxInt64, 13},
		{"large heap of pointers", heap{live: 4096 * mib, scannable: 4096 * mib}, math.MaxInt64, 100},
		{"small container", heap{live: 16 * mib}, 64 * mib, 100},
	} {
		if got := c.heap.percent(c.limit); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

func TestHeadroomFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "2GiB")
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(2048 * mib))
	before := read("/gc/gogc:percent")
	stop := Start()
	for _, size := range []int{0, 200 * mib, 20 * mib} {
		table := make([]byte, size)
		for deadline := time.Now().Add(30 * time.Second); ; runtime.Gosched() {
			runtime.GC()
			headroom := (read("/gc/heap/goal:bytes") - read("/gc/heap/live:bytes")) / mib
			if headroom >= 60 && headroom <= 70 {
				break
			}
			if time.Now().After(deadline) {
				t.Fatalf("a table of %d MiB has %d MiB of headroom, want about 64", size/mib, headroom)
			}
		}
		runtime.KeepAlive(table)
	}
	if got := debug.SetMemoryLimit(-1); got != 2048*mib {
		t.Errorf("GOMEMLIMIT became %d", got)
	}
	stop()
	runtime.GC()
	if got := read("/gc/gogc:percent"); got != before {
		t.Errorf("GOGC is %d after stop, want %d", got, before)
	}
}

func TestGOGCWins(t *testing.T) {
	t.Setenv("GOGC", "50")
	defer debug.SetGCPercent(debug.SetGCPercent(50))
	defer Start()()
	if got := read("/gc/gogc:percent"); got != 50 {
		t.Errorf("GOGC became %d", got)
	}
}
