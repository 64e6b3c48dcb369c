package envoyconfig

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/proto"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
	"github.com/weir/weir/policy"
)

var (
	plain     = rule("key: a", 10) + rule("key: b", 2) + rule("key: c", 2)
	unlimited = "- {key: u, rate_limit: {unlimited: true, name: free, replaces: [{name: base}]}}\n"
)

func TestTimelines(t *testing.T) {
	for name, c := range map[string]struct {
		options        Options
		config, script string
	}{
		"tree": {config: `
- key: plan
  value: pro
  rate_limit: {unit: minute, requests_per_unit: 100}
  descriptors:
  ` + rule("key: path, value: /a", 5) + `
- {key: plan, value: staff}
- key: plan
  rate_limit: {unit: minute, requests_per_unit: 10}
  descriptors:
  ` + rule("key: path", 1), script: `
			plan=pro -> yes 99/100
			plan=free -> yes 9/10
			plan=trial -> yes 9/10
			plan=staff -> yes -
			plan=pro path=/a -> yes 4/5
			plan=pro path=/b -> yes -
			plan=free path=/b -> yes 0/1
			plan=free path=/b x=1 -> yes -
			path=/a plan=pro -> yes -
			plan=pro | +1 -> yes 98/100 -`},
		"wildcards": {config: rule("key: p, value: 'a*'", 5) + rule("key: p, value: 'ab*'", 6) + rule("key: p, value: abc", 7) +
			rule("key: p, value: '*x*y', share_threshold: true", 8) + rule("key: p", 9) + rule("key: 'user*'", 4) +
			rule("key: 'org*', value: v, share_threshold: true", 3), script: `
			p=abd -> yes 4/5
			p=abe -> yes 4/5
			p=abc -> yes 6/7
			p=xy -> yes 7/8
			p=1/x/2/y -> yes 6/8
			p=Abc -> yes 8/9
			user_id=1 -> yes 3/4
			org=v | org=v @3 -> yes 2/3 2/3`},
		"underscores keep counters apart": {config: "- key: a\n  descriptors:\n  " + rule("key: b", 3) + rule("key: c, value: d_e", 3), script: `
			a=1_b_2 b=3 -> yes 2/3
			a=1 b=2_b_3 -> yes 2/3
			c_d=e -> yes -`},
		"refused hits count": {config: plain, script: `
			a=1 +8 -> yes 2/10
			a=1 +5 -> no !0/10
			a=1 -> no !0/10
			a=2 | b=1 +3 -> no 9/10 !0/2
			a=2 -> yes 8/10
			wait 32.5s
			a=1 -> no !0/10
			wait 100ms
			a=1 -> yes 9/10
			a=1 +18446744073709551615 | a=1 +18446744073709551615 -> no !0/10 !0/10`},
		"check only": {config: plain + rule("key: z", 0), script: `
			b=1 +0 -> yes 2/2
			b=1 +2 -> yes 0/2
			b=1 +0 -> yes 0/2
			b=1 -> no !0/2
			b=1 +0 -> no !0/2
			z=1 +0 -> yes 0/0
			z=1 -> no !0/0`},
		"repeats": {config: plain, script: `
			b=1 +0 | b=1 | b=1 | b=1 -> no 2/2 1/2 0/2 !0/2`},
		"refunds": {config: plain, script: `
			b=1 -5 -> yes 2/2
			b=1 +5 -> no !0/2
			b=1 -1 -> yes 0/2
			b=1 -3 -> yes 1/2
			b=1 -9 | b=1 +2 -> yes 2/2 0/2`},
		"overrides": {config: plain + unlimited, script: `
			a=1 +3 -> yes 7/10
			a=1 @5 -> yes 1/5
			a=1 @5x2 -> yes 4/5
			u=1 @1 | nowhere=1 @0 -> no 0/1 !0/0
			a=1 @4 | a=1 -> no !0/4 4/10`},
		"replaces": {config: rule("key: a", 1, "name: base") + rule("key: b", 5, "name: mid, replaces: [{name: base}]") +
			rule("key: c, shadow_mode: true", 0, "replaces: [{name: mid}, {name: free}]") + unlimited, script: `
			a=1 | b=1 -> yes - 4/5
			a=1 | b=1 | c=1 -> yes - - 0/0
			u=1 | a=1 | c=1 -> yes 4294967295 - 0/0
			a=1 -> yes 0/1`},
		"quota mode": {config: rule("key: q, quota_mode: true", 1) + plain, script: `
			q=1 +2 | q=2 -> yes !0/1 0/1
			q=1 | q=2 | a=1 | none=1 -> no !0/1 !0/1 9/10 -
			q=3 | b=1 +3 -> no 0/1 !0/2`},
		"QUOTA_MODE": {Options{QuotaMode: true}, plain + unlimited, `
			b=1 +3 | a=1 -> yes !0/2 9/10
			b=1 | none=1 -> yes !0/2 -
			b=1 | u=1 -> no !0/2 4294967295`},
		"SHADOW_MODE": {Options{Shadow: true}, plain, `
			b=1 +3 -> yes !0/2`},
		"STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT": {Options{SpareOthers: true}, plain, `
			a=1 | b=1 +2 -> yes 9/10 0/2
			a=1 | b=1 +0 -> yes 8/10 0/2
			a=1 | b=1 -> no 8/10 !0/2
			a=1 | b=1 +0 -> no 8/10 !0/2
			a=1 | b=2 +3 | c=2 +3 -> no 8/10 !0/2 !0/2
			b=2 +0 | c=2 +0 -> no !0/2 !0/2`},
		"added keys": {config: `
- {key: t, rate_limit: {unit: minute, requests_per_unit: 60, burst: 2}}
- {key: l, rate_limit: {period: 10s, requests_per_unit: 1, algorithm: sliding_log}}
- {key: w, rate_limit: {period: 10s, requests_per_unit: 4, algorithm: Sliding_Window}}`, script: `
			t=1 +2 | l=1 | w=1 +4 -> yes 0/60 0/1 0/4
			t=1 | l=1 | w=1 -> no !0/60 !0/1 !0/4
			wait 1s
			t=1 -> yes 0/60
			wait 6.6s
			l=1 | w=1 -> no !0/1 1/4
			wait 2.4s
			l=1 -> yes 0/1`},
	} {
		t.Run(name, func(t *testing.T) { start(t, c.options, c.config).play(c.script) })
	}
}

