package weir_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

func TestDistinctValues(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		for algorithm, wait := range map[string]string{"fixed_window": "50s", "sliding_log": "1m0s"} {
			f := begin(`[{name: r, by: [user], distinct: project, limit: 2/1m, algorithm: ` + algorithm + `}, {name: closed, when: plan != "", limit: 0}]`)
			f.expect("ok", "user=ann project=a")
			f.expect("never_fits", "user=ann project=x plan=closed")
			f.expect("ok", "user=ann project=y", peeking)
			f.advance(10 * time.Second)
			f.expect("ok", "user=ann project=a")
			f.expect("ok", "user=ann project=b")
			refusal := f.expect("over_limit "+wait, "user=ann project=c")
			f.expect("over_limit "+wait, "user=ann")
			f.expect("ok", "user=ann project=a")
			f.expect("ok", "user=bob project=c")
			f.advance(refusal.RetryAfter)
			f.expect("ok", "user=ann project=c")
		}
	})
}

func TestANewValueCannotHideBehindASeenOne(t *testing.T) {
	onBothStores(t, func(_ *testing.T, begin func(string) *fleet) {
		f := begin(`[{name: r, by: [user], distinct: project, limit: 2/1m}]`)
		f.expect("ok", "user=ann project=a")
		f.expect("ok", "user=ann project=a", also("project=b"))
		f.expect("ok", "user=ann project=b", also("project=a"), also("project=b"))
		f.expect("ok", "user=ann project=a", also("project=a"))
		f.expect("over_limit 1m0s", "user=ann project=a", also("project=c"))
		f.expect("over_limit 1m0s", "user=ann project=c", also("project=a"))
	})
}

func TestWarnAndSoft(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		f := begin(`[{name: r, by: [user], limit: 6/6s, warn: 2, soft: 50%, max_delay: 2500ms, limit_from: n}]`)
		tell := func(d *weir.Decision) string { return fmt.Sprint(verdict(d), " ", d.Rules[0].Warned, " ", d.Delay) }
		for _, want := range []string{"ok false 0s", "ok false 0s", "ok true 0s", "ok true 1s", "ok true 2s", "ok true 2.5s", "over_limit 6s false 0s"} {
			equal(t, "a peek", tell(f.ask("user=ann", peeking)), want)
			equal(t, "a request", tell(f.ask("user=ann")), want)
		}
		equal(t, "under a higher limit", tell(f.ask("user=ann n=12")), "ok true 500ms")
		stats := f.Stats().Rules[0]
		equal(t, "warned and delayed", fmt.Sprint(stats.Warned, stats.Delayed), "5 4")
	})
}

func TestPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, began := weir.Decision{Delay: time.Second}, time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		equal(t, "the first", d.Pause(ctx), nil)
		equal(t, "the second", d.Pause(ctx), context.DeadlineExceeded)
		equal(t, "held", time.Since(began), 1500*time.Millisecond)
	})
}
