package weir_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/quota"
)

func TestExemptThenBlockThenLimits(t *testing.T) {
	r := newRig(t, `
rules: [{name: all, limit: 1/1m}]
block: [{name: probes, when: path.startsWith("/wp-")}]
exempt: [{name: office, when: ip.inRange("10.0.0.0/8")}]`)
	d := r.check("ip=10.1.1.1 path=/wp-admin")
	equal(t, "exempt", fmt.Sprint(d.Allowed, d.Reason, " ", d.Rule, d.Status()), "true exempt office200")
	d = r.check("ip=192.0.2.1 path=/wp-admin")
	equal(t, "blocked", fmt.Sprint(d.Allowed, d.Reason, " ", d.Rule, d.Status()), "false blocked probes403")
	equal(t, "blocked action", r.check("action=x path=/wp-admin").Reason, weir.Blocked)
	r.admits(1, 2, "path=/")
	equal(t, "exempt count", r.Stats().Exempt[0].Matched, 1)
	equal(t, "block count", r.Stats().Block[0].Matched, 2)
}

func TestRefusedRequestsSpendNothing(t *testing.T) {
	r := newRig(t, `
attributes: {user: {}}
rules:
  - {name: overall, limit: 10/1m}
  - {name: each, by: [user], limit: 1/1m}`)
	r.admits(1, 20, "user=a")
	for i := range 9 {
		r.admits(1, 1, fmt.Sprint("user=b", i))
	}
	equal(t, "rule", r.check("user=c").Rule, "overall")
}

func TestCountRefusedLengthensRetryAfter(t *testing.T) {
	r := newRig(t, `
rules:
  - {name: short, limit: 1/1s}
  - {name: long, limit: 2/1h, count_refused: true}`)
	r.check("")
	d := r.check("")
	equal(t, "rule", d.Rule, "short")
	equal(t, "wait", d.RetryAfter, time.Hour)
	equal(t, "used", r.check("").Rules[1].Used, 3)
}

func TestLongestWaitIsNamedAndTiesGoToTheFirst(t *testing.T) {
	r := newRig(t, `
rules:
  - {name: second, limit: 1/1s}
  - {name: minute, limit: 1/1m}
  - {name: twin, limit: 1/1m}`)
	r.check("")
	r.advance(500 * time.Millisecond)
	d := r.check("")
	equal(t, "rule", d.Rule, "minute")
	equal(t, "wait", d.RetryAfter, 59500*time.Millisecond)
}

func TestCosts(t *testing.T) {
	r := newRig(t, `rules: [{name: tokens, unit: tokens, limit: 10/1m}, {name: calls, limit: 100/1m}]`)
	tokens := func(n int64) *weir.Decision { return r.check("", weir.Cost{Unit: "tokens", Amount: n}) }
	equal(t, "used with no cost given", r.check("").Rules[0].Used, 0)
	equal(t, "5", tokens(5).Allowed, true)
	d := tokens(100)
	equal(t, "reason", d.Reason, weir.NeverFits)
	equal(t, "wait", d.RetryAfter, 0)
	equal(t, "6", tokens(6).Reason, weir.OverLimit)
	equal(t, "5 more", tokens(5).Allowed, true)
	d = tokens(0)
	equal(t, "0 with nothing left", d.Allowed, false)
	equal(t, "calls", d.Rules[1].Used, 3)
}

func TestZeroAndUnlimited(t *testing.T) {
	r := newRig(t, `
attributes: {plan: {}}
rules:
  - name: plans
    limit: [0/1s, 5/1m]
    overrides:
      - {when: plan == "gold", limit: unlimited}
      - {when: plan != "", limit: 2/1s}`)
	equal(t, "reason", r.check("").Reason, weir.NeverFits)
	r.admits(50, 50, "plan=gold")
	for _, want := range []int{2, 2, 1, 0} {
		r.admits(want, 3, "plan=free")
		r.advance(time.Second)
	}
}