func TestStatusesHeadersAndMetadata(t *testing.T) {
	r := start(t, Options{Headers: &Headers{"l", "r", "t"}}, rule("key: m", 5, "name: five")+`
- {key: h, value: x, rate_limit: {unit: HOUR, requests_per_unit: 3}}
- {key: p, rate_limit: {period: 90s, requests_per_unit: 7}}`)
	r.ask("m=1 | h=x | p=1")
	want := []rls.Status{
		{Code: rls.OK, HasLimit: true, Limit: rls.Limit{Name: "five", RequestsPerUnit: 5, Unit: rls.Minute, UnitMultiplier: 1}, Remaining: 4, ResetSeconds: 33},
		{Code: rls.OK, HasLimit: true, Limit: rls.Limit{RequestsPerUnit: 3, Unit: rls.Hour, UnitMultiplier: 1}, Remaining: 2, ResetSeconds: 2793},
		{Code: rls.OK, HasLimit: true, Limit: rls.Limit{RequestsPerUnit: 7, Unit: rls.Second, UnitMultiplier: 90}, Remaining: 6, ResetSeconds: 3},
	}
	if got := fmt.Sprint(r.response.Headers, r.response.Metadata, r.calls); !slices.Equal(r.response.Statuses, want) || got != "[{l 3} {r 2} {t 2793}] [] 1" {
		t.Errorf("got %+v in %d calls", r.response, r.calls)
	}
	r.ask("h=x +9 | m=1 +9")
	if got := fmt.Sprint(r.response.Headers, r.response.Metadata); got != "[{l 5} {r 0} {t 33}] [{rule d.h_x} {reason over_limit}]" {
		t.Errorf("got %s", got)
	}
}

