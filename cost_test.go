package weir_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/policy"
)

func TestAnEstimateIsCorrected(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		for _, algorithm := range []string{"fixed_window", "sliding_window", "sliding_log", "token_bucket"} {
			f := begin(`[{name: t, by: [user], unit: tokens, limit: [100/1m, 500/1h], algorithm: ` + algorithm + `}, {name: calls, limit: 9/1m}]`)
			d := f.expect("ok", "user=ann", costing(60))
			f.finish(d, 200, tokens(10))
			f.finish(d, 200, tokens(10))
			equal(t, "a late Cancel", d.Cancel(t.Context()), nil)
			equal(t, algorithm+", less than the estimate", f.used("user=ann"), "10 10 1")
			f.finish(f.expect("ok", "user=ann", costing(20)), 200)
			equal(t, algorithm+", no real cost", f.used("user=ann"), "30 30 2")
			d = f.expect("ok", "user=ann", costing(70))
			equal(t, "Cancel", errors.Join(d.Cancel(t.Context()), d.Cancel(t.Context())), nil)
			f.expect("never_fits", "user=ann", costing(101))
			f.finish(f.expect("ok", "user=ann"), 200, tokens(120))
			equal(t, algorithm+", past the limit", f.used("user=ann"), "150 150 3")

			wait := f.ask("user=ann").RetryAfter
			f.advance(wait - time.Microsecond)
			f.expect("over_limit 1µs", "user=ann")
			f.advance(time.Microsecond)
			f.expect("ok", "user=ann")
		}
	})
}

// An excess lands in the window that is open, and a refund only in the one that was charged.
func TestSettlingAcrossTheCalendar(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		for _, c := range []struct {
			zone, period, begins string
			hours                float64
		}{
			{"UTC", "1mo", "2096-02-01T00:00:00Z", 29 * 24},
			{"Asia/Kathmandu", "1mo", "2100-02-01T00:00:00+05:45", 28 * 24},
			{"Pacific/Kiritimati", "1mo", "2096-01-01T00:00:00+14:00", 31 * 24},
			{"Europe/Berlin", "1mo", "2096-03-01T00:00:00+01:00", 31*24 - 1},
			{"America/Los_Angeles", "1d", "2096-02-29T00:00:00-08:00", 24},
			{"America/New_York", "1d", "2096-03-11T00:00:00-05:00", 23},
			{"America/New_York", "1d", "2096-11-04T00:00:00-04:00", 25},
			{"America/Havana", "1d", "2096-03-11T01:00:00-04:00", 23}, // It has no midnight.
			{"America/Havana", "1d", "2096-11-04T00:00:00-04:00", 25}, // It has two.
			{"Australia/Lord_Howe", "1d", "2096-04-01T00:00:00+11:00", 24.5},
			{"Europe/London", "1w", "2096-10-22T00:00:00+01:00", 7*24 + 1},
		} {
			begins, err := time.Parse(time.RFC3339, c.begins)
			equal(t, "error", err, nil)
			f := begin(fmt.Sprintf(`[{name: t, by: [user], unit: tokens, limit: 100/%s, align: calendar, timezone: %s}]`, c.period, c.zone))
			f.now.Store(begins.UnixMicro() - 1)
			high, low := f.expect("ok", "user=ann", costing(60), byTicket), f.expect("ok", "user=ann", costing(40), byTicket)
			f.expect("over_limit 1µs", "user=ann")
			f.advance(time.Microsecond)
			f.expect("ok", "user=ann", costing(70))
			f.finish(high, 200, tokens(0))
			f.finish(low, 200, tokens(75))
			equal(t, c.zone+" "+c.begins, f.used("user=ann"), "105")
			length := time.Duration(c.hours * float64(time.Hour))
			f.expect("over_limit "+length.String(), "user=ann")
			f.advance(length)
			f.expect("ok", "user=ann", costing(100))
		}
	})
}

func TestCostExpressions(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		const rules = `[{name: t, by: [user], unit: tokens, limit: 100/1m, cost: 'n == "" ? 7 : int(n)', mode: %s}, {name: calls, limit: 9/1m}]`
		f := begin(fmt.Sprintf(rules, "enforce"))
		f.expect("ok", "user=ann")
		f.expect("ok", "user=ann n=20")
		f.expect("ok", "user=ann n=20", costing(1))
		f.expect("ok", "user=ann n=2", also("n=30"))
		for _, n := range []string{"many", "-1", "9223372036854775807"} {
			f.expect("bad_cost", "user=ann n="+n)
			f.expect("bad_cost", "user=ann n=1", also("n="+n))
		}
		equal(t, "used", f.used("user=ann"), "58 4")
		f.reload(fmt.Sprintf(rules, "shadow"))
		f.expect("ok", "user=ann n=many")
		equal(t, "used", f.used("user=ann"), "58 5")
	})
}

func TestRefunds(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		f := begin(`[{name: gives, unit: tokens, limit: 100/1m, refunds: true}, {name: keeps, unit: tokens, limit: 500/1m},
  {name: closed, when: plan == "closed", limit: 0}]`)
		f.expect("ok", "", costing(100))
		f.expect("over_limit 1m0s", "", costing(1))
		f.expect("never_fits", "plan=closed", refunding(30))
		equal(t, "after a refund that was refused, and may be sent again", f.used(""), "100 100")
		equal(t, "holds", f.expect("ok", "", refunding(30)).Holds(), false)
		f.expect("ok", "", costing(1))
		equal(t, "after a refund", f.used(""), "71 101")
		f.expect("ok", "", refunding(1000))
		equal(t, "after too large a refund", f.used(""), "0 101")
		f.expect("ok", "plan=closed", costing(700), func(r *weir.Request) { r.Settle = true })
		equal(t, "after a settling call", f.used(""), "700 801")
	})
}

