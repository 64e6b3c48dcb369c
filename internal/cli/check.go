package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

type checkOptions struct {
	policy, envoyConfig, against, format string
	strict                               bool
}

func newCheck() *cobra.Command {
	var o checkOptions
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Find a policy's errors, and show what each rule admits",
		Long: `Report a policy's errors and warnings, and each rule's limit and worst case: the
most that one key can be admitted in any span of one period.`,
		Example: "  weir check weir.yaml\n  weir check new.yaml --against weir.yaml --strict",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				o.policy = args[0]
			}
			r, err := o.report(len(args) > 0 || cmd.Flags().Changed("policy"))
			if err != nil {
				return err
			}
			if err := writeReport(cmd.OutOrStdout(), o.format, r); err != nil || r.OK {
				return err
			}
			return errReported
		},
	}
	policyFlag(cmd, &o.policy)
	envoyConfigFlag(cmd, &o.envoyConfig)
	cmd.Flags().StringVar(&o.against, "against", "", "list what changes from the policy in `OLD`, and the tallies that restart")
	cmd.Flags().BoolVar(&o.strict, "strict", false, "fail on warnings too")
	formatFlag(cmd, &o.format)
	return cmd
}

type checkReport struct {
	OK        bool            `json:"ok"`
	Policy    string          `json:"policy"`
	Version   string          `json:"version,omitempty"`
	Errors    policy.Problems `json:"errors"`
	Warnings  policy.Problems `json:"warnings"`
	Rules     []ruleReport    `json:"rules"`
	Seats     *seatsReport    `json:"seats,omitempty"`
	Resources resourceReports `json:"resources,omitempty"`
	Against   string          `json:"against,omitempty"`
	Changes   []policy.Change `json:"changes,omitzero"`
}

type ruleReport struct {
	Name     string        `json:"name"`
	Mode     string        `json:"mode"`
	Actions  []string      `json:"actions,omitempty"`
	By       []string      `json:"by"`
	Unit     string        `json:"unit"`
	Distinct []string      `json:"distinct,omitempty"`
	Counting string        `json:"counting"`
	Limits   []limitReport `json:"limits"`
	Notes    []string      `json:"notes,omitempty"`
}

type limitReport struct {
	// Override counts from 1, and is 0 for the rule's own limits.
	Override  int    `json:"override,omitempty"`
	Limit     string `json:"limit"`
	Burst     int64  `json:"burst,omitempty"`
	Algorithm string `json:"algorithm,omitempty"`
	Align     string `json:"align,omitempty"`
	Period    string `json:"period,omitempty"`
	// Lease takes the place of Period in a limit on concurrency.
	Lease     string `json:"lease,omitempty"`
	WorstCase *int64 `json:"worst_case"`
}

func newCheckReport(path string) *checkReport {
	return &checkReport{Policy: path, Errors: policy.Problems{}, Warnings: policy.Problems{}, Rules: []ruleReport{}}
}

// report covers the policy, which beside an Envoy configuration has to be named, and that configuration.
func (o *checkOptions) report(named bool) (r *checkReport, err error) {
	switch {
	case o.envoyConfig == "":
		return o.check()
	case named:
		if r, err = o.check(); err != nil {
			return nil, err
		}
		r.Policy += " and " + o.envoyConfig
	case o.against != "":
		return nil, errors.New("--against compares policies; name one, or leave it out")
	default:
		r = newCheckReport(o.envoyConfig)
		r.OK = true
	}
	return r, r.addEnvoyConfig(o.envoyConfig, o.strict)
}

func (o *checkOptions) check() (*checkReport, error) {
	r := newCheckReport(o.policy)
	p, err := loadPolicy(o.policy)
	var problems policy.Problems
	if errors.As(err, &problems) {
		r.Errors = problems
		return r, nil
	} else if err != nil {
		return nil, err
	}
	r.OK, r.Version, r.Warnings = !o.strict || len(p.Warnings) == 0, p.Version, append(r.Warnings, p.Warnings...)
	for _, rule := range p.Rules {
		r.Rules = append(r.Rules, describeRule(p, rule))
	}
	r.Resources = describeResources(p.Resources)
	if r.Seats, err = describeSeats(p.Seats); err != nil {
		return nil, err
	}
	if o.against == "" {
		return r, nil
	}
	old, err := loadOld(o.against)
	if err != nil {
		return nil, err
	}
	r.Against, r.Changes = o.against, append([]policy.Change{}, policy.Compare(old, p)...)
	return r, nil
}

