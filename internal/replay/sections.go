package replay

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/accesslog"
	"github.com/weir/weir/internal/compare"
	"github.com/weir/weir/internal/topk"
	"github.com/weir/weir/quota"
)

// Section is a part of a report in words and tables, which the terminal and the page both show.
type Section struct {
	Title  string
	Lines  []string
	Tables []Table
	// Alarm marks what the reader must not miss.
	Alarm bool

	plots []plot
}

// Table is rows under a heading.
type Table struct {
	Heading []string
	Rows    [][]string
}

// table adds a table if it has rows. The heading's columns are parted by "|".
func (s *Section) table(heading string, rows [][]string) {
	if len(rows) > 0 {
		s.Tables = append(s.Tables, Table{strings.Split(heading, "|"), rows})
	}
}

func (s *Section) line(format string, args ...any) {
	s.Lines = append(s.Lines, fmt.Sprintf(format, args...))
}

// Sections lays the report out for a reader.
func (r *Report) Sections() []Section {
	sections := []Section{r.overview()}
	if notes := r.Notes(); len(notes) > 0 {
		sections = append(sections, Section{Title: "Warnings", Lines: notes, Alarm: true})
	}
	if r.Comparison != nil {
		sections = append(sections, Comparison(r.Comparison))
	}
	for _, rule := range r.Rules {
		if rule.Matched > 0 {
			sections = append(sections, r.ruleSection(&rule))
		}
	}
	if r.Uncovered > 0 {
		s := Section{Title: "Uncovered traffic"}
		s.line("No enforcing rule judged %s of the requests.", part(r.Uncovered, r.Requests))
		s.table("Path|Requests", entries(r.UncoveredPaths, "(no path)", strconv.Quote))
		sections = append(sections, s)
	}
	return sections
}

// Notes are the warnings, and the lines that were skipped or late.
func (r *Report) Notes() []string {
	const shown = 5
	notes := append([]string{}, r.Warnings...)
	for _, f := range r.Files {
		list := func(t accesslog.Troubles, what string) {
			for _, line := range t.First[:min(len(t.First), shown)] {
				notes = append(notes, fmt.Sprintf("%s:%d: %s: %s", f.Name, line.Line, what, line.Why))
			}
			if t.Count > shown {
				notes = append(notes, fmt.Sprintf("%s: %s more %s", f.Name, count(t.Count-shown), what))
			}
		}
		list(f.Skipped, "skipped")
		list(f.Late, "judged late")
	}
	return notes
}

func (r *Report) overview() Section {
	s := Section{plots: []plot{r.timelinePlot(r.Timeline, "refused")}}
	s.line("Policy %s, on traffic from %s to %s UTC.", r.Version, r.From.Format(time.DateTime), r.To.Format(time.DateTime))
	s.table("Requests|Allowed|Refused|Exempt|Blocked|Uncovered", [][]string{{
		count(r.Requests), part(r.Allowed, r.Requests), part(r.Refused, r.Requests),
		part(r.Exempt, r.Requests), part(r.Blocked, r.Requests), part(r.Uncovered, r.Requests),
	}})
	var rules, files [][]string
	for _, rule := range r.Rules {
		rules = append(rules, []string{rule.Name, rule.Mode, part(rule.Matched, r.Requests), part(rule.Refused, rule.Matched), part(rule.WouldRefuse, rule.Matched)})
	}
	for _, f := range r.Exemptions {
		rules = append(rules, []string{f.Name, "exempt", part(f.Matched, r.Requests), "-", "-"})
	}
	for _, f := range r.Blocks {
		rules = append(rules, []string{f.Name, "block", part(f.Matched, r.Requests), part(f.Matched, f.Matched), "-"})
	}
	for _, f := range r.Files {
		files = append(files, []string{f.Name, cmp.Or(f.Format, "-"), count(f.Lines), count(f.Requests), count(f.Skipped.Count), count(f.Late.Count)})
	}
	s.table("Rule|Mode|Matched|Refused|Would refuse", rules)
	s.table("Log|Format|Lines|Requests|Skipped|Late", files)
	return s
}

func (r *Report) ruleSection(rule *Rule) Section {
	over := "refused"
	if rule.WouldRefuse > 0 || rule.Mode == "shadow" {
		over = "over the limit"
	}
	s := Section{Title: "Rule " + rule.Name, plots: []plot{r.timelinePlot(rule.Timeline, over)}}
	note := func(what string, n uint64) {
		if n > 0 {
			s.line("%s: %s.", what, count(n))
		}
	}
	note("Counted by address for want of a key", rule.ByIP)
	note("Skipped for want of a key", rule.Skipped)
	note("Past the warning level", rule.Warned)
	note("Delayed by the soft limit", rule.Delayed)
	note("Bans", rule.Bans)
	var rows [][]string
	for _, p := range rule.Peaks {
		limit := p.Limit
		if p.Algorithm == quota.TokenBucket.String() {
			limit += ", burst " + count(p.Capacity)
			s.line("The peaks of %s are the bursts that keys needed at that rate.", p.Limit)
		}
		highest := count(p.Highest)
		if p.Keys.Low != p.Keys.High {
			highest += " or more"
			s.line("The figures of %s are from a sample of %s keys, with 95%% confidence intervals in brackets.", p.Limit, count(p.Sampled))
		}
		rows = append(rows, []string{limit, p.Keys.String(), p.KeysOver.String(), p.Median.String(), p.Spare99.String(), p.Spare999.String(), highest})
		s.plots = append(s.plots, peaksPlot(&p, limit, rule.Unit))
	}
	s.table("Limit|Keys|Keys over|Median peak|Spares 99%|Spares 99.9%|Highest peak", rows)
	rows = nil
	for _, p := range rule.Peaks {
		rows = append(rows, p.spread())
	}
	s.table("Keys by peak|Up to 10%|To 50%|To 100%|To 200%|Above", rows)
	s.table("Key hurt most|Times "+over, entries(rule.Hurt, "(everybody)", func(key string) string { return key }))
	return s
}

