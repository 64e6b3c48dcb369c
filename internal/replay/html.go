package replay

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"time"

	"github.com/weir/weir/quota"
)

//go:embed report.html
var pageText string

// plot is a bar chart. Its sizes are percentages, so that it fits any screen.
type plot struct {
	Title string
	// Within and Over name the two colours.
	Within, Over string
	Top          string
	Ticks        []string
	// Spread says that Ticks mark the ends of the axis, and not each bar.
	Spread bool
	Bars   []bar
}

type bar struct {
	// Height is the whole bar's, and Over that of its coloured foot.
	X, Width, Height, Over float64
	Label, Tip             string
}

// WriteHTML writes the report as one page that loads nothing and runs no script.
func (r *Report) WriteHTML(w io.Writer) error {
	page := template.Must(template.New("report").Funcs(template.FuncMap{
		"plots": func(s Section) []plot { return s.plots },
		"share": func(x float64) string { return fmt.Sprintf("%.2f%%", x) },
		"above": func(height float64) float64 { return 100 - height },
	}).Parse(pageText))
	return page.Execute(w, r.Sections())
}

// height keeps a bar that is not zero in sight.
func height(share float64) float64 {
	if share <= 0 {
		return 0
	}
	return max(100*share, 1)
}

func (r *Report) timelinePlot(points []Point, over string) plot {
	step, steps, top := time.Duration(r.StepSeconds)*time.Second, len(r.Timeline), uint64(1)
	at := func(i int) string {
		return time.Unix(r.TimelineStart.Unix()+int64(i)*r.StepSeconds, 0).UTC().Format(time.DateTime)
	}
	for _, p := range points {
		top = max(top, p.Requests)
	}
	chart := plot{
		Title: "Requests per " + quota.FormatPeriod(step), Within: "not " + over, Over: over,
		Top: count(top), Ticks: []string{at(0), at(steps) + " UTC"}, Spread: true,
	}
	width := 100 / float64(steps)
	for i, p := range points {
		if p.Requests > 0 {
			chart.Bars = append(chart.Bars, bar{
				X: float64(i) * width, Width: width, Height: height(float64(p.Requests) / float64(top)), Over: height(float64(p.Over) / float64(top)),
				Tip: fmt.Sprintf("%s: %s requests, %s %s", at(i), count(p.Requests), count(p.Over), over),
			})
		}
	}
	return chart
}

// peaksPlot has a log scale, since the few keys near the limit are the ones that matter.
func peaksPlot(p *Peaks, limit, unit string) plot {
	chart := plot{Title: fmt.Sprintf("Keys by their peak in %s, against %s (log scale)", unit, limit), Within: "within the limit", Over: "above it"}
	top := 1
	for _, bin := range p.Histogram {
		top = max(top, bin.Keys)
	}
	width := 100 / float64(len(p.Histogram))
	for i, bin := range p.Histogram {
		b := bar{
			X: (float64(i) + 0.08) * width, Width: 0.84 * width, Height: height(0.88 * math.Log1p(float64(bin.Keys)) / math.Log1p(float64(top))),
			Tip: fmt.Sprintf("%s keys peaked at %s to %s", count(bin.Keys), count(bin.From), count(bin.To)),
		}
		if bin.Keys > 0 {
			b.Label = short(int64(bin.Keys))
		}
		if bin.From > p.Capacity {
			b.Over = b.Height
		}
		chart.Bars, chart.Ticks = append(chart.Bars, b), append(chart.Ticks, "≤"+short(bin.To))
	}
	return chart
}

// short writes a number in few characters.
func short(n int64) string {
	x, suffix := float64(n), ""
	for _, next := range []string{"k", "M", "B", "T", "P"} {
		if x >= 999.5 {
			x, suffix = x/1000, next
		}
	}
	return fmt.Sprintf("%.3g%s", x, suffix)
}
