package weir

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/suggest"
	"github.com/weir/weir/policy"
)

// Control is an operator's change to the policy in force. It is kept in the
// store, so it holds on every node, through reloads and restarts, until it expires.
type Control struct {
	Kind ControlKind `json:"kind"`
	// Rule names the rule of a KeyLimit, or the rule or block of a Shadow.
	Rule string `json:"rule,omitzero"`
	// Key gives the values that a KeyLimit's rule counts by. Secret ones are masked once it is added.
	Key []Attribute `json:"key,omitempty"`
	// Limit is a KeyLimit's: a number, limits over the rule's periods, or unlimited.
	Limit string `json:"limit,omitzero"`
	// Entries is YAML with the rules, block or exempt of an Emergency.
	Entries string    `json:"entries,omitzero"`
	Reason  string    `json:"reason"`
	Expires time.Time `json:"expires"`

	// AddControl fills these in. Digest stands for the key.
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	Digest  string    `json:"digest,omitzero"`
	// Problem says why the control has no effect on this node's policy, if it has none.
	Problem string `json:"problem,omitzero"`
}

// ControlKind is what a Control does.
type ControlKind string

const (
	// Shadow stops a rule or block from refusing; with no Rule, all but those of a later
	// Emergency. A rule still counts, and still takes the traffic of those it replaces.
	Shadow ControlKind = "shadow"
	// KeyLimit gives one key of a rule another number, on the same tally.
	KeyLimit ControlKind = "key_limit"
	// Emergency adds entries to the policy.
	Emergency ControlKind = "emergency"
)

type keyDigest = [sha256.Size]byte

// addEntries returns base with the entries of each Emergency that fits it.
func addEntries(base *policy.Policy, controls []Control) *policy.Policy {
	for i := range controls {
		if c := &controls[i]; c.Kind == Emergency {
			if with, err := base.With(c.file(), []byte(c.Entries)); err != nil {
				c.Problem = err.Error()
			} else {
				base = with
			}
		}
	}
	return base
}

// file stands for an Emergency in positions.
func (c *Control) file() string { return "control " + c.ID }

// obey applies the other controls, oldest first.
func (p *plan) obey() {
	for i := range p.controls {
		var err error
		switch c := &p.controls[i]; c.Kind {
		case Emergency:
		case Shadow:
			err = p.mute(c.Rule, p.controls[i+1:])
		case KeyLimit:
			err = p.limitKey(c)
		default:
			err = fmt.Errorf("there is no kind of control %q; write shadow, key_limit or emergency", c.Kind)
		}
		if err != nil {
			p.controls[i].Problem = err.Error()
		}
	}
}

func (p *plan) mute(name string, later []Control) error {
	found := name == ""
	picks := func(entry string, at policy.Position) bool {
		found = found || entry == name
		return entry == name || name == "" && !slices.ContainsFunc(later, func(c Control) bool { return c.file() == at.File })
	}
	for i := range p.rules {
		r := &p.rules[i]
		r.muted = picks(r.Name, r.Position) || r.muted
	}
	for i := range p.block {
		f := &p.block[i]
		f.muted = picks(f.Name, f.Position) || f.muted
	}
	if !found {
		_, err := p.ruleNamed(name)
		return err
	}
	p.muting = true
	return nil
}

// AllInShadow reports whether a control has put everything in shadow.
func (e *Engine) AllInShadow() bool {
	p := e.plan.Load()
	return p.muting && p.allInShadow()
}

func (p *plan) allInShadow() bool {
	return slices.ContainsFunc(p.controls, func(c Control) bool { return c.Kind == Shadow && c.Rule == "" })
}

func (r *rule) mode() policy.Mode {
	if r.muted {
		return max(r.Mode, policy.Shadow)
	}
	return r.Mode
}

func (p *plan) ruleNamed(name string) (*rule, error) {
	names := make([]string, len(p.rules))
	for i := range p.rules {
		if names[i] = p.rules[i].Name; names[i] == name {
			return &p.rules[i], nil
		}
	}
	if near := suggest.Nearest(name, names); near != "" {
		return nil, fmt.Errorf("there is no rule %.128q; the nearest is %q", name, near)
	}
	return nil, fmt.Errorf("there is no rule %.128q", name)
}

func (p *plan) limitKey(c *Control) error {
	r, err := p.ruleNamed(c.Rule)
	if err != nil {
		return err
	}
	quotas, err := r.Overridden(c.Limit)
	if err != nil {
		return err
	}
	var digest keyDigest
	decoded, _ := hex.DecodeString(c.Digest) // A damaged digest is no key's.
	copy(digest[:], decoded)
	if r.keyLimits == nil {
		r.keyLimits, r.special = map[keyDigest][]limit{}, true
	}
	r.keyLimits[digest] = r.finite(quotas)
	return nil
}

func (m *match) takeKeyLimits() {
	if len(m.rule.keyLimits) == 0 {
		return
	}
	if limits, ok := m.rule.keyLimits[sha256.Sum256(m.key)]; ok {
		m.limits, m.fellBack = limits, false
	}
}
