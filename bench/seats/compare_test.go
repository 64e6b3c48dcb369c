// Package seats compares Weir's seats with their peers. It is a module of its
// own because one of them brings much of Kubernetes.
package seats

import (
	"flag"
	"fmt"
	"math"
	"os"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"

	sim "github.com/weir/weir/internal/seatsim"
	"github.com/weir/weir/seats"
)

const ms, sec = time.Millisecond, time.Second

var plot = flag.String("plot", "", "the SVG file that TestPlot writes")

type contender struct {
	name string
	gate func() sim.Gate
}

// Only Weir's default has a queue, as the others have none by default where they come from.
var contenders = []contender{
	{"Weir", sim.Seats(seats.Config{})},
	{"Weir, no queue", bare(seats.Knee)},
	{"Vegas", bare(seats.Vegas)},
	{"Gradient2", bare(seats.Gradient2)},
	{"failsafe-go", failsafe(adaptivelimiter.NewWithDefaults[any])},
	{"failsafe-go, tuned", failsafe(func() adaptivelimiter.AdaptiveLimiter[any] {
		return adaptivelimiter.NewBuilder[any]().WithLimits(1, 1000, 100).WithRecentWindow(*window, sec, 50).Build()
	})},
	{"no limiter", sim.Open},
}

var window = flag.Duration("window", 100*ms, "the tuned failsafe-go's shortest window")

func bare(a seats.Algorithm) func() sim.Gate {
	return sim.Seats(seats.Config{Adaptive: seats.Adaptive{Algorithm: a}, Levels: []seats.Level{{Queue: seats.None}}})
}

func failsafe(build func() adaptivelimiter.AdaptiveLimiter[any]) func() sim.Gate {
	return func() sim.Gate {
		l := build()
		return sim.Gate{Limit: l.Limit, Acquire: func(seats.Request) func(seats.Outcome) {
			if permit, ok := l.TryAcquirePermit(); ok {
				return func(seats.Outcome) { permit.Record() }
			}
			return nil
		}}
	}
}

func server(workers int, mean time.Duration, shape string) sim.Server {
	work := map[string]sim.Work{
		"exponential": sim.Exponential, "lognormal": sim.Lognormal(1), "mixed": sim.Mixed,
		"narrow": sim.Lognormal(0.25), "even": sim.Lognormal(0.1), "constant": sim.Lognormal(0), "long-tailed": sim.Lognormal(1.5),
	}[shape]
	return sim.Server{Workers: workers, Mean: mean, Work: work, Shape: shape}
}

// The default's constants were chosen on servers like these.
var tuned = []sim.Server{
	server(16, 20*ms, "exponential"), server(16, 20*ms, "lognormal"), server(64, 20*ms, "exponential"), server(64, 20*ms, "lognormal"),
	server(16, 20*ms, "mixed"), server(24, 35*ms, "constant"),
}

var untuned = []sim.Server{
	server(6, 4*ms, "exponential"), server(40, 100*ms, "narrow"), server(12, 15*ms, "even"),
	server(100, 60*ms, "long-tailed"), server(300, 250*ms, "lognormal"),
}

const seed, settle, phase = 100, 60 * sec, 30 * sec

// steps has a minute to settle, and then half a minute each at full, half and full capacity.
func steps(s sim.Server) sim.Scenario {
	scenario := s.Steps(settle+phase, settle+2*phase, settle+3*phase)
	scenario.Seed, scenario.Warmup, scenario.Until = seed, settle-2*sec, settle+phase-2*sec
	return scenario
}

// TestCompare prints a table for each server, and holds Weir's default to its promises.
func TestCompare(t *testing.T) {
	for group, servers := range [][]sim.Server{tuned, untuned} {
		for _, s := range servers {
			t.Run([]string{"tuned/", "untuned/"}[group]+s.String(), func(t *testing.T) {
				fmt.Printf("\n%s\n| Limiter | Goodput | p99 | Halving | Doubling | Refused at half load |\n|---|---|---|---|---|---|\n", s)
				for i, c := range contenders {
					r, refused := sim.Run(t, steps(s), c.gate), sim.Run(t, s.Under(0.5, 0, phase), c.gate).Tenants[0].Refused
					down, up := recovery(r, settle+phase), recovery(r, settle+2*phase)
					fmt.Printf("| %s | %.1f%% | %.2f | %.2f | %.2f | %d |\n", c.name, 100*r.Goodput(0), r.Slowdown(0), down, up, refused)
					// Constant work runs in lockstep, where any wait is a whole service time. That miss is documented.
					slow := r.Slowdown(0) > 2 && s.Shape != "constant"
					if i == 0 && (r.Goodput(0) < 0.9 || slow || max(down, up) > 5 || refused > 0) {
						t.Error("Weir misses a target")
					}
				}
			})
		}
	}
}

// recovery is in seconds, and infinite if there is none within the phase.
func recovery(r *sim.Result, at time.Duration) float64 {
	if took, ok := r.Recovery(at, at+phase); ok {
		return took.Seconds()
	}
	return math.Inf(1)
}

// TestHour compares the mean limit early and late in an hour of overload.
func TestHour(t *testing.T) {
	for _, s := range []sim.Server{server(16, 100*ms, "exponential"), server(64, 400*ms, "narrow")} {
		fmt.Printf("\n%s\n| Limiter | Minutes 2 to 12 | Minutes 50 to 60 | Goodput | p99 |\n|---|---|---|---|---|\n", s)
		for i, c := range contenders[:len(contenders)-1] {
			r := sim.Run(t, s.Under(3, 2*time.Minute, time.Hour), c.gate)
			early, late := r.Between(2*time.Minute, 12*time.Minute).Limit, r.Between(50*time.Minute, time.Hour).Limit
			fmt.Printf("| %s | %.1f | %.1f | %.1f%% | %.2f |\n", c.name, early, late, 100*r.Goodput(0), r.Slowdown(0))
			if i == 0 && math.Abs(late/early-1) > 0.1 {
				t.Errorf("%s: Weir drifts", s)
			}
		}
	}
}

func TestPlot(t *testing.T) {
	if *plot == "" {
		t.Skip("name a file with -plot")
	}
	s := tuned[2]
	var panels []panel
	for _, c := range contenders[:len(contenders)-1] {
		if c.name != "Weir, no queue" {
			panels = append(panels, panel{c.name, sim.Run(t, steps(s), c.gate)})
		}
	}
	if err := os.WriteFile(*plot, draw(panels, steps(s).Length), 0o644); err != nil {
		t.Fatal(err)
	}
}
