package retry

import (
	"errors"
	"math"
	"testing"
	"testing/synctest"
)

func near(t *testing.T, what string, got, want float64) {
	t.Helper()
	if !(math.Abs(got-want) < 1e-6) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func TestA6Backoff(t *testing.T) {
	for _, end := range []struct{ random, factor float64 }{{0, 0.8}, {1, 1.2}} {
		o := MustNew(Options{MaxBackoff: seconds(1), Rand: func() float64 { return end.random }}).options
		for n, want := range map[int]float64{0: 0.1, 1: 0.2, 2: 0.4, 3: 0.8, 4: 1, 5000: 1} {
			near(t, "the delay", o.backoff(n).Seconds(), want*end.factor)
		}
	}
}

func TestA6Budget(t *testing.T) {
	b := newBudget(10, 0.1)
	b.earn()
	for left := 9; left >= -2; left-- {
		if retried := b.spend(); retried != (left > 5) || b.left != max(left, 0)*token {
			t.Errorf("with %d left: retried %v, holds %d", left, retried, b.left)
		}
	}
	for successes, want := range map[int]bool{60: false, 61: true} {
		b.left = 0
		for range successes {
			b.earn()
		}
		if b.spend() != want {
			t.Errorf("after %d successes, want retried = %v", successes, want)
		}
	}
	for ratio, want := range map[float64]int{0.5466: 546, 1.001: 1001, 0.001: 1} {
		if got := newBudget(10, ratio).ratio; got != want {
			t.Errorf("%v is %d thousandths", ratio, got)
		}
	}
}

func TestBotocoreCurve(t *testing.T) {
	var c curve
	near(t, "the cut from 8", c.cut(1, 8), 5.6)
	near(t, "K for 8", c.climb, 1.8171205928321397)
	near(t, "the rate just after it", c.at(1), 5.6)
	c.cut(0, 10)
	near(t, "K for 10", c.climb, 1.9574338205844317)
	near(t, "the rate at K", c.at(c.climb), 10)
	for i, want := range []float64{7, 9.648936, 10.000031, 10.453285, 13.408697, 21.266268, 36.425999} {
		near(t, "the rate", c.at(float64(i)), want)
	}
}

func TestBotocoreMeter(t *testing.T) {
	var m meter
	near(t, "one event", m.record(1), 0.8)
	for i := 2.0; i <= 20; i++ {
		m.record(i)
	}
	near(t, "one a second", m.rate, 1)

	m = meter{}
	for i := 1.0; i <= 4; i += 0.5 {
		m.record(i)
	}
	near(t, "two a second", m.rate, 1.9999232)
	near(t, "after a silence", m.record(14), 0.47998464)

	m = meter{}
	for _, at := range []float64{0.1, 0.2, 0.3, 0.4, 0.49} {
		near(t, "in the first step", m.record(at), 0)
	}
	near(t, "as it closes", m.record(0.5), 9.6)
}

func TestBotocoreBucket(t *testing.T) {
	b := bucket{rate: 10}
	near(t, "the first turn", b.due(), 0.1)
	b.take(0.1)
	near(t, "what is left", b.tokens, 0)
	b.refill(0.15)
	near(t, "the second turn", b.due(), 0.2)
	for _, rate := range []float64{0.5, 0.1} {
		b.setRate(100, rate)
		near(t, "the lowest rate", b.rate, 0.5)
		near(t, "its capacity", b.tokens, 1)
	}
}

func TestRefusalsInFlightCutOnce(t *testing.T) {
	l := newLane(&MustNew(Options{}).options)
	l.cubic.meter = meter{rate: 100, since: math.Inf(1)}
	var turns []turn
	for range 10 {
		turns = append(turns, l.sendLocked(0))
	}
	for _, sent := range turns {
		l.observe(sent, Outcome{Result: Refused})
	}
	near(t, "the peak after one event", l.cubic.curve.peak, 100)
	rate := l.cubic.bucket.rate
	l.observe(l.sendLocked(0), Outcome{Result: Refused})
	near(t, "the rate after the next", l.cubic.bucket.rate, 0.7*min(rate, 100))
}

func TestStateIsBounded(t *testing.T) {
	var r recent[int]
	create := func() *int { return new(int) }
	busy := r.get(0, create)
	for id := range uint64(5 * maxRecent) {
		if r.get(id, create); r.get(0, create) != busy || len(r.young)+len(r.old) > 2*maxRecent {
			t.Fatalf("after %d keys, the busy one is lost or too many are kept", id)
		}
	}
}

func TestTheLineIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLane(&MustNew(Options{}).options)
		l.resume, l.waiting = 1, maxWaiting-1
		go func() {
			if _, err := l.await(t.Context(), 0); err != nil {
				t.Errorf("the last place in line: %v", err)
			}
		}()
		synctest.Wait()
		if _, err := l.await(t.Context(), 0); !errors.Is(err, ErrHeld) {
			t.Errorf("one too many: %v", err)
		}
		_ = sleep(t.Context(), seconds(2), nil)
	})
}
