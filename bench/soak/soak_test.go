// Package soak_test floods two weir processes on each store with fresh keys, under
// a memory cap, for ten laps. Every lap has reloads, a fault of the store and a
// restart. It needs Linux, and redis-server for the redis half.
//
//	go test -C bench/soak -v
//	go test -C bench/soak -v -keys 10000000 -timeout 1h
package soak_test

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

var keys = flag.Int64("keys", 300_000, "fresh keys that the node under watch is sent, at least")

const (
	laps = 10
	// newsTime is how long news of a spent key takes to reach the other nodes.
	newsTime = 1200 * time.Millisecond
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestSoak(t *testing.T) {
	t.Run("memory", func(t *testing.T) { soak(t, memoryFleet(t)) })
	t.Run("redis", func(t *testing.T) { soak(t, redisFleet(t)) })
}

// soak restarts the veteran only after the last lap, since a restart would hide a leak.
func soak(t *testing.T, f *fleet) {
	f.watched = limit(t, f, "watched")
	// These stay away to the end, so that no use of their keys keeps them from eviction.
	asleep := limit(t, f, "asleep")
	time.Sleep(newsTime)
	l := &load{t: t, fleet: f}
	samples := []sample{f.sample(0)}
	for lap := range laps {
		l.during(*keys/laps, func() {
			f.reload(lap)
			f.faults[lap%len(f.faults)]()
			f.restart(f.rookie)
		})
		s := f.sample(l.toVeteran.Load())
		t.Logf("lap %2d: %8d keys, %5.1f s CPU, %4.0f MiB resident, %3.0f MiB in the store, %3.0f goroutines, %3.0f descriptors",
			lap+1, s.keys, s.cpu, s.resident/(1<<20), s.stored/(1<<20), s.goroutines, s.descriptors)
		if samples = append(samples, s); t.Failed() {
			return
		}
	}
	f.checkStrain()
	l.during(0, func() {
		f.restart(f.veteran)
		f.restart(f.rookie)
	})
	wake := func() {
		for _, n := range f.nodes() {
			probe(t, n, asleep)
		}
	}
	if f.cutOff != nil {
		f.cutOff(wake) // of whom neither process has had a request
	}
	wake()
	t.Logf("%d requests and %d probes of limited clients", l.sent.Load(), l.probes.Load())
	checkFlat(t, f, samples[1:])
	checkLinear(t, samples)
}

// sample is the veteran between laps, when no caller is connected.
type sample struct {
	keys                                           int64
	cpu, resident, stored, goroutines, descriptors float64
}

func (f *fleet) sample(keys int64) sample {
	// The server has yet to notice that its callers have gone.
	time.Sleep(500 * time.Millisecond)
	metric := f.veteran.server.Metric
	s := sample{
		keys: keys, cpu: metric("process_cpu_seconds_total"), resident: metric("process_resident_memory_bytes"),
		goroutines: metric("go_goroutines"), descriptors: metric("process_open_fds"),
	}
	storeCPU, stored := f.usage()
	s.cpu, s.stored = s.cpu+storeCPU, stored
	return s
}

// checkFlat compares the last three laps with the first half, in which caches and the store fill.
func checkFlat(t *testing.T, f *fleet, samples []sample) {
	for _, g := range []struct {
		name          string
		read          func(sample) float64
		factor, slack float64
	}{
		{"resident bytes", func(s sample) float64 { return s.resident }, 1.15, 8 << 20},
		// One more for each lap's connections, reload or fault would exceed these.
		{"goroutines", func(s sample) float64 { return s.goroutines }, 1, 2},
		{"descriptors", func(s sample) float64 { return s.descriptors }, 1, 2},
	} {
		var values []float64
		for _, s := range samples {
			values = append(values, g.read(s))
		}
		if early, late := slices.Max(values[:laps/2]), slices.Min(values[laps-3:]); late > early*g.factor+g.slack {
			t.Errorf("%s grow: %.0f", g.name, values)
		}
	}
	for _, s := range samples {
		if s.stored > float64(f.cap) {
			t.Errorf("the store held %.0f bytes under a cap of %d", s.stored, f.cap)
		}
	}
}

// checkLinear goes by CPU time, and scales to whole laps: one runs on until its events are over.
func checkLinear(t *testing.T, samples []sample) {
	perKey := func(s sample) float64 { return (s.cpu - samples[0].cpu) / float64(s.keys) }
	times := laps * perKey(samples[laps]) / perKey(samples[1])
	t.Logf("ten times the keys took %.1f times the CPU, at %.1f µs a key", times, perKey(samples[laps])*1e6)
	if times > 1.5*laps {
		t.Error("time grows faster than the input")
	}
}
