package cli

import (
	"fmt"
	"strings"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// ruleNotes says what a rule does beside its limits, and what may take a key past its worst case.
func ruleNotes(r *policy.Rule) []string {
	var notes []string
	note := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	for i, source := range r.LimitFrom {
		note(source != nil, "takes its number from %s; %s is the fallback", source, r.Limits[i].Describe())
	}
	note(r.CallerLimit, "lets the caller name another limit")
	note(r.Refunds, "lets the caller give units back")
	note(r.Cost != nil, "costs %s", strings.Join(strings.Fields(r.Cost.String()), " "))
	note(r.Settles, "settles the real cost, even past the limit")
	note(r.CountOn != nil, "counts only status %s", r.CountOn)
	note(r.ClearOn != nil, "is cleared by status %s", r.ClearOn)
	note(r.Dedupe != 0, "turns duplicates away %s", strings.Replace(r.Dedupe.String(), "_", " the job's ", 1))
	note(r.Warn != nil, "warns past %s", shareText(r.Warn, r.Limits))
	note(r.Soft != nil, "holds requests past %s, for up to %s", shareText(r.Soft, r.Limits), quota.FormatPeriod(r.MaxDelay))
	note(r.Counting == policy.Leased, "takes units from the store in advance")
	if r.Ban != nil {
		notes = append(notes, banText(r.Ban))
	}
	return notes
}

func shareText(s *policy.Share, limits []quota.Quota) string {
	switch {
	case s == nil:
		return ""
	case len(limits) == 1 && limits[0].Limit != quota.Unlimited:
		return fmt.Sprint(s.Of(limits[0].Capacity()))
	}
	return fmt.Sprintf("%.8g%%", 100*float64(s.Num)/float64(s.Den))
}

func banText(b *policy.Ban) string {
	offence := [...]string{policy.Refusal: "refusal", policy.Outcome: "counted request", policy.Match: "request"}[b.Offence]
	text := fmt.Sprintf("bans for %s after %s", quota.FormatPeriod(b.Term.Period), plural(int(b.Offences.Limit), offence))
	if _, period, _ := strings.Cut(b.Offences.String(), "/"); b.Offences.Limit > 1 {
		text += " within " + period
	}
	if b.Everywhere {
		text += ", from all requests"
	}
	return text
}
