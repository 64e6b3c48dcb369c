package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/policytest"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

type testOptions struct{ policy, format string }

func newTest() *cobra.Command {
	var o testOptions
	cmd := &cobra.Command{
		Use:   "test FILE...",
		Short: "Run table tests of a policy",
		Long: `Check that these requests, at these times, get these verdicts. Each test has fresh
tallies and a virtual clock. --policy wins over the policy that a file names.`,
		Example: "  weir test weir_test.yaml\n  weir test --policy new.yaml tests/*.yaml",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name a file of tests, as in: weir test weir_test.yaml")
			}
			return nil
		},
		RunE: o.run,
	}
	policyFlag(cmd, &o.policy)
	formatFlag(cmd, &o.format)
	return cmd
}

type testReport struct {
	OK    bool                `json:"ok"`
	Tests []policytest.Result `json:"tests"`
	// Untested are the rules and entries that no request met.
	Untested []string `json:"untested"`
}

func (o *testOptions) run(cmd *cobra.Command, paths []string) error {
	r := &testReport{Untested: []string{}}
	var names []string
	for _, path := range paths {
		file, err := policytest.Load(path)
		if err != nil {
			return unusable(err)
		}
		policyPath := o.policy
		if file.Policy != "" && !cmd.Flags().Changed("policy") {
			policyPath = file.Policy
		}
		p, err := loadPolicy(policyPath)
		if err != nil {
			return err
		}
		results, err := file.Run(cmd.Context(), p)
		if err != nil {
			return unusable(err)
		}
		r.Tests, names = append(r.Tests, results...), append(names, testable(p)...)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if !slices.ContainsFunc(r.Tests, func(t policytest.Result) bool { return t.Met[name] }) {
			r.Untested = append(r.Untested, name)
		}
	}
	r.OK = !slices.ContainsFunc(r.Tests, func(t policytest.Result) bool { return len(t.Failures) > 0 })
	if err := writeReport(cmd.OutOrStdout(), o.format, r); err != nil || r.OK {
		return err
	}
	return errReported
}

// unusable makes a test file's problems those of unreadable input, and not of a failed check.
func unusable(err error) error {
	var problems policy.Problems
	if !errors.As(err, &problems) {
		return err
	}
	lines := []string{"cannot run the tests:"}
	for _, p := range problems {
		lines = append(lines, oneLine(p.String()))
	}
	return errors.New(strings.Join(lines, "\n"))
}

// testable names the rules and entries that can show in a decision.
func testable(p *policy.Policy) (names []string) {
	for _, f := range slices.Concat(p.Exempt.List, p.Block.List) {
		names = append(names, f.Name)
	}
	for _, rule := range p.Rules {
		if rule.Mode != policy.Off && slices.ContainsFunc(rule.Limits, func(q quota.Quota) bool { return q.Limit != quota.Unlimited }) {
			names = append(names, rule.Name)
		}
	}
	return names
}

func (r *testReport) print(p *page) {
	failed := 0
	for _, t := range r.Tests {
		p.line("%s  %s", choose(len(t.Failures) == 0, "ok  ", "FAIL"), t.Name)
		for _, f := range t.Failures {
			p.line("      %s", f)
		}
		failed += min(len(t.Failures), 1)
	}
	p.gap()
	if len(r.Untested) > 0 {
		p.line("No request met: %s", strings.Join(r.Untested, ", "))
	}
	p.line("%s, %s", plural(len(r.Tests), "test"), choose(failed == 0, "all passed", fmt.Sprintf("%d failed", failed)))
}
