package weir_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir"
)

func TestOnlyFailuresStayCounted(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		f := begin(`[{name: r, by: [user], limit: 3/1m, count_on: [401, 5xx], clear_on: 204}]`)
		for _, c := range []struct {
			result weir.Result
			used   string
		}{
			{weir.Result{Status: 200}, "0"}, {weir.Result{Status: 401}, "1"}, {weir.Result{Status: 503}, "2"}, {weir.Result{Status: 204}, "0"},
			{weir.Result{}, "1"}, {weir.Result{Status: 200, Aborted: true}, "2"}, {weir.Result{Status: 204, Aborted: true}, "3"},
		} {
			equal(t, "error", f.expect("ok", "user=ann").Finish(t.Context(), c.result), nil)
			equal(t, fmt.Sprintf("used after %+v", c.result), f.used("user=ann"), c.used)
		}
		f.expect("over_limit 1m0s", "user=ann")

		never := func(r *weir.Request) { r.Finish = weir.FinishNever }
		f.expect("over_limit 1m0s", "user=ann", never)
		equal(t, "holds", f.expect("ok", "user=bob", never).Holds(), false)
		equal(t, "used through a door that learns no outcome", f.used("user=bob"), "0")
		equal(t, "unfinished", f.Stats().Rules[0].Unfinished, 2)
	})
}

func TestTheRefusalThatBringsABanNamesItsLength(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		f := begin(`[{name: r, by: [user], limit: 1/1m, ban: {for: 1h, after: 2}}]`)
		f.expect("ok", "user=ann")
		f.expect("over_limit 1m0s", "user=ann")
		f.expect("over_limit 1h0m0s", "user=ann")
		f.advance(time.Hour - time.Microsecond)
		f.expect("banned 1µs", "user=ann")
		f.advance(time.Microsecond)
		f.expect("ok", "user=ann")
		equal(t, "bans", f.Stats().Rules[0].Bans, 1)

		f = begin(`[{name: r, by: [user], limit: 1/1h, ban: 1m}, {name: s, by: [user], limit: 1/1h, ban: 1d, mode: shadow}]`)
		f.expect("ok", "user=ann")
		f.expect("over_limit 1h0m0s", "user=ann")
		f.expect("banned 1h0m0s", "user=ann")
	})
}

func TestABanFollowsTheLimitInForce(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		f := begin(`[{name: r, by: [user], limit: 2/1m, limit_from: n, count_on: 401, ban: 1h,
  overrides: [{when: plan == "office", limit: 5}, {when: plan == "scanner", limit: unlimited}]}]`)
		for text, tries := range map[string]int{"user=a": 2, "user=b plan=office": 5, "user=c n=1": 1, "user=d n=4": 4} {
			for range tries {
				f.finish(f.expect("ok", text), 401)
			}
			f.expect("banned 1h0m0s", text)
		}
		for range 10 {
			f.finish(f.expect("ok", "user=e plan=scanner"), 401)
		}
	})
}

func TestABanHasAScopeAndSpendsNothing(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		const rules = `[{name: all, limit: 100/1h, count_refused: true}, {name: trap, when: path == "/trap", by: [user], ban: {for: %s, scope: %s}}]
exempt: [{name: health, when: path == "/health"}]`
		f := begin(fmt.Sprintf(rules, "10m", "rule"))
		f.expect("ok", "user=ann path=/trap")
		f.expect("banned 10m0s", "user=ann path=/trap")
		f.expect("ok", "user=ann path=/")
		f.reload(fmt.Sprintf(rules, "1m", "all"))
		f.expect("banned 10m0s", "user=ann path=/")
		f.expect("banned 10m0s", "user=ann action=any")
		f.expect("banned 10m0s", "user=bob path=/", also("user=ann"))
		f.expect("ok", "user=ann path=/health")
		equal(t, "used", f.used("user=bob path=/"), "2")
	})
}

// A rule in shadow must judge each request as it does when it is enforced.
func TestEveryKindOfRuleIsRehearsedTruly(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		for seed, rule := range []string{
			`limit: 3/1m, count_on: 401, clear_on: 204, ban: 20s`,
			`limit: 3/1m, count_on: 401, count_refused: true`,
			`limit: 3/20s, count_refused: true, ban: {for: 30s, after: 2}`,
			`limit: [2/10s, 5/1m], ban: {for: 15s, after: 3, scope: all}`,
			`limit: 20/1m, unit: tokens, count_refused: true`,
			`limit: [12/10s, 30/1m], unit: tokens, soft: 50%, warn: 50%`,
			`limit: 2/1m, distinct: project`,
			`concurrency: 1, lease: 20s`,
			`dedupe: until_end, lease: 20s`,
		} {
			const rules = `[{name: r, by: [user], %s, mode: %s}, {name: other, when: plan == "closed", limit: 0}]`
			nodes := []*fleet{begin(fmt.Sprintf(rules, rule, "enforce")), begin(fmt.Sprintf(rules, rule, "shadow"))}
			random, running, refused := rand.New(rand.NewPCG(uint64(seed), 1)), []*weir.Decision{}, 0
			for step := range 150 {
				text := fmt.Sprintf("user=u%d project=%d plan=%s", random.IntN(2), random.IntN(4), []string{"a", "a", "a", "closed"}[random.IntN(4)])
				gap, cost := time.Duration(random.IntN(4))*time.Second, random.Int64N(6)
				var told [2]string
				for i, f := range nodes {
					f.advance(gap)
					d := f.ask(text, costing(cost))
					for _, o := range d.Rules {
						told[i] += fmt.Sprintln(o.Rule.Name, o.Reason, o.Used, o.Wait, o.Warned, o.Delay)
					}
					if running = append(running, d); i == 0 && d.Rule == "r" {
						refused++
					} else if i == 1 && (d.Rule == "r" || d.Delay > 0) {
						t.Fatalf("%s: the shadow gave %s after %s", rule, verdict(d), d.Delay)
					}
				}
				equal(t, fmt.Sprintf("%s, step %d in shadow", rule, step), told[1], told[0])
				if status, actual := []int{200, 204, 401, 401, 401}[random.IntN(5)], random.Int64N(9); random.IntN(3) > 0 {
					for _, d := range running {
						nodes[0].finish(d, status, tokens(actual))
					}
					running = nil
				}
			}
			if refused < 5 {
				t.Errorf("%s refused only %d, which shows too little", rule, refused)
			}
		}
	})
}
