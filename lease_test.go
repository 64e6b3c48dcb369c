package weir_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redis"
)

func TestSlots(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		const rules = `[{name: slots, concurrency: %d, lease: %s}, {name: rate, by: [user], limit: 1/1h}]`
		f := begin(fmt.Sprintf(rules, 2, "10s"))
		first := f.expect("ok", "user=a")
		f.expect("over_limit 1h0m0s", "user=a")
		f.expect("ok", "user=b")
		f.expect("over_limit 1s", "user=c")
		equal(t, "all or none", f.used("user=c"), "2 0")
		f.reload(fmt.Sprintf(rules, 1, "1m"))
		f.finish(first, 0)
		f.expect("over_limit 1s", "user=c")
		f.advance(10 * time.Second)
		f.expect("ok", "user=c", holder("id"), func(r *weir.Request) { r.Finish = weir.FinishBySettle })
		for _, c := range [][2]string{{"other", "1 0"}, {"id", "0 0"}} {
			f.ask("user=c", holder(c[0]), func(r *weir.Request) { r.Settle = true })
			equal(t, "after the settling call of "+c[0], f.used("user=d"), c[1])
		}
	})
}

// The store's clock stands still, so a slot or a place in line that leaks never comes back.
func TestNoSlotLeaks(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		rules := func(n int) string {
			return fmt.Sprintf(`[{name: all, concurrency: %d}, {name: each, by: [user], concurrency: 2, mode: %s},
  {name: once, by: [project], dedupe: %s, mode: %s}, {name: next, concurrency: 9, mode: shadow, replaces: [all]},
  {name: closed, when: plan == "0", limit: 0}]`,
				3+n%3, []string{"enforce", "shadow", "off"}[n/3%3], []string{"until_end", "until_start"}[n/9%2], []string{"enforce", "shadow", "off"}[n/18%3])
		}
		f := begin(rules(0))
		nodes := []*fleet{f, f.node(rules(0)), f.node(rules(0))}
		var running, admitted, refused atomic.Int64
		var wg sync.WaitGroup
		for seed := range uint64(12) {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(seed, 2))
				for range 40 {
					node := nodes[random.IntN(3)]
					if random.IntN(10) == 0 {
						node.reload(rules(random.IntN(54)))
					}
					req := request(fmt.Sprintf("user=%d project=%d plan=%d", random.IntN(3), random.IntN(20), random.IntN(10)))
					req.Wait, req.Finish = time.Duration(random.IntN(3))*10*time.Millisecond, weir.Finish(random.IntN(2))
					ctx, cancel := context.WithCancel(t.Context())
					time.AfterFunc(time.Duration(random.IntN(20_000))*time.Microsecond, cancel)
					d, err := node.Check(ctx, req)
					if err != nil || !d.Allowed {
						refused.Add(1)
						continue
					}
					if admitted.Add(1); running.Add(1) > 5 {
						t.Error("more are running than any of the policies allows")
					}
					d.Keep(ctx)
					time.Sleep(time.Duration(random.IntN(3)) * time.Millisecond)
					if running.Add(-1); random.IntN(2) == 0 {
						_ = d.Cancel(ctx)
					} else {
						_ = d.Finish(ctx, weir.Result{Status: 50 + random.IntN(200)}) // Some of these are invalid.
					}
				}
			})
		}
		wg.Wait()
		f.reload(rules(0))
		for i := range 20 {
			equal(t, "left", f.used(fmt.Sprintf("user=%d project=%d", i%3, i)), "0 0 0 0")
		}
		equal(t, "some were admitted and some refused", admitted.Load() > 0 && refused.Load() > 0, true)
	})
}

func TestKeepRenewsUntilFinish(t *testing.T) {
	for _, c := range []struct {
		rules  string
		finish weir.Finish
		during string
	}{
		{`[{name: r, concurrency: 1, lease: 3s}]`, weir.FinishHere, "1"},
		{"[{name: r, concurrency: 1, lease: 12m}]\nticket_lifetime: 3m", weir.FinishByTicket, "1"},
		{"[{name: r, unit: tokens, limit: 9/1d}]\nticket_lifetime: 3m", weir.FinishByTicket, "7"},
	} {
		inBubble(t, c.rules, func(t *testing.T, f *fleet, s *metered) {
			d := f.expect("ok", "", costing(7), func(r *weir.Request) { r.Finish = c.finish })
			ctx := d.Keep(t.Context())
			time.Sleep(10 * time.Minute)
			equal(t, c.rules, f.used(""), c.during)
			equal(t, "the context", ctx.Err(), nil)
			f.finish(d, 0, tokens(0))
			equal(t, "afterwards", f.used(""), "0")
			s.calls.Store(0)
			time.Sleep(time.Hour)
			equal(t, "later calls", s.calls.Load(), 0)
		})
	}
}

