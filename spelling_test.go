package weir_test

import (
	"strings"
	"testing"

	"github.com/weir/weir"
)

func TestATrailingSlashChangesNoMatch(t *testing.T) {
	for _, when := range []string{
		`path.startsWith("/api/")`, `path.startsWithAny(dirs)`, `path.startsWithAny(["/x", "/api/"])`, `path.matches("^/api/")`,
		`path.contains("/api/")`, `path.endsWith("/api/")`, `path == "/api/"`, `!(path != "/api/")`, `path in dirs`, `path.glob("/a?i/")`,
		`(path.startsWith("/api/") ? 1 : 0) == 1`,
	} {
		// With five rules the index has its say too.
		r := newRig(t, `
lists: {dirs: [/api/]}
rules:
  - {name: r, when: '`+when+`', limit: 0/1m}
  - {name: a, when: path == "/a", limit: 1/1m}
  - {name: b, when: path == "/b", limit: 1/1m}
  - {name: c, when: path == "/c", limit: 1/1m}
  - {name: d, when: path == "/d", limit: 1/1m}`)
		for path, want := range map[string]string{"/api/": "r", "/api": "r", "/api/?q=1": "r", "/apiary": "", "/ap": "", "/": "", "": ""} {
			equal(t, when+" on "+path, ruleNames(r.check("path="+path)), want)
		}
	}
}

const ambiguous = `
exempt: [{name: assets, when: path.startsWith("/assets/")}]
block: [{name: probes, when: path == "/.env"}]
rules:
  - name: all
    limit: 99/1m
    overrides: [{when: path.startsWith("/bulk/"), limit: 999}]
  - {name: admin, when: path.startsWith("/admin/"), limit: 99/1m}
  - {name: chat, when: path == "/v1/chat", limit: 99/1m}
  - {name: files, when: path.glob("/projects/*/files"), limit: 99/1m, replaces: [all]}`

func TestAPathThatServersReadInSeveralWaysGainsNothing(t *testing.T) {
	r := newRig(t, ambiguous)
	for path, want := range map[string]string{
		"/assets/..;/admin":                   "all admin",
		"/assets/%2e%2e%3Bx/admin":            "all admin",
		`/assets/..\admin`:                    "all admin",
		"/assets/x;%2F..%2F..%2Fadmin":        "all admin",
		"/admin/..;/assets/x":                 "all admin",
		"/admin/x/..%2F..%2Fassets/x":         "all admin",
		"/v1;a/chat;jsessionid=1":             "all chat",
		"/v1%2Fchat":                          "all chat",
		"/%2Fv1/chat":                         "all chat",
		"/projects/..%2Fadmin/files":          "all admin files",
		"/projects/group%2Fname/files":        "files",
		"/projects/1;2/files?next=/a;b%2F../": "files",
		"/assets/app.js;v=2":                  "exempt",
		"/assets/..;/.env":                    "blocked",
	} {
		d := r.check("path=" + path)
		got := ruleNames(d)
		if d.Reason != weir.WithinLimits {
			got = d.Reason.String()
		}
		equal(t, path, got, want)
	}
	equal(t, "override", r.check("path=/bulk/..;/x").Rules[0].Quota.Limit, 99)
}

func TestExplainNamesTheReadingOfAPath(t *testing.T) {
	x, err := newRig(t, ambiguous).Explain(t.Context(), request("path=/assets/..;/admin"))
	equal(t, "error", err, nil)
	for i, want := range map[int]string{0: "but not on every reading of the path", 3: `with the path read as "/admin"`} {
		if step := x.Steps[i]; step.Matched != (step.Kind == "rule") || !strings.Contains(step.Why, want) {
			t.Errorf("got %+v, want %s", step, want)
		}
	}
}

func TestAUnitIsCountedInAnyLetterCase(t *testing.T) {
	r := newRig(t, "rules: [{name: t, unit: Tokens, limit: 10/1m}, {name: r, limit: 10/1m}]")
	d := r.check("", weir.Cost{Unit: "tokens", Amount: 7}, weir.Cost{Unit: "REQUESTS", Amount: 3})
	equal(t, "tokens", d.Rules[0].Used, 7)
	equal(t, "requests", d.Rules[1].Used, 3)
}

func TestAListIsReadInItsAttributesLetterCase(t *testing.T) {
	r := newRig(t, `
attributes: {user: {lower: true}, exact: {}}
lists: {banned: [Ann, Example.COM, delete]}
block: [{name: b, when: user in banned || host in banned || method in banned || exact in banned}]`)
	for request, blocked := range map[string]bool{
		"user=Ann": true, "user=ann": true, "host=example.com": true, "method=DELETE": true, "exact=Ann": true, "exact=ann": false, "user=bob": false,
	} {
		equal(t, request, !r.check(request).Allowed, blocked)
	}
}
