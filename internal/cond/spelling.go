package cond

import (
	"cmp"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"

	"github.com/weir/weir/internal/normal"
)

// spelledFor returns the constants of function's test as subject would spell them.
func (c *compiler) spelledFor(function string, subject ast.Expr, k constants) constants {
	whole := isEquality(function) || function == operators.In
	if slot, ok := c.slot(subject); ok && c.env.spellings[slot].Whole != nil {
		change := c.env.spellings[slot].Part
		if whole {
			change = c.env.spellings[slot].Whole
		}
		k, _ = k.respelled(subject.AsIdent()+" "+function, func(text string) string {
			return cmp.Or(respell(function, text, change), text) // "" would stand for an absent value
		})
	}
	if c.isPath(subject) && (whole || function == overloads.EndsWith || function == glob) {
		k, _ = k.respelled("without slash", withoutSlash)
	}
	return k
}

// notLiteral finds a glob's escapes and classes.
var notLiteral = regexp.MustCompile(`\\.|\[(?:\\.|[^\]])*\]`)

// respell changes the literal text in a constant that function takes. A pattern's
// classes stay, since [a-z] is no other spelling of [A-Z].
func respell(function, text string, change func(string) string) string {
	switch {
	case function == overloads.Matches:
		if parsed, err := syntax.Parse(text, syntax.Perl); err == nil && respellLiterals(parsed, change) {
			return parsed.String()
		}
		return text
	case function == glob && strings.ContainsAny(text, `[\`):
		var out strings.Builder
		start := 0
		for _, span := range notLiteral.FindAllStringIndex(text, -1) {
			out.WriteString(change(text[start:span[0]]) + text[span[0]:span[1]])
			start = span[1]
		}
		return out.String() + change(text[start:])
	}
	return change(text)
}

func respellLiterals(re *syntax.Regexp, change func(string) string) (changed bool) {
	if text := string(re.Rune); re.Op == syntax.OpLiteral {
		// The parser keeps a literal under (?i) in capitals, which is no spelling of the author's.
		if other := change(text); other != text && (re.Flags&syntax.FoldCase == 0 || !strings.EqualFold(other, text)) {
			re.Rune, changed = []rune(other), true
		}
	}
	for _, sub := range re.Sub {
		changed = respellLiterals(sub, change) || changed
	}
	return changed
}

// withOtherForms returns the constants that function takes, followed by their other Unicode forms.
func withOtherForms(function string, texts []string) []string {
	all := slices.Clip(texts)
	for _, text := range texts {
		for _, form := range normal.Forms {
			if other := respell(function, text, form); other != text {
				all = append(all, other)
			}
		}
	}
	return all
}