func TestEcho(t *testing.T) {
	r := start(t, Options{EchoRequest: true}, rule("key: a, metadata: {route: {to: one}, n: 1}", 5)+
		rule("key: b, metadata: {route: {to: two, fast: yes}, list: ['1', 1.5, ~]}", 5)+rule("key: c, metadata: {lost: true}", 0))
	metadata := func(text string) map[string]any {
		r.ask(text)
		var response rlsv3.RateLimitResponse
		if err := proto.Unmarshal(r.response.Append(nil), &response); err != nil {
			t.Fatal(err)
		}
		return response.DynamicMetadata.AsMap()
	}
	type m = map[string]any
	want := m{
		"domain": "d", "rule": "d.c", "reason": "over_limit",
		"descriptors": []any{
			m{"entries": []any{"a=\ufffd"}}, m{"entries": []any{"b=1"}, "hitsAddend": 2.0}, m{"entries": []any{"c=1"}},
			m{"entries": []any{"e=1"}, "limit": "requests_per_unit:4 unit:MINUTE"},
		},
		"metadata": m{"route": m{"to": "one", "fast": true}, "n": 1.0, "list": []any{"1", 1.5, nil}},
	}
	if got := metadata("a=\xff | b=1 +2 | c=1 | e=1 @4"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
	if got := metadata("a=1")["metadata"]; !reflect.DeepEqual(got, m{"route": m{"to": "one"}, "n": 1.0}) {
		t.Errorf("merging changed a rule's metadata to %v", got)
	}
}

func TestOtherDomainsAndBadOverrides(t *testing.T) {
	for _, alone := range []bool{false, true} {
		r, other := start(t, Options{Alone: alone}, plain), request("a=1 @0")
		other.Domain = "other"
		if judged, err := r.send(other); judged != alone || err != nil || r.response.Statuses[0] != (rls.Status{Code: rls.OK}) {
			t.Errorf("alone %v: judged %v, error %v, response %+v", alone, judged, err, r.response)
		}
	}
	r := start(t, Options{}, plain)
	for _, limit := range []rls.Override{{}, {Unit: 99}, {Unit: -1}, {Unit: rls.Year, UnitMultiplier: 1 << 31}} {
		bad := request("a=1 | a=2 @1")
		bad.Descriptors[1].Limit = limit
		if _, err := r.send(bad); !errors.Is(err, weir.ErrInvalid) || r.calls > 0 {
			t.Errorf("%+v: error %v after %d calls", limit, err, r.calls)
		}
	}
}

func TestSparingWithMoreDescriptorsThanFlags(t *testing.T) {
	r := start(t, Options{SpareOthers: true}, plain)
	var many string
	for i := range rls.MaxDescriptors - 1 {
		many += fmt.Sprintf("a=%d | ", i)
	}
	r.play(many + "b=1 +3 -> no" + strings.Repeat(" 10/10", rls.MaxDescriptors-1) + " !0/2\nb=1 +0 -> no !0/2")
}

func TestFloodIsNotForced(t *testing.T) {
	r := start(t, Options{}, plain)
	flood := strings.Repeat("b=1 -> no !0/2\n", 1000)
	r.play("b=1 +2 -> yes 0/2\n" + flood + "b=1 +0 -> no !0/2")
	if r.forced != 1+floodAfter {
		t.Errorf("%d hits were forced", r.forced)
	}
	// The first hit of a later window counts, whether it fits or not.
	r.play("wait 1m\nb=1 +3 -> no !0/2\nb=1 -> no !0/2\n" + flood + "wait 1m\nb=1 -> yes 1/2\nb=1 +2 -> no !0/2\nb=1 -> no !0/2")
}

func TestStats(t *testing.T) {
	r := start(t, Options{}, rule("key: a, detailed_metric: true", 1, "name: base")+rule("key: s, value: 'x*', shadow_mode: true", 0)+unlimited)
	for _, text := range []string{"a=1", "a=1", "a=2 | u=1", "s=x1", "k=1 @1", "k=2 @0", "none=1"} {
		r.ask(text)
	}
	if err := r.Reload(); err != nil {
		t.Fatal(err)
	}
	s, rules := r.stats()
	want := map[string]weir.RuleStats{
		"d.a":        {Name: "d.a", Allowed: 1, Refused: 1, Replaced: 1},
		"d.s_x*":     {Name: "d.s_x*", Mode: policy.Shadow, WouldRefuse: 1},
		"d.u":        {Name: "d.u", Allowed: 1},
		overrideName: {Name: overrideName, Allowed: 1, Refused: 1},
	}
	if !reflect.DeepEqual(rules, want) || s.Decisions[weir.WithinLimits] != 5 || s.Decisions[weir.OverLimit] != 2 || s.Uncovered != 2 || s.Reloads != 1 {
		t.Errorf("got %+v", s)
	}
}

func TestPatternsAgreeWithRegexps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(letters string) string {
		b := make([]byte, random.IntN(6))
		for i := range b {
			b[i] = letters[random.IntN(len(letters))]
		}
		return string(b)
	}
	for range 200 {
		var index patterns
		var slow []*regexp.Regexp
		for order := range 8 {
			text := word("ab*") + "*" + word("ab")
			index.add(text, order, nil)
			slow = append(slow, regexp.MustCompile("^"+strings.ReplaceAll(text, "*", ".*")+"$"))
		}
		for range 50 {
			s, got := word("ab")+word("ab"), -1
			if p := index.first(s, nil); p != nil {
				got = p.order
			}
			if want := slices.IndexFunc(slow, func(r *regexp.Regexp) bool { return r.MatchString(s) }); got != want {
				t.Fatalf("%q among %v: got %d, want %d", s, slow, got, want)
			}
		}
	}
}

