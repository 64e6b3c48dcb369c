package weir_test

import (
	"fmt"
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
	for i, want := range map[int]string{0: "but not on every reading of the request", 3: `with the path read as "/admin"`} {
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

func TestAConstantIsReadAsItsAttributeIsSpelled(t *testing.T) {
	for when, want := range map[string]string{
		`host.endsWith(".Example.COM")`: "r=9", `host in ["A.example.com."]`: "r=9", `host.glob("*.EXAMPLE.com")`: "r=9", `method == "post"`: "r=9",
		`agent.contains("Googlebot")`: "r=9", `agent.matches("^Google")`: "r=9", `agent == " Googlebot"`: "r=9", `agent.startsWith(" Google")`: "",
		`path.startsWith("/caf%C3%A9%20b")`: "r=9", `path.contains("%2f")`: "r=9", `path.contains("%2e%2e")`: "", `path.glob("/%2A")`: "", `blank == " "`: "",
	} {
		r := newRig(t, "attributes: {agent: {lower: true, trim: true}, blank: {trim: true}}\nrules: [{name: r, when: '"+when+"', limit: 9/1m}]")
		equal(t, when, r.judged("host=a.example.com method=POST agent=Googlebot path=/caf%c3%a9%20b%2Fc..d"), want)
	}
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

func (r *rig) judged(text string, options ...func(*weir.Request)) string {
	req := request(text)
	for _, option := range options {
		option(&req)
	}
	d := r.do(req)
	if d.Reason == weir.Exempt || d.Reason == weir.Blocked {
		return d.Reason.String()
	}
	var met []string
	for _, o := range d.Rules {
		met = append(met, fmt.Sprint(o.Rule.Name, "=", o.Quota.Limit))
	}
	return strings.Join(met, " ")
}

func TestLetterCaseEvadesNoTestOfThePath(t *testing.T) {
	for _, literal := range []string{"/api/reset", "/API/reSet"} {
		for _, when := range []string{
			`path == "%s"`, `!(path != "%s")`, `path in ["%s"]`, `path in named || path == "%s/x"`, `path.startsWith("%s/")`, `path.startsWithAny(["%s"])`,
			`path.endsWith("%s")`, `path.contains("%s")`, `path.glob("/**%s")`, `path.glob("%s{,[.]*}")`, `path.matches("^%s$")`, `(path == "%s" ? 1 : 0) == 1`,
		} {
			// The index and the diagram take different ways.
			for _, others := range []int{0, 9} {
				when := fmt.Sprintf(when, literal)
				text := fmt.Sprintf("lists: {named: [%s]}\nrules:\n- {name: r, when: '%s', limit: 9/1m}", literal, when)
				for i := range others {
					text += fmt.Sprintf("\n- {name: o%[1]d, when: path == '/o%[1]d', limit: 9/1m}", i)
				}
				safe, exact := newRig(t, text), newRig(t, "case_sensitive_paths: true\n"+text)
				for _, path := range []string{"/api/reset", "/API/reSet", "/Api/RESET/", "/%41pi/reset;x", "/API/other"} {
					equal(t, when+" on "+path, safe.judged("path="+path) != "", path != "/API/other")
					equal(t, when+" on exactly "+path, exact.judged("path="+path) != "", path == literal)
				}
			}
		}
	}
}

func TestLetterCaseEarnsNoFavourAndCostsNone(t *testing.T) {
	r := newRig(t, `
attributes: {user: {}}
exempt:
  - {name: health, when: 'path in ["/health", "/Status"] || path.matches("^/assets/[A-Z]+$")'}
  - {name: own, when: 'path == "/home/" + user'}
block:
  - {name: probes, when: path.startsWith("/wp-admin") || path == "/v1/gone"}
  - {name: shouting, when: 'path.matches("^/tags/[A-Z]") || path.glob("/topics/[A-Z]*") || string(path) == "/LOUD"'}
rules:
  - {name: all, limit: 99/1m, overrides: [{when: path.startsWith("/bulk/"), limit: 999}, {when: path == "/slow", limit: 9}]}
  - {name: files, when: path == "/files", limit: 50/1m, replaces: [all]}`)
	for path, want := range map[string]string{
		"/health": "exempt", "/HEALTH": "all=99", "/Status": "exempt", "/status": "all=99", "/assets/AB": "exempt", "/home/Ann": "exempt", "/home/ann": "all=99",
		"/WP-Admin": "blocked", "/WP-ADMIN/%ff": "blocked", "/V1%2FGone": "blocked",
		"/tags/Go": "blocked", "/tags/go": "all=99", "/TAGS/go": "all=99", "/TOPICS/go": "all=99", "/LOUD": "blocked", "/loud": "all=99",
		"/bulk/ABC": "all=999", "/BULK/abc": "all=99", "/SLOW": "all=9", "/files": "files=50", "/FILES": "all=99 files=50",
	} {
		equal(t, path, r.judged("user=Ann path="+path), want)
	}
	x, _ := r.Explain(t.Context(), request("path=/FILES"))
	equal(t, "explained", strings.HasPrefix(x.Steps[5].Why, "with the path in any letter case"), true)

	req, d := request("path=/bulk/ABC"), new(weir.Decision)
	r = newRig(t, `rules: [{name: r, when: path.startsWith("/bulk/"), by: [path], limit: 1B/1m}]`)
	equal(t, "allocations", testing.AllocsPerRun(10, func() { _ = r.Decide(t.Context(), &req, d) }), 0)
}

func TestLetterCaseEarnsNoFreshTally(t *testing.T) {
	text := fmt.Sprintf(`
tables: {paths: {file: %s, key: path}}
rules: [{name: r, by: [path], limit: 2/1m, limit_from: {table: paths, column: n}}]`, tempFile(t, "path,n\n/Slow,1\n/fast,9\n"))
	r := newRig(t, text)
	r.admits(2, 2, "path=/é/a")
	r.admits(0, 1, "path=/É/A")
	for path, want := range map[string]string{"/Slow": "r=1", "/sloW": "r=1", "/fast": "r=9", "/FAST": "r=2"} {
		equal(t, path, r.judged("path="+path), want)
	}
	r = newRig(t, "case_sensitive_paths: true"+text)
	r.admits(2, 2, "path=/a")
	r.admits(2, 3, "path=/A")
}

func TestOneValueOfARepeatedAttributeLendsNoFavour(t *testing.T) {
	r := newRig(t, `
attributes: {project: {}}
exempt: [{name: e, when: project.startsWith("free")}]
block: [{name: b, when: project == "bad"}]
rules:
  - {name: all, limit: 99/1m, overrides: [{when: project.startsWith("big"), limit: 999}, {when: project == "small", limit: 9}]}
  - {name: own, when: project == "own", limit: 50/1m, replaces: [all]}`)
	for pair, want := range map[[2]string]string{
		{"free", "a"}: "all=99", {"free", "free2"}: "exempt", {"free", "bad"}: "blocked", {"a", "bad"}: "blocked",
		{"big", "a"}: "all=99", {"big", "big2"}: "all=999", {"big", "small"}: "all=9", {"own", "a"}: "all=99 own=50", {"own", "free"}: "own=50",
	} {
		equal(t, fmt.Sprint(pair), r.judged("project="+pair[0], also("project="+pair[1])), want)
		equal(t, fmt.Sprint(pair, " reversed"), r.judged("project="+pair[1], also("project="+pair[0])), want)
	}
}

func TestAccentsAreReadHoweverAFileComposesThem(t *testing.T) {
	forms := []string{"jos\u00e9", "jose\u0301"}
	for _, saved := range forms {
		r := newRig(t, fmt.Sprintf(`
attributes: {user: {}, member: {one_of: names}}
lists: {names: {file: %s}}
tables: {plans: {file: %s, key: user}}
rules:
  - {name: listed, when: user in names, limit: 9/1m}
  - {name: written, when: 'user == "%[3]s" && !(user != "%[3]s") && user.matches("^%[3]s$") && user.glob("[j]*%[4]s") && user.endsWith("%[3]s")', limit: 9/1m}
  - {name: table, by: [member], if_missing: skip, limit: 9/1m, limit_from: {table: plans, column: n}}`,
			tempFile(t, saved), tempFile(t, "user,n\n"+saved+",2"), saved, saved[1:]))
		for _, sent := range forms {
			equal(t, fmt.Sprintf("%+q in a file of %+q", sent, saved), r.judged("user="+sent+" member="+sent), "listed=9 written=9 table=2")
		}
		r.admits(0, 1, "user="+saved+" member="+saved)
		equal(t, "no accent", r.judged("user=jose member=jose"), "")
	}
}

func TestLetterCaseEvadesNoBan(t *testing.T) {
	r := newRig(t, `rules: [{name: all, limit: 9/1m}, {name: r, when: path == "/login", by: [ip], limit: 1/1m, ban: 1h, replaces: [all]}]`)
	r.admits(1, 2, "ip=192.0.2.1 path=/LOGIN")
	equal(t, "reason", r.check("ip=192.0.2.1 path=/Login").Reason, weir.Banned)
}
