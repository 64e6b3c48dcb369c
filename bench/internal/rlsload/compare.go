package rlsload

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/bench/internal/child"
)

const (
	warmUp = 500 * time.Millisecond
	// round is long enough that most hold a collection and a save of the state.
	round = 750 * time.Millisecond
)

// Server is one contender.
type Server struct {
	Name, Addr string
	Process    *child.Process
	// StoreCPU reads the processor time of whatever else keeps the tallies, if anything does.
	StoreCPU func() time.Duration
}

// figures are the results of one server, by unit, with one value for each round.
type figures map[string][]float64

// Compare gives each server the load for a round in every iteration of b, in
// turns. It reports medians: each server's figures, CPU with its store's
// included, and the first server's ratios to the others, taken round by round.
func Compare(b *testing.B, load Load, servers ...Server) {
	script := load.script(b)
	clients, results := make([]*client, len(servers)), make([]figures, len(servers))
	for i, s := range servers {
		clients[i], results[i] = load.dial(b, s.Addr, script), figures{}
		s.measure(b, clients[i], warmUp, figures{})
	}
	for first := 0; b.Loop(); first++ {
		for turn := range servers {
			i := (first + turn) % len(servers)
			servers[i].measure(b, clients[i], round, results[i])
		}
	}
	b.ReportMetric(0, "ns/op")
	for i, s := range servers {
		for unit, values := range results[i] {
			b.ReportMetric(median(values), s.Name+"-"+unit)
		}
		for unit, name := range map[string]string{"cpu-µs": "cpu", "store-µs": "store", "p99-µs": "p99"} {
			ratios := slices.Clone(results[0][unit])
			if i == 0 || len(ratios) == 0 || len(ratios) != len(results[i][unit]) {
				continue
			}
			for r := range ratios {
				ratios[r] /= results[i][unit][r]
			}
			b.ReportMetric(median(ratios), name+":"+servers[0].Name+"/"+s.Name)
		}
	}
}

// measure adds one round to f.
func (s Server) measure(tb testing.TB, c *client, d time.Duration, f figures) {
	cpu := func() (all, store time.Duration) {
		if s.StoreCPU != nil {
			store = s.StoreCPU()
		}
		return s.Process.CPU(tb) + store, store
	}
	allBefore, storeBefore := cpu()
	start := time.Now()
	latencies, refused, err := c.run(d)
	elapsed := time.Since(start)
	all, store := cpu()
	if err != nil {
		tb.Fatalf("%s: %v", s.Name, err)
	}
	calls := float64(len(latencies))
	add := func(unit string, v float64) { f[unit] = append(f[unit], v) }
	add("cpu-µs", micros(all-allBefore)/calls)
	if s.StoreCPU != nil {
		add("store-µs", micros(store-storeBefore)/calls)
	}
	if share := float64(refused) / calls; share < c.load.Refused || c.load.Refused == 0 && refused > 0 {
		tb.Fatalf("%s refused %d of %.0f calls, so it is not doing the same work", s.Name, refused, calls)
	}
	add("calls/s", calls/elapsed.Seconds())
	add("p50-µs", micros(latencies[len(latencies)/2]))
	add("p99-µs", micros(latencies[len(latencies)*99/100]))
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
