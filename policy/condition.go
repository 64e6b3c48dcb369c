package policy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/cond"
)

// condition compiles the condition under a key. It returns nil if there is none, or it is faulty.
func (c *compiler) condition(in place, key, source string) *cond.Expr {
	if source == "" && !in.has(key) || c.errors.Full() {
		return nil
	}
	at := in.key(key)
	if strings.TrimSpace(source) == "" {
		c.fail(at, "%s is blank; write a condition, or remove the key", key)
		return nil
	}
	expr, faults := c.policy.Env.Compile(source)
	if len(faults) > 0 {
		c.conditionErrors(at, source, faults)
		return nil
	}
	c.warnOfLiterals(at, expr)
	return expr
}

func (c *compiler) requiredCondition(in place, source string) *cond.Expr {
	if source == "" && !in.has("when") {
		c.fail(in, "there is no when, so this would apply to every request; add a condition")
	}
	return c.condition(in, "when", source)
}

var celString = regexp.MustCompile(`"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'`)

func (c *compiler) conditionErrors(at place, source string, faults []cond.Error) {
	switch {
	case at.node.Failed() || c.errors.Full():
	case at.node.Commented() && strings.ContainsAny(celString.ReplaceAllString(source, ""), `"'`):
		c.errors.Add(at.node.PositionAt(len(source)),
			"%sYAML takes a # after a space for a comment, which cuts the condition here; put the whole condition in single quotes", at.subject)
	default:
		for _, fault := range faults {
			if c.failInList(fault.InList) {
				continue
			}
			position := at.position()
			if at.node != nil {
				position = at.node.PositionAt(fault.Offset)
			}
			c.errors.Add(position, "%s%s", at.subject, fault.Message)
		}
	}
}

// requireTrust refuses attributes by which a client could gain something.
func (c *compiler) requireTrust(at place, slots []int, gain string) {
	for _, slot := range slots {
		if c.forgeable[slot] {
			c.fail(at, "%s, so any client could %s; %s", c.origin(slot), gain, trustAdvice)
		}
	}
}

func (c *compiler) warnOfTrust(at place, slots []int, gain string) {
	for _, slot := range slots {
		if c.forgeable[slot] {
			c.warn(at, "%s, so a client can %s; %s", c.origin(slot), gain, trustAdvice)
		}
	}
}

const trustAdvice = "use a verified value (a jwt claim, or a secret that is one_of a list), or mark the attribute \"trusted: true\" if your edge overwrites it"

func (c *compiler) origin(slot int) string {
	a := c.policy.Attributes[slot]
	switch s := a.Sources[slices.IndexFunc(a.Sources, Source.unsigned)]; {
	case s.Header != "":
		return a.Name + " comes from the header " + s.Header
	case s.Query != "":
		return a.Name + " comes from the query string"
	default:
		return a.Name + " comes from the cookie " + s.Cookie
	}
}

// warnOfLiterals finds comparisons with a value that normalisation never leaves.
func (c *compiler) warnOfLiterals(at place, expr *cond.Expr) {
	for slot, why := range [...]string{
		SlotHost: "it loses its port",
		SlotPath: "it starts with a slash, is percent-decoded, and loses its query, dot segments and doubled slashes",
	} {
		if why == "" || c.policy.Warnings.Full() {
			continue
		}
		a := c.policy.Attributes[slot]
		for _, literal := range expr.Literals(slot) {
			if form := a.Normal(literal); form != literal && literal != "" {
				c.warn(at, "%s is never %q, because %s; write %q", a.Name, literal, why, form)
			}
		}
	}
}

// warnOfGaps reports what a valid policy leaves unused or uncovered.
func (c *compiler) warnOfGaps() {
	verifying := map[string]bool{}
	for _, a := range c.whole.Attributes {
		verifying[a.OneOf] = true
	}
	for _, name := range c.policy.Env.Unused() {
		if !verifying[name] {
			c.warn(c.declared[name], "no condition uses it; use it or remove it")
		}
	}
	var first *Rule
	for _, r := range c.policy.Rules {
		if len(r.Actions) > 0 {
			continue
		}
		if r.When == nil && r.Mode == Enforce && !r.unlimited() && r.CountOn == nil && r.Distinct == nil && r.Dedupe == 0 {
			return
		}
		if first == nil {
			first = r
		}
	}
	if first != nil {
		c.policy.Warnings.Add(first.Position, "no enforcing rule covers every request, so a new endpoint has no limit; add a rule without when")
	}
}
