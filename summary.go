package weir

import (
	"iter"
	"log/slog"
	"strings"
	"time"

	"github.com/weir/weir/policy"
)

// Summary is the verdict and each rule's own on one line, as in "over_limit
// login: everyone=allowed login=refused trial=would_refuse". It names no key.
func (d *Decision) Summary() string {
	var text strings.Builder
	text.WriteString(d.Reason.String())
	if d.Rule != "" {
		text.WriteString(" " + d.Rule)
	}
	if len(d.Rules)+len(d.Skipped) > 0 {
		text.WriteByte(':')
	}
	for o := range d.byRule() {
		text.WriteString(" " + o.Rule.Name + "=" + o.result())
	}
	for _, r := range d.Skipped {
		text.WriteString(" " + r.Name + "=skipped")
	}
	return text.String()
}

// LogValue gives log/slog the verdict, and each rule's result, key, use and limit,
// with secret values masked. The value stays true after d is used again.
func (d *Decision) LogValue() slog.Value {
	if d == nil {
		return slog.GroupValue()
	}
	fields := []slog.Attr{slog.Bool("allowed", d.Allowed), slog.String("reason", d.Reason.String())}
	if d.Rule != "" {
		fields = append(fields, slog.String("rule", d.Rule))
	}
	if d.RetryAfter > 0 {
		fields = append(fields, slog.Int64("retry_after_ms", roundUp(d.RetryAfter, time.Millisecond)))
	}
	if d.Degraded {
		fields = append(fields, slog.Bool("degraded", true))
	}
	var rules []slog.Attr
	for o := range d.byRule() {
		rules = append(rules, slog.Group(o.Rule.Name,
			"result", o.result(), "mode", o.Mode.String(), "key", o.Key(), "used", o.Used, "limit", o.Quota.Describe()))
	}
	for _, r := range d.Skipped {
		rules = append(rules, slog.Group(r.Name, "result", "skipped"))
	}
	return slog.GroupValue(append(fields, slog.GroupAttrs("rules", rules...))...)
}

// byRule yields the tightest outcome of each rule.
func (d *Decision) byRule() iter.Seq[*Outcome] {
	return func(yield func(*Outcome) bool) {
		for i := 0; i < len(d.Rules); {
			tightest := &d.Rules[i]
			for ; i < len(d.Rules) && d.Rules[i].Rule.Name == tightest.Rule.Name; i++ {
				if d.Rules[i].Tighter(tightest) {
					tightest = &d.Rules[i]
				}
			}
			if !yield(tightest) {
				return
			}
		}
	}
}

// result is named as in the metrics.
func (o *Outcome) result() string {
	switch {
	case !o.Over:
		return "allowed"
	case o.Mode == policy.Enforce:
		return "refused"
	}
	return "would_refuse"
}
