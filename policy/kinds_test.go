package policy

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/cond"
	"github.com/weir/weir/quota"
)

func oneRule(t testing.TB, keys string) *Policy {
	t.Helper()
	return mustParse(t, "attributes: {user: {}, n: {}}\nrules: {name: r, "+keys+"}")
}

func TestKinds(t *testing.T) {
	rule := func(keys string) *Rule { return oneRule(t, keys).Rules[0] }
	ban := func(keys string) Ban { return *rule("by: ip, " + keys).Ban }
	cost := func(text string) int64 {
		n, _ := rule("limit: 1m/s, cost: " + text).Cost.Int(&cond.Frame{})
		return n
	}
	leases := func(n int64, lease time.Duration) []quota.Quota {
		return []quota.Quota{{Limit: n, Period: lease, Algorithm: quota.Leases}}
	}
	q := quota.MustParse
	aligned := func(text string, align quota.Align, zone *time.Location) quota.Quota {
		w := q(text)
		w.Align, w.Zone = align, zone
		return w
	}
	once := rule("dedupe: Until-End, by: user")
	for i, c := range []struct{ got, want any }{
		{mustParse(t, "rules: []").TicketLifetime, 10 * time.Minute},
		{mustParse(t, "rules: []\nticket_lifetime: 2 hours").TicketLifetime, 2 * time.Hour},

		{cost("1.5k"), int64(1500)},
		{cost("2 * 3"), int64(6)},
		{rule("limit: 1/s").Settles, false},
		{rule("limit: 1/s, settle: true").Settles, true},
		{rule("limit: 1/s, unit: tokens").Settles, true},
		{rule("limit: 1/s, unit: tokens, settle: false, counting: per_node").Settles, false},
		{rule("limit: 1/s, caller_limit: true").CallerLimit, true},
		{rule("limit: 1/s, refunds: true").Refunds, true},
		{rule("limit: 1/s, counting: leased").Counting, Leased},

		{rule("limit: 1/s, count_on: [502, 4XX, 401, 500 - 504, 301]").CountOn, Statuses{{301, 301}, {400, 504}}},
		{rule("limit: 1/s, count_on: 401, clear_on: 2xx").ClearOn, Statuses{{200, 299}}},
		{rule("limit: 1/s, distinct: [path, host]").Distinct, []int{SlotPath, SlotHost}},

		{ban("limit: [1/s, 9/m], ban: 1h"), Ban{Refusal, q("1/m"), 0, q("1/h"), false}},
		{ban("limit: [1/s, 5/10m], count_on: 401, ban: 1h"), Ban{Outcome, q("5/10m"), 10 * time.Minute, q("1/h"), false}},
		{ban("count_on: 401, ban: {for: 1h, after: 3, within: 1m, scope: all}"), Ban{Outcome, q("3/m"), 0, q("1/h"), true}},
		{ban("action: a, ban: 1h"), Ban{Match, q("1/h"), 0, q("1/h"), false}},
		{ban("limit: 0, align: clock, ban: {for: 1h, after: 3, within: 1m}"), Ban{Refusal, aligned("3/m", quota.Clock, nil), 0, q("1/h"), false}},
		{ban("limit: 9/mo, timezone: UTC, ban: {for: 1h, after: 2}").Offences, aligned("2/mo", quota.Calendar, time.UTC)},
		{ban("limit: 9/mo, timezone: UTC, ban: {for: 1h, within: 1d}").Offences, aligned("1/d", quota.Calendar, time.UTC)},
		{ban("limit: 9/mo, timezone: UTC, ban: {for: 1h, within: 10m}").Offences, aligned("1/10m", quota.Clock, nil)},
		{rule("limit: 0").Limits, []quota.Quota{q("0/d")}},
		{rule(`limit: 0, overrides: {when: user == "a", limit: 5/m}`).Limits, []quota.Quota{q("0/m")}},

		{rule("limit: 60/m, burst: 20, soft: 5").Soft.Of(40), int64(10)},
		{rule("limit: [1/s, 9/m], warn: 12.5 %").Warn.Of(quota.MaxAmount), int64(quota.MaxAmount / 8)},
		{rule("limit: 9/m, soft: 0").MaxDelay, 5 * time.Second},
		{rule("limit: 9/m, soft: 50%, max_delay: 1m").MaxDelay, time.Minute},

		{rule("concurrency: 20, unit: requests, warn: 10").Limits, leases(20, 30*time.Second)},
		{rule(`concurrency: unlimited, lease: 1s, overrides: {when: user == "a", limit: 5}`).Overrides[0].Limits, leases(5, time.Second)},
		{rule(`concurrency: 1, lease: 1s, overrides: {when: user == "a", concurrency: unlimited}`).Overrides[0].Limits, leases(quota.Unlimited, time.Second)},
		{[]any{once.Limits, once.Dedupe, once.IfMissing, once.Concurrent()}, []any{leases(1, 30*time.Second), UntilEnd, Skip, true}},
		{rule("dedupe: until_start, by: user, if_missing: refuse").IfMissing, Refuse},

		{rule("limit: [1/s, {limit: 9/m, limit_from: n}]").LimitFrom[0].String(), ""},
		{rule("limit: [1/s, {limit: 9/m, limit_from: n}]").LimitFrom[1].String(), "n"},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("case %d: got %+v, want %+v", i, c.got, c.want)
		}
	}
}

