package seats_test

import (
	"fmt"
	"math"
	"os"
	"testing"
	"time"

	sim "github.com/weir/weir/internal/seatsim"
	"github.com/weir/weir/seats"
)

const ms, sec = time.Millisecond, time.Second

// eachServer runs a scenario on one small server, or with WEIR_TEST_LONG=1 on
// four, for long times the length.
func eachServer(t *testing.T, test func(t *testing.T, s sim.Server, long time.Duration)) {
	if os.Getenv("WEIR_TEST_LONG") == "" {
		test(t, sim.Server{Workers: 16, Mean: 50 * ms, Work: sim.Exponential}, 1)
		return
	}
	for _, workers := range []int{16, 64} {
		for _, s := range []sim.Server{{Shape: "exponential", Work: sim.Exponential}, {Shape: "lognormal", Work: sim.Lognormal(1)}} {
			s.Workers, s.Mean = workers, 50*ms
			t.Run(s.String(), func(t *testing.T) { test(t, s, 6) })
		}
	}
}

func within(t *testing.T, what string, got, lo, hi float64) {
	t.Helper()
	t.Logf("%s: %.3f", what, got)
	if !(got >= lo && got <= hi) {
		t.Errorf("%s is %.3f, want %v to %v", what, got, lo, hi)
	}
}

// spared checks that a tenant is served as if it were alone, but is not under any of the controls.
func spared(t *testing.T, s sim.Scenario, c seats.Config, controls map[string]func() sim.Gate) {
	t.Helper()
	r := sim.Run(t, s, sim.Seats(c))
	within(t, "refusals", float64(r.Tenants[0].Refused), 0, 0)
	within(t, "p99 over unloaded", r.Slowdown(0), 0.5, 2)
	s.Warmup, s.Length = 0, 3*sec
	for name, control := range controls {
		r := sim.Run(t, s, control)
		t.Logf("%s: %d refusals, p99 %.1f times unloaded", name, r.Tenants[0].Refused, r.Slowdown(0))
		if r.Tenants[0].Refused == 0 && r.Slowdown(0) <= 2 {
			t.Errorf("the tenant is spared with %s too", name)
		}
	}
}

// undivided is a plain cap on requests in flight.
func undivided(total int) func() sim.Gate {
	return sim.Seats(seats.Config{Total: total, Levels: []seats.Level{{Queue: seats.None}}})
}

func TestSimHeartbeatsSurviveALoopingController(t *testing.T) {
	eachServer(t, func(t *testing.T, s sim.Server, long time.Duration) {
		spared(t, sim.Scenario{Server: s, Length: 5 * sec * long, Tenants: []sim.Tenant{
			{Request: seats.Request{Level: "heartbeats"}, Load: 0.1},
			{Request: seats.Request{Level: "controllers"}, Load: 5},
		}}, seats.Config{Total: s.Workers, Levels: []seats.Level{
			{Name: "heartbeats", Shares: 1, Lendable: 75}, {Name: "controllers", Shares: 2},
		}}, map[string]func() sim.Gate{"no limiter": sim.Open, "one undivided limit": undivided(s.Workers)})
	})
}

func TestSimOnlyTheGuiltyTenantWaits(t *testing.T) {
	eachServer(t, func(t *testing.T, s sim.Server, long time.Duration) {
		flood := sim.Scenario{Server: s, Length: 5 * sec * long, Tenants: []sim.Tenant{
			{Request: seats.Request{Flow: "light"}, Load: 0.1},
			{Request: seats.Request{Flow: "heavy"}, Load: 10},
		}}
		spared(t, flood, seats.Config{Total: s.Workers}, map[string]func() sim.Gate{"no limiter": sim.Open, "one undivided limit": undivided(s.Workers)})
		if long > 1 {
			t.Log("with an adaptive total, from the tenth second")
			flood.Warmup = 10 * sec
			spared(t, flood, seats.Config{}, nil)
		}
	})
}

