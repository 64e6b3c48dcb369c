package cond

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
)

const longestCycleShown = 10

// compiler holds the state of one compilation.
type compiler struct {
	env     *Env
	whole   bool    // the source is a whole number, not a condition
	waiting []*fact // the facts being compiled, outermost first
	tree    *ast.AST
	expr    *Expr
	tests   map[int64]*test // by the id of the call
	errs    []Error
}

// compile needs the env, and what else of c says how to read the source.
func (c *compiler) compile(source string) (*Expr, []Error) {
	c.expr, c.tests = &Expr{source: source}, map[int64]*test{}
	if c.run(); c.errs == nil {
		return c.expr, nil
	}
	// What a broken condition mentions is not unused.
	for _, name := range word.FindAllString(blankStrings(source), -1) {
		c.env.used[name] = true
	}
	slices.SortStableFunc(c.errs, func(a, b Error) int { return cmp.Compare(a.Offset, b.Offset) })
	return nil, slices.Compact(c.errs)
}

// run takes the source through each stage, until one finds fault with it.
func (c *compiler) run() {
	checked := c.check(c.expr.source)
	if c.errs != nil {
		return
	}
	if ast.PreOrderVisit(c.tree.Expr(), ast.NewExprVisitor(c.survey)); c.errs != nil {
		return
	}
	if c.checkCost(checked); c.errs != nil {
		return
	}
	if c.whole {
		c.expr.number = c.lowerInt(c.tree.Expr())
	} else {
		c.expr.root = c.lower(c.tree.Expr())
		c.expr.eval = c.expr.root.eval
	}
	slices.Sort(c.expr.reads)
	c.expr.reads = slices.Clone(slices.Compact(c.expr.reads))
}

func (c *compiler) fail(at ast.Expr, format string, args ...any) {
	span, _ := c.tree.SourceInfo().GetOffsetRange(at.ID())
	c.errs = append(c.errs, Error{Offset: max(int(span.Start), 0), Message: fmt.Sprintf(format, args...)})
}

// survey records e if it is a name, and prepares it if it is a test.
func (c *compiler) survey(e ast.Expr) {
	if e.Kind() == ast.IdentKind {
		c.use(e)
	} else if e.Kind() == ast.CallKind {
		c.prepare(e)
	}
}

func (c *compiler) use(ident ast.Expr) {
	name := ident.AsIdent()
	c.env.used[name] = true
	if slot, ok := c.env.slots[name]; ok {
		c.expr.reads = append(c.expr.reads, slot)
	}
	ft := c.env.facts[name]
	if ft == nil || slices.Contains(c.expr.facts, ft) {
		return
	}
	if i := slices.Index(c.waiting, ft); i >= 0 {
		var cycle []string
		for _, link := range c.waiting[i:] {
			if len(cycle) == longestCycleShown {
				cycle = append(cycle, "...")
				break
			}
			cycle = append(cycle, link.name)
		}
		c.fail(ident, "fact %q depends on itself (%s -> %s); remove one of these uses", name, strings.Join(cycle, " -> "), name)
		return
	}
	c.env.compileFact(ft, c.waiting)
	c.expr.facts = append(c.expr.facts, ft)
	c.expr.reads = append(c.expr.reads, ft.expr.reads...)
}

// slot returns the slot of the attribute that e names, if it names one.
func (c *compiler) slot(e ast.Expr) (int, bool) {
	if e.Kind() != ast.IdentKind {
		return 0, false
	}
	slot, ok := c.env.slots[e.AsIdent()]
	return slot, ok
}
