package weir

import (
	"context"
	"slices"

	"github.com/weir/weir/store"
)

// groupShadows makes each shadow rule's charges hang on what they would hang on
// if that rule alone were enforced: its own limits, and the enforcing limits that
// it would not replace. A rule with one limit that replaces nothing needs no flag.
func (w *workspace) groupShadows() {
	flag := banned
	for i := 0; i < len(w.matches); {
		m := &w.matches[i]
		first, end, displaces := m.first, m.end, false
		for ; i < len(w.matches) && w.matches[i].rule == m.rule; i++ {
			end, displaces = w.matches[i].end, displaces || !w.matches[i].enforcing && w.matches[i].displaces()
		}
		if end-first < 2 && !displaces {
			continue
		}
		if !slices.ContainsFunc(w.ops[first:end], isShadowCharge) {
			if m.rule.ban != nil && m.rule.CountRefused {
				flag <<= 1
				heedOwnBan(w.ops[first:end], flag)
			}
			continue
		}
		group := shadowGroup{m, first, end, displaces}
		if flag <<= 1; flag != 0 {
			w.tie(group, flag)
			continue
		}
		w.late = append(w.late, group)
		for j := first; j < end; j++ {
			if isShadowCharge(w.ops[j]) {
				w.ops[j].Kind = looking(w.ops[j].Kind)
			}
		}
	}
}

// heedOwnBan keeps a shadow rule that counts refusals from counting while it would have banned the key.
func heedOwnBan(ops []store.Op, flag store.Flags) {
	for i := range ops {
		if op := &ops[i]; op.Kind == store.Force {
			op.Unless |= flag
		} else if op.Quota.Limit > 0 { // and so not the stand-in for a missing key or cost
			op.Veto |= flag
		}
	}
}

// shadowGroup bounds the operations of one shadow rule.
type shadowGroup struct {
	match      *match
	first, end int
	displaces  bool
}

func (w *workspace) tie(g shadowGroup, flag store.Flags) {
	for j := range w.ops {
		op := &w.ops[j]
		own := g.first <= j && j < g.end
		if own && isShadowCharge(*op) && op.Unless != banned {
			op.Unless = flag
		}
		if own || op.Veto&refused != 0 {
			op.Veto |= flag
		}
	}
	if g.displaces {
		w.eachReplaced(g.match, func(other *match) {
			for j := other.first; j < other.end && other.yields(g.match.rule); j++ {
				if w.ops[j].Kind != store.Queue { // or a request in line would be charged each time it asks
					w.ops[j].Veto &^= flag
				}
			}
		})
	}
}

// chargeLate charges a shadow rule that the first call had no flag left for, and only peeked at.
func (w *workspace) chargeLate(ctx context.Context, s store.Store, g shadowGroup) {
	const flag = banned << 1
	for j := range w.ops {
		w.ops[j].Veto &= refused
	}
	if w.tie(g, flag); store.Raised(w.ops)&flag != 0 {
		return
	}
	own := w.ops[g.first:g.end]
	again := slices.Clone(own)
	for j := range again {
		op := &again[j]
		switch {
		case op.Unless != refused || op.Veto&refused != 0:
			op.Kind, op.Veto = looking(op.Kind), 0
		case op.Kind == store.Probe:
			op.Kind, op.Unless = store.Acquire, flag
		default:
			op.Kind, op.Unless = store.Charge, flag
		}
	}
	s.Do(ctx, again)
	for j := range again {
		if again[j].Unless == flag {
			own[j] = again[j]
		}
	}
}

func isShadowCharge(op store.Op) bool {
	return (op.Kind == store.Charge || op.Kind == store.Acquire) && op.Veto&refused == 0
}
