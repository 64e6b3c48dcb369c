// Package gitlab_test checks the example policy.
package gitlab_test

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// load enforces the example, edited by pairs of old and new text, at Unix time 1700000007.
func load(t *testing.T, edits ...string) *weir.Engine {
	t.Helper()
	text, err := os.ReadFile("weir.yaml")
	if err != nil {
		t.Fatal(err)
	}
	p, err := policy.Parse("weir.yaml", []byte(strings.NewReplacer(edits...).Replace(string(text))))
	if err != nil {
		t.Fatal(err)
	}
	return weir.New(p, weir.Options{Clock: time.Unix(1700000007, 0).UnixMicro})
}

// check judges a request written as "METHOD URI [ATTRIBUTE VALUE]...".
func check(t *testing.T, engine *weir.Engine, request string) *weir.Decision {
	t.Helper()
	words := strings.Fields(request)
	d, err := engine.Check(t.Context(), weir.Request{
		HTTP: &weir.HTTPRequest{Method: words[0], URI: words[1], Peer: "192.0.2.1"}, Attributes: weir.Attrs(words[2:]...),
	})
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func wantAdmitted(t *testing.T, engine *weir.Engine, request string, want, of int) {
	t.Helper()
	got := 0
	for range of {
		if check(t, engine, request).Allowed {
			got++
		}
	}
	if got != want {
		t.Errorf("%s: %d of %d admitted, want %d", request, got, of, want)
	}
}

func countedBy(d *weir.Decision) string {
	var names []string
	for _, o := range d.Rules {
		names = append(names, o.Rule.Name)
	}
	return strings.Join(names, " ")
}

const ann = " requester user:7"

func TestWhichThrottlesCount(t *testing.T) {
	engine := load(t, "protected_gets: []", "protected_gets: [/secret, /api/v4/secret]", "allowlist: []", `allowlist: ["user:1"]`)
	// The throttles of an anonymous caller, then of a signed-in one. A star stands for the prefix.
	seen := map[string]bool{}
	for request, want := range map[string][2]string{
		"GET /group/project":                                   {"*web", "*web"},
		"GET /apiary":                                          {"*web", "*web"},
		"GET /api/v4/projects":                                 {"*api", "*api"},
		"POST /oauth/token":                                    {"*api", "*api"},
		"GET /api/v4/todos csrf 1":                             {"*web", "*web"},
		"GET /-/health":                                        {"", ""},
		"POST /api/v4/internal/allowed":                        {"", "*api"},
		"POST /api/v4/container_registry_event/events":         {"", "*api"},
		"PUT /api/v4/jobs/1 runner 3":                          {"", ""},
		"GET /api/v4/projects runner 3":                        {"", "*api"},
		"PUT /api/v4/jobs/1":                                   {"*api", "*api"},
		"GET /api/v4/projects/7/packages/npm/x":                {"*packages_api", "*packages_api"},
		"GET /api/v4/groups/7/-/packages/maven/x":              {"*packages_api", "*packages_api"},
		"GET /api/v4/projects/g%2Fp/repository/files/a%2Fb.md": {"*files_api", "*files_api"},
		"GET /api/v4/projects/7/repository/files/a csrf 1":     {"*web *files_api", "*web *files_api"},
		"GET /api/v4/groups/7":                                 {"*deprecated_api", "*deprecated_api"},
		"GET /api/v4/groups/7?with_projects=true":              {"*deprecated_api", "*deprecated_api"},
		"GET /api/v4/groups/7?with_projects=False":             {"*api", "*api"},
		"GET /api/v4/groups/7/members":                         {"*api", "*api"},
		"GET /g/sub/p.git/info/refs?service=git-upload-pack":   {"*git_http", "*git_http"},
		"POST /g/p.git/info/lfs/objects/batch":                 {"*git_http", "*git_lfs"},
		"GET /-/collector/i?aid=1":                             {"product_analytics_collector", "product_analytics_collector"},
		"POST /api/v4/mcp":                                     {"*api", "*api *mcp"},
		"GET /users/sign_in":                                   {"*web", "*web"},
		"POST /UsersGuide/p.git/git-upload-pack":               {"*git_http", "*git_http"},
		"GET /acme/OAuth/-/issues":                             {"*web", "*web"},
		"POST /users/sign_in":                                  {"*web *protected_paths", "*web *protected_paths_web"},
		"POST /api/v4/session.json":                            {"*api *protected_paths", "*api *protected_paths_api"},
		"GET /secret":                                          {"*web *get_protected_paths", "*web *get_protected_paths_web"},
		"GET /api/v4/secret":                                   {"*api *get_protected_paths", "*api *get_protected_paths_api"},
	} {
		for i, prefix := range []string{"unauthenticated_", "authenticated_"} {
			request += strings.Repeat(ann, i)
			got := countedBy(check(t, engine, request))
			if want := strings.ReplaceAll(want[i], "*", prefix); got != want {
				t.Errorf("%s is counted by %q, want %q", request, got, want)
			}
			for name := range strings.FieldsSeq(got) {
				seen[name] = true
			}
		}
	}
	if rules := len(engine.Stats().Rules); len(seen) != rules {
		t.Errorf("the cases reach %d of %d rules", len(seen), rules)
	}
	for requester, want := range map[string]weir.Reason{"user:1": weir.Exempt, "deploy_token:1": weir.WithinLimits} {
		if got := check(t, engine, "GET / requester "+requester).Reason; got != want {
			t.Errorf("%s is %v, want %v", requester, got, want)
		}
	}
}

func TestASpecialisedThrottleTakesOverOnlyWhileItEnforces(t *testing.T) {
	const rule = "- name: authenticated_files_api"
	for _, c := range []struct {
		setting, counted string
		files, others    int
	}{
		{"mode: enforce", "authenticated_files_api", 500, 100},
		{"mode: shadow", "authenticated_api authenticated_files_api", 100, 0},
		{"mode: off", "authenticated_api", 100, 0},
		{`enforce_when: requester == "user:7"`, "authenticated_files_api", 500, 100},
		{`enforce_when: requester == "user:8"`, "authenticated_api authenticated_files_api", 100, 0},
	} {
		t.Run(c.setting, func(t *testing.T) {
			const file = "GET /api/v4/projects/7/repository/files/a" + ann
			engine := load(t, rule, rule+"\n    "+c.setting, "7200/1h", "100/1h")
			wantAdmitted(t, engine, file, c.files, 510)
			wantAdmitted(t, engine, "GET /api/v4/projects"+ann, c.others, 110)
			if got := countedBy(check(t, engine, file)); got != c.counted {
				t.Errorf("counted by %q, want %q", got, c.counted)
			}
		})
	}
}

func TestPagesAndTheirAPICallsShareATally(t *testing.T) {
	engine := load(t, "7200/1h", "100/1h")
	wantAdmitted(t, engine, "GET /dashboard"+ann, 60, 60)
	wantAdmitted(t, engine, "GET /api/v4/todos csrf 1"+ann, 40, 60)
}

func TestTheRefusalHasGitLabsHeaders(t *testing.T) {
	engine, header := load(t), http.Header{}
	wantAdmitted(t, engine, "GET /api/v4/projects"+ann, 7200, 7200)
	check(t, engine, "GET /api/v4/projects"+ann).SetHeaders(header)
	for name, want := range map[string]string{
		"RateLimit-Name": "authenticated_api", "RateLimit-Limit": "120", "RateLimit-Remaining": "0", "Retry-After": "2793",
		"RateLimit-Reset": "1700002800", "RateLimit-ResetTime": "Tue, 14 Nov 2023 23:00:00 GMT",
		"RateLimit-Observed": "7200", // GitLab counts the refusal too.
	} {
		if got := header.Get(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}
