package allocate

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/policy"
)

type figures struct {
	// handedOut is the mean part of the capacity, or of all wants when those are less; peak is of the capacity.
	handedOut, peak float64
	// settled is the longest time from the latest shift until the leases were, in all, within 1% of the capacity of their ideals.
	settled time.Duration
}

// doorman runs the scenario of Doorman's design document for an hour, on three nodes.
// Once a minute a client wants 100 more, the store loses its data, or something is lost for 0 to 60 s.
func doorman(t *testing.T, lost string, seed uint64) (r figures) {
	const capacity, step = 500, 100 * time.Millisecond
	f, all := newFleet(t, 3, "capacity: 500, share: proportional, lease: 60s"), clients(slices.Repeat([]float64{14}, 45)...)
	// Routes are drawn apart, so that the mishaps do not depend on how often clients refresh.
	random, routes := rand.New(rand.NewPCG(2016, seed)), rand.New(rand.NewPCG(seed, 2016))
	for _, c := range all {
		c.due = f.Now() + random.Int64N(2e6)
	}
	var shifted, mishap, back time.Duration
	relearnt := -step
	var ideals []float64
	for now := time.Duration(0); now < time.Hour; now += step {
		if now%time.Minute == 0 {
			mishap = now + time.Duration(random.IntN(600))*step
		}
		if now%(10*time.Second) == 0 {
			for _, c := range all {
				c.Wants = Of(c.Wants.Units() * (0.9 + 0.2*random.Float64()))
			}
			shifted, ideals = now, nil
		}
		if now == mishap {
			switch random.IntN(3) {
			case 0:
				all[random.IntN(len(all))].Wants += 100 * One
				shifted, ideals = now, nil
			case 1:
				f.loseData()
				relearnt = now + time.Minute
			default:
				back = now + time.Duration(1+random.IntN(600))*step
			}
		}
		if f.away = lost == "store" && now < back; now == back {
			f.restart(0)
		}
		for _, c := range all {
			if c.due > f.Now() {
				continue
			}
			node := routes.IntN(3)
			if now < back {
				node = 1 + node%2
			}
			f.refresh(node, c)
		}

		if ideals == nil {
			shares := ideal(policy.Proportional, capacity, all)
			for _, c := range all {
				ideals = append(ideals, shares[c])
			}
		}
		var possible, off float64
		for i, c := range all {
			possible, off = possible+ideals[i], off+math.Abs(f.holds(c).Units()-ideals[i])
		}
		held := f.held(all).Units()
		r.handedOut, r.peak = r.handedOut+min(held/possible, 1)*step.Hours(), max(r.peak, held/capacity)
		// What is between two holders at a loss stays unused for a lease, which settled leaves out.
		if now <= relearnt && possible-held > capacity/200 {
			shifted = now
		}
		if off > capacity/100 {
			r.settled = max(r.settled, now+step-shifted)
		}
		f.pass(step)
	}
	return r
}

// TestDoormanScenario runs one hour of each kind, or with WEIR_TEST_LONG=1 the ten that the docs sum up.
func TestDoormanScenario(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/capacity.md")
	if err != nil {
		t.Error(err)
	}
	hours := uint64(1)
	if os.Getenv("WEIR_TEST_LONG") != "" {
		hours = 10
	}
	for name, lost := range map[string]string{"Mishaps": "node", "Mishaps, with the store lost in place of a node": "store"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all, worst := figures{}, 1.0
			for seed := range hours {
				r := doorman(t, lost, 1+seed)
				all = figures{all.handedOut + r.handedOut/float64(hours), max(all.peak, r.peak), max(all.settled, r.settled)}
				worst = min(worst, r.handedOut)
			}
			row := fmt.Sprintf("| %s | %.1f%% | %.1f%% | %.1f%% |", name, 100*all.handedOut, 100*worst, 100*all.peak)
			if lost == "node" { // Nothing moves while the store is away.
				row += fmt.Sprintf(" %.1f s |", all.settled.Seconds())
			}
			if t.Log(row); all.handedOut < 0.99 || all.peak > 1 || lost == "node" && all.settled >= 10*time.Second {
				t.Error("too little, too much, or too late")
			}
			if hours > 1 && !strings.Contains(string(page), row) {
				t.Error("not as docs/capacity.md says")
			}
		})
	}
}
