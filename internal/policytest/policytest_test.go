package policytest_test

import (
	"os"
	"strings"
	"testing"

	"github.com/weir/weir/internal/policytest"
	"github.com/weir/weir/policy"
)

const example = "../../examples/tests/weir_test.yaml"

func TestTheExamplePasses(t *testing.T) {
	f, err := policytest.Load(example)
	if err != nil {
		t.Fatal(err)
	}
	p, err := policy.Load(f.Policy)
	if err != nil {
		t.Fatal(err)
	}
	results, err := f.Run(t.Context(), p)
	if err != nil || len(results) != 5 {
		t.Fatal(err, results)
	}
	for _, r := range results {
		if len(r.Failures) > 0 {
			t.Errorf("%s: %v", r.Name, r.Failures)
		}
	}
}

func tested(t testing.TB) *policy.Policy {
	p, err := policy.Parse("weir.yaml", []byte(`
trusted_proxies: [10.0.0.0/8]
attributes: {user: {}}
block: [{name: closed, when: path == "/shop", until: 2027-03-31}]
rules:
- {name: two, by: ip, limit: 2/1m, warn: 1}
- {name: trial, by: ip, limit: 1/1m, mode: shadow}
- {name: job, action: job, concurrency: 1, lease: 30s}
- {name: tokens, action: chat, unit: tokens, limit: 10/1m}`))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// outcome is the error or failures of a file, or "".
func outcome(t *testing.T, p *policy.Policy, text string) string {
	f, err := policytest.Parse("t.yaml", []byte(text))
	if err != nil {
		return err.Error()
	}
	results, err := f.Run(t.Context(), p)
	if err != nil {
		return err.Error()
	}
	return results[0].Failures.Error()
}

func TestSteps(t *testing.T) {
	p := tested(t)
	for steps, want := range map[string]string{
		`{expect: Allowed}, {expect: {warned: two, would_refuse: trial, matched: [trial, two]}}, {expect: over_limit}`:           "",
		`{repeat: 6, every: 30s, expect: allowed}, {after: 1s, expect: {retry_after: 29s}}`:                                      "",
		`{action: job, abandon: true}, {action: job, at: 29s, expect: refused}, {action: job, at: 30s, expect: allowed}`:         "",
		`{action: job, takes: 1h}, {action: job, at: 59m, expect: refused}`:                                                      "",
		`{repeat: 2}, {attributes: {ip: ""}, request: {peer: 10.0.0.1, headers: {x-forwarded-for: 192.0.2.1}}, expect: refused}`: "",
		`{attributes: {ip: ""}, expect: uncovered}`:                                                                              "",
		`{request: /a/../shop, expect: {verdict: blocked, rule: closed}}`:                                                        "",

		`{repeat: 4, every: 1s, expect: allowed}`: "request 3 of 4, at 2s: expected allowed, got over_limit by two (ip=192.0.2.1 has used 2 of 2 in two), retry after 58s",
		`{expect: refused}`:                       "expected refused, got allowed (",
		`{expect: delayed}`:                       "expected delayed",
		`{repeat: 3, expect: {allowed: 3}}`:       "expected allowed 3, got 2",
		`{repeat: 3, expect: {refused: 0}}`:       "expected refused 0, got 1",
		`{expect: {rule: two}}`:                   "expected rule two, got no rule",
		`{expect: {retry_after: 1s}}`:             "expected retry_after 1s, got 0s",
		`{expect: {delay: 1s}}`:                   "expected delay 1s, got 0s",
		`{expect: {remaining: {two: 2}}}`:         "expected remaining of two 2, got 1",
		`{expect: {remaining: {job: 0}}}`:         "did not count",
		`{expect: {matched: two}}`:                "expected matched [two], got [trial, two]",
		`{repeat: 2, expect: {would_refuse: []}}`: "expected would_refuse [], got [trial]",
		`{expect: {warned: two}}`:                 "expected warned [two], got []",

		`{repeat: 2}`:  "cannot fail",
		`{expect: {}}`: "expect is empty",
		`{expect: ok}`: `no verdict "ok"`,
		`{expct: ok}`:  `did you mean "expect"`,
		`{attributes: {usr: a}, expect: allowed}`:     `no attribute "usr"; did you mean "user"?`,
		`{attributes: {ip: a}, expect: allowed}`:      "not one IP address",
		`{request: {peer: a}, expect: allowed}`:       "not an IP address",
		`{action: jbo, expect: allowed}`:              `no action "jbo"`,
		`{real_cost: {token: 1}, expect: allowed}`:    `no unit "token"`,
		`{cost: [1], expect: allowed}`:                "a cost is a number",
		`{expect: {matched: tow}}`:                    `no rule "tow"`,
		`{at: 5s}, {at: 4s, expect: allowed}`:         "time does not go back",
		`{at: 5, expect: allowed}`:                    "at:",
		`{at: 1s, after: 1s, expect: allowed}`:        "keep one",
		`{repeat: 0, expect: allowed}`:                "at least 1",
		`{repeat: 1B, expect: allowed}`:               "more than 10000000 requests",
		`{repeat: 12, every: 1y, expect: allowed}`:    "more than 10 years",
		`{status: 4, expect: allowed}`:                "from 100 to 999",
		`{abandon: true, takes: 1s, expect: allowed}`: "never ends",
	} {
		got := outcome(t, p, "tests: [{name: t, attributes: {ip: 192.0.2.1}, steps: ["+steps+"]}]")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s\n got %s\nwant %s", steps, got, want)
		}
	}
}

func TestStartSetsTheDate(t *testing.T) {
	const steps = "tests: [{name: t, steps: [{request: /shop, expect: blocked}, {request: /shop, after: 1d, expect: allowed}]}]"
	if got := outcome(t, tested(t), "start: 2027-03-31\n"+steps); got != "" {
		t.Error(got)
	}
	if outcome(t, tested(t), steps) == "" {
		t.Error("the block lapsed years early")
	}
}

func FuzzFile(f *testing.F) {
	text, err := os.ReadFile(example)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(text))
	f.Add("tests: [{name: t, steps: [{action: chat, cost: {tokens: 3}, takes: 1m, request: /x, expect: {matched: tokens}}]}]")
	p := tested(f)
	f.Fuzz(func(t *testing.T, text string) {
		if got := outcome(t, p, text); got != "" && !strings.HasPrefix(got, "t.yaml") {
			t.Fatalf("no place is named: %s", got)
		}
	})
}
