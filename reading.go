package weir

import (
	"iter"
	"unsafe"

	"github.com/weir/weir/internal/cond"
	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/policy"
)

// A request may be read in several ways: under each value of a repeated attribute, and
// under each path that some server takes its target for. Its client must gain by none.

// reading is one of those ways. The zero value is the usual one.
type reading struct {
	// variant and path count from 1, among Request.Also and the other paths.
	variant, path int
	anyCase       bool
}

// pathState is what the last reading has shown of the path.
type pathState struct {
	// otherPaths is how many more ways there are to divide it into segments.
	otherPaths int
	// otherCase says that a router which ignores letter case reads it otherwise.
	otherCase bool
	// pathKey is the path as a key has it. It may lie in lowered, and so ends with the reading.
	pathKey string
	lowered []byte
	// divided spares a target with other paths from being taken apart for each of them.
	divided dividedPath
}

type dividedPath struct {
	target, usual string
	others        []string
}

// beginRequest forgets what is worked out once for all of a request's readings.
func (id *identity) beginRequest() {
	id.claims, id.tried, id.rejected = nil, false, nil
	id.divided.others = nil
}

// ambiguousPath reports whether servers would disagree on the path.
func (s *pathState) ambiguousPath() bool { return s.otherPaths > 0 || s.otherCase }

func (id *identity) setPath(p *plan, target string) {
	path, others, lower := id.divided.usual, id.divided.others, false
	if others == nil || target != id.divided.target {
		if path, others, lower = normal.Paths(target, p.Env.Spells); others != nil {
			id.divided = dividedPath{target, path, others}
		}
	}
	if id.otherPaths = len(others); 0 < id.reading.path && id.reading.path <= len(others) {
		path = others[id.reading.path-1]
	}
	id.frame.Values[policy.SlotPath], id.pathKey, id.otherCase = path, path, false
	if lower && !p.Env.SpellsCapitals() || p.CaseSensitivePaths || !p.Attributes[policy.SlotPath].Used {
		return
	}
	if !lower {
		id.lowered = normal.AppendLower(id.lowered[:0], path)
		id.pathKey = unsafe.String(unsafe.SliceData(id.lowered), len(id.lowered))
	}
	if id.reading.anyCase {
		id.frame.IgnoreCase(id.pathKey)
	} else {
		id.otherCase = p.Env.CaseMatters(&id.frame, id.pathKey)
	}
}

// keyValue is an attribute as a key has it.
func (id *identity) keyValue(slot int) string {
	value := id.frame.Values[slot]
	if slot == policy.SlotPath && value != "" {
		return id.pathKey
	}
	return value
}

// readings yields each reading of req, the usual one first. The caller
// has to identify req under each, since that shows which others there are.
func (id *identity) readings(req *Request) iter.Seq[reading] {
	return func(yield func(reading) bool) {
		for variant := 0; variant <= len(req.Also); variant++ {
			for path := 0; path == 0 || path <= id.otherPaths; path++ {
				if !yield(reading{variant, path, false}) || id.otherCase && !yield(reading{variant, path, true}) {
					return
				}
			}
		}
	}
}

// matchOtherReadings follows the usual reading, and takes the stricter side: any reading blocks the
// request, it is exempt only if all are, and it is charged to the tallies of each at their lowest limits.
func (w *workspace) matchOtherReadings(req *Request, rules *policy.RuleSet) error {
	all, decisive := w.matches[:0], w.filter
	var readings int32
	for r := range w.readings(req) {
		if readings++; r != (reading{}) {
			w.filter, w.matches = nil, all[len(all):]
			if err := w.matchReading(req, r, rules); err != nil {
				return err
			}
		}
		w.prepareMerge()
		if all = append(all, w.matches...); severity(w.filter) > severity(decisive) {
			decisive = w.filter
		}
	}
	w.filter, w.matches = decisive, all
	w.mergeMatches()
	if int(readings) == 1+len(req.Also) {
		readings = 1 // The request does have each repeated value, whereas only one path is the server's.
	}
	w.markPartial(readings)
	return w.identify(w.plan, req, reading{}) // The decision shows the usual reading.
}

// holdsOnEveryPath reports whether x, which holds in the frame, does so however its path is read.
func (id *identity) holdsOnEveryPath(p *plan, x *cond.Expr) bool {
	if !id.ambiguousPath() {
		return true
	}
	f := new(cond.Frame)
	f.Reset(p.Env)
	f.Addr = id.frame.Addr
	copy(f.Values, id.frame.Values)
	for _, path := range append([]string{f.Values[policy.SlotPath]}, id.divided.others[:id.otherPaths]...) {
		for _, lower := range [...]string{"", normal.Lower(path)} {
			f.Values[policy.SlotPath] = path
			f.IgnoreCase(lower)
			if holds, _ := x.Eval(f); !holds {
				return false
			}
		}
	}
	return true
}

func severity(f *filter) int {
	switch {
	case f == nil:
		return 0
	case f.reason == Exempt:
		return -1
	}
	return 1
}
