package cond

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

const (
	maxGlob         = 1 << 10 // bytes
	maxAlternatives = 256

	// U+FFFD counts as a wildcard because doublestar matches it with any invalid byte.
	wildcards = "*?[\\\uFFFD"
)

// plainGlob is a pattern without braces.
type plainGlob struct {
	prefix string // what every match starts with
	skip   int    // how much of prefix doublestar need not see
	tail   string // the pattern from skip on
	inner  string // what every match has after skip
}

// matchTail takes a string that starts with g.prefix.
func (g *plainGlob) matchTail(s string) bool {
	return strings.Contains(s[g.skip:], g.inner) && doublestar.MatchUnvalidated(g.tail, s[g.skip:])
}

// globMatcher files the patterns under their literal prefixes, so that a string meets only those it could match.
func globMatcher(patterns []string) (*matcher, error) {
	var tree radix[plainGlob]
	var guards []*guard
	var last plainGlob
	for _, pattern := range patterns {
		alternatives, err := expand(pattern)
		if err != nil {
			return nil, err
		}
		for _, p := range alternatives {
			prefix, optionalSlash := literalPrefix(p)
			skip := len(prefix)
			if !optionalSlash && prefix != p {
				skip = max(strings.LastIndexByte(prefix, '/'), 0) // what ** means depends on where its segment starts
			}
			last = plainGlob{prefix: prefix, skip: skip, tail: p[skip:]}
			// Patterns that share a prefix tend to differ towards the end.
			if segments := literalSegments(p[len(prefix):]); len(segments) > 0 {
				last.inner = segments[len(segments)-1]
			}
			tree.add(prefix, last)
			guards = append(guards, globGuard(p, prefix, optionalSlash))
		}
	}
	m := &matcher{guard: anyOf(guards), weight: tree.heaviest(func(g plainGlob) uint64 { return 1 + uint64(len(g.tail))/16 })}
	if only := last; len(guards) == 1 {
		m.match = func(s string) bool { return strings.HasPrefix(s, only.prefix) && only.matchTail(s) }
		return m, nil
	}
	m.match = func(s string) bool {
		for candidates := range tree.along(s) {
			for i := range candidates {
				if candidates[i].matchTail(s) {
					return true
				}
			}
		}
		return false
	}
	return m, nil
}

// expand multiplies out a pattern's braces. Given braces, doublestar allocates and backtracks into each
// alternative; without them its time is linear in the length of the string.
func expand(pattern string) ([]string, error) {
	if len(pattern) > maxGlob {
		return nil, fmt.Errorf("a glob is %d bytes long and the limit is %d; split it into a list of patterns", len(pattern), maxGlob)
	}
	if !doublestar.ValidatePattern(pattern) {
		return nil, fmt.Errorf("%q is not a valid glob; close each [ and {, or escape it with a backslash", pattern)
	}
	var done []string
	for pending := []string{pattern}; len(pending) > 0; {
		p := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		cuts := firstBraces(p)
		if cuts == nil {
			done = append(done, p)
		}
		for i := 1; i < len(cuts); i++ {
			pending = append(pending, p[:cuts[0]]+p[cuts[i-1]+1:cuts[i]]+p[cuts[len(cuts)-1]+1:])
		}
		if len(done)+len(pending) > maxAlternatives {
			return nil, fmt.Errorf("the glob %q has more than %d combinations of {a,b}; use * or matches", pattern, maxAlternatives)
		}
	}
	return done, nil
}

// firstBraces returns the positions of the first {, its own commas and its }, or nil.
func firstBraces(p string) []int {
	var cuts []int
	depth, classStart := 0, -1
	for i := 0; i < len(p); i++ {
		switch ch := p[i]; {
		case ch == '\\':
			i++
		case classStart >= 0:
			if ch == ']' && i > classStart { // a ] that comes first is a member
				classStart = -1
			}
		case ch == '[':
			if classStart = i + 1; strings.HasPrefix(p[classStart:], "!") || strings.HasPrefix(p[classStart:], "^") {
				classStart++
			}
		case ch == '{':
			if depth++; depth == 1 {
				cuts = append(cuts, i)
			}
		case ch == ',' && depth == 1:
			cuts = append(cuts, i)
		case ch == '}':
			if depth--; depth == 0 {
				return append(cuts, i)
			}
		}
	}
	return nil
}

// literalPrefix returns what every match starts with. As /a/** also matches /a, the slash
// before ** is left off and reported.
func literalPrefix(pattern string) (prefix string, optionalSlash bool) {
	end := strings.IndexAny(pattern, wildcards)
	switch {
	case end < 0:
		return pattern, false
	case strings.HasPrefix(pattern[end:], "**"):
		return strings.CutSuffix(pattern[:end], "/")
	}
	return pattern[:end], false
}

// globGuard guards a pattern without braces by its literal prefix and the literal segments after it.
func globGuard(pattern, prefix string, optionalSlash bool) *guard {
	if prefix == pattern {
		return keyGuard(isEqual, pattern)
	}
	guards := []*guard{keyGuard(hasPrefix, prefix)}
	if optionalSlash {
		guards[0] = anyOf([]*guard{keyGuard(isEqual, prefix), keyGuard(hasPrefix, prefix+"/")})
	}
	for _, segment := range literalSegments(pattern[len(prefix):]) {
		guards = append(guards, keyGuard(hasSegment, segment))
	}
	return allOf(guards)
}

// literalSegments returns the segments without wildcards in what follows a pattern's literal prefix.
func literalSegments(rest string) []string {
	if strings.ContainsAny(rest, `[\`) { // a class or an escape may hide a slash
		return nil
	}
	return slices.DeleteFunc(strings.Split(rest, "/"), func(segment string) bool {
		return segment == "" || strings.ContainsAny(segment, wildcards)
	})
}