// spread is the histogram in a few columns, by share of the capacity.
func (p *Peaks) spread() []string {
	edges := []int64{p.Capacity / 10, p.Capacity / 2, p.Capacity, 2 * p.Capacity}
	var keys [5]uint64
	for _, bin := range p.Histogram {
		i := 0
		for i < len(edges) && bin.From > edges[i] {
			i++
		}
		keys[i] += uint64(bin.Keys)
	}
	row := []string{"of " + p.Limit}
	for _, n := range keys {
		row = append(row, percent(n, uint64(p.Sampled)))
	}
	return row
}

// Comparison lays out what a change of policy does.
func Comparison(c *compare.Summary) Section {
	s := Section{Title: "Against the old policy " + c.Old.Version, Alarm: !c.Pass}
	var rows [][]string
	verdicts := map[compare.Verdict]int{}
	for _, r := range c.Rules {
		verdicts[r.Verdict]++
		was, is := r.Refusals()
		ratio, refused := "-", change(was, is)
		if r.Ratio != nil {
			ratio = fmt.Sprintf("%.3f", *r.Ratio)
		}
		if r.Shadow {
			refused += " in shadow"
		}
		verdict := map[compare.Verdict]string{compare.Pass: "pass", compare.Fail: "FAIL", compare.TooFew: "too few to tell"}[r.Verdict]
		rows = append(rows, []string{r.Name, change(r.Old.Matched, r.New.Matched), refused, ratio, verdict})
		if r.Note != "" {
			s.line("%s: %s.", r.Name, r.Note)
		}
	}
	s.line("Gate of %g to %g times the old refusals: %d failed, %d passed, %d too few to tell.",
		c.Gate.Low, c.Gate.High, verdicts[compare.Fail], verdicts[compare.Pass], verdicts[compare.TooFew])
	s.table("Rule|Matched|Refused|Ratio|Gate", rows)
	s.table("Refused|Exempt|Uncovered|Newly refused|Newly admitted", [][]string{{
		change(c.Old.Refused, c.New.Refused), change(c.Old.Exempt, c.New.Exempt), change(c.Old.Uncovered, c.New.Uncovered),
		count(c.NewlyRefused.Requests), count(c.NewlyAdmitted.Requests),
	}})
	s.table("Newly refused|By rule|Requests", flips(c.NewlyRefused))
	s.table("Newly admitted|Old rule|Requests", flips(c.NewlyAdmitted))
	return s
}

func flips(f compare.Flips) (rows [][]string) {
	for _, k := range f.Keys {
		rows = append(rows, []string{cmp.Or(k.Key.Key, "(everybody)"), k.Rule, between(k.Requests, k.Error)})
	}
	return rows
}

func entries(list []topk.Entry[string], empty string, show func(string) string) (rows [][]string) {
	for _, e := range list {
		key := empty
		if e.Key != "" {
			key = show(e.Key)
		}
		rows = append(rows, []string{key, between(e.Count, e.Error)})
	}
	return rows
}

// String writes the figure, and its interval if it has one.
func (e Estimate) String() string {
	if e.Low == e.High {
		return count(e.Value)
	}
	return fmt.Sprintf("%s (%s to %s)", count(e.Value), count(e.Low), count(e.High))
}

func count[N int | int64 | uint64](n N) string { return humanize.Comma(int64(n)) }

func change(old, current uint64) string { return count(old) + " -> " + count(current) }

func between(least, more uint64) string {
	if more == 0 {
		return count(least)
	}
	return count(least) + " to " + count(least+more)
}

func part(n, of uint64) string {
	if n == 0 {
		return "0"
	}
	return count(n) + " (" + percent(n, of) + ")"
}

// percent never rounds some to none, or most to all.
func percent(n, of uint64) string {
	switch share := 100 * float64(n) / float64(max(of, 1)); {
	case n == 0 || n == of:
		return fmt.Sprintf("%.0f%%", share)
	case share < 0.05:
		return "<0.1%"
	case share >= 99.95:
		return ">99.9%"
	default:
		return fmt.Sprintf("%.1f%%", share)
	}
}
