package weir_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// metered is a store in memory that counts its calls, and can be made to stall.
type metered struct {
	*memory.Store
	calls, stall atomic.Int64
}

func (m *metered) Do(ctx context.Context, ops []store.Op) {
	m.calls.Add(1)
	if stall := m.stall.Load(); stall > 0 {
		time.Sleep(time.Duration(stall))
	}
	m.Store.Do(ctx, ops)
}

// inBubble runs test with timers on virtual time, which rules out Redis.
func inBubble(t *testing.T, rules string, test func(t *testing.T, f *fleet, s *metered)) {
	synctest.Test(t, func(t *testing.T) {
		s := &metered{Store: memory.New(memory.Options{Clock: func() int64 { return time.Now().UnixMicro() }})}
		test(t, newFleet(t).start(rules, func() store.Store { return s }), s)
	})
}

// enqueue returns once a request stands in line. Its decision comes later.
func (f *fleet) enqueue(text string, options ...func(*weir.Request)) <-chan *weir.Decision {
	answer, before := make(chan *weir.Decision, 1), f.Stats().Waiting
	go func() { answer <- f.ask(text, append(options, waiting(testbed.Patience))...) }()
	testbed.Eventually(f.t, "a place in line", func() bool { return f.Stats().Waiting > before })
	return answer
}

func TestWaitersOfTwoNodesStartInOrderUnderTheCap(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		const rules = `[{name: jobs, concurrency: 20}]`
		f := begin(rules)
		nodes := []*fleet{f, f.node(rules)}
		var running []*weir.Decision
		for i := range 20 {
			running = append(running, nodes[i%2].expect("ok", ""))
		}
		var line []<-chan *weir.Decision
		for i := range 12 {
			f.advance(100 * time.Millisecond)
			nodes[i%3%2].used("") // A node learns the store's time from its replies.
			line = append(line, nodes[i%3%2].enqueue(""))
		}
		for i, answer := range line {
			f.finish(running[i], 0)
			f.expect("over_limit 1s", "")
			equal(t, fmt.Sprint("waiter ", i), verdict(<-answer), "ok")
			equal(t, "a later one has started", slices.ContainsFunc(line, func(c <-chan *weir.Decision) bool { return len(c) > 0 }), false)
		}
		equal(t, "used", f.used(""), "20")
	})
}

func TestWaitersForANarrowCapLeaveAWideOneFree(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		f := begin(`[{name: all, concurrency: 3}, {name: each, by: [user], concurrency: 1}]`)
		running := f.expect("ok", "user=ann")
		var line []<-chan *weir.Decision
		for range 6 {
			line = append(line, f.enqueue("user=ann"))
		}
		f.expect("ok", "user=bob", waiting(testbed.Patience/3))
		f.expect("ok", "user=eve", waiting(testbed.Patience/3))
		for _, answer := range line {
			f.finish(running, 0)
			running = <-answer
			equal(t, "a waiter", verdict(running), "ok")
		}
	})
}

func TestAWaiterIsChargedOnce(t *testing.T) {
	inBubble(t, `[{name: jobs, concurrency: 1}, {name: rate, limit: 99/1h, count_refused: true},
  {name: next, limit: 99/1h, replaces: [jobs], mode: shadow}, {name: t, unit: tokens, limit: 99/1h, refunds: true}]`, func(t *testing.T, f *fleet, _ *metered) {
		running, answer := f.ask("", costing(50)), f.enqueue("", refunding(1))
		time.Sleep(5 * time.Second)
		f.finish(running, 0)
		equal(t, "the waiter", verdict(<-answer), "ok")
		equal(t, "used", f.used(""), "1 2 2 49")
	})
}

