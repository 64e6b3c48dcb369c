package compare_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/compare"
	"github.com/weir/weir/internal/virtual"
	"github.com/weir/weir/policy"
)

func parse(t *testing.T, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("weir.yaml", []byte("attributes: {user: {}}\n"+text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// summarise compares two policies on 200 requests of ann's and 50 of bob's, at one instant.
func summarise(t *testing.T, old, current string, o compare.Options) *compare.Summary {
	t.Helper()
	policies := [2]*policy.Policy{parse(t, old), parse(t, current)}
	c, err := compare.New(policies[0], policies[1], o)
	if err != nil {
		t.Fatal(err)
	}
	engines := [2]*virtual.Engine{virtual.New(policies[0], 0), virtual.New(policies[1], 0)}
	for i := range 250 {
		req := weir.Request{Attributes: weir.Attrs("user", "ann", "ip", "192.0.2.1")}
		if i >= 200 {
			req.Attributes = weir.Attrs("user", "bob", "ip", "192.0.2.2")
		}
		var d [2]*weir.Decision
		for side, e := range engines {
			if d[side], err = e.Decide(t.Context(), 1e15, &req, nil); err != nil {
				t.Fatal(err)
			}
		}
		c.Add(d[0], d[1])
	}
	s := c.Summary(5)
	if _, err := json.Marshal(s); err != nil {
		t.Fatal(err)
	}
	return s
}

func rule(settings string) string { return "rules: [{name: r, by: user, " + settings + "}]" }

func TestGate(t *testing.T) {
	hundred := rule("limit: 100/1m")
	for _, c := range [][3]string{
		{hundred, rule("limit: 105/1m"), "r 100 95 pass [limit]"},
		{hundred, rule("limit: 106/1m"), "r 100 94 fail [limit]"},
		{hundred, rule("limit: 95/1m"), "r 100 105 pass [limit]"},
		{hundred, rule("limit: 94/1m"), "r 100 106 fail [limit]"},
		{rule("limit: 181/1m"), rule("limit: 200/1m"), "r 19 0 too_few [limit]"},
		{rule("limit: 200/1m"), rule("limit: 180/1m"), "r 0 20 fail [limit]"},
		{hundred, rule("limit: 100/1m, mode: shadow"), "r 100 0 fail [mode]"},
		{hundred, rule("limit: 100/1m, mode: off"), "r 100 0 fail [traffic]"},
		{rule("limit: 100/1m, mode: shadow"), rule("limit: 150/1m, mode: shadow"), "r 100 50 fail [limit]"},
		{hundred, strings.Replace(hundred, "by: user", "by: ip", 1), "r 100 100 pass [key]"},
		{hundred, strings.Replace(hundred, "name: r", "name: s", 1), "r 100 0 fail [removed], s 0 100 fail [added]"},
		{"rules: []", rule("limit: 1/1m, mode: shadow"), "r 0 0 too_few [added]"},
		{hundred, hundred + "\nblock: [{name: b, when: user == 'bob'}]", "r 100 100 pass [traffic], b 0 50 fail [added]"},
	} {
		s := summarise(t, c[0], c[1], compare.Options{})
		var got []string
		for _, r := range s.Rules {
			was, is := r.Refusals()
			got = append(got, fmt.Sprintf("%s %d %d %s %v", r.Name, was, is, r.Verdict, r.Causes))
		}
		if strings.Join(got, ", ") != c[2] || s.Pass == strings.Contains(c[2], "fail") {
			t.Errorf("%s -> %s: %v, pass %v; want %s", c[0], c[1], got, s.Pass, c[2])
		}
	}
}

func TestWhoIsNewlyRefusedOrAdmitted(t *testing.T) {
	s := summarise(t, rule("limit: 100/1m"), rule("limit: 40/1m, overrides: [{when: user == 'ann', limit: 130}]"), compare.Options{})
	if got := fmt.Sprint(s.NewlyRefused, s.NewlyAdmitted); got != "{10 [{{r user=bob} 10 0}]} {30 [{{r user=ann} 30 0}]}" {
		t.Error(got)
	}
}

func TestMappedRulesCountARequestOnce(t *testing.T) {
	m, err := compare.ParseMapping("a, b = r")
	if err != nil {
		t.Fatal(err)
	}
	s := summarise(t, "rules: [{name: a, by: user, limit: 100/1m}, {name: b, by: user, limit: 100/1h}]", rule("limit: 100/1m"), compare.Options{Mappings: []compare.Mapping{m}})
	if r := s.Rules[0]; len(s.Rules) != 1 || r.Name != "a,b=r" || r.Old.Matched != 250 || r.Old.Refused != 100 || r.Verdict != compare.Pass || r.Causes[0] != compare.Merged {
		t.Errorf("%+v", s.Rules)
	}
}

func TestARuleAddedLaterShowsOnlyInTheTotals(t *testing.T) {
	p := parse(t, rule("limit: 5/1m"))
	c, _ := compare.New(p, p, compare.Options{})
	req := weir.Request{Attributes: weir.Attrs("user", "ann")}
	grown := parse(t, "rules: [{name: first, limit: 0/1m}, {name: r, by: user, limit: 5/1m}, {name: last, limit: 5/1m}]")
	old, _ := virtual.New(grown, 0).Decide(t.Context(), 1e15, &req, nil)
	current, _ := virtual.New(p, 0).Decide(t.Context(), 1e15, &req, nil)
	c.Add(old, current)
	if s := c.Summary(1); s.Old.Refused != 1 || s.Rules[0].Old.Matched != 1 || s.Rules[0].Old.Refused != 0 || s.Rules[0].Note != "" {
		t.Errorf("%+v", s)
	}
}

func TestBadMappings(t *testing.T) {
	p := parse(t, "rules: [{name: web, limit: 1/1m}]")
	for text, want := range map[string]string{"web=wbe": `new policy's rule "wbe"`, "web,web=web": "mapped twice", "web=": "such as", "web": "such as"} {
		m, err := compare.ParseMapping(text)
		if err == nil {
			_, err = compare.New(p, p, compare.Options{Mappings: []compare.Mapping{m}})
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", text, err, want)
		}
	}
}