func TestKeepTellsOfALossInTime(t *testing.T) {
	for mode, want := range map[string]error{"enforce": weir.ErrLeaseLost, "shadow": nil} {
		inBubble(t, `[{name: r, concurrency: 1, lease: 3s, mode: `+mode+`}]`, func(t *testing.T, f *fleet, s *metered) {
			d := f.expect("ok", "")
			ctx := d.Keep(t.Context())
			s.stall.Store(int64(time.Minute))
			time.Sleep(3*time.Second - time.Millisecond)
			equal(t, mode+", while a renewal hangs", context.Cause(ctx), want)
			s.stall.Store(0)
			time.Sleep(2 * time.Minute)
			equal(t, mode+", afterwards", context.Cause(ctx), want)
			f.finish(d, 0)
		})
	}
}

func TestRedisIsKilled(t *testing.T) {
	t.Parallel()
	server := redistest.Single(t, redistest.Options{})
	s := openRedis(t, server, redis.Options{Timeout: testbed.Patience})
	f := newFleet(t).start(`[{name: a, action: local, concurrency: 1, lease: 1s}, {name: b, action: allow, concurrency: 1, lease: 1h, on_store_error: allow},
  {name: c, action: deny, concurrency: 1, lease: 1h, on_store_error: deny},
  {name: d, action: long, concurrency: 2, lease: 1h}, {name: e, action: long, concurrency: 1, lease: 100ms, mode: shadow},
  {name: login, action: login, by: [user], limit: 2/1h, count_on: 401, ban: 1d}, {name: t, action: chat, unit: tokens, limit: 100/1h}]`,
		func() store.Store { return s })
	kept := map[string]context.Context{}
	for _, action := range []string{"local", "long"} {
		d := f.expect("ok", "action="+action)
		kept[action] = d.Keep(t.Context())
		defer f.finish(d, 0)
	}
	lenient, strict := f.expect("ok", "action=allow", byTicket), f.expect("ok", "action=deny", byTicket)
	server.Kill()

	testbed.Eventually(t, "the holder to be told", func() bool { return kept["local"].Err() != nil })
	equal(t, "cause", context.Cause(kept["local"]), weir.ErrLeaseLost)
	equal(t, "a long lease beside a short one in shadow", kept["long"].Err(), nil)
	equal(t, "Renew under allow", f.Renew(t.Context(), lenient.Ticket), nil)
	equal(t, "Renew under deny", f.Renew(t.Context(), strict.Ticket), weir.ErrUnavailable)
	f.expect("store_error 1s", "action=deny")
	f.expect("ok", "action=allow")
	f.expect("ok", "action=allow")
	slot := f.expect("ok", "action=long", byTicket)
	f.expect("over_limit 1s", "action=long") // with the holder from before
	f.finish(slot, 0)
	f.finish(f.expect("ok", "action=long"), 0)
	for _, status := range []int{200, 200, 401, 200, 401} {
		f.finish(f.expect("ok", "action=login user=ann", byTicket), status)
	}
	equal(t, "in the outage", f.ask("action=login user=ann").Reason, weir.Banned)
	f.finish(f.expect("ok", "action=chat", costing(10), byTicket), 200, tokens(40))

	server.Restart()
	testbed.Eventually(t, "the store to be told", func() bool { return !s.Stats().Down && s.Stats().Owed == 0 })
	equal(t, "a slot that the store has forgotten", f.Renew(t.Context(), strict.Ticket), weir.ErrUnknownTicket)
	f.open = func() store.Store { return openRedis(t, server, redis.Options{Timeout: testbed.Patience}) }
	other := f.node(`[{name: login, action: login, by: [user], limit: 2/1h, count_on: 401, ban: 1d}, {name: t, action: chat, unit: tokens, limit: 100/1h}]`)
	equal(t, "on another node afterwards", other.ask("action=login user=ann").Reason, weir.Banned)
	equal(t, "tokens", other.used("action=chat"), "40")
}

// A call whose caller cannot wait for the reply may still take a slot.
func TestAnUnansweredCallLeavesNoSlot(t *testing.T) {
	t.Parallel()
	server := redistest.Single(t, redistest.Options{})
	for _, posture := range []string{"local", "allow", "deny"} {
		f := newFleet(t).start(`[{name: `+posture+`, concurrency: 1000, lease: 1h, on_store_error: `+posture+`}]`,
			func() store.Store { return openRedis(t, server, redis.Options{Timeout: testbed.Patience}) })
		for i := range 150 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*5*time.Microsecond)
			d, err := f.Check(ctx, weir.Request{})
			equal(t, "error", err, nil)
			f.finish(d, 0)
			cancel()
		}
		defer testbed.Eventually(t, "the slots to come back under "+posture, func() bool { return f.used("") == "0" })
	}
}

func TestTheLogShowsACapAndNotARate(t *testing.T) {
	line := newRig(t, "rules: [{name: r, concurrency: 2}]").check("").LogValue().String()
	equal(t, line, strings.Contains(line, "limit=2 at once"), true)
}
