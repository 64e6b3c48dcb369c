package policy

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/quota"
)

func mustParse(t testing.TB, text string) *Policy {
	t.Helper()
	p, err := Parse("p.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%s\n%v", text, err)
	}
	return p
}

func TestEveryKey(t *testing.T) {
	p := mustParse(t, readFile(t, "testdata/full.yaml"))
	everyone, web, tokens, branches := p.Rules[0], p.Rules[1], p.Rules[2], p.Rules[3]
	attribute := func(name string) Attribute { return *p.Attributes[p.Slots[name]] }
	for i, c := range []struct{ got, want any }{
		{p.TrustedProxies.Contains(netip.MustParseAddr("10.1.2.3")), true},
		{p.TrustedProxies.Contains(netip.MustParseAddr("11.1.2.3")), false},
		{p.IPv6Prefix, 64},
		{p.Headers, IETF | XRateLimit},
		{[]int{p.Slots["method"], p.Slots["host"], p.Slots["path"], p.Slots["ip"], p.Slots["domain"]}, []int{SlotMethod, SlotHost, SlotPath, SlotIP, SlotDomain}},
		{attribute("csrf"), Attribute{Name: "csrf", Used: true}},
		{attribute("plan"), Attribute{Name: "plan", Sources: []Source{{Header: "X-Plan"}}, Trim: true, Lower: true, Used: true}},
		{attribute("agent").Sources, []Source{{Header: "User-Agent"}, {Query: "agent"}}},
		{attribute("key"), Attribute{Name: "key", Sources: []Source{{Header: "X-Api-Key"}, {Cookie: "key"}}, Secret: true}},
		{p.Units, []string{Requests, "tokens"}},
		{p.Exempt.List[0].When.String(), `path == "/-/health"`},
		{p.Block.List[0].Position, Position{File: "p.yaml", Line: 27, Column: 5}},
		{p.Actions[""].List, []*Rule{everyone, web, tokens}},
		{p.Actions["delete_merged_branches"].List, []*Rule{branches}},
		{[]any{everyone.ID, everyone.By, everyone.Mode, everyone.IfMissing, everyone.OnStoreError}, []any{"everyone", []int{SlotIP}, Enforce, UseIP, OnStoreError{}}},
		{[]any{web.ID, web.Number, web.IfMissing, web.Replaces}, []any{"web", 1, Skip, []*Rule{everyone}}},
		{[]any{tokens.Unit, tokens.OnStoreError}, []any{1, OnStoreError{Blind: true, DenyPercent: 25}}},
		{[]any{branches.Mode, branches.EnforceWhen.String(), branches.EnforcePercent, branches.CountRefused}, []any{Shadow, "user in pilot", 12.5, true}},
		{len(p.Warnings), 0},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("check %d: got %v, want %v", i, c.got, c.want)
		}
	}
}

func TestDefaults(t *testing.T) {
	p, err := Compile(Spec{})
	if err != nil || p.IPv6Prefix != 56 || p.Headers != IETF || p.TrustedProxies.Contains(netip.MustParseAddr("127.0.0.1")) {
		t.Errorf("got %+v, %v", p, err)
	}
	if p := mustParse(t, "headers: None\nrules: []"); p.Headers != 0 {
		t.Errorf("headers: none gives %v", p.Headers)
	}
}

func TestChoicesMatchConstants(t *testing.T) {
	for i, word := range choices["algorithm"] {
		if got := quota.Algorithm(i).String(); got != word {
			t.Errorf("%s is read as %s", word, got)
		}
	}
	for i, word := range choices["align"] {
		if got := quota.Align(i).String(); got != word {
			t.Errorf("%s is read as %s", word, got)
		}
	}
}

func TestModes(t *testing.T) {
	for keys, want := range map[string]Mode{
		"mode: Enforce":                  Enforce,
		"mode: SHADOW":                   Shadow,
		"mode: off":                      Off,
		"enforce_percent: 0":             Shadow,
		"enforce_when: 'false'":          Shadow,
		"mode: off, enforce_percent: 5%": Off,
	} {
		p := mustParse(t, "rules: [{name: a, limit: 1/s, "+keys+"}]")
		if got := p.Rules[0].Mode; got != want || (p.Actions[""] == nil) != (want == Off) {
			t.Errorf("%s: got %s under %v, want %s", keys, got, p.Actions, want)
		}
	}
}

