package weir_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
)

var algorithms = []string{"fixed_window", "token_bucket", "sliding_window", "sliding_log"}

// scenario is a random policy and traffic to go with it.
type scenario struct {
	// rules lack their closing brace, so that a test can add to them.
	rules []string
	steps []step
}

type step struct {
	after time.Duration
	req   weir.Request
}

func eachScenario(t *testing.T, test func(t *testing.T, s scenario, rng *rand.Rand)) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 1))
		pick := func(among ...string) string { return among[rng.IntN(len(among))] }
		var s scenario
		for i := range 2 + rng.IntN(4) {
			limit := fmt.Sprintf("%d/1s", 2+rng.IntN(6))
			if rng.IntN(2) == 0 {
				limit = fmt.Sprintf("[%s, %d/7s]", limit, 5+rng.IntN(20))
			}
			rule := fmt.Sprintf("{name: r%d, limit: %s, algorithm: %s%s%s%s", i, limit, pick(algorithms...),
				pick("", ", by: [user]", ", by: [user], if_missing: refuse"),
				pick("", `, when: path == "/a"`, `, when: user != "u1"`), pick("", "", "", ", count_refused: true"))
			if i > 0 && rng.IntN(3) == 0 {
				rule += fmt.Sprintf(", replaces: [r%d]", rng.IntN(i))
			}
			s.rules = append(s.rules, rule)
		}
		for range 200 {
			req := request("user="+pick("u1", "u2", "u2", "u3", "")+" path="+pick("/a", "/b"), weir.Cost{Amount: rng.Int64N(4)})
			if rng.IntN(5) == 0 {
				req.Also = [][]weir.Attribute{weir.Attrs("user", pick("u1", "u2"))}
			}
			s.steps = append(s.steps, step{time.Duration(rng.IntN(300_000)) * time.Microsecond, req})
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, s, rng) })
	}
}

func rigOf(t *testing.T, rules []string) *rig {
	return newRig(t, "attributes: {user: {}}\nrules:\n  - "+strings.Join(rules, "}\n  - ")+"}")
}

func (r *rig) take(s step) *weir.Decision {
	r.advance(s.after)
	return r.do(s.req)
}

func TestRetryAfterWorksAndWaitingLessDoesNot(t *testing.T) {
	waits := 0
	eachScenario(t, func(t *testing.T, s scenario, _ *rand.Rand) {
		r := rigOf(t, s.rules)
		for _, step := range s.steps {
			if d := r.take(step); d.RetryAfter > 0 {
				waits++
				step.req.Peek = true
				r.advance(d.RetryAfter - time.Microsecond)
				equal(t, "admitted early", r.do(step.req).Allowed, false)
				r.advance(time.Microsecond)
				equal(t, "admitted on time", r.do(step.req).Allowed, true)
			}
		}
	})
	equal(t, "enough refusals to tell", waits > 1000, true)
}

func TestOrderOfRulesChangesNoVerdict(t *testing.T) {
	eachScenario(t, func(t *testing.T, s scenario, rng *rand.Rand) {
		a := rigOf(t, s.rules)
		rng.Shuffle(len(s.rules), func(i, j int) { s.rules[i], s.rules[j] = s.rules[j], s.rules[i] })
		b := rigOf(t, s.rules)
		for _, step := range s.steps {
			x, y := a.take(step), b.take(step)
			equal(t, "verdict", fmt.Sprint(x.Allowed, x.RetryAfter), fmt.Sprint(y.Allowed, y.RetryAfter))
		}
	})
}

func headersOf(d *weir.Decision) string {
	var text strings.Builder
	d.EachHeader(func(name, value string) { fmt.Fprintf(&text, "%s: %s\n", name, value) })
	return text.String()
}

func TestShadowChangesNothingForTheClient(t *testing.T) {
	eachScenario(t, func(t *testing.T, s scenario, rng *rand.Rand) {
		i := rng.IntN(len(s.rules))
		shadow, off := slices.Clone(s.rules), slices.Clone(s.rules)
		shadow[i] += ", mode: shadow"
		off[i] += ", mode: off"
		a, b := rigOf(t, shadow), rigOf(t, off)
		for _, step := range s.steps {
			equal(t, "headers", headersOf(a.take(step)), headersOf(b.take(step)))
		}
	})
}

// From the same history, a request does to a shadow rule's tally just what it does to an enforced one's.
func TestShadowKeepsTheTallyItWouldKeepIfEnforced(t *testing.T) {
	eachScenario(t, func(t *testing.T, s scenario, rng *rand.Rand) {
		i := rng.IntN(len(s.rules))
		rules := slices.Clone(s.rules)
		rules[i] += ", mode: shadow"
		enforced, shadow := rigOf(t, s.rules), rigOf(t, rules).Policy()
		tallies := func(d *weir.Decision) (text string) {
			for _, o := range d.Rules {
				if o.Rule.Number == i {
					text += fmt.Sprintln(o.Key(), o.Over, o.Used)
				}
			}
			return text
		}
		for n, step := range s.steps[:60] {
			rehearsal := &rig{t: t}
			rehearsal.begin(enforced.Policy())
			for _, earlier := range s.steps[:n] {
				rehearsal.take(earlier)
			}
			rehearsal.SetPolicy(shadow)
			equal(t, fmt.Sprint("step ", n), tallies(rehearsal.take(step)), tallies(enforced.take(step)))
		}
	})
}

func TestDryRunCountsEqualEnforcedCounts(t *testing.T) {
	eachScenario(t, func(t *testing.T, s scenario, _ *rand.Rand) {
		enforced, shadow := rigOf(t, s.rules[:1]), rigOf(t, []string{s.rules[0] + ", mode: shadow"})
		for _, step := range s.steps {
			enforced.take(step)
			shadow.take(step)
		}
		equal(t, "refusals", shadow.ruleStats("r0").WouldRefuse, enforced.ruleStats("r0").Refused)
	})
}

func TestEnforcePercentIsStablePerKeyAndOnlyGrows(t *testing.T) {
	enforcedAt := func(percent int) (keys []int) {
		r := newRig(t, fmt.Sprintf("attributes: {user: {}}\nrules: [{name: r, by: [user], limit: 0/1m, enforce_percent: %d}]", percent))
		for i := range 2000 {
			if !r.check(fmt.Sprint("user=", i)).Allowed {
				keys = append(keys, i)
			}
		}
		return keys
	}
	few, half := enforcedAt(10), enforcedAt(50)
	equal(t, "about a tenth", 160 < len(few) && len(few) < 240, true)
	equal(t, "about half", 900 < len(half) && len(half) < 1100, true)
	equal(t, "a key dropped out", slices.ContainsFunc(few, func(key int) bool { return !slices.Contains(half, key) }), false)
	equal(t, "none", len(enforcedAt(0)), 0)
	equal(t, "all", len(enforcedAt(100)), 2000)
}