// limitsOf lists the limits that a request meets.
func (f *fleet) limitsOf(text string, options ...func(*weir.Request)) string {
	var limits []string
	for _, o := range f.ask(text, options...).Rules {
		limits = append(limits, fmt.Sprint(o.Quota.Capacity(), "/", o.Quota.Period))
	}
	return fmt.Sprint(limits)
}

func TestLimitFrom(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		f := begin(`[{name: r, by: [user], limit: [{limit: 10/1m, limit_from: n}, 100/1h], overrides: [{when: plan == "gold", limit: [50/1m, 500/1h]}]}]`)
		for text, want := range map[string]string{
			"n=3": "[3/1m0s 100/1h0m0s]", "n=0": "[0/1m0s 100/1h0m0s]", "n=unlimited": "[100/1h0m0s]", "n=3 plan=gold": "[50/1m0s 500/1h0m0s]",
			"": "[10/1m0s 100/1h0m0s]", "n=-3": "[10/1m0s 100/1h0m0s]", "n=99999999999999999999": "[10/1m0s 100/1h0m0s]",
		} {
			equal(t, text, f.limitsOf("user=ann "+text), want)
		}
		equal(t, "fallbacks", f.Stats().Rules[0].LimitFallbacks, 3)
		equal(t, "two numbers", f.limitsOf("user=ann n=3", also("n=7")), "[3/1m0s 100/1h0m0s]")
		equal(t, "the other way round", f.limitsOf("user=ann n=7", also("n=3")), "[3/1m0s 100/1h0m0s]")

		f.expect("ok", "user=bob n=1")
		f.expect("over_limit 1m0s", "user=bob n=1")
		f.expect("ok", "user=bob n=2")
		f.expect("over_limit 1m0s", "user=bob n=2")

		f = begin(`[{name: r, by: [user], concurrency: 1, limit_from: n}]`)
		f.expect("ok", "user=ann")
		f.expect("over_limit 1s", "user=ann")
		f.expect("ok", "user=ann n=2")
	})
}

func TestLimitFromATableThatIsReloaded(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		f, dir := begin(`[{name: r, limit: 1/1m}]`), t.TempDir()
		file := testbed.WriteFile(t, filepath.Join(dir, "weir.yaml"), `attributes: {user: {}}
tables: {plans: {file: plans.csv, key: user}}
rules: [{name: r, by: [user], limit: 1/1m, burst: 2, limit_from: {table: plans, column: rpm}}]`)
		load := func(rows string) {
			testbed.WriteFile(t, filepath.Join(dir, "plans.csv"), "user,rpm\n"+rows)
			p, err := policy.Load(file)
			equal(t, "error", err, nil)
			f.SetPolicy(p)
		}
		load("ann,10\nbob,\n")
		equal(t, "limits", f.limitsOf("user=ann")+f.limitsOf("user=bob")+f.limitsOf("user=eve"), "[20/1m0s][2/1m0s][2/1m0s]")
		load("ann,30\n")
		equal(t, "limits", f.limitsOf("user=ann"), "[60/1m0s]")
		equal(t, "used", f.used("user=ann"), "2")
	})
}

func TestCallerLimits(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		naming := func(l weir.Limit) func(*weir.Request) { return func(r *weir.Request) { r.Limits = []weir.Limit{l} } }
		f := begin(`[{name: r, by: [user], limit: 10/1d, align: calendar, timezone: Asia/Tokyo, caller_limit: true}, {name: fixed, limit: 99/1m}]`)
		for want, l := range map[string]weir.Limit{
			"[3/24h0m0s 99/1m0s]":  {Amount: 3, Period: 24 * time.Hour, By: []string{"user", "plan"}},
			"[4/1m0s 99/1m0s]":     {Amount: 4, Period: time.Minute},
			"[10/24h0m0s 99/1m0s]": {Amount: 5, Period: time.Minute, By: []string{"plan"}},
		} {
			equal(t, fmt.Sprint(l), f.limitsOf("user=ann", naming(l)), want)
		}
		equal(t, "another unit", f.limitsOf("user=ann", naming(weir.Limit{Unit: "tokens", Amount: 1, Period: time.Minute})), "[10/24h0m0s 99/1m0s]")
		equal(t, "another period has its own tally", f.used("user=ann"), "3 4")
		_, err := f.Check(t.Context(), weir.Request{Limits: []weir.Limit{{Amount: -5, Period: time.Minute}}})
		equal(t, "a negative limit is invalid", errors.Is(err, weir.ErrInvalid), true)
	})
}

func TestCancelAfterFinishKeepsAPlainCharge(t *testing.T) {
	r := newRig(t, "rules: [{name: all, limit: 1/1m}]")
	d := r.check("")
	equal(t, "errors", errors.Join(d.Finish(t.Context(), weir.Result{}), d.Cancel(t.Context())), nil)
	r.admits(0, 1, "")
}