func TestActionsHaveTheirOwnRules(t *testing.T) {
	r := newRig(t, `
rules:
  - {name: all, limit: 1/1m}
  - {name: export, action: [csv, pdf], limit: 2/1m}`)
	r.admits(1, 1, "action=csv")
	r.admits(1, 3, "action=pdf")
	r.admits(1, 3, "")
	r.admits(3, 3, "action=other")
	equal(t, "unknown actions", r.Stats().UnknownActions, 3)
	equal(t, "lines that name it", strings.Count(r.log.String(), "action=other"), 1)
	r.check("", weir.Cost{Unit: "tokns", Amount: 1})
	equal(t, "an unknown unit", r.Stats().UnknownUnits == 1 && strings.Contains(r.log.String(), "unit=tokns"), true)
	equal(t, "uncovered", r.Stats().Uncovered, 3)
}

func TestReplaces(t *testing.T) {
	r := newRig(t, `
attributes: {user: {}, plan: {}, team: {}}
rules:
  - {name: everyone, limit: 9/1m}
  - {name: users, when: user != "", by: [user], limit: 9/1m, replaces: [everyone], enforce_when: user != "new"}
  - {name: gold, when: plan == "gold", limit: 9/1m, replaces: [users]}
  - {name: teams, when: plan == "team", by: [team], if_missing: skip, limit: 9/1m, replaces: [everyone]}`)
	for text, want := range map[string]string{
		"":                   "everyone",
		"user=ann":           "users",
		"user=new":           "everyone users",
		"user=ann plan=gold": "gold",
		"plan=team":          "everyone",
		"plan=team team=a":   "teams",
	} {
		equal(t, text, ruleNames(r.check(text)), want)
	}
}

func TestMissingKey(t *testing.T) {
	const text = "attributes: {user: {}}\nrules: [{name: all, limit: 99/1m}, {name: r, by: [user], limit: 1/1m, if_missing: %s}]"
	r := newRig(t, fmt.Sprintf(text, "ip"))
	r.admits(1, 2, "ip=192.0.2.1")
	r.admits(1, 2, "ip=192.0.2.2")
	r.admits(1, 2, "user=192.0.2.1")
	r.admits(1, 2, "user=\xc0\x00\x02\x01")
	r.admits(2, 2, "")
	equal(t, "skipped", r.check("").Skipped[0].Name, "r")
	equal(t, "by ip", r.ruleStats("r").ByIP, 4)

	r = newRig(t, fmt.Sprintf(text, "skip"))
	r.admits(2, 2, "ip=192.0.2.1")
	equal(t, "skipped", r.ruleStats("r").Skipped, 2)

	r = newRig(t, fmt.Sprintf(text, "refuse"))
	d := r.check("ip=192.0.2.1")
	equal(t, "reason", d.Reason, weir.MissingKey)
	equal(t, "wait", d.RetryAfter, 0)
	equal(t, "spent elsewhere", d.Rules[0].Used, 0)
}

func TestNoTwoKeysShareATally(t *testing.T) {
	r := newRig(t, "attributes: {a: {}, b: {}}\nrules: [{name: r, by: [a, b], limit: 1/1m}]")
	for _, text := range []string{"a=x_y b=z", "a=x b=y_z", "a=xy b=z", "a=x b=yz", "a=x\x02 b=y", "a=x ip=192.0.2.1", "b=x ip=192.0.2.1"} {
		r.admits(1, 2, text)
	}
}

func TestRepeatedAttributesChargeEachTallyOnce(t *testing.T) {
	r := newRig(t, `
attributes: {user: {}, project: {}}
rules:
  - {name: projects, by: [project], limit: 1/1m}
  - {name: users, by: [user], limit: 9/1m}`)
	req := request("user=ann project=a")
	req.Also = [][]weir.Attribute{weir.Attrs("project", "b"), weir.Attrs("project", "a")}
	d := r.do(req)
	equal(t, "rules", ruleNames(d), "projects projects users")
	equal(t, "user's tally", d.Rules[2].Used, 1)
	equal(t, "requests counted", r.ruleStats("projects").Allowed, 1)
	r.admits(0, 1, "user=bob project=b")
}

func TestPeekSpendsNothing(t *testing.T) {
	r := newRig(t, "rules: [{name: r, limit: 1/1m, count_refused: true}]")
	for _, want := range []bool{true, false} {
		equal(t, "peek", r.do(weir.Request{Peek: true}).Allowed, want)
		equal(t, "check", r.check("").Allowed, want)
	}
	equal(t, "counted", r.ruleStats("r").Allowed, 1)
}

