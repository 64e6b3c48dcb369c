package weir

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
)

// Lookup tells how a key stands with each limit of a rule, and any ban on it, whatever the
// rule's condition. Give the attributes that the rule counts by, and any that pick an override.
func (e *Engine) Lookup(ctx context.Context, rule string, key []Attribute) (*Decision, error) {
	d, err := e.plan.Load().matchKey(rule, key)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	e.count(ctx, &Request{Peek: true}, d)
	d.dropIdleBans()
	return d, nil
}

// ResetKey forgets what a key has used of a rule's limits, and its slots. A ban stays.
func (e *Engine) ResetKey(ctx context.Context, rule string, key []Attribute) error {
	return e.forget(ctx, rule, key, func(m *match) (limits []limit, err error) {
		// Under an override that is unlimited, the rule's own tallies may still hold something.
		for _, l := range slices.Concat(append(slices.Clip(m.rule.limits), m.limits)...) {
			if !slices.ContainsFunc(limits, func(other limit) bool { return other.tally == l.tally }) {
				limits = append(limits, l)
			}
		}
		return limits, nil
	})
}

// LiftBan ends a rule's ban on a key, and forgets its offences.
func (e *Engine) LiftBan(ctx context.Context, rule string, key []Attribute) error {
	return e.forget(ctx, rule, key, func(m *match) ([]limit, error) {
		b := m.rule.ban
		if b == nil {
			return nil, fmt.Errorf("rule %s bans nobody", rule)
		}
		return []limit{b.term, {tally: b.offences, quota: &m.rule.Ban.Offences}}, nil
	})
}

func (e *Engine) forget(ctx context.Context, rule string, key []Attribute, pick func(*match) ([]limit, error)) error {
	d, err := e.plan.Load().matchKey(rule, key)
	var limits []limit
	if err == nil {
		limits, err = pick(&d.work.matches[0])
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	ops := make([]store.Op, len(limits))
	for i, l := range limits {
		ops[i] = store.Op{Kind: store.Reset, Counting: l.counting, Tally: l.tally, Quota: l.quota, Key: d.work.matches[0].key}
	}
	if e.apply(ctx, ops); slices.ContainsFunc(ops, func(op store.Op) bool { return op.Degraded }) {
		return ErrUnavailable
	}
	return nil
}

// matchKey returns a decision, yet to be counted, whose first match is the named rule's for key.
func (p *plan) matchKey(name string, key []Attribute) (*Decision, error) {
	r, err := p.ruleNamed(name)
	if err != nil {
		return nil, err
	}
	// The rule's own cost may need attributes that a key lacks.
	d, req := new(Decision), &Request{Attributes: key, Costs: []Cost{{Unit: r.terms.unit, Amount: 1}}}
	w := &d.work
	w.reset(p)
	if err := errors.Join(w.readCosts(req), w.identify(p, req, reading{})); err != nil {
		return nil, err
	}
	if len(w.ignored) > 0 {
		return nil, fmt.Errorf("the policy has no attribute %.64q", w.ignored[0])
	}
	w.matches = append(w.matches, match{rule: r, cost: 1})
	if w.complete(&w.matches[0], req); w.matches[0].standing != counted {
		return nil, fmt.Errorf("that is no key of rule %s: %s", name, w.explainMissing(r))
	}
	if r.ban != nil && r.Ban.Everywhere {
		w.watch(r)
	}
	return d, nil
}

// keyAttributes are the values that make up m's key, with secret ones masked.
func (d *Decision) keyAttributes(m *match) (key []Attribute) {
	for _, slot := range m.rule.By {
		name := d.work.plan.Attributes[slot].Name
		if d.Attribute(name) == "" {
			name = d.work.plan.Attributes[policy.SlotIP].Name
		}
		key = append(key, Attribute{name, d.Attribute(name)})
	}
	return key
}

// ShowKey writes out a rule's key as Outcome.Key does, with secret values masked.
func (e *Engine) ShowKey(rule string, key []Attribute) (string, error) {
	d, err := e.plan.Load().matchKey(rule, key)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	m := &d.work.matches[0]
	return m.rule.describeKey(m.key), nil
}
