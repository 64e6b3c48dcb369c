package policy_test

import (
	"fmt"

	"github.com/weir/weir/policy"
)

func ExampleParse() {
	_, err := policy.Parse("weir.yaml", []byte(`
attributes:
  user: {}
rules:
  - name: api
    when: pth.startsWith("/api/")
    by: [usr]
    limt: 100/1m
`))
	fmt.Println(err)
	// Output:
	// weir.yaml:6:11: rule "api": unknown name "pth"; did you mean path?
	// weir.yaml:7:10: rule "api": unknown attribute "usr"; did you mean "user"?
	// weir.yaml:8:5: unknown key "limt"; did you mean "limit"?
}

func ExampleLoad() {
	p, err := policy.Load("testdata/full.yaml")
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(p.Rules[0].Name, p.Rules[0].Limits, p.Rules[0].Position)
	// Output: everyone [500/1m] testdata/full.yaml:31:5
}

func ExampleCompile() {
	p, err := policy.Compile(policy.Spec{
		Attributes: map[string]policy.AttributeSpec{"user": {}},
		Rules: []policy.RuleSpec{
			{Name: "per_user", By: []string{"user"}, Limit: policy.Limits("10/s", "1,000 per hour")},
		},
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(p.Rules[0].Limits)
	// Output: [10/1s 1000/1h]
}

func ExampleCompare() {
	before, _ := policy.Parse("old.yaml", []byte("rules: [{name: login, by: ip, limit: 5/1m}]"))
	after, _ := policy.Parse("new.yaml", []byte("rules: [{name: sign_in, by: ip, limit: 5/1m}]"))
	for _, change := range policy.Compare(before, after) {
		fmt.Printf("%s: %s\n", change.Rule, change.Message)
	}
	// Output: sign_in: it looks like "login" under a new name, which restarts the tally; add "id: login" to keep it
}