func TestSimHeavyTenantsGetEqualShares(t *testing.T) {
	eachServer(t, func(t *testing.T, s sim.Server, long time.Duration) {
		// They differ in how hard they push, and in how long their requests take.
		scenario := sim.Scenario{Server: s, Length: 10 * sec * long, Tenants: []sim.Tenant{
			{Request: seats.Request{Flow: "a"}, Load: 0.7},
			{Request: seats.Request{Flow: "b"}, Load: 2},
			{Request: seats.Request{Flow: "c"}, Load: 2, Size: 3},
		}}
		unevenness := func(gate func() sim.Gate) float64 {
			got := sim.Run(t, scenario, gate).Tenants
			return float64(max(got[0].Work, got[1].Work, got[2].Work)) / float64(min(got[0].Work, got[1].Work, got[2].Work))
		}
		within(t, "largest share over smallest", unevenness(sim.Seats(seats.Config{Total: s.Workers})), 1, 1.1)
		scenario.Length = 4 * sec
		within(t, "the same with no limiter", unevenness(sim.Open), 2, math.Inf(1))
	})
}

func TestSimALoneLevelUsesWhatItMayBorrow(t *testing.T) {
	eachServer(t, func(t *testing.T, s sim.Server, long time.Duration) {
		for lendable, part := range map[int]float64{0: 0.25, 50: 0.625, 100: 1} {
			r := sim.Run(t, s.Under(2, 0, 2*sec*long), sim.Seats(seats.Config{Total: s.Workers, Levels: []seats.Level{
				{Name: "idle", Shares: 3, Lendable: lendable}, {Name: "busy", Shares: 1},
			}}))
			within(t, fmt.Sprintf("use of its reach with %d%% lendable", lendable), r.Between(0, time.Hour).Busy/(part*float64(s.Workers)), 0.95, 1)
		}
	})
}

func TestSimLiveAndBatchStayWithinTheTotal(t *testing.T) {
	eachServer(t, func(t *testing.T, s sim.Server, long time.Duration) {
		scenario := sim.Scenario{Server: s, Warmup: 2 * sec, Length: 2*sec + 3*sec*long, Tenants: []sim.Tenant{
			{Request: seats.Request{Level: "live"}, Load: 2, From: 2 * sec},
			{Request: seats.Request{Level: "batch"}, Load: 2},
		}}
		r := sim.Run(t, scenario, sim.Seats(seats.Config{Total: s.Workers, Levels: []seats.Level{
			{Name: "live", Shares: 9, Lendable: 100}, {Name: "batch", Shares: 1, Lendable: 100},
		}}))
		within(t, "peak over the total", float64(r.Peak)/float64(s.Workers), 1, 1)
		within(t, "batch's part when alone", r.Between(sec, 2*sec).Busy/float64(s.Workers), 0.99, 1.001)
		within(t, "live's part", float64(r.Tenants[0].Work)/float64(scenario.Length-scenario.Warmup)/float64(s.Workers), 0.8, 0.92)
		scenario.Length = 3 * sec
		within(t, "peak with no limiter", float64(sim.Run(t, scenario, sim.Open).Peak)/float64(s.Workers), 10, math.Inf(1))
	})
}

var adaptive = sim.Seats(seats.Config{})

func TestSimAdaptiveTotalUnderOverload(t *testing.T) {
	eachServer(t, func(t *testing.T, s sim.Server, long time.Duration) {
		r := sim.Run(t, s.Under(3, 15*sec, 15*sec+20*sec*long), adaptive)
		within(t, "goodput", r.Goodput(0), 0.9, 1.01)
		within(t, "p99 over unloaded", r.Slowdown(0), 0.5, 2)
		within(t, "goodput with no limiter", sim.Run(t, s.Under(3, 2*sec, 8*sec), sim.Open).Goodput(0), 0, 0.1)
		within(t, "refusals at half load", float64(sim.Run(t, s.Under(0.5, 0, 30*sec*long), adaptive).Tenants[0].Refused), 0, 0)
	})
}

func TestSimAdaptiveTotalFollowsTheServer(t *testing.T) {
	s := sim.Server{Workers: 16, Mean: 60 * ms, Work: sim.Lognormal(0.5)}
	scenario := s.Steps(10*sec, 18*sec, 52*sec)
	scenario.Changes = append(scenario.Changes, sim.Change{At: 26 * sec, Workers: 16, Slowdown: 1.7}, sim.Change{At: 36 * sec, Workers: 16})
	r := sim.Run(t, scenario, adaptive)
	for i, name := range []string{"half the workers", "all of them again", "slower work", "quicker work"} {
		// Quicker work leaves latency no worse than it was, so it is in no hurry.
		at, limit := scenario.Changes[i].At, []time.Duration{5 * sec, 5 * sec, 5 * sec, 15 * sec}[i]
		took, ok := r.Recovery(at, at+limit+sec)
		if t.Logf("%s: %v", name, took); !ok {
			t.Errorf("no recovery from %s within %v", name, limit)
		}
	}
}

