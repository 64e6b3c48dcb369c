package cond

import (
	"regexp/syntax"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/overloads"

	"github.com/weir/weir/internal/normal"
)

// A path loses its trailing slash before conditions see it, so /api stands for
// /api/ too, and must pass the tests that were written for that.

func (c *compiler) isPath(e ast.Expr) bool {
	return e.Kind() == ast.IdentKind && e.AsIdent() == c.env.path
}

func withoutSlash(text string) string {
	if len(text) > 1 {
		return strings.TrimSuffix(text, "/")
	}
	return text
}

// pathPrefixes is the name that startsWithAny is prepared under for a path.
const pathPrefixes = "path." + startsWithAny

func pathPrefixMatcher(prefixes []string) (*matcher, error) {
	m, err := prefixMatcher(prefixes)
	var directories []string
	for _, p := range prefixes {
		if dir := withoutSlash(p); dir != p {
			directories = append(directories, dir)
		}
	}
	if err != nil || directories == nil {
		return m, err
	}
	set, err := setMatcher(directories)
	return either(m, set), err
}

// orDirectory widens m, which is function's test against text, to the directory that text spells.
func orDirectory(m *matcher, function, text string) *matcher {
	if function == overloads.Matches {
		parsed, _ := syntax.Parse(text, syntax.Perl) // m was made of it
		text = anchoredPrefix(parsed)
	}
	switch dir := withoutSlash(text); {
	case dir == text || !m.match(text):
		return m
	case function == overloads.StartsWith:
		// The commonest test of all, so it stays one closure.
		return &matcher{guard: anyOf([]*guard{m.guard, keyGuard(isEqual, dir)}), match: func(s string) bool {
			return strings.HasPrefix(s, dir) && (len(s) == len(dir) || s[len(dir)] == '/')
		}}
	case function == overloads.Matches:
		return either(m, equalMatcher(dir, true))
	default:
		return either(m, substringMatcher(overloads.EndsWith, dir))
	}
}

// noteSpelled files the paths and prefixes that g, a guard of the path, looks for.
func (e *Env) noteSpelled(g *guard) {
	if g == nil {
		return
	}
	for _, k := range g.keys {
		if text := e.keyed(k.text); k.kind != hasSegment && e.Spells(text) < len(text) {
			e.spelled.add(text, len(text))
		}
	}
	for _, part := range g.parts {
		e.noteSpelled(part)
	}
}

// Spells returns how many leading bytes of path some condition spells out.
// Call it once everything is compiled.
func (e *Env) Spells(path string) int {
	longest := 0
	for lengths := range e.spelled.along(e.keyed(path)) {
		longest = lengths[0]
	}
	return min(longest, len(path)) // A few letters are longer in lower case.
}

// keyed spells a path as it is filed.
func (e *Env) keyed(path string) string {
	if e.caseTests == nil {
		return path
	}
	return normal.Lower(path)
}
