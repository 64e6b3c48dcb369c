package seats

import (
	"math"
	"testing"
	"time"
)

func TestNetflixSteps(t *testing.T) {
	const base = 10 * time.Millisecond
	for _, c := range []struct {
		algorithm Algorithm
		sample    sample
		want      float64
	}{
		{AIMD, sample{took: base, inFlight: 50}, 101},
		{AIMD, sample{took: base, inFlight: 49}, 100},
		{AIMD, sample{took: base, outcome: Overload}, 90},
		{AIMD, sample{took: 6 * time.Second}, 90},
		{Vegas, sample{took: 10100 * time.Microsecond, inFlight: 100}, 112},
		{Vegas, sample{took: 10400 * time.Microsecond, inFlight: 100}, 102},
		{Vegas, sample{took: 11 * time.Millisecond, inFlight: 100}, 100},
		{Vegas, sample{took: 2 * base, inFlight: 100}, 98},
		{Vegas, sample{took: 2 * base, inFlight: 49}, 100},
		{Vegas, sample{took: base, outcome: Overload}, 98},
		{Gradient2, sample{took: base, inFlight: 100}, 100.8},
		{Gradient2, sample{took: 2 * base, inFlight: 100}, 95.85},
		{Gradient2, sample{took: 4 * base, inFlight: 100}, 90.8},
		{Gradient2, sample{took: 4 * base, inFlight: 49}, 100},
	} {
		e := algorithms[c.algorithm].start(Adaptive{Algorithm: c.algorithm, Initial: 100}.bounds())
		for range 10 {
			e.observe(sample{took: base})
		}
		e.observe(c.sample)
		if got := e.(interface{ exact() float64 }).exact(); math.Abs(got-c.want) > 0.01 {
			t.Errorf("%s after %+v: %v, want %v", c.algorithm, c.sample, got, c.want)
		}
	}
}

func (b *bounded) exact() float64 { return b.limit }

func TestKneeBacksOffInAnOutageAndReturns(t *testing.T) {
	k, now, total := newKnee(Adaptive{}.bounds()), time.Duration(0), 100
	var d demand
	// The server has 40 workers that take 10 ms, and callers are always waiting.
	run := func(length time.Duration, down bool) {
		for end := now + length; now < end; {
			took := 10 * time.Millisecond * time.Duration(max(total, 40)) / 40
			now, d.arrived, d.delayed = now+took/time.Duration(total), d.arrived+1, d.delayed+1
			total = k.observe(sample{now: now, took: took, width: 1, inFlight: total, outcome: map[bool]Outcome{true: Overload}[down], demand: d})
		}
	}
	for _, down := range []bool{true, false, true, false} {
		if run(5*time.Second, down); down && total > 8 || !down && (total < 20 || total > 80) {
			t.Errorf("down %v: the total is %d", down, total)
		}
	}
}
