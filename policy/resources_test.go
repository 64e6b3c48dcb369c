package policy

import (
	"strings"
	"testing"
)

func TestResourceLookup(t *testing.T) {
	p := mustParse(t, `
resources:
  - {name: db-*, capacity: 1}
  - {name: db-orders, capacity: 2}
  - {name: "*", capacity: 3}
  - {name: "db-[ab]", capacity: 4}
`)
	for name, want := range map[string]int64{"db-orders": 2, "db-a": 1, "queue": 3, "db-a/b": 0} {
		if r := p.Resource(name); (r == nil) != (want == 0) || r != nil && r.Capacity != want {
			t.Errorf("%s is %+v, want capacity %d", name, r, want)
		}
	}
	if other := mustParse(t, "resources: [{name: a, capacity: 1}]"); other.Version == mustParse(t, "resources: [{name: a, capacity: 2}]").Version {
		t.Error("the version does not depend on the capacity")
	}
}

func TestResourceErrors(t *testing.T) {
	for text, want := range map[string]string{
		"{capacity: 1}":             "has no name",
		"{name: a}":                 "there is no capacity",
		"{name: a b, capacity: 1}":  "no space",
		`{name: "a[", capacity: 1}`: "pattern is malformed",
		"{name: a, capacity: 1/s}":  "no unit or period",
		"{name: a, capacity: 1B}":   "from 0 to 999999999",

		"{name: a, capacity: 1, safe: -1}":               "safe cannot be",
		"{name: a, capacity: 1, share: fare}":            "one of fair, proportional",
		"{name: a, capacity: 1, lease: 2h}":              "at most 1h",
		"{name: a, capacity: 1, refresh: 20s}":           "at most half",
		"{name: a, capacity: 1}, {name: a, capacity: 1}": "already used at p.yaml:1:",
	} {
		if _, err := Parse("p.yaml", []byte("resources: ["+text+"]")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
