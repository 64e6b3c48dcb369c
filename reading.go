package weir

import (
	"cmp"
	"iter"
	"slices"
	"unsafe"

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

// matchOtherReadings follows the usual reading, and takes the stricter side: any reading blocks
// the request, it is exempt only if all are, and it meets the rules of each at their lowest limits.
func (w *workspace) matchOtherReadings(req *Request, rules *policy.RuleSet) error {
	all, decisive, judged := w.matches, w.filter, 0
	for r := range w.readings(req) {
		if r != (reading{}) {
			w.filter, w.matches = nil, all[len(all):]
			if err := w.matchReading(req, r, rules); err != nil {
				return err
			}
			all = append(all, w.matches...)
		}
		if severity(w.filter) > severity(decisive) {
			decisive = w.filter
		}
		if w.filter == nil {
			judged++
		}
	}
	markPartial(all, judged)
	w.filter, w.matches = decisive, all
	w.mergeMatches()
	return w.identify(w.plan, req, reading{}) // The decision shows the usual reading.
}

// markPartial keeps a rule from replacing others unless it would under each of that many readings, in one mode.
func markPartial(matches []match, readings int) {
	slices.SortFunc(matches, func(a, b match) int { return cmp.Compare(a.rule.Number, b.rule.Number) })
	for len(matches) > 0 {
		end, displacing, enforcing := 0, 0, 0
		for ; end < len(matches) && matches[end].rule == matches[0].rule; end++ {
			if m := &matches[end]; m.displaces() {
				if displacing++; m.enforcing {
					enforcing++
				}
			}
		}
		for i := 0; i < end && (displacing < readings || 0 < enforcing && enforcing < readings); i++ {
			matches[i].partial = true
		}
		matches = matches[end:]
	}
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
