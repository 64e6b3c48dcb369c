package cond

import (
	"fmt"
	"net/netip"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"

	"github.com/weir/weir/internal/cidr"
)

// matcher is a prepared test of one string.
type matcher struct {
	match  func(string) bool
	ranges *cidr.Set // if set, the same test for an address that is already parsed
	guard  *guard    // holds for every string that matches
	weight uint64    // work per byte of the string, in steps of a regular expression

	bound map[int]*guard // by slot, so that the conditions on one list share its keys
}

func (m *matcher) guardOn(slot int) *guard {
	if m.bound == nil {
		m.bound = map[int]*guard{}
	}
	if m.bound[slot] == nil {
		m.bound[slot] = m.guard.on(slot)
	}
	return m.bound[slot]
}

func equalMatcher(text string, equal bool) *matcher {
	if equal {
		return &matcher{match: func(s string) bool { return s == text }, guard: keyGuard(isEqual, text)}
	}
	return &matcher{match: func(s string) bool { return s != text }}
}

func addressMatcher(text string, equal bool) (*matcher, error) {
	p, err := cidr.Parse(text)
	if err != nil {
		return nil, err
	}
	if !p.IsSingleIP() {
		return nil, fmt.Errorf("%q is a range, which no address equals; write ip.inRange(%[1]q)", text)
	}
	return equalMatcher(p.Addr().String(), equal), nil
}

func substringMatcher(function, text string) *matcher {
	switch function {
	case overloads.StartsWith:
		return &matcher{match: func(s string) bool { return strings.HasPrefix(s, text) }, guard: keyGuard(hasPrefix, text)}
	case overloads.EndsWith:
		return &matcher{match: func(s string) bool { return strings.HasSuffix(s, text) }}
	}
	return &matcher{match: func(s string) bool { return strings.Contains(s, text) }, weight: 1}
}

func regexpMatcher(pattern string) (*matcher, error) {
	invalid := func(err error) error {
		return fmt.Errorf("%w; use RE2 syntax, which has no lookaround or backreferences", err)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, invalid(err)
	}
	// The program's size is what matching costs: a{1000} is short to write and long to run.
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return nil, invalid(err)
	}
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, invalid(err)
	}
	return &matcher{match: re.MatchString, guard: keyGuard(hasPrefix, anchoredPrefix(parsed)), weight: uint64(len(program.Inst))}, nil
}

// anchoredPrefix returns the literal after a leading ^, up to any U+FFFD, which also matches invalid bytes.
func anchoredPrefix(re *syntax.Regexp) string {
	if re.Op != syntax.OpConcat || re.Sub[0].Op != syntax.OpBeginText || re.Sub[1].Op != syntax.OpLiteral || re.Sub[1].Flags&syntax.FoldCase != 0 {
		return ""
	}
	prefix, _, _ := strings.Cut(string(re.Sub[1].Rune), "\uFFFD")
	return prefix
}

// list is a named or inline list of constants.
type list struct {
	name     string // "" if inline
	values   []string
	longest  uint64
	folded   map[int]*list                       // see foldedFor
	paths    *list                               // see asPaths
	prepared map[string]func() (*matcher, error) // by function, so that conditions share one set
}

func newList(name string, values []string) *list {
	l := &list{name: name, values: values, folded: map[int]*list{}, prepared: map[string]func() (*matcher, error){}}
	for _, v := range values {
		l.longest = max(l.longest, uint64(len(v)))
	}
	return l
}

// mapped returns a list of what change makes of each value.
func (l *list) mapped(change func(string) string) *list {
	values := make([]string, len(l.values))
	for i, v := range l.values {
		values[i] = change(v)
	}
	return newList(l.name, values)
}

// foldedFor returns the list as the attribute in slot would spell its values.
func (l *list) foldedFor(slot int, fold func(string) string) *list {
	if l.folded[slot] == nil {
		l.folded[slot] = l.mapped(fold)
	}
	return l.folded[slot]
}

var listMatchers = map[string]func([]string) (*matcher, error){
	operators.In: setMatcher, startsWithAny: prefixMatcher, inRange: rangeMatcher, glob: globMatcher, pathPrefixes: pathPrefixMatcher,
}

// ListError is a fault in a named list.
type ListError struct {
	List string
	// Index is that of the first faulty value, or -1 if none is faulty alone.
	Index int
	Cause error
}

func (e *ListError) Error() string { return fmt.Sprintf("in list %s: %v", e.List, e.Cause) }

func (l *list) matcher(function string) (*matcher, error) {
	if l.prepared[function] == nil {
		m, err := listMatchers[function](l.values)
		if err != nil && l.name != "" {
			err = &ListError{l.name, slices.IndexFunc(l.values, func(value string) bool {
				_, alone := listMatchers[function]([]string{value})
				return alone != nil
			}), err}
		}
		l.prepared[function] = func() (*matcher, error) { return m, err }
	}
	return l.prepared[function]()
}

// prepareLists returns a matcher that holds if function does for any of the lists.
func prepareLists(function string, lists []*list) (*matcher, error) {
	first, err := lists[0].matcher(function)
	if err != nil || len(lists) == 1 {
		return first, err
	}
	rest, err := prepareLists(function, lists[1:])
	if err != nil {
		return nil, err
	}
	return either(first, rest), nil
}

func either(first, rest *matcher) *matcher {
	return &matcher{
		match:  func(s string) bool { return first.match(s) || rest.match(s) },
		guard:  anyOf([]*guard{first.guard, rest.guard}),
		weight: first.weight + rest.weight,
	}
}

func setMatcher(values []string) (*matcher, error) {
	set := make(map[string]struct{}, len(values))
	for _, v := range values {
		set[v] = struct{}{}
	}
	return &matcher{match: func(s string) bool { _, ok := set[s]; return ok }, guard: keyGuard(isEqual, values...)}, nil
}

func prefixMatcher(prefixes []string) (*matcher, error) {
	var tree radix[struct{}]
	for _, p := range prefixes {
		tree.add(p, struct{}{})
	}
	match := func(s string) bool {
		for range tree.along(s) {
			return true
		}
		return false
	}
	return &matcher{match: match, guard: keyGuard(hasPrefix, prefixes...)}, nil
}

func rangeMatcher(texts []string) (*matcher, error) {
	ranges := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		var err error
		if ranges[i], err = cidr.Parse(text); err != nil {
			return nil, err
		}
	}
	set := cidr.NewSet(ranges)
	return &matcher{ranges: set, match: func(s string) bool {
		if s == "" {
			return false // spares the allocation of an error
		}
		addr, err := netip.ParseAddr(s)
		return err == nil && set.Contains(addr)
	}}, nil
}
