package cond

import (
	"fmt"
	"strconv"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

type counter = func(*Frame) (int64, error)

// CompileInt checks and compiles an expression of type int. Evaluate it with Int, not Eval.
func (e *Env) CompileInt(source string) (*Expr, []Error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return (&compiler{env: e, whole: true}).compile(source)
}

// Int works out an expression from CompileInt. A result below zero is an error, and with an error the result is 0.
func (x *Expr) Int(f *Frame) (int64, error) {
	n, err := x.number(f)
	if n < 0 {
		return 0, fmt.Errorf("%s: is below zero", x.source)
	}
	return n, err
}

// lowerInt turns constants, int(attribute) and choices between those into closures that do not allocate.
func (c *compiler) lowerInt(e ast.Expr) counter {
	if n, ok := e.AsLiteral().(types.Int); ok {
		return func(*Frame) (int64, error) { return int64(n), nil }
	}
	switch args := e.AsCall().Args(); e.AsCall().FunctionName() {
	case operators.Conditional:
		test, then, otherwise := c.lower(args[0]).eval, c.lowerInt(args[1]), c.lowerInt(args[2])
		return func(f *Frame) (int64, error) {
			switch holds, err := test(f); {
			case err != nil:
				return 0, err
			case holds:
				return then(f)
			}
			return otherwise(f)
		}
	case overloads.TypeConvertInt:
		if slot, ok := c.slot(args[0]); ok {
			failure := fmt.Errorf("%s: %s is not a whole number", c.text(e), args[0].AsIdent())
			return func(f *Frame) (int64, error) {
				n, err := strconv.ParseInt(f.Values[slot], 10, 64)
				if err != nil {
					return 0, failure
				}
				return n, nil
			}
		}
	}
	return interpret[int64](c, e, c.text(e))
}

func (c *compiler) notInt(e ast.Expr, found string) string {
	if _, ok := c.slot(e); ok {
		return fmt.Sprintf("%s is a string, not a number; write int(%[1]s)", e.AsIdent())
	}
	if found == "bool" {
		return `this must be a whole number, not true or false; choose between numbers, as in method == "POST" ? 5 : 1`
	}
	return fmt.Sprintf("this must be a whole number, but it is of type %s; convert it with int(...)", found)
}
