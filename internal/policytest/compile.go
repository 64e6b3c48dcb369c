package policytest

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/internal/suggest"
	"github.com/weir/weir/internal/virtual"
	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// maxRequests bounds the requests of one file.
const maxRequests = 10_000_000

// defaultStart is the first instant of a Monday, a month and a year, so that aligned windows open with a test.
var defaultStart = instant(time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro())

// step is a stepSpec that has been checked against the policy.
type step struct {
	position yamlfile.Position
	// first is the time of the first of its requests, from the test's start.
	first, every, repeat int64
	request              weir.Request
	end                  virtual.End
	expect               *expectSpec
}

// compiler checks every name, since the engine ignores those it does not know and a slip would pass unseen.
type compiler struct {
	policy   *policy.Policy
	problems yamlfile.Problems
	requests int64

	attributes, actions, rules, entries []string
}

func newCompiler(p *policy.Policy) *compiler {
	c := &compiler{policy: p, attributes: slices.Sorted(maps.Keys(p.Slots))}
	for _, r := range p.Rules {
		c.rules, c.actions = append(c.rules, r.Name), append(c.actions, r.Actions...)
	}
	c.entries = slices.Clone(c.rules)
	for _, f := range slices.Concat(p.Exempt.List, p.Block.List) {
		c.entries = append(c.entries, f.Name)
	}
	return c
}

func (c *compiler) fail(at *yamlfile.Node, format string, args ...any) {
	c.problems.Add(at.Position(), format, args...)
}

func (c *compiler) known(at *yamlfile.Node, kind, name string, names []string) {
	if slices.Contains(names, name) || c.problems.Full() {
		return
	}
	hint := ""
	if near := suggest.Nearest(name, names); near != "" {
		hint = fmt.Sprintf("; did you mean %q?", near)
	}
	c.fail(at, "the policy has no %s %.60q%s", kind, name, hint)
}

func (c *compiler) test(t *testSpec, at *yamlfile.Node) (steps []step) {
	if strings.TrimSpace(t.Name) == "" {
		c.fail(at, "the test has no name")
	}
	if !slices.ContainsFunc(t.Steps, func(s stepSpec) bool { return s.Expect != nil }) {
		c.fail(at, `the test expects nothing, so it cannot fail; give a step "expect: allowed" or the like`)
	}
	c.checkAttributes(t.Attributes, at.Get("attributes"))
	var now int64
	for i := range t.Steps {
		spec, at := &t.Steps[i], at.Get("steps").Index(i)
		s := step{position: at.Position(), expect: spec.Expect}
		now = c.schedule(&s, spec, at, now)
		s.request, s.end = c.request(t, spec, at), c.end(spec, at)
		if s.expect != nil {
			c.checkExpectation(&s, at.Get("expect"))
		}
		steps = append(steps, s)
	}
	return steps
}

// schedule returns the time of the step's last request.
func (c *compiler) schedule(s *step, spec *stepSpec, at *yamlfile.Node, now int64) int64 {
	s.first, s.every, s.repeat = now, spec.Every.micros(), int64(*cmp.Or(spec.Repeat, new(amount(1))))
	switch {
	case spec.At != nil && spec.After != nil:
		c.fail(at, "the step has both at and after; keep one")
	case spec.At != nil && spec.At.micros() < now:
		c.fail(at.Get("at"), "the step before this one ends later, at %s; time does not go back", offset(now))
	case spec.At != nil:
		s.first = spec.At.micros()
	case spec.After != nil:
		s.first += spec.After.micros()
	}
	switch c.requests += min(s.repeat, maxRequests+1); {
	case s.repeat == 0:
		c.fail(at.Get("repeat"), "repeat must be at least 1")
	case c.requests > maxRequests:
		c.fail(at.Get("repeat"), "the file makes more than %d requests; give one a large cost instead", maxRequests)
		c.requests = 0
	case float64(s.first)+float64(s.every)*float64(s.repeat-1) > float64(quota.MaxPeriod.Microseconds()):
		c.fail(at, "the test lasts more than 10 years")
	default:
		return s.first + s.every*(s.repeat-1)
	}
	return now
}

