package cond

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/weir/weir/internal/normal"
)

// interpret hands e, an expression of type T, to cel-go's interpreter.
func interpret[T bool | int64](c *compiler, e ast.Expr, text string) func(*Frame) (T, error) {
	env := c.env
	part := ast.NewCheckedAST(ast.NewAST(e, c.tree.SourceInfo()), c.tree.TypeMap(), c.tree.ReferenceMap())
	plan := func(anyCase bool) (cel.Program, error) {
		calls := preparedCalls{}
		return env.cel.PlanProgram(part,
			cel.CustomDecoratorV2(calls.substitute(c.tests, anyCase)),
			cel.EvalOptions(cel.OptOptimize),
			cel.CostTracking(calls),
			cel.CostLimit(maxRunCost))
	}
	exact, err := plan(false)
	anyCase := exact
	if err == nil && slices.Contains(c.expr.reads, env.pathSlot) {
		anyCase, err = plan(true)
	}
	if err != nil {
		c.fail(e, "%s can never be worked out (%v); correct its constants", text, err)
		return nil
	}
	return func(f *Frame) (result T, _ error) {
		program := exact
		if f.lowerPath != "" {
			program = anyCase
		}
		value, _, err := program.Eval(&activation{env, f})
		if err != nil {
			return result, fmt.Errorf("%s: %s", text, cause.FindStringSubmatch(err.Error())[1])
		}
		result, ok := value.Value().(T)
		if !ok {
			return result, fmt.Errorf("%s: is of type %s, not %T", text, value.Type().TypeName(), result)
		}
		return result, nil
	}
}

// cause is an error up to where cel-go gives the offending value, which may be a secret and would be logged.
var cause = regexp.MustCompile(`^(?:operation cancelled: )?(unknown time zone|[^:"]*[^:" ]|)`)

// preparedCalls are the matchers in one program, by the overload id that each runs under.
type preparedCalls map[string]*matcher

// substitute has the interpreter run prepared tests in place of the calls they stand for.
func (p preparedCalls) substitute(tests map[int64]*test, anyCase bool) interpreter.InterpretableDecoratorV2 {
	return func(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
		call, isCall := step.(interpreter.InterpretableCall)
		t := tests[step.ID()]
		if !isCall || t == nil {
			return step, nil
		}
		id := "prepared_" + strconv.FormatInt(step.ID(), 10)
		p[id] = t.matcher
		return interpreter.NewCall(step.ID(), id, id, call.Args()[t.position:t.position+1], func(args ...ref.Val) ref.Val {
			s, ok := args[0].(types.String)
			if !ok {
				return types.MaybeNoSuchOverloadErr(args[0])
			}
			if anyCase && t.anyCase != nil {
				return types.Bool(t.anyCase.match(string(s), normal.Lower(string(s))))
			}
			return types.Bool(t.match(string(s)))
		}), nil
	}
}

// CallCost charges a prepared test to the run-time limit.
func (p preparedCalls) CallCost(_, overloadID string, args []ref.Val, _ ref.Val) *uint64 {
	m := p[overloadID]
	if m == nil {
		return nil
	}
	s, _ := args[0].(types.String)
	return new(m.cost(uint64(len(s))))
}

// activation shows a frame to the interpreter.
type activation struct {
	env   *Env
	frame *Frame
}

func (a *activation) Parent() interpreter.Activation { return nil }

func (a *activation) ResolveName(name string) (any, bool) {
	if slot, ok := a.env.slots[name]; ok {
		return types.String(a.frame.Values[slot]), true
	}
	if ft := a.env.facts[name]; ft != nil {
		holds, err := ft.eval(a.frame)
		if err != nil {
			return types.NewErr("fact %s failed", name), true
		}
		return types.Bool(holds), true
	}
	if l := a.env.lists[name]; l != nil {
		return types.NewStringList(types.DefaultTypeAdapter, l.values), true
	}
	return nil, false
}
