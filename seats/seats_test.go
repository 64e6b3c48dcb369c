package seats_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/seats"
)

// room plays requests against a limiter in virtual time. A request is named
// "level/flow/n", and the log has "+name" for a start and "cause name" for a refusal.
type room struct {
	*seats.Limiter
	t    *testing.T
	mu   sync.Mutex
	log  []string
	held map[string]seats.Seat
}

func play(t *testing.T, c seats.Config, script func(*room)) {
	synctest.Test(t, func(t *testing.T) {
		l, err := seats.New(c)
		if err != nil {
			t.Fatal(err)
		}
		script(&room{Limiter: l, t: t, held: map[string]seats.Seat{}})
	})
}

func (r *room) ask(names ...string) {
	for _, name := range names {
		r.askFor(r.t.Context(), name, 1)
	}
}

func (r *room) askFor(ctx context.Context, name string, width int) {
	parts := strings.Split(name, "/")
	go func() {
		seat, err := r.Acquire(ctx, seats.Request{Level: parts[0], Flow: parts[1], Width: width})
		r.mu.Lock()
		defer r.mu.Unlock()
		entry := "+" + name
		if refusal, ok := errors.AsType[*seats.Refusal](err); ok {
			entry = fmt.Sprint(refusal.Cause, " ", name)
		} else if err != nil {
			entry = fmt.Sprint(err, " ", name)
		}
		r.log, r.held[name] = append(r.log, entry), seat
	}()
	synctest.Wait()
}

func (r *room) end(names ...string) {
	for _, name := range names {
		r.mu.Lock()
		seat := r.held[name]
		r.mu.Unlock()
		seat.Release(seats.Success)
		synctest.Wait()
	}
}

// expect checks what has happened since the last call, in any order.
func (r *room) expect(want ...string) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(slices.Sorted(slices.Values(r.log)), slices.Sorted(slices.Values(want))) {
		r.t.Errorf("got %q, want %q", r.log, want)
	}
	r.log = nil
}