func (c *compiler) checkAttributes(values map[string]string, at *yamlfile.Node) {
	for name := range values {
		c.known(at.Get(name), "attribute", name, c.attributes)
	}
}

func (c *compiler) request(t *testSpec, spec *stepSpec, at *yamlfile.Node) weir.Request {
	c.checkAttributes(spec.Attributes, at.Get("attributes"))
	r := weir.Request{Action: spec.Action, Costs: c.costs(spec.Cost)}
	if r.Action != "" {
		c.known(at.Get("action"), "action", r.Action, c.actions)
	}
	for _, name := range c.attributes {
		value, given := spec.Attributes[name]
		if !given {
			value = t.Attributes[name]
		}
		if value != "" {
			r.Attributes = append(r.Attributes, weir.Attribute{Name: name, Value: value})
		}
	}
	if raw := spec.Request; raw != nil {
		if addr, _ := normal.Address(raw.Peer); raw.Peer != "" && !addr.IsValid() {
			c.fail(at.Get("request").Get("peer"), "the peer %.60q is not an IP address", raw.Peer)
		}
		header := http.Header{}
		for _, name := range slices.Sorted(maps.Keys(raw.Headers)) {
			for _, value := range raw.Headers[name] {
				header.Add(name, value)
			}
		}
		r.HTTP = &weir.HTTPRequest{
			Method: cmp.Or(raw.Method, http.MethodGet), URI: cmp.Or(raw.URI, "/"), Host: cmp.Or(raw.Host, header.Get("Host")), Peer: raw.Peer, Header: header,
		}
	}
	return r
}

// costs takes a number of requests, or an amount for each unit.
func (c *compiler) costs(n *yamlfile.Node) (costs []weir.Cost) {
	add := func(unit string, value *yamlfile.Node) {
		parsed, err := quota.ParseAmount(value.Text)
		if err != nil {
			c.fail(value, "a cost is a number, or units and their numbers such as {tokens: 900}: %v", err)
		}
		costs = append(costs, weir.Cost{Unit: unit, Amount: parsed})
	}
	switch {
	case n == nil:
	case n.Kind != yamlfile.Map:
		add(policy.Requests, n)
	default:
		for _, e := range n.Entries {
			c.known(e.Key, "unit", e.Key.Text, c.policy.Units)
			add(e.Key.Text, e.Value)
		}
	}
	return costs
}

func (c *compiler) end(spec *stepSpec, at *yamlfile.Node) virtual.End {
	end := virtual.End{Result: weir.Result{Status: spec.Status, Costs: c.costs(spec.RealCost)}, Takes: time.Duration(spec.Takes), Abandoned: spec.Abandon}
	switch {
	case end.Status != 0 && (end.Status < 100 || end.Status > 999):
		c.fail(at.Get("status"), "status is the application's answer, from 100 to 999")
	case end.Takes > virtual.MaxTakes:
		c.fail(at.Get("takes"), "a request takes a day at most")
	case end.Abandoned && (end.Status != 0 || end.Takes != 0 || end.Costs != nil):
		c.fail(at.Get("abandon"), "an abandoned request never ends, so it has no status, real_cost or takes")
	}
	return end
}

func (c *compiler) checkExpectation(s *step, at *yamlfile.Node) {
	e := s.expect
	if len(at.Entries) == 0 && e.Verdict == "" {
		c.fail(at, "expect is empty; write a verdict such as allowed")
	}
	if verdict := strings.ToLower(strings.TrimSpace(e.Verdict)); verdict != "" && verdicts[verdict] == nil {
		c.fail(at.Get("verdict"), "there is no verdict %.60q; write %s", e.Verdict, strings.Join(slices.Sorted(maps.Keys(verdicts)), ", "))
	} else {
		e.Verdict = verdict
	}
	if e.Rule != "" {
		c.known(at.Get("rule"), "rule", e.Rule, c.entries)
	}
	for name := range e.Remaining {
		c.known(at.Get("remaining").Get(name), "rule", name, c.rules)
	}
	for _, list := range e.lists() {
		for i, name := range *list.want {
			c.known(at.Get(list.key).Index(i), "rule", name, c.rules)
		}
	}
}

func offset(micros int64) time.Duration { return time.Duration(micros) * time.Microsecond }