func describeRule(p *policy.Policy, rule *policy.Rule) ruleReport {
	names := func(slots []int) []string {
		names := []string{}
		for _, slot := range slots {
			names = append(names, p.Attributes[slot].Name)
		}
		return names
	}
	r := ruleReport{
		Name: rule.Name, Mode: rule.Mode.String(), Actions: rule.Actions, By: names(rule.By), Unit: p.Units[rule.Unit],
		Distinct: names(rule.Distinct), Counting: rule.Counting.String(), Notes: ruleNotes(rule),
	}
	r.Limits = describeLimits(0, rule.Limits)
	for i, override := range rule.Overrides {
		r.Limits = append(r.Limits, describeLimits(i+1, override.Limits)...)
	}
	return r
}

// describeLimits leaves out the periods that are not limited, unless none is.
func describeLimits(override int, limits []quota.Quota) []limitReport {
	var described []limitReport
	for _, q := range limits {
		if q.Limit == quota.Unlimited {
			continue
		}
		_, period, _ := strings.Cut(q.String(), "/")
		l := limitReport{Override: override, Limit: q.Describe(), Burst: q.Burst, Algorithm: q.Algorithm.String(), Period: period, WorstCase: new(q.WorstCase())}
		if q.Align != quota.FirstHit {
			l.Align = q.Align.String()
		}
		if q.Algorithm == quota.Leases {
			l.Period, l.Lease = "", period
		}
		described = append(described, l)
	}
	if described == nil {
		return []limitReport{{Override: override, Limit: "unlimited"}}
	}
	return described
}

func (r *checkReport) print(p *page) {
	for _, e := range r.Errors {
		p.line("%s", e)
	}
	for _, w := range r.Warnings {
		p.line("%s: warning: %s", w.Position, w.Message)
	}
	var rows, notes [][]string
	for _, rule := range r.Rules {
		rows = append(rows, rule.rows()...)
		name := rule.Name
		for _, note := range rule.Notes {
			notes, name = append(notes, []string{name, note}), ""
		}
	}
	p.table("RULE\tMODE\tBY\tLIMIT\tALGORITHM\tWORST CASE", rows)
	p.table("RULE\tALSO", notes)
	r.Seats.print(p)
	r.Resources.print(p)
	if r.Against != "" {
		r.printChanges(p)
	}

	p.gap()
	switch {
	case len(r.Errors) > 0:
		p.line("%s: %s", r.Policy, plural(len(r.Errors), "error"))
	case !r.OK:
		p.line("%s: %s, and --strict allows none", r.Policy, plural(len(r.Warnings), "warning"))
	default:
		p.line("%s: ok, %s, %s, version %s", r.Policy, plural(len(r.Rules), "rule"), plural(len(r.Warnings), "warning"), r.Version)
	}
}

func (r *ruleReport) rows() [][]string {
	var rows [][]string
	for i, l := range r.Limits {
		row := []string{"", "", ""}
		if i == 0 {
			row = []string{r.Name, r.Mode, cmp.Or(strings.Join(r.By, ","), "(everybody)")}
		} else if l.Override != r.Limits[i-1].Override {
			row[0] = fmt.Sprintf("  override %d", l.Override)
		}
		if l.WorstCase == nil {
			rows = append(rows, append(row, l.Limit, "-", "-"))
			continue
		}
		if l.Burst != 0 {
			l.Limit += fmt.Sprintf(", burst %d", l.Burst)
		}
		if l.Align != "" {
			l.Algorithm += ", " + l.Align
		}
		if l.Lease != "" {
			l.Algorithm += " of " + l.Lease
		}
		rows = append(rows, append(row, l.Limit, l.Algorithm, r.worstCase(l)))
	}
	return rows
}

func (r *ruleReport) worstCase(l limitReport) string {
	text := fmt.Sprintf("%d %s in any %s", *l.WorstCase, r.Unit, l.Period)
	if l.Lease != "" {
		text = l.Limit
	} else if len(r.Distinct) > 0 {
		text = fmt.Sprintf("%d values of %s in any %s", *l.WorstCase, strings.Join(r.Distinct, ","), l.Period)
	}
	if r.Counting == policy.PerNode.String() {
		text += ", on each node"
	}
	return text
}

func (r *checkReport) printChanges(p *page) {
	var rows [][]string
	var restarted []string
	for _, c := range r.Changes {
		rows = append(rows, []string{c.Rule, c.Message})
		if c.Restarts && !slices.Contains(restarted, c.Rule) {
			restarted = append(restarted, c.Rule)
		}
	}
	p.table("RULE\tCHANGE", rows)
	p.gap()
	p.line("Tallies that restart, against %s: %s", r.Against, cmp.Or(strings.Join(restarted, ", "), "none"))
}