func TestLimitsFollowKEP1040(t *testing.T) {
	// Kubernetes' default levels. Its own seats add up to 602, which the largest level puts right.
	c := seats.Config{Total: 600}
	for i, l := range [][2]int{{10, 0}, {40, 25}, {30, 33}, {40, 50}, {100, 90}, {20, 50}, {5, 0}} {
		c.Levels = append(c.Levels, seats.Level{Name: fmt.Sprint(i), Shares: l[0], Lendable: l[1]})
	}
	c.Levels[0].Borrowing, c.Levels[1].Borrowing = seats.None, 50
	l, _ := seats.New(c)
	var got [][3]int
	for _, lv := range l.Stats().Levels {
		got = append(got, [3]int{lv.Limit, lv.Reserved, lv.Max})
	}
	if want := [][3]int{{25, 25, 25}, {98, 73, 147}, {74, 50, 392}, {98, 49, 391}, {243, 24, 366}, {49, 24, 366}, {13, 13, 355}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLentSeatsComeBackAsBorrowersFinish(t *testing.T) {
	play(t, seats.Config{Total: 4, Levels: []seats.Level{{Name: "a", Lendable: 50}, {Name: "b"}, {Name: "x", Exempt: true}}}, func(r *room) {
		r.ask("b//1", "b//2", "b//3", "b//4", "a//1", "a//2", "x//1")
		r.expect("+b//1", "+b//2", "+b//3", "+a//1", "+x//1")
		r.end("b//1")
		r.expect("+a//2")
		r.end("x//1")
		r.expect()
		r.end("a//1")
		r.expect("+b//4")
	})
}

func TestALevelWithNoQueueCallsItsSeatsBack(t *testing.T) {
	play(t, seats.Config{Total: 2, Levels: []seats.Level{{Name: "a", Lendable: 100, Queue: seats.None}, {Name: "b", MaxWait: time.Hour}}}, func(r *room) {
		r.ask("b//1", "b//2", "b//3", "b//4", "a//1")
		r.end("b//1")
		r.ask("a//2")
		r.expect("+b//1", "+b//2", "queue_full a//1", "+a//2")
		time.Sleep(sec)
		r.end("a//2")
		r.expect("+b//3")
	})
}

func TestSeatsAreSavedUpForAWideRequest(t *testing.T) {
	play(t, seats.Config{Total: 3}, func(r *room) {
		r.ask("/a/1", "/a/2")
		r.askFor(r.t.Context(), "/b/wide", 100)
		r.ask("/a/3")
		r.end("/a/1")
		r.expect("+/a/1", "+/a/2")
		r.end("/a/2")
		r.expect("+/b/wide")
		r.end("/b/wide")
		r.expect("+/a/3")

		ctx, cancel := context.WithCancel(r.t.Context())
		r.askFor(ctx, "/b/wide", 3)
		r.ask("/a/4")
		cancel()
		r.expect("context canceled /b/wide", "+/a/4")
	})
}

func TestAFullQueueRefusesTheLongestFlow(t *testing.T) {
	play(t, seats.Config{Total: 2, Levels: []seats.Level{{Queue: 3}}}, func(r *room) {
		r.ask("/a/1", "/a/2", "/b/1", "/a/3", "/a/4", "/c/1")
		r.expect("+/a/1", "+/a/2", "queue_full /a/3")
		r.end("/a/1")
		r.expect("+/b/1")
	})
}

func TestWaitingIsInOrderUntilItStopsWorking(t *testing.T) {
	play(t, seats.Config{Total: 1}, func(r *room) {
		r.ask("//1", "//2", "//3")
		time.Sleep(10 * ms)
		r.end("//1")
		r.expect("+//1", "+//2")
		time.Sleep(sec)
		r.ask("//4", "//5")
		r.expect()
		time.Sleep(sec)
		r.expect("timed_out //3")
		r.ask("//6", "//7")
		r.end("//2")
		r.expect("stale //4", "stale //5", "+//7")
	})
}

func TestAWaiterKeepsHalfItsDeadlineForTheWork(t *testing.T) {
	play(t, seats.Config{Total: 1}, func(r *room) {
		ctx, cancel := context.WithTimeout(r.t.Context(), 100*ms)
		defer cancel()
		r.ask("//1")
		r.askFor(ctx, "//2", 1)
		time.Sleep(49 * ms)
		r.expect("+//1")
		time.Sleep(ms)
		r.expect("timed_out //2")
	})
}

func TestConfigureWithWorkInFlight(t *testing.T) {
	play(t, seats.Config{Total: 2, Levels: []seats.Level{{Name: "old"}}}, func(r *room) {
		r.ask("old//1", "old//2", "old//3", "old//4")
		_ = r.Configure(seats.Config{Total: 1})
		r.end("old//1", "old//1")
		r.expect("+old//1", "+old//2")
		r.end("old//2")
		r.expect("+old//3")
		if r.Configure(seats.Config{Total: 2, Levels: []seats.Level{{Lendable: 101}}}) == nil {
			t.Error("a bad Config was taken")
		}
		r.expect()
		time.Sleep(20 * ms)
		_ = r.Configure(seats.Config{Total: 2})
		r.expect("+old//4")
		if s := r.Stats().Levels[0]; s.InFlight != 2 || s.Admitted != 2 || s.Waited != 20*ms || s.WaitedUpTo[5*ms] != 1 || s.WaitedUpTo[25*ms] != 2 {
			t.Errorf("got %+v", s)
		}
	})
}

func TestRetryAfterIsSpread(t *testing.T) {
	l, _ := seats.New(seats.Config{Total: 1, Levels: []seats.Level{{Queue: seats.None}}})
	_, _ = l.Acquire(t.Context(), seats.Request{})
	seconds := map[time.Duration]bool{}
	for range 200 {
		_, err := l.Acquire(t.Context(), seats.Request{})
		refusal, _ := errors.AsType[*seats.Refusal](err)
		seconds[refusal.RetryAfter/sec] = true
	}
	if len(seconds) != 3 || !seconds[1] || !seconds[3] {
		t.Errorf("whole seconds: %v, want 1 to 3", seconds)
	}
}

func TestBadConfigs(t *testing.T) {
	for want, c := range map[string]seats.Config{
		"must be from 0": {Total: -1},
		"not both":       {Total: 1, Adaptive: seats.Adaptive{Max: 5}},
		"no algorithm":   {Adaptive: seats.Adaptive{Algorithm: 9}},
		"rising order":   {Adaptive: seats.Adaptive{Min: 9, Max: 5}},
		"the most is 64": {Levels: make([]seats.Level, 65)},
		"two levels":     {Levels: make([]seats.Level, 2)},
		"Queue must":     {Levels: []seats.Level{{Queue: -2}}},
		"every level":    {Levels: []seats.Level{{Exempt: true}}},
	} {
		if _, err := seats.New(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAcquireAllocatesNothing(t *testing.T) {
	l, _ := seats.New(seats.Config{Total: 1})
	ctx := t.Context()
	if n := testing.AllocsPerRun(100, func() {
		seat, _ := l.Acquire(ctx, seats.Request{Flow: "ann"})
		seat.Release(seats.Success)
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestAbandonedWorkCountsOnlyIfItWasSlow(t *testing.T) {
	play(t, seats.Config{Adaptive: seats.Adaptive{Algorithm: seats.AIMD, Min: 1, Initial: 10}}, func(r *room) {
		for _, step := range []struct {
			took    time.Duration
			outcome seats.Outcome
			total   int
		}{{7 * sec, seats.Success, 9}, {6 * sec, seats.Abandoned, 9}, {8 * sec, seats.Ignored, 9}, {8 * sec, seats.Abandoned, 8}, {ms, seats.Overload, 7}} {
			seat, _ := r.Acquire(r.t.Context(), seats.Request{})
			time.Sleep(step.took)
			if seat.Release(step.outcome); r.Stats().Total != step.total {
				t.Errorf("after %+v the total is %d", step, r.Stats().Total)
			}
		}
	})
}

func TestAClaimThatLapsesFreesItsSeatsAtOnce(t *testing.T) {
	play(t, seats.Config{Total: 2, Levels: []seats.Level{{Name: "a", Lendable: 100, Queue: seats.None}, {Name: "b"}}}, func(r *room) {
		r.ask("b//1", "b//2", "a//1", "b//3")
		r.end("b//1")
		r.expect("+b//1", "+b//2", "queue_full a//1")
		time.Sleep(time.Second)
		r.expect("+b//3")
	})
}