func TestFailedConditionsTakeTheStricterSide(t *testing.T) {
	r := newRig(t, `
attributes: {n: {}, key: {secret: true}}
exempt: [{name: e, when: int(n) > 100}]
block: [{name: b, when: key != "" && int(key) > 0}]
rules:
  - name: general
    limit: 5/1m
    overrides:
      - {when: int(n) > 10, limit: 50/1m}
      - {when: int(n) > 5, limit: 3/1m}
  - {name: special, when: int(n) > 1, limit: 99/1m, replaces: [general]}`)
	r.admits(3, 9, "n=junk")
	equal(t, "rules", ruleNames(r.check("n=junk")), "general special")
	equal(t, "block", r.check("n=0 key=hunter2").Reason, weir.Blocked)
	equal(t, "errors", r.Stats().Exempt[0].Errors, 10)
	equal(t, "log lines", strings.Count(r.log.String(), "a condition failed"), 4)
	equal(t, "secret in the log", strings.Contains(r.log.String(), "hunter2"), false)
}

func TestInvalidRequestsChangeNoTally(t *testing.T) {
	r := newRig(t, "attributes: {user: {}}\nrules: [{name: r, limit: 1/1m, count_refused: true}]")
	long := strings.Repeat("x", weir.MaxAttributeBytes+1)
	for cause, req := range map[string]weir.Request{
		"is -1":               request("", weir.Cost{Amount: -1}),
		"is 1000000000000000": request("", weir.Cost{Unit: "tokens", Amount: quota.MaxAmount + 1}),
		"attribute user":      request("user=" + long),
		"the action":          {Action: long},
		"not one IP address":  request("ip=192.0.2.1,192.0.2.2"),
		"257 attributes":      {Attributes: make([]weir.Attribute, weir.MaxAttributes+1)},
		"257 costs":           {Costs: make([]weir.Cost, weir.MaxAttributes+1)},
		"65 sets":             {Also: make([][]weir.Attribute, weir.MaxVariants+1)},
	} {
		if _, err := r.Check(t.Context(), req); !errors.Is(err, weir.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("want an error with %q, got %v", cause, err)
		}
	}
	r.admits(1, 2, "undeclared=x")
	equal(t, "invalid", r.Stats().Invalid, 8)
	equal(t, "unknown attributes", r.Stats().UnknownAttributes, 2)
}

func TestConcurrentCallersGetExactlyTheLimitAcrossReloads(t *testing.T) {
	for _, algorithm := range algorithms {
		text := fmt.Sprintf("rules: [{name: a, limit: 500/1h, algorithm: %s}, {name: b, by: [ip], limit: 100/1h}]", algorithm)
		r := newRig(t, text)
		var admitted atomic.Int64
		var wg sync.WaitGroup
		for i := range 8 {
			same := compile(t, text)
			wg.Go(func() {
				var d weir.Decision
				req := request(fmt.Sprint("ip=192.0.2.", i))
				for n := range 300 {
					if n == 40 {
						r.SetPolicy(same)
					}
					if r.Decide(t.Context(), &req, &d) == nil && d.Allowed {
						admitted.Add(1)
					}
				}
			})
		}
		wg.Wait()
		equal(t, algorithm, admitted.Load(), 500)
	}
}

func TestDecideDoesNotAllocate(t *testing.T) {
	r := newRig(t, `
attributes: {user: {}, agent: {header: User-Agent}}
exempt: [{name: health, when: path == "/health"}]
rules:
  - {name: all, by: [ip], limit: [10/1s, 100/1m]}
  - {name: api, when: 'path.startsWith("/api/") && user != ""', by: [user], limit: 5/1m, enforce_percent: 50}`)
	req := request("user=ann")
	req.HTTP = &weir.HTTPRequest{Method: "GET", Host: "example.com:443", URI: "/api/x?y=1", Peer: "[2001:db8::1]:4000"}
	var d weir.Decision
	equal(t, "allocations", testing.AllocsPerRun(100, func() { _ = r.Decide(t.Context(), &req, &d) }), 0)
	equal(t, "rules", ruleNames(&d), "all all api")
}
