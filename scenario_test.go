package weir_test

import (
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// Web pages and the API calls that they make are one kind of traffic. Written as
// two rules, they get two allowances.
func TestOneRuleWithOrKeepsOneTally(t *testing.T) {
	const head = `
attributes: {user: {}, csrf: {}}
facts:
  api: path.startsWith("/api/")
rules:
  - {name: protected, when: path == "/users/password", by: [user], limit: 10/1m}
`
	whole := newRig(t, head+`  - {name: web, when: '!api || csrf != ""', by: [user], limit: 100/1m}`)
	whole.admits(60, 60, "user=ann path=/dashboard")
	whole.admits(40, 60, "user=ann path=/api/v4/todos csrf=1")

	whole.admits(10, 20, "user=bob path=/users/password")
	whole.admits(90, 100, "user=bob path=/dashboard")

	split := newRig(t, head+`  - {name: pages, when: '!api', by: [user], limit: 100/1m}
  - {name: frontend, when: 'api && csrf != ""', by: [user], limit: 100/1m}`)
	split.admits(60, 60, "user=ann path=/dashboard")
	split.admits(60, 60, "user=ann path=/api/v4/todos csrf=1")
}

func TestStagedLimit(t *testing.T) {
	r := newRig(t, `
attributes: {user: {}}
lists: {pilot: [ann]}
rules:
  - name: delete_merged_branches
    action: delete_merged_branches
    by: [user]
    limit: 60/1m
    mode: shadow
    enforce_when: user in pilot`)
	routes := []string{"/api/v4/projects/1/repository/merged_branches", "/group/project/-/merged_branches"}
	for n := 1; n <= 70; n++ {
		call := "action=delete_merged_branches path=" + routes[n%2]
		logged, enforced := r.check(call+" user=bob"), r.check(call+" user=ann")
		equal(t, "in shadow", logged.Allowed && logged.Rules[0].Mode == policy.Shadow, true)
		equal(t, "marked", logged.Rules[0].Over, n > 60)
		equal(t, "refused", enforced.Status() == 429 && enforced.Rule == "delete_merged_branches", n > 60)
	}
	equal(t, "counts", r.ruleStats("delete_merged_branches"),
		weir.RuleStats{Name: "delete_merged_branches", Mode: policy.Shadow, Allowed: 120, Refused: 10, WouldRefuse: 10})
}