func BenchmarkJudge(b *testing.B) {
	config := rule("key: a", 1e9) + rule("key: b", 1e9) + rule("key: c", 1e9)
	for i := range 5000 {
		config += rule(fmt.Sprintf("key: p, value: '/api/%d/*'", i), 1e9) + rule(fmt.Sprintf("key: p, value: '/api/*/%d'", i), 1e9)
	}
	r := start(b, Options{}, config)
	r.store = r.memory
	for name, text := range map[string]string{"one": "a=1", "three": "a=1 | b=1 | c=1", "10000 wildcards": "p=/api/v1/4999", "override": "a=2 @1000000000"} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for request := request(text); b.Loop(); {
				if _, err := r.send(request); err != nil || !r.response.Statuses[0].HasLimit {
					b.Fatal(err, r.response)
				}
			}
		})
	}
}

func TestKeysAreMaskedUnlessKnownToBePublic(t *testing.T) {
	var shown string
	hooks := Hooks{Observe: func(_ string, key []byte, _, _ bool, show func([]byte) string) { shown = show(key) }}
	r := start(t, Options{Hooks: hooks}, `
- {key: plan, value: free, descriptors: [{key: token, rate_limit: &limit {unit: day, requests_per_unit: 9}}]}
- {key: auth, value: 'a*', rate_limit: *limit}
- {key: tenant, detailed_metric: true, rate_limit: *limit}
- {key: remote_address, rate_limit: *limit}`)
	for sent, want := range map[string]string{
		"plan=free token=abc":      `plan="free" token=***ba78`,
		"auth=abc":                 "auth=***ba78",
		"other=abc @9x1":           "other=***ba78",
		"tenant=acme":              `tenant="acme"`,
		"remote_address=192.0.2.1": `remote_address="192.0.2.1"`,
	} {
		if r.ask(sent); shown != want {
			t.Errorf("%s is shown as %s, want %s", sent, shown, want)
		}
	}
}
