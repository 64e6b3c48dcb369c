package weir_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir"
)

const specialised = `
attributes: {project: {}, tag: {}}
rules:
  - {name: api, when: path.startsWith("/api/"), by: [project], limit: 1/1m}
  - {name: files, when: path == "/api/files", limit: 50/1m, replaces: [api]}
  - {name: own, when: project == "own", limit: 50/1m, replaces: [api]}
  - {name: red, when: tag == "red", limit: 50/1m, replaces: [api]}
  - {name: blue, when: tag == "blue", limit: 50/1m, replaces: [api]}`

func TestATallyIsChargedOnlyIfSomeReadingChargesIt(t *testing.T) {
	for texts, want := range map[[2]string]string{
		{"path=/API/files", ""}:                  "files",
		{"path=/api/FILES", ""}:                  "api:project=a files",
		{"path=/x/..;/api/files", ""}:            "files",
		{"path=/api/x tag=red", "tag=blue"}:      "red blue",
		{"path=/api/x tag=red", "tag=green"}:     "api:project=a red",
		{"path=/api/x", "project=own"}:           "api:project=a own",
		{"path=/api/x project=z", "project=own"}: "api:project=z own",
	} {
		r, req := newRig(t, specialised), request("project=a "+texts[0])
		if texts[1] != "" {
			also(texts[1])(&req)
		}
		x, err := r.Explain(t.Context(), req)
		equal(t, "error", err, nil)
		var charged []string
		for _, o := range r.do(req).Rules {
			charged = append(charged, strings.TrimSuffix(o.Rule.Name+":"+o.Key(), ":"))
		}
		equal(t, fmt.Sprint(texts), strings.Join(charged, " "), want)
		equal(t, fmt.Sprint(texts, " explained"), x.Steps[0].Matched, strings.HasPrefix(want, "api"))
	}
}

func TestShadowRehearsesWhatItWouldReplaceUnderEachReading(t *testing.T) {
	for other, want := range map[string]int64{"tag=blue": 1, "tag=green": 0} {
		r := newRig(t, strings.Replace(specialised, "name: red,", "name: red, mode: shadow,", 1))
		r.admits(1, 2, "project=a path=/api/x")
		req := request("project=a path=/api/x tag=red")
		also(other)(&req)
		d := r.do(req)
		equal(t, other+" is refused by", d.Rule, "api")
		equal(t, other+" is counted in shadow", d.Rules[1].Used, want)
	}
}

// A server that tells /LOGIN from /login answers it with a redirect or a page, which is no login.
func TestOnlyACertainSuccessClearsAKey(t *testing.T) {
	for texts, clears := range map[[2]string]bool{
		{"path=/login", "plan=x"}: true, {"path=/login/", ""}: true, {"path=/sso/Ab;c", ""}: true,
		{"path=/LOGIN", ""}: false, {"path=/login;x", ""}: false, {"path=/a%2Fb/../login", ""}: false, {"path=/login", "user=bob"}: false,
	} {
		for _, finish := range []func(*weir.Request){func(*weir.Request) {}, byTicket} {
			f := newFleet(t)
			f.Engine = weir.New(ruleset(t, `[{name: r, when: 'path == "/login" || path.startsWith("/sso/")', by: [user],
  limit: 3/1h, count_on: 401, clear_on: 3xx, ban: 1h}]`), weir.Options{Clock: f.now.Load})
			fail := func() { f.finish(f.ask("user=ann path=/login"), 401) }
			fail()
			fail()
			options := []func(*weir.Request){finish}
			if texts[1] != "" {
				options = append(options, also(texts[1]))
			}
			f.finish(f.expect("ok", "user=ann "+texts[0], options...), 302)
			equal(t, fmt.Sprint(texts, " used"), f.used("user=ann path=/login"), map[bool]string{true: "0", false: "2"}[clears])
			fail()
			equal(t, fmt.Sprint(texts, " banned"), f.ask("user=ann path=/login").Reason == weir.Banned, !clears)
		}
	}
}

func TestAnExemptLevelHasToHoldUnderEachReading(t *testing.T) {
	for text, exempt := range map[string]int{
		"path=/probe/Users": 1, "path=/probe/a;b": 1, "user=root path=/Users": 1, "user=root path=/a;b": 1,
		"path=/PROBE/a": 0, "path=/probe/..;/a": 0, "path=/a/..;/probe": 0, "path=/probe/DEEP": 0,
	} {
		r := newRig(t, `
attributes: {user: {}}
rules: [{name: users, when: path.endsWith("/users"), limit: 9/1m}]
seats:
  total: 9
  levels: [{name: free, when: 'user == "root" || path.startsWith("/probe/") && path != "/probe/deep"', exempt: true}, {name: rest}]`)
		r.sit(text)
		equal(t, text, r.seated(), [3]int{exempt, 1 - exempt})
	}
}

func TestEachOfSeveralPathsIsTakenApartOnce(t *testing.T) {
	r := newRig(t, `rules: [{name: r, when: path.startsWith("/api/"), limit: 1B/1m}]`)
	const first, second = "path=/API/a;b/c%2F..%2Fd", "path=/API/e;f/g%2F..%2Fh"
	allocations := func(req weir.Request) float64 {
		d := new(weir.Decision)
		return testing.AllocsPerRun(5, func() { _ = r.Decide(t.Context(), &req, d) })
	}
	both := request(first)
	also(second)(&both)
	// The first is read again at the end, to be shown.
	if one, two := allocations(request(first)), allocations(both); two > 4*one {
		t.Errorf("%v allocations for two paths, and %v for one", two, one)
	}
}

func TestAnEmptyPathHidesNoQuery(t *testing.T) {
	r := newRig(t, `{attributes: {key: {query: key}}, block: [{name: b, when: key == "bad"}]}`)
	equal(t, "verdict", r.judged("path=/a?key=bad path="), "blocked")
}

func TestExplainNamesTheOverrideThatGivesTheLimit(t *testing.T) {
	r := newRig(t, `rules: [{name: r, limit: 99/1m, overrides: [{when: path == "/slow", limit: 9}, {when: path == "/Slow" || path == "/bulk", limit: 999}]}]`)
	const slow = `9/1m to everybody together, by the override path == "/slow"`
	for path, want := range map[string]string{"/SLOW": slow, "/Slow": slow, "/BULK": "99/1m to everybody together"} {
		x, err := r.Explain(t.Context(), request("path="+path))
		if err != nil || !strings.HasSuffix(x.Steps[0].Why, "it allows "+want) {
			t.Errorf("%s: %+v, %v; want %s", path, x, err, want)
		}
	}
}
