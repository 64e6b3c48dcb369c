package weir

import "github.com/weir/weir/store"

// workspace is the memory that one decision is worked out in.
type workspace struct {
	plan *plan
	identity
	// costs is indexed as the policy's units are.
	costs []amount
	// filter is the entry that exempts or blocks the request, if one does.
	filter  *filter
	matches []match
	keys    []byte
	// special says that some match is of a rule that does more than count requests.
	special bool
	// unasked says that a per-node limit refused before the store was asked about the others.
	unasked bool
	holding
	rehearsal
	// ops runs parallel to Decision.Rules, until the idle bans are dropped from those. A ticket's marker comes last.
	ops                   []store.Op
	late                  []shadowGroup
	candidates, overrides []int32
	headers               headerList
	unknownAction         bool
	unknownUnits          int
	// strip is shared with the plan or the Remote, and never written to.
	strip []string
	// shedStatus is that of a refusal for want of a seat.
	shedStatus int
}

func (w *workspace) reset(p *plan) {
	w.plan, w.filter, w.strip = p, nil, p.bypassHeaders
	w.matches, w.keys, w.special = w.matches[:0], w.keys[:0], false
	w.ignored, w.unknownUnits = w.ignored[:0], 0
}