func TestLimits(t *testing.T) {
	show := func(limits []quota.Quota) string {
		var parts []string
		for _, q := range limits {
			words := []string{describeLimit(q), q.Algorithm.String(), q.Align.String(), q.Zone.String()}
			parts = append(parts, strings.Join(slices.DeleteFunc(words, func(w string) bool {
				return w == "fixed_window" || w == "first_hit" || w == "UTC"
			}), " "))
		}
		return strings.Join(parts, ", ")
	}
	override := func(keys string) string { return ", overrides: {when: 'true', " + keys + "}" }
	for _, c := range []struct{ keys, want string }{
		{"limit: 0/s", "0/1s"},
		{"limit: Unlimited", ""},
		{"limit: ['1,000/hour', 10 per second]", "1000/1h, 10/1s"},
		{"limit: 1m/day, burst: 1.5k", "1000000/1d with burst 1500 token_bucket"},
		{"limit: 5/month, timezone: Asia/Tokyo", "5/1mo calendar Asia/Tokyo"},
		{"limit: [1/s, {limit: 9/s, algorithm: sliding_log}]", "1/1s, 9/1s sliding_log"},
		{"limit: [{limit: 1/s, burst: 5}, 9/d], timezone: Asia/Tokyo", "1/1s with burst 5 token_bucket, 9/1d calendar Asia/Tokyo"},
		{"limit: [{limit: 1/s, align: clock}, 9/d], timezone: Asia/Tokyo", "1/1s clock, 9/1d calendar Asia/Tokyo"},
		{"limit: [{limit: 1/s, burst: 5}, 9/d], algorithm: sliding_window", "1/1s with burst 5 token_bucket, 9/1d sliding_window"},

		{"limit: 10/1m" + override("limit: 2k"), "10/1m | 2000/1m"},
		{"limit: 10/1m, align: clock" + override("limit: 0/60s"), "10/1m clock | 0/1m clock"},
		{"limit: [1/s, 10/h]" + override("limit: 99/h"), "1/1s, 10/1h | 1/1s, 99/1h"},
		{"limit: [1/s, 10/h]" + override("limit: unlimited"), "1/1s, 10/1h | unlimited/1s, unlimited/1h"},
		{"limit: [1/s, {limit: 9/s, align: clock}]" + override("limit: {limit: 5/s, align: clock}"), "1/1s, 9/1s clock | 1/1s, 5/1s clock"},
		{"limit: 100/s, burst: 15" + override("limit: 1000"), "100/1s with burst 15 token_bucket | 1000/1s with burst 150 token_bucket"},
		{"limit: 100/s, burst: 15" + override("limit: 1"), "100/1s with burst 15 token_bucket | 1/1s with burst 1 token_bucket"},
		{"limit: 100/s, burst: 15" + override("burst: 7"), "100/1s with burst 15 token_bucket | 100/1s with burst 7 token_bucket"},
		{"limit: 0/s, burst: 15" + override("limit: 5"), "0/1s with burst 15 token_bucket | 5/1s with burst 15 token_bucket"},
		{"limit: 9/s, algorithm: token_bucket" + override("limit: 5"), "9/1s token_bucket | 5/1s token_bucket"},
		{"limit: unlimited, align: clock" + override("limit: [5/s, 9/h]"), "unlimited/1s clock, unlimited/1h clock | 5/1s clock, 9/1h clock"},
		{"limit: unlimited" + override("limit: 5/s, burst: 9"), "unlimited/1s token_bucket | 5/1s with burst 9 token_bucket"},
	} {
		r := mustParse(t, "rules: [{name: a, "+c.keys+"}]").Rules[0]
		got := show(r.Limits)
		for _, o := range r.Overrides {
			got += " | " + show(o.Limits)
		}
		if got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.keys, got, c.want)
		}
	}
}

