package weir

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/weir/weir/internal/credential"
	"github.com/weir/weir/policy"
)

// maxLoggedHeaders bounds the header names in the log line of a disagreement.
const maxLoggedHeaders = 40

// disagreement is an attribute that the application and the policy read differently.
type disagreement struct {
	slot int
	// seen is the value that the policy would have counted by.
	seen string
}

// ReportIdentity compares req.Authenticated with what the rest of req shows the
// limiter, and counts and logs a disagreement. It judges nothing. Use it where the
// application authenticates after the limiter has decided.
func (e *Engine) ReportIdentity(_ context.Context, req *Request) error {
	var w workspace
	w.reset(e.plan.Load())
	if err := w.observe(w.plan, req); err != nil {
		return err
	}
	if err := w.believe(w.plan, req.Authenticated, true); err != nil {
		return err
	}
	w.reportDisagreements()
	return nil
}

// believe lays the application's word over what has been observed. An attribute
// that the limiter has no way to see is compared only afterTheFact.
func (id *identity) believe(p *plan, authenticated []Attribute, afterTheFact bool) error {
	if err := checkCount(authenticated); err != nil {
		return err
	}
	for _, a := range authenticated {
		slot, declared := p.Slots[a.Name]
		if !declared {
			id.ignored = append(id.ignored, a.Name)
			continue
		}
		seen := id.value(p, slot)
		if a.Value == "" && slot == policy.SlotIP {
			continue // the address is what an anonymous caller is counted by
		}
		if id.frame.Values[slot] = ""; slot < len(id.raw) {
			id.raw[slot] = ""
		}
		if err := id.set(p, slot, a.Value); err != nil {
			return err
		}
		if seen != id.frame.Values[slot] && (afterTheFact || seen != "" || len(p.Attributes[slot].Sources) > 0) {
			id.disagreements = append(id.disagreements, disagreement{slot, seen})
		}
	}
	return nil
}

func (w *workspace) reportDisagreements() {
	for _, d := range w.disagreements {
		a, tally := w.plan.Attributes[d.slot], w.plan.disagreements[d.slot]
		count, speak := tally.note()
		if !speak {
			continue
		}
		show := func(value string) string { return string(appendShown(nil, a, value)) }
		fields := []any{
			"attribute", a.Name, "application", show(w.frame.Values[d.slot]), "limiter", show(d.seen), "count", count,
			"path", string(appendShown(nil, w.plan.Attributes[policy.SlotPath], w.value(w.plan, policy.SlotPath))),
		}
		if w.rejected != nil {
			fields = append(fields, "token", credential.Cause(w.rejected))
		}
		if w.http != nil { // a credential in a new header is the usual cause
			names := slices.Sorted(maps.Keys(w.http.Header))
			fields = append(fields, "headers", fmt.Sprintf("%.64s", names[:min(len(names), maxLoggedHeaders)]))
		}
		w.plan.log.Warn("the application and the limiter disagree on who is calling", fields...)
	}
}
