package seats

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func randomConfig(r *rand.Rand) Config {
	c := Config{Shadow: r.IntN(4) == 0}
	if c.Total = r.IntN(12); c.Total == 0 || r.IntN(4) == 0 {
		c.Total, c.Adaptive = 0, Adaptive{Algorithm: Algorithm(r.IntN(4)), Min: 1, Max: 11}
	}
	for i, n := range r.Perm(4)[:1+r.IntN(4)] {
		c.Levels = append(c.Levels, Level{
			Name: fmt.Sprint(n), Exempt: i > 0 && r.IntN(5) == 0, Shares: r.IntN(10), Lendable: 50 * r.IntN(3),
			Borrowing: []int{0, None, 50}[r.IntN(3)], Queue: []int{0, None, 3}[r.IntN(3)], MaxWait: time.Duration(r.IntN(50)) * time.Millisecond,
		})
	}
	return c
}

// audit recounts what the limiter keeps running sums of.
func (l *Limiter) audit(t *testing.T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting, unused, own := 0, 0, 0
	for _, lv := range l.levels {
		waiting, unused, own = waiting+lv.waiting, unused+max(lv.reserved-lv.used, 0), own+lv.own
		if lv.waiting > max(lv.Queue, 0) {
			t.Errorf("%d wait in a queue of %d", lv.waiting, lv.Queue)
		}
	}
	if waiting != l.waiting || l.committed != l.used+unused {
		t.Errorf("waiting %d and committed %d, but recounted %d and %d", l.waiting, l.committed, waiting, l.used+unused)
	}
	if l.total >= len(l.levels) && own != l.total {
		t.Errorf("the levels own %d of %d seats", own, l.total)
	}
	if l.used == 0 && waiting > 0 && !l.claims {
		t.Errorf("%d wait while every seat is free", waiting)
	}
}

// use takes a seat, and gives it back in one of the ways that programs do.
func use(l *Limiter, r *rand.Rand, work func()) {
	defer func() { _ = recover() }()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if limit := time.Duration(r.IntN(20)) * time.Millisecond; r.IntN(3) == 0 {
		defer time.AfterFunc(limit, cancel).Stop()
	} else if r.IntN(3) == 0 {
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	seat, err := l.Acquire(ctx, Request{Level: fmt.Sprint(r.IntN(5)), Flow: "abc"[:r.IntN(4)], Width: r.IntN(4)})
	defer seat.Release(Ignored)
	if err != nil {
		return
	}
	if work(); r.IntN(10) == 0 {
		panic("the work failed")
	}
	seat.Release(Outcome(r.IntN(4)))
}

func (l *Limiter) checkEmpty(t *testing.T) {
	l.audit(t)
	s := l.Stats()
	for _, lv := range s.Levels {
		if s.InFlight+lv.InFlight+lv.Queued+lv.Flows != 0 {
			t.Errorf("left over: %+v", s)
		}
	}
}

func TestNothingLeaksUnderCancellationPanicsAndReconfiguration(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			l, _ := New(randomConfig(r))
			var callers sync.WaitGroup
			for i := range uint64(16) {
				callers.Go(func() {
					r := rand.New(rand.NewPCG(seed, 1+i))
					for range 25 {
						// Whole milliseconds make grants, timeouts and cancellations collide.
						use(l, r, func() { time.Sleep(time.Duration(r.IntN(8)) * time.Millisecond) })
						l.audit(t)
						time.Sleep(time.Millisecond)
					}
				})
			}
			for range 10 {
				time.Sleep(time.Duration(r.IntN(30)) * time.Millisecond)
				if err := l.Configure(randomConfig(r)); err != nil {
					t.Error(err)
				}
				l.audit(t)
			}
			callers.Wait()
			time.Sleep(time.Minute) // Stand-ins outlast their work.
			if l.checkEmpty(t); t.Failed() {
				t.Fatalf("seed %d", seed)
			}
		})
	}
}

func TestTheTotalHoldsWhileLevelsChange(t *testing.T) {
	const total = 5
	l, _ := New(Config{Total: total})
	var inFlight atomic.Int64
	var callers sync.WaitGroup
	for i := range uint64(16) {
		callers.Go(func() {
			r := rand.New(rand.NewPCG(i, 0))
			for n := range 100 {
				use(l, r, func() {
					defer inFlight.Add(-1)
					if now := inFlight.Add(1); now > total || l.Stats().InFlight > total {
						t.Errorf("%d run at once", now)
					}
					time.Sleep(10 * time.Microsecond)
				})
				if c := randomConfig(r); n%10 == 0 {
					for i := range c.Levels {
						c.Levels[i].Exempt = false
					}
					_ = l.Configure(Config{Total: total, Levels: c.Levels})
				}
			}
		})
	}
	callers.Wait()
	l.checkEmpty(t)
}
