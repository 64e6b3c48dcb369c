package cond

import (
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"

	"github.com/weir/weir/internal/normal"
)

// Some routers ignore letter case. After IgnoreCase a Frame is read as they read it: a
// prepared test of the path holds if it does in any case. Whatever else uses the path, such
// as a comparison with another attribute, still sees it as it was sent.

// caseTest is a test of the path, and the same with its constants in lower case.
type caseTest struct {
	exact, lowered *matcher
	// negated is set for !=, whose matchers are those of ==.
	negated bool
}

func (t *caseTest) match(path, lower string) bool {
	return (t.lowered.match(lower) || t.exact.match(path)) != t.negated
}

// prepareAnyCase returns the test that the call e makes of the path, and files it with the Env.
func (c *compiler) prepareAnyCase(e, subject ast.Expr, against constants) (*caseTest, error) {
	function := e.AsCall().FunctionName()
	t := &caseTest{negated: function == operators.NotEquals}
	if t.negated {
		function = operators.Equals
	}
	t.exact, _ = c.matcher(function, subject, against) // It has been made once.
	t.lowered = t.exact
	if lowered, changed := against.respelled("any case: "+function, func(text string) string { return respell(function, text, normal.Lower) }); changed {
		var err error
		if t.lowered, err = c.matcher(function, subject, lowered); err != nil {
			return nil, err
		}
	}
	if text := c.text(e); c.env.caseTests[text] == nil {
		c.env.caseTests[text] = t
	}
	return t, nil
}

// caseIndex finds the tests on which letter case may have a bearing.
type caseIndex struct {
	tests []*caseTest
	index *Index
}

func (e *Env) newCaseIndex(wanted func(*caseTest) bool) *caseIndex {
	ix := &caseIndex{}
	var guards []*guard
	for _, t := range e.caseTests {
		if wanted(t) {
			ix.tests, guards = append(ix.tests, t), append(guards, t.lowered.guardOn(e.pathSlot))
		}
	}
	if guards == nil {
		return nil
	}
	ix.index = indexGuards(guards)
	return ix
}

// IndexCases prepares CaseMatters. Call it once everything is compiled.
func (e *Env) IndexCases() {
	e.anyCase = e.newCaseIndex(func(*caseTest) bool { return true })
	e.capitals = e.newCaseIndex(func(t *caseTest) bool { return t.lowered != t.exact })
}

// SpellsCapitals reports whether CaseMatters can hold for a path that is in lower case.
func (e *Env) SpellsCapitals() bool { return e.capitals != nil }

// CaseMatters reports whether some test would give another result after f.IgnoreCase(lower).
func (e *Env) CaseMatters(f *Frame, lower string) bool {
	ix, path := e.anyCase, f.Values[e.pathSlot]
	if path == lower {
		ix = e.capitals
	}
	if ix == nil {
		return false
	}
	f.lowerPath = lower
	f.caseTests = ix.index.Candidates(f, f.caseTests[:0])
	f.lowerPath = ""
	for _, i := range f.caseTests {
		if t := ix.tests[i]; !t.exact.match(path) && t.lowered.match(lower) {
			return true
		}
	}
	return false
}