func TestCompare(t *testing.T) {
	const base = "name: a, by: ip, limit: 5/1d"
	for _, c := range []struct{ from, to, want string }{
		{base, base + ", description: same", ""},
		{base, "name: a, by: ip, limit: 5/24h", ""},
		{base, "name: a, by: ip, limit: 9/1d, mode: shadow", "kept: the limit changes from 5/1d to 9/1d, and the mode changes from enforce to shadow; the tally is kept"},
		{base, base + ", overrides: {when: 'true', limit: 7}", "kept: the overrides change; the tally is kept"},
		{base, base + `, when: path == "/"`, "kept: it matches other requests; the tally is kept"},
		{base, "name: b, id: a, by: ip, limit: 5/1d", `renamed: it was "a"; the id keeps the tally`},
		{base, "name: b, by: ip, limit: 6/1d", `renamed!: it looks like "a" under a new name, which restarts the tally; add "id: a" to keep it`},
		{base, base + ", id: z", "restarted!: the id changes from a to z, which restarts the tally"},
		{base, base + ", unit: bytes", "restarted!: the unit changes from requests to bytes, which restarts the tally"},
		{base, "name: a, by: [ip, path], limit: 5/1d", "restarted!: by changes from [ip] to [ip, path], which restarts the tally"},
		{base, "name: a, by: ip, limit: 5/1h", "restarted!: the period changes from 1d to 1h, which restarts that tally"},
		{base, base + ", burst: 2", "restarted!: the algorithm of 5/1d changes from fixed_window to token_bucket, which restarts that tally"},
		{base, base + ", align: clock", "restarted!: the alignment of 5/1d changes from first_hit to clock, which restarts that tally"},
		{base + ", align: calendar", base + ", timezone: Asia/Tokyo", "restarted!: the timezone of 5/1d changes from UTC to Asia/Tokyo, which restarts that tally"},
		{base, "name: a, by: ip, limit: [1/s, 5/1d]", "added: the limit 1/1s is new, and its tally starts from nothing"},
		{"name: a, by: ip, limit: [1/s, 5/1d]", base, "removed: the limit 1/1s is gone, and its tally will expire"},
		{base, "name: b, limit: 1/s", "added: the rule is new, and its tally starts from nothing | removed: the rule is gone, and its tally will expire"},
	} {
		var got []string
		for _, change := range Compare(mustParse(t, "rules: {"+c.from+"}"), mustParse(t, "rules: {"+c.to+"}")) {
			mark := map[bool]string{true: "!"}[change.Restarts]
			got = append(got, fmt.Sprintf("%s%s: %s", change.Kind, mark, change.Message))
		}
		if strings.Join(got, " | ") != c.want {
			t.Errorf("%s to %s:\n got %q\nwant %s", c.from, c.to, got, c.want)
		}
	}
}

func TestCompareSeesThroughSlots(t *testing.T) {
	const rules = "rules: {name: a, by: user, limit: 1/s}\n"
	from := mustParse(t, rules+"attributes: {user: {}}")
	if changes := Compare(from, mustParse(t, rules+"attributes: {account: {}, user: {}}")); len(changes) > 0 {
		t.Errorf("a new attribute changes %v", changes)
	}
	if changes := Compare(from, mustParse(t, rules+"attributes: {user: {}}\nipv6_prefix: 64")); len(changes) != 1 || !changes[0].Restarts {
		t.Errorf("a new IPv6 prefix changes %v", changes)
	}
}

// BenchmarkParse reports the time for each rule, which should not grow with their number.
func BenchmarkParse(b *testing.B) {
	for _, rules := range []int{1000, 10_000} {
		var text strings.Builder
		text.WriteString("rules:\n")
		for i := range rules {
			fmt.Fprintf(&text, "  - name: r%d\n    when: path == \"/p/%[1]d\"  # note\n    by: [ip]\n    limit: 100/1m\n", i)
		}
		b.Run(fmt.Sprint(rules), func(b *testing.B) {
			for b.Loop() {
				mustParse(b, text.String())
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*rules), "µs/rule")
		})
	}
}

// A policy like this one falls back to a much slower way if the diagram's bounds are too tight.
func TestGitLabRulesFitOneDiagram(t *testing.T) {
	p, err := Load("../examples/gitlab/weir.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if !p.Actions[""].Index.Exact() {
		t.Error("its rules have no diagram")
	}
}
