package cli

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/accesslog"
	"github.com/weir/weir/internal/compare"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

const maxTop = 100_000

type replayOptions struct {
	replay.Options
	policy, against, format string
	decisions               bool
	gate                    gateOptions
}

func newReplay() *cobra.Command {
	var o replayOptions
	cmd := &cobra.Command{
		Use:   "replay [LOG...]",
		Short: "Show whom a policy would have refused, from access logs",
		Long: `Run the engine over access logs on a virtual clock, and report whom each rule
would have refused and what limit would have spared them. Logs may be gzipped,
and are merged by time. With no LOG, or -, standard input is read.`,
		Example: `  weir replay /var/log/nginx/access.log*
  weir replay --format html access.log > report.html
  weir replay --policy new.yaml --against weir.yaml access.log
  weir replay --field time=@timestamp --field user=auth.subject app.jsonl`,
		RunE: o.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	policyFlag(cmd, &o.policy)
	choiceFlag(cmd, &o.format, "format", "output format", "text", "json", "html")
	flags.BoolVar(&o.decisions, "decisions", false, "print each request's decision as a line of JSON, in input order, instead of a report")
	flags.IntVar(&o.Top, "top", 10, "list up to `N` keys or paths")
	choiceFlag(cmd, &o.Log.Format, "input", "format of the logs", accesslog.Formats()...)
	flags.StringVar(&o.Log.Nginx, "nginx-format", "", "read logs that nginx wrote with this `LOG_FORMAT`")
	flags.StringArrayVar(&o.Log.Fields, "field", nil, "read a part of a request from a field of the log, as `NAME=FIELD`; repeat for several")
	parsedFlag(cmd, &o.Log.Reorder, durationFrom(0), "reorder", "TIME", quota.FormatPeriod(accesslog.DefaultReorder), "how far out of order a line may be")
	maxMemoryFlag(cmd, &o.MaxMemory, "cap on each policy's tallies")
	flags.StringVar(&o.against, "against", "", "compare with the policy in `OLD`, and fail if a rule's refusals leave the gate")
	o.gate.addFlags(cmd)
	return cmd
}

// gateOptions are the flags that say how two policies are compared.
type gateOptions struct {
	bounds   [2]float64
	least    uint64
	mappings []string
}

func (o *gateOptions) addFlags(cmd *cobra.Command) {
	gate := compare.DefaultGate
	parsedFlag(cmd, &o.bounds, parseGate, "gate", "LOW,HIGH", fmt.Sprintf("%g,%g", gate.Low, gate.High), "bounds on a rule's new refusals, as a ratio of its old ones")
	cmd.Flags().Uint64Var(&o.least, "min-refusals", gate.MinRefusals, "a rule with fewer than `N` refusals under both policies has too few to tell")
	cmd.Flags().StringArrayVar(&o.mappings, "map", nil, "compare some rules as one, as `OLD,...=NEW,...`; repeat for several")
}

func (o *gateOptions) options() (compare.Options, error) {
	options := compare.Options{Gate: compare.Gate{Low: o.bounds[0], High: o.bounds[1], MinRefusals: max(o.least, 1)}}
	for _, text := range o.mappings {
		m, err := compare.ParseMapping(text)
		if err != nil {
			return options, fmt.Errorf("--map %q: %w", text, err)
		}
		options.Mappings = append(options.Mappings, m)
	}
	return options, nil
}

func parseGate(text string) (bounds [2]float64, err error) {
	low, high, _ := strings.Cut(text, ",")
	var errs [2]error
	bounds[0], errs[0] = strconv.ParseFloat(strings.TrimSpace(low), 64)
	bounds[1], errs[1] = strconv.ParseFloat(strings.TrimSpace(high), 64)
	if sound := 0 <= bounds[0] && bounds[0] <= bounds[1] && bounds[1] <= 1e18; !sound || errors.Join(errs[:]...) != nil {
		return bounds, errors.New("write two ratios, the lower first, such as 0.9,1.2")
	}
	return bounds, nil
}

func (o *replayOptions) run(cmd *cobra.Command, names []string) error {
	if err := o.prepare(cmd); err != nil {
		return err
	}
	inputs, done, err := o.open(names)
	if err != nil {
		return err
	}
	report, err := replay.Run(cmd.Context(), inputs, o.Options)
	if done(); err != nil {
		return err
	}
	switch {
	case o.decisions:
		for _, note := range report.Notes() {
			cmd.PrintErrln("weir:", oneLine(note))
		}
	case o.format == "html":
		err = report.WriteHTML(cmd.OutOrStdout())
	default:
		err = writeReport(cmd.OutOrStdout(), o.format, replayReport{report})
	}
	if err != nil || report.Comparison == nil || report.Comparison.Pass {
		return err
	}
	var failed []string
	for _, r := range report.Comparison.Rules {
		if r.Verdict == compare.Fail {
			failed = append(failed, r.Name)
		}
	}
	return failure{errors.New("refusals are outside the gate for " + strings.Join(failed, ", "))}
}

func (o *replayOptions) prepare(cmd *cobra.Command) (err error) {
	flags := cmd.Flags()
	switch {
	case o.Top < 0 || o.Top > maxTop:
		return fmt.Errorf("--top takes 0 to %d", maxTop)
	case o.decisions && o.format == "html":
		return errors.New("--decisions prints JSON instead of a report; leave it or --format out")
	case o.Log.Nginx != "" && o.Log.Format != accesslog.Auto:
		return errors.New("--nginx-format and --input both say what the logs are; leave one out")
	case o.against == "" && (flags.Changed("gate") || flags.Changed("map") || flags.Changed("min-refusals")):
		return errors.New("--gate, --map and --min-refusals compare two policies; name the old one with --against")
	}
	if o.Compare, err = o.gate.options(); err != nil {
		return err
	}
	if o.Policy, err = loadPolicy(o.policy); err != nil {
		return err
	}
	if o.decisions {
		o.Decisions = os.Stdout // A decision is printable already.
	}
	if o.against != "" {
		o.Against, err = loadOld(o.against)
	}
	return err
}

// loadOld does not wrap the policy's problems: they make it unusable input, not a failed check.
func loadOld(path string) (*policy.Policy, error) {
	old, err := policy.Load(path)
	if err != nil {
		return nil, errors.New("cannot compare --against " + oneLine(path) + ":\n" + err.Error())
	}
	return old, nil
}

type replayReport struct{ *replay.Report }

func (r replayReport) print(p *page) {
	for _, s := range r.Sections() {
		p.section(s)
	}
}

func (p *page) section(s replay.Section) {
	if s.Title != "" {
		p.gap()
		p.line("== %s", s.Title)
	}
	for _, line := range s.Lines {
		p.line("%s", line)
	}
	for _, t := range s.Tables {
		p.table(strings.ToUpper(strings.Join(t.Heading, "\t")), t.Rows)
	}
}
