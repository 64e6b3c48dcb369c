package weir

import (
	"bytes"
	"cmp"
	"slices"
)

// merging is what a match keeps of the readings that it stands for. It is zero if the request has only one.
type merging struct {
	readings int32
	// partial says that the server may take the request for one that is not this tally's.
	partial bool
	// yieldsTo are the shadow rules that would replace the match under each of its readings.
	yieldsTo []*rule
}

// yields reports whether r, a shadow rule that names the match's in replaces, would take over from it.
func (m *merging) yields(r *rule) bool { return m.readings == 0 || slices.Contains(m.yieldsTo, r) }

// prepareMerge notes what only the matches of one reading can tell.
func (w *workspace) prepareMerge() {
	for i := range w.matches {
		m := &w.matches[i]
		if m.readings = 1; !m.enforcing && m.displaces() {
			w.eachReplaced(m, func(other *match) { other.yieldsTo = append(other.yieldsTo, m.rule) })
		}
	}
}

// mergeMatches puts matches in file order, one for each tally and standing.
func (w *workspace) mergeMatches() {
	slices.SortFunc(w.matches, func(a, b match) int {
		if order := compareTallies(&a, &b); order != 0 {
			return order
		}
		return bytes.Compare(a.member, b.member)
	})
	merged := w.matches[:0]
	var member []byte
	for _, m := range w.matches {
		if n := len(merged) - 1; n < 0 || compareTallies(&merged[n], &m) != 0 {
			m.member = slices.Clip(m.member) // so that append leaves w.keys alone
			merged = append(merged, m)
		} else if merged[n].absorb(&m); !bytes.Equal(m.member, member) {
			// A tally is charged once, so several values count as a new one.
			merged[n].member = append(merged[n].member, m.member...)
		}
		member = m.member
	}
	w.matches = merged
}

func compareTallies(a, b *match) int {
	if order := cmp.Or(cmp.Compare(a.rule.Number, b.rule.Number), cmp.Compare(a.standing, b.standing)); order != 0 {
		return order
	}
	return bytes.Compare(a.key, b.key)
}

// absorb takes the stricter side of two matches of one tally.
func (m *match) absorb(other *match) {
	if len(other.limits) > 0 && (len(m.limits) == 0 || other.limits[0].quota.Limit < m.limits[0].quota.Limit) {
		m.override = other.override
	}
	m.limits = stricter(m.limits, other.limits)
	m.cost, m.fellBack = max(m.cost, other.cost), m.fellBack || other.fellBack
	m.enforcing, m.doubtful = m.enforcing || other.enforcing, m.doubtful && other.doubtful
	m.readings += other.readings
	m.yieldsTo = slices.DeleteFunc(m.yieldsTo, func(r *rule) bool { return !other.yields(r) })
}

// markPartial marks the merged matches that stand for fewer readings than wanted, or for one of a rule's several keys.
func (w *workspace) markPartial(wanted int32) {
	for i := range w.matches {
		m := &w.matches[i]
		m.partial = m.readings < wanted
		if i > 0 && m.standing == counted && w.matches[i-1].rule == m.rule {
			m.partial, w.matches[i-1].partial = true, true
		}
	}
}

// terms are the rule's, but that only a request which is surely this tally's can clear it.
func (m *match) terms() *terms {
	if t := &m.rule.terms; len(t.clearOn) == 0 || !m.partial && !m.doubtful {
		return t
	}
	t := m.rule.terms
	t.clearOn = nil
	return &t
}