func TestAWaitEnds(t *testing.T) {
	inBubble(t, `[{name: jobs, concurrency: 1}, {name: rate, by: [user], limit: 1/1h}]`, func(t *testing.T, f *fleet, _ *metered) {
		began := time.Now()
		f.expect("ok", "user=ann")
		f.expect("over_limit 1h0m0s", "user=ann", waiting(time.Minute))
		f.expect("over_limit 1s", "user=bob", waiting(7*time.Second))
		equal(t, "waited", time.Since(began), 7*time.Second)
		equal(t, "used", f.used("user=bob"), "1 0")
		f.expect("ok", "user=bob", waiting(time.Minute))
		equal(t, "the abandoned slot came back after", time.Since(began), 30*time.Second)

		answer := f.enqueue("user=eve")
		f.reload(`[{name: jobs, concurrency: 2}]`)
		equal(t, "after a raise", verdict(<-answer), "ok")
	})
}

func TestManyWaitersAskLittle(t *testing.T) {
	const waiters, seconds = 1000, 3
	for _, users := range []int{1, waiters} {
		inBubble(t, `[{name: jobs, by: [user], concurrency: 1}]`, func(t *testing.T, f *fleet, s *metered) {
			var running []*weir.Decision
			for i := range users {
				running = append(running, f.expect("ok", fmt.Sprint("user=", i)))
			}
			var wg sync.WaitGroup
			for i := range waiters {
				wg.Go(func() { f.finish(f.ask(fmt.Sprint("user=", i%users), waiting(time.Minute)), 0) })
			}
			time.Sleep(time.Second)
			s.calls.Store(0)
			time.Sleep(seconds * time.Second)
			if calls := s.calls.Load(); calls > waiters*seconds*3/2 {
				t.Errorf("%d waiters for %d keys made %d calls in %d s", waiters, users, calls, seconds)
			}
			began := time.Now()
			for _, d := range running {
				f.finish(d, 0)
			}
			wg.Wait()
			equal(t, "time to hand on every slot", time.Since(began), 0)
			equal(t, "admitted", f.Stats().Rules[0].Allowed, uint64(users+waiters))
		})
	}
}

func TestDedupe(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		for until, whileItRuns := range map[string]string{"until_start": "over_limit 1s", "until_end": "duplicate"} {
			f := begin(`[{name: jobs, action: run, concurrency: 1}, {name: once, action: [enqueue, run], by: [project], dedupe: ` + until + `}]`)
			running, answer := f.expect("ok", "action=run project=a"), f.enqueue("action=run project=b")
			equal(t, "status", f.expect("duplicate", "action=run project=b", waiting(time.Minute)).Status(), 409)
			f.finish(running, 0)
			running = <-answer
			f.expect(whileItRuns, "action=run project=b")
			f.finish(running, 0)

			// The job lies in the user's queue, is turned away once, and runs.
			f.expect("ok", "action=enqueue project=b", holder("job1"))
			running = f.expect("ok", "action=run")
			f.expect("over_limit 1s", "action=run project=b", holder("job1"), waiting(time.Millisecond))
			f.expect("duplicate", "action=enqueue project=b", holder("job2"))
			f.finish(running, 0)
			f.finish(f.expect("ok", "action=run project=b", holder("job1")), 0)
			f.expect("ok", "action=enqueue project=b", holder("job2"))
		}
	})
}

func TestAWaiterKeepsItsKeyAndLeavesNoneBehind(t *testing.T) {
	const rules = `[{name: jobs, concurrency: 1, lease: 1h}, {name: once, by: [%s], dedupe: until_start, lease: %s, mode: %s}]`
	for _, mode := range []string{"enforce", "shadow"} {
		inBubble(t, fmt.Sprintf(rules, "project", "300ms", mode), func(t *testing.T, f *fleet, _ *metered) {
			f.expect("ok", "project=a")
			first, second := f.enqueue("project=b"), f.enqueue("project=c user=ann")
			for range 10 {
				time.Sleep(230 * time.Millisecond)
				equal(t, mode, f.ask("project=c", peeking).Rules[1].Reason, weir.Duplicate)
			}
			for _, by := range []string{"project", "user", "project"} {
				f.reload(fmt.Sprintf(rules, by, "1h", mode))
				time.Sleep(2 * time.Second)
			}
			<-first
			<-second
			equal(t, "left under the last key", f.used("project=c"), "1 0")
			f.reload(fmt.Sprintf(rules, "user", "1h", mode))
			equal(t, "left under an earlier key", f.used("user=ann"), "1 0")
		})
	}
}
