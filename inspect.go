package weir

import "github.com/weir/weir/policy"

// KeyBytes tells apart the keys of one rule without the cost of writing them out.
// It may hold secret values, so hash it and show Key. It is valid until the
// Decision is used again.
func (o *Outcome) KeyBytes() []byte { return o.key }

// Attribute is a value as the rules saw it, or "" if the request had none.
// Secret values are masked. A Remote knows none.
func (d *Decision) Attribute(name string) string {
	w := &d.work
	if w.plan == nil {
		return ""
	}
	slot, declared := w.plan.Slots[name]
	if !declared || slot >= len(w.frame.Values) {
		return ""
	}
	value := w.value(w.plan, slot)
	if value != "" && w.plan.Attributes[slot].Secret {
		return masked
	}
	return value
}

// Uncovered reports whether an Engine admitted the request with no enforcing
// rule to judge it. An exempt request is not uncovered.
func (d *Decision) Uncovered() bool {
	w := &d.work
	for i := range w.matches {
		if m := &w.matches[i]; m.enforcing && m.standing <= costless {
			return false
		}
	}
	return w.plan != nil && w.filter == nil
}

// Policy is the policy that judged the request, which a reload may since have replaced. A Remote's decision has none.
func (d *Decision) Policy() *policy.Policy {
	if d.work.plan == nil {
		return nil
	}
	return d.work.plan.Policy
}
