package seats_test

import (
	"context"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/seats"
)

// offer sends twice as much work as there are seats for. It counts the requests that were refused or kept waiting.
func offer(t *testing.T, shadow bool) (stats seats.LevelStats, hindered int64) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := seats.New(seats.Config{Total: 4, Shadow: shadow, Levels: []seats.Level{{Queue: 30, MaxWait: 300 * ms}}})
		r := rand.New(rand.NewPCG(1, 2))
		var callers sync.WaitGroup
		var n atomic.Int64
		for range 1000 {
			time.Sleep(time.Duration(r.ExpFloat64() * float64(5*ms)))
			flow, work, patience := "abc"[:r.IntN(4)], time.Duration(r.ExpFloat64()*float64(40*ms)), time.Duration(r.Int64N(int64(sec)))+1
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				asked := time.Now()
				seat, err := l.Acquire(ctx, seats.Request{Flow: flow})
				defer seat.Release(seats.Ignored)
				if err != nil || time.Since(asked) > 0 {
					n.Add(1)
				}
				time.Sleep(work)
				seat.Release(seats.Success)
			})
		}
		callers.Wait()
		time.Sleep(time.Minute)
		stats, hindered = l.Stats().Levels[0], n.Load()
	})
	return stats, hindered
}

func TestShadowHindersNobodyAndCountsWhatItWouldHave(t *testing.T) {
	enforced, hindered := offer(t, false)
	if r := enforced.Refused; hindered < 500 || min(r[seats.QueueFull], r[seats.TimedOut], r[seats.Stale]) == 0 {
		t.Fatalf("the load is too light: %+v", enforced)
	}
	rehearsed, hindered := offer(t, true)
	rehearsed.Refused, rehearsed.WouldRefuse = rehearsed.WouldRefuse, rehearsed.Refused
	if hindered > 0 || !reflect.DeepEqual(rehearsed, enforced) {
		t.Errorf("%d were hindered, and the counts are\n%+v, want\n%+v", hindered, rehearsed, enforced)
	}
}

func TestGoingIntoShadowAndOutOfIt(t *testing.T) {
	play(t, seats.Config{Total: 1}, func(r *room) {
		r.ask("/a/1", "/a/2")
		r.expect("+/a/1")
		_ = r.Configure(seats.Config{Total: 1, Shadow: true})
		synctest.Wait()
		r.ask("/a/3")
		r.expect("+/a/2", "+/a/3")
		_ = r.Configure(seats.Config{Total: 1})
		r.ask("/a/4")
		time.Sleep(time.Minute)
		r.expect("timed_out /a/4")
		if l := r.Stats().Levels[0]; l.Refused[seats.TimedOut] != 1 || l.WouldRefuse[seats.TimedOut] != 1 {
			t.Errorf("%+v", l)
		}
	})
}
