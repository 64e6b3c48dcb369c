package weir_test

import (
	"fmt"
	"testing"
	"time"
)

func TestAFailedEnforceWhenReplacesNothing(t *testing.T) {
	r := newRig(t, `
attributes: {n: {}}
rules:
  - {name: general, limit: 2/1m}
  - {name: roomy, limit: 99/1m, replaces: [general], enforce_when: int(n) > 1}`)
	r.admits(2, 9, "n=junk")
	r.admits(9, 9, "n=2")
}

func TestAFailedOverrideLowersWhatItLowersAndLiftsNothing(t *testing.T) {
	for limits, want := range map[string][2]int{
		"limit: [2/1s, 50/1m], overrides: [{when: int(n) > 1, limit: [9/1s, 3/1m]}]":                   {2, 1},
		"limit: 60/1m, burst: 4, overrides: [{when: int(n) > 1, limit: 30/1m, burst: 9}]":              {4, 0},
		"limit: 60/1m, burst: 4, overrides: [{when: int(n) > 1, limit: 600/1m, burst: 2}]":             {2, 1},
		"limit: 2/1s, overrides: [{when: int(n) > 1, limit: unlimited}]":                               {2, 2},
		"limit: unlimited, overrides: [{when: int(n) > 1, limit: 3/1m}, {when: n != '', limit: 2/1s}]": {2, 1},
	} {
		r := newRig(t, "attributes: {n: {}}\nrules: [{name: r, "+limits+"}]")
		for _, admitted := range want {
			r.admits(admitted, 20, "n=junk")
			r.advance(time.Second)
		}
	}
}

func TestAnyNumberOfShadowRulesKeepTrueTallies(t *testing.T) {
	text := "rules:\n  - {name: gate, when: path == '/closed', limit: 0/1m}\n"
	for i := range 70 {
		text += fmt.Sprintf("  - {name: s%d, mode: shadow, limit: [2/1m, 50/1h], replaces: [%s]}\n", i, []string{"", "gate"}[i%2])
	}
	r := newRig(t, text)
	used := func(path string, want func(rule int) int64) {
		t.Helper()
		outcomes := r.check("path=" + path).Rules
		for i, o := range outcomes[len(outcomes)-140:] {
			equal(t, fmt.Sprint(o.Rule.Name, " ", o.Quota), o.Used, want(i/2))
		}
	}
	used("/closed", func(rule int) int64 { return int64(rule % 2) })
	r.admits(5, 5, "")
	used("/", func(int) int64 { return 2 })
}
