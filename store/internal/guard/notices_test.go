package guard

import (
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

func (r *rig) posted() int {
	r.backend.mu.Lock()
	defer r.backend.mu.Unlock()
	return len(r.backend.board)
}

func TestKeySpentElsewhereStaysRefused(t *testing.T) {
	eachWay(t, func(r *rig, q quota.Quota) {
		q.Period = 2 * time.Minute
		op, running := charge(q, "ann"), r.join()
		want(r, "admitted", r.admitted(30, op), 30)
		pass(readEvery + tick)
		started, wait := r.join(), waitOf(r.elsewhere(op))
		r.set(dead)
		for _, node := range []*rig{running, started} {
			got := node.do(op)
			want(r, "a degraded no", !got.Fits && got.Degraded, true)
			want(r, "wait", waitOf(got), wait)
			want(r, "another key", node.admitted(30, charge(q, "bob")), 10)
		}
		pass(wait)
		want(r, "admitted on time", started.do(op).Fits, true)
	})
}

func TestNoticesFollowTheKey(t *testing.T) {
	for name, c := range map[string]struct {
		change func(spender, other *rig, op store.Op)
		fits   bool
	}{
		"reset":                 {func(r, _ *rig, op store.Op) { r.call(as(store.Reset, op)) }, true},
		"reset on another node": {func(_, other *rig, op store.Op) { other.call(as(store.Reset, op)) }, true},
		"refunded":              {func(_, other *rig, op store.Op) { other.call(as(store.Refund, op)) }, true},
		"reset unheard, and used": {func(r, _ *rig, op store.Op) {
			r.elsewhere(as(store.Reset, op))
			r.call(op)
		}, true},
		"reset and spent again": {func(_, other *rig, op store.Op) {
			other.call(as(store.Reset, op))
			pass(2 * time.Second)
			other.admitted(30, op)
		}, false},
		"refunded, and spent again unheard": {func(r, other *rig, op store.Op) {
			other.call(as(store.Refund, op))
			time.Sleep(time.Millisecond)
			r.call(op)
		}, false},
		"raised": {func(_, _ *rig, op store.Op) { op.Quota.Limit = 60 }, true},
		"raised and spent again": {func(r, _ *rig, op store.Op) {
			op.Quota.Limit = 60
			r.admitted(31, op)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				op, other := charge(quota.MustParse("30/1h"), "ann"), r.join()
				r.admitted(30, op)
				pass(2 * logEvery)
				c.change(r, other, op)
				pass(2 * time.Second)
				nodes := []*rig{r, other, r.join()}
				r.set(dead)
				for i, node := range nodes {
					want(r, "admitted by node "+strconv.Itoa(i), node.do(op).Fits, c.fits)
				}
			})
		})
	}
}

func TestNoticesAreFew(t *testing.T) {
	eachWay(t, func(r *rig, q quota.Quota) {
		brief, other := q, r.join()
		brief.Period = 900 * time.Millisecond
		for range 1000 {
			for _, node := range []*rig{r, other} {
				node.call(charge(q, "ann"))
				node.call(charge(brief, "ann"))
				node.call(as(store.Force, charge(minutely, "forced")))
			}
			pass(50 * time.Millisecond)
		}
		if n := r.posted(); n < 2 || n > 20 {
			r.t.Errorf("%d notices of 6,000 calls", n)
		}
	})
}

func TestNoticesOutlastAnOutageAndAStop(t *testing.T) {
	simulate(t, func(r *rig) {
		once := quota.MustParse("1/1h")
		for i := range 3 * NoticeBatch {
			r.call(charge(once, strconv.Itoa(i)))
		}
		r.fail(0)
		r.set(well)
		r.Close()
		next := r.join()
		r.set(dead)
		for i := range 3 * NoticeBatch {
			want(r, "admitted", next.do(charge(once, strconv.Itoa(i))).Fits, false)
		}
	})
}

func TestRefusedKeyIsPostedBeforeABacklog(t *testing.T) {
	simulate(t, func(r *rig) {
		once, other := quota.MustParse("1/1h"), r.join()
		for i := range 5000 {
			r.call(charge(once, strconv.Itoa(i)))
		}
		r.call(charge(once, "ann"))
		pass(950 * time.Millisecond)
		r.call(charge(once, "ann"))
		pass(readEvery + tick)
		want(r, "posted by one of three nodes", r.posted(), 20*86)
		r.set(dead)
		want(r, "admitted", other.do(charge(once, "ann")).Fits, false)
	})
}

// A ticket is often finished on another node, sooner than that hears of the key.
func TestKeyFreedBeforeItIsHeardOf(t *testing.T) {
	for _, kind := range []store.Kind{store.Refund, store.Reset} {
		eachWay(t, func(r *rig, q quota.Quota) {
			q.Period = 24 * time.Hour
			op, other, third := charge(q, "ann"), r.join(), r.join()
			r.admitted(30, op)
			time.Sleep(time.Millisecond)
			other.call(as(kind, op))
			pass(5 * time.Second)
			nodes := []*rig{r, other, third, r.join()}
			r.set(dead)
			for i, node := range nodes {
				want(r, "admitted by node "+strconv.Itoa(i), node.do(op).Fits, true)
			}
		})
	}
}

func TestOutboxKeepsOnlyTheLatestNews(t *testing.T) {
	var m sightings
	spent, freed := Notice{At: 2, Until: 9, Used: 1}, Notice{At: 1, Until: 9}
	m.outbox.put(spent, false)
	m.outbox.put(freed, true)
	m.hear(freed, 0)
	if got := m.outbox.take(NoticeBatch, 0); len(got) != 1 || got[0] != spent {
		t.Errorf("older news left %v", got)
	}
	m.outbox.put(spent, false)
	freed.At = 3
	if m.hear(freed, 0); !m.outbox.isEmpty() {
		t.Error("a notice waits although a later one is on the board")
	}
}

func TestRefundFarFromTheLimitIsNotPosted(t *testing.T) {
	simulate(t, func(r *rig) {
		op := charge(minutely, "ann")
		r.admitted(15, op)
		r.call(as(store.Refund, op))
		pass(readEvery)
		want(r, "posted", r.posted(), 0)
	})
}

func TestFailingBoardIsLoggedAndDelaysNoStop(t *testing.T) {
	simulate(t, func(r *rig) {
		const warning = "cannot share spent keys"
		r.backend.barred.Store(true)
		r.admitted(30, charge(quota.MustParse("30/1h"), "ann"))
		pass(readEvery)
		want(r, "warnings of a blip", r.log.count(warning), 0)
		pass(2 * logEvery)
		want(r, "warnings", [2]int{r.log.count(warning), r.log.count("NOPERM")}, [2]int{2, 2})
		began := time.Now()
		r.Close()
		want(r, "the wait", time.Since(began), closeWait)
	})
}