// lookUp asks the first rule for its limit, with one attribute set. It returns noNumber for none.
func lookUp(p *Policy, attribute, value string) int64 {
	values := make([]string, len(p.Attributes))
	values[p.Slots[attribute]] = value
	if n, ok := p.Rules[0].LimitFrom[0].Limit(values); ok {
		return n
	}
	return noNumber
}

func TestLimitFromAttribute(t *testing.T) {
	p := oneRule(t, "concurrency: 5, limit_from: n")
	for text, want := range map[string]int64{
		"0": 0, "250": 250, " 250.0 ": 250, "Unlimited": quota.Unlimited, "100000": quota.MaxMembers,
		"": noNumber, "-1": noNumber, "2.5": noNumber, "1.000": noNumber, "5/1m": noNumber, "100001": noNumber, "9223372036854775807": noNumber,
	} {
		if got := lookUp(p, "n", text); got != want {
			t.Errorf("%q gives %d, want %d", text, got, want)
		}
		values := make([]string, len(p.Attributes))
		values[p.Slots["n"]] = text
		if n := testing.AllocsPerRun(5, func() { p.Rules[0].LimitFrom[0].Limit(values) }); n > 0 {
			t.Errorf("%q allocates", text)
		}
	}
}

func TestWithLimit(t *testing.T) {
	bucket := quota.MustParse("100/m").WithBurst(15)
	for n, burst := range map[int64]int64{100: 15, 1000: 150, 10: 2, 0: 0, quota.Unlimited: 0} {
		if q, err := WithLimit(bucket, n); err != nil || q.Limit != n || q.Burst != burst || q.Identity() != bucket.Identity() {
			t.Errorf("%d gives %+v, %v", n, q, err)
		}
	}
	for _, n := range []int64{-1, quota.MaxAmount + 1} {
		if _, err := WithLimit(bucket, n); err == nil {
			t.Errorf("%d is accepted", n)
		}
	}
}

func TestCompareKinds(t *testing.T) {
	for _, c := range []struct {
		from, to, want string
		restarts       bool
	}{
		{"concurrency: 2", "concurrency: 2, lease: 1m", "the lease changes from 30s to 1m; the tally is kept", false},
		{"concurrency: 2", "concurrency: 2, by: user", "the slots that are held now no longer count", true},
		{"limit: 2/30s", "concurrency: 2", "from 2/30s to 2 at once, which restarts", true},
		{"limit: 2/m", "limit: 2/m, distinct: user", "distinct changes from [] to [user]", true},
		{"limit: 2/m, distinct: n", "limit: 2/m, distinct: user", "already counted; the tally is kept", false},
		{"limit: 2/m", "limit: 2/m, counting: per_node", "from exact to per_node, which restarts", true},
		{"limit: 2/m", "limit: 2/m, counting: leased, limit_from: n", "from exact to leased, and limit_from changes; the tally is kept", false},
		{"by: ip, limit: 2/m", "by: ip, limit: 2/m, ban: 1h", "the ban is new", false},
		{"by: ip, limit: 2/m, ban: 1h", "by: ip, limit: 2/m", "lifts the bans in force", true},
		{"by: ip, action: a, ban: 1h", "by: user, action: a, ban: 1h", "the bans in force are lifted", true},
		{"by: ip, limit: 2/m, ban: 1h", "by: ip, limit: 2/m, ban: {for: 1h, after: 3}", "after 3 offences in place of 1; the tally is kept", false},
		{"by: ip, limit: 2/m, ban: 1h", "by: ip, limit: 2/m, ban: {for: 1h, within: 1d}", "offences changes from 1m to 1d", true},
	} {
		changes := Compare(oneRule(t, c.from), oneRule(t, c.to))
		if len(changes) == 0 {
			t.Fatalf("%s to %s: no change", c.from, c.to)
		}
		if last := changes[len(changes)-1]; !strings.Contains(last.Message, c.want) || last.Restarts != c.restarts {
			t.Errorf("%s to %s: %+v", c.from, c.to, changes)
		}
	}
}
