package policy

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
)

func readFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// A case in testdata is "== title", a policy, "--", and the messages it gets.
var messageCase = regexp.MustCompile(`(?ms)^== ([^\n]*)\n(.*?)^--\n((?:[^=\n][^\n]*\n)*)`)

func TestMessages(t *testing.T) {
	for path, wantError := range map[string]bool{"testdata/errors.txt": true, "testdata/warnings.txt": false} {
		var rewritten []string
		for _, parts := range messageCase.FindAllStringSubmatch(readFile(t, path), -1) {
			title, text, want := parts[1], parts[2], parts[3]
			p, err := Parse("p.yaml", []byte(text))
			if (err != nil) != wantError {
				t.Fatalf("%s: %s: the error is %v", path, title, err)
			}
			problems, _ := errors.AsType[Problems](err)
			if err == nil {
				problems = p.Warnings
			}
			got := strings.TrimPrefix(problems.Error()+"\n", "\n")
			if got != want && !*update {
				t.Errorf("%s: %s:\n got: %s\nwant: %s", path, title, got, want)
			}
			rewritten = append(rewritten, "== "+title+"\n"+text+"--\n"+got)
		}
		if len(rewritten) == 0 {
			t.Errorf("%s has no cases", path)
		}
		if *update {
			if err := os.WriteFile(path, []byte(strings.Join(rewritten, "\n")), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestCompileNamesPaths(t *testing.T) {
	_, err := Compile(Spec{
		Attributes: map[string]AttributeSpec{"key": {Header: "X Key"}},
		Rules: []RuleSpec{
			{Name: "a", Limit: Limits("1/s"), When: "nobody"},
			{Name: "b", Limit: Limits("1/s", "fast")},
			{Name: "c"},
		},
	})
	problems, _ := errors.AsType[Problems](err)
	var paths []string
	for _, p := range problems {
		paths = append(paths, p.Position.String())
	}
	if got, want := strings.Join(paths, " "), "attributes.key.header rules[0].when rules[1].limit[1] rules[2].limit"; got != want {
		t.Errorf("got %s, want %s\n%v", got, want, err)
	}
}

// documentedPolicies returns the examples of the reference that are whole policies.
func documentedPolicies(t *testing.T) []string {
	t.Helper()
	var policies []string
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readFile(t, "../docs/policy.md")+readFile(t, "../docs/policy-kinds.md"), -1) {
		if strings.Contains("\n"+block[1], "\nrules:") {
			policies = append(policies, block[1])
		}
	}
	if len(policies) < 5 {
		t.Fatalf("found only %d policies in the reference", len(policies))
	}
	return policies
}

func TestDocumentedPoliciesAreClean(t *testing.T) {
	for _, text := range documentedPolicies(t) {
		if p := mustParse(t, text); len(p.Warnings) > 0 {
			t.Errorf("%s\n%v", text, p.Warnings)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(readFile(f, "testdata/full.yaml"))
	for _, parts := range messageCase.FindAllStringSubmatch(readFile(f, "testdata/errors.txt"), -1) {
		f.Add(parts[2])
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse("p.yaml", []byte(text))
		if err != nil {
			if problems, _ := errors.AsType[Problems](err); len(problems) == 0 || problems[0].Line < 1 || problems[0].Column < 1 {
				t.Fatalf("an error with no position: %v", err)
			}
			return
		}
		for _, r := range p.Rules {
			for _, o := range append(r.Overrides, Override{Limits: r.Limits}) {
				if len(o.Limits) != len(r.Limits) {
					t.Fatalf("%s: an override has %v beside %v", r.Name, o.Limits, r.Limits)
				}
				for i, q := range o.Limits {
					if err := q.Validate(); err != nil || q.Identity() != r.Limits[i].Identity() {
						t.Fatalf("%s: %+v beside %+v: %v", r.Name, q, r.Limits[i], err)
					}
				}
			}
		}
		if changes := Compare(p, p); len(changes) > 0 {
			t.Fatalf("the policy differs from itself: %v", changes)
		}
	})
}