// Even work stays a little too slow for many blocks after a cut, with no noise to end the run.
func TestSimAdaptiveTotalTrustsACutThatHelped(t *testing.T) {
	for seed := range uint64(2) {
		scenario := sim.Server{Workers: 12, Mean: 60 * ms, Work: sim.Lognormal(0.1)}.Steps(12*sec, 20*sec, 21*sec)
		scenario.Seed = seed
		r, idlest := sim.Run(t, scenario, adaptive), 1.0
		for at := 13 * sec; at < 18*sec; at += sec / 4 {
			idlest = min(idlest, r.Between(at, at+sec/4).Busy/6)
		}
		within(t, "the least use of the workers that are left", idlest, 0.9, 1.001)
	}
}

// Work that slows by about the headroom has the latency that is aimed for at any total below the knee.
// One seed drifts down in small steps, and the other is cut at once.
func TestSimAdaptiveTotalWhenWorkSlowsByTheHeadroom(t *testing.T) {
	for _, seed := range []uint64{2, 4} {
		scenario := sim.Server{Workers: 12, Mean: 60 * ms, Work: sim.Lognormal(0.5)}.Under(2, 0, 70*sec)
		scenario.Seed, scenario.Changes = seed, []sim.Change{{At: 30 * sec, Workers: 12, Slowdown: 1.5}}
		within(t, "use of the workers", sim.Run(t, scenario, adaptive).Between(68*sec, 70*sec).Busy/12, 0.9, 1.001)
	}
}

func TestSimAdaptiveTotalWithMixedEndpoints(t *testing.T) {
	r := sim.Run(t, sim.Server{Workers: 16, Mean: sec, Work: sim.Mixed}.Under(2, 5*time.Minute, 15*time.Minute), adaptive)
	within(t, "goodput", r.Goodput(0), 0.9, 1.01)
	within(t, "p99 over unloaded", r.Slowdown(0), 0.5, 2)
}

func TestSimAdaptiveTotalBeforeAServerThatTurnsWorkAway(t *testing.T) {
	scenario := sim.Server{Workers: 16, Mean: 50 * ms, Work: sim.Exponential}.Under(2, 0, 40*sec)
	scenario.Rejects = true
	r := sim.Run(t, scenario, adaptive)
	within(t, "goodput", r.Goodput(0), 0.8, 1.01)
	within(t, "total", r.Between(10*sec, 40*sec).Limit, 12, 18)
}

// While every client times out, latency looks steady and throughput seems to follow the total.
func TestSimAdaptiveTotalWhenClientsGiveUp(t *testing.T) {
	scenario := sim.Server{Workers: 8, Mean: 100 * ms, Work: sim.Lognormal(0.25)}.Under(5, 40*sec, 70*sec)
	scenario.Patience = sec
	r := sim.Run(t, scenario, adaptive)
	within(t, "goodput", r.Goodput(0), 0.9, 1.01)
	within(t, "p99 over unloaded", r.Slowdown(0), 0.5, 2)
}

func TestSimAdaptiveTotalDoesNotDrift(t *testing.T) {
	hour := sim.Server{Workers: 16, Mean: 4 * sec, Work: sim.Lognormal(0.25)}.Under(2, 0, 70*time.Minute)
	r := sim.Run(t, hour, adaptive)
	early, late := r.Between(10*time.Minute, 30*time.Minute), r.Between(50*time.Minute, 70*time.Minute)
	within(t, "late total over early", late.Limit/early.Limit, 0.9, 1.1)
	within(t, "late total over the workers", late.Limit/16, 1, 2)
	hour.Length = 10 * time.Minute
	r = sim.Run(t, hour, sim.Seats(seats.Config{Adaptive: seats.Adaptive{Algorithm: seats.Gradient2}}))
	within(t, "the same for Gradient2", r.Between(9*time.Minute, time.Hour).Limit/16, 3, math.Inf(1))
}
