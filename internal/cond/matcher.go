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

// textMatcher is function's test against text, in each of its Unicode forms.
func textMatcher(function, text string, ofPath bool) (all *matcher, err error) {
	forms := withOtherForms(function, []string{text})
	if function == operators.NotEquals && len(forms) > 1 {
		return &matcher{match: func(s string) bool { return !slices.Contains(forms, s) }}, nil
	}
	for _, form := range forms {
		var m *matcher
		switch {
		case isEquality(function):
			m = equalMatcher(form, function == operators.Equals)
		case function != overloads.Matches:
			m = substringMatcher(function, form)
		default:
			if m, err = regexpMatcher(form); err != nil {
				return nil, err
			}
		}
		if ofPath {
			m = orDirectory(m, function, form)
		}
		if all != nil {
			m = either(all, m)
		}
		all = m
	}
	return all, nil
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
