package weir_test

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// start lies 20 s past a whole minute.
var start = time.Date(2027, 1, 4, 12, 0, 20, 0, time.UTC)

// rig is an engine on a virtual clock.
type rig struct {
	*weir.Engine
	t   testing.TB
	now atomic.Int64
	log bytes.Buffer
}

func compile(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("weir.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return p
}

func newRig(t testing.TB, text string) *rig {
	t.Helper()
	r := &rig{t: t}
	r.begin(compile(t, text))
	return r
}

func (r *rig) begin(p *policy.Policy) {
	r.now.Store(start.UnixMicro())
	r.Engine = weir.New(p, weir.Options{
		Logger: slog.New(slog.NewTextHandler(&r.log, nil)),
		Clock:  r.now.Load,
	})
}

func (r *rig) advance(d time.Duration) { r.now.Add(d.Microseconds()) }

// request reads "name=value name=value"; "action" names the action.
func request(text string, costs ...weir.Cost) weir.Request {
	req := weir.Request{Costs: costs}
	for pair := range strings.FieldsSeq(text) {
		if name, value, _ := strings.Cut(pair, "="); name == "action" {
			req.Action = value
		} else {
			req.Attributes = append(req.Attributes, weir.Attribute{Name: name, Value: value})
		}
	}
	return req
}

func (r *rig) do(req weir.Request) *weir.Decision {
	r.t.Helper()
	d, err := r.Check(r.t.Context(), req)
	if err != nil {
		r.t.Fatal(err)
	}
	return d
}

func (r *rig) check(text string, costs ...weir.Cost) *weir.Decision {
	r.t.Helper()
	return r.do(request(text, costs...))
}

// admits sends a request n times, and wants that many of them admitted.
func (r *rig) admits(want, n int, text string) {
	r.t.Helper()
	got := 0
	for range n {
		if r.check(text).Allowed {
			got++
		}
	}
	if got != want {
		r.t.Fatalf("%s: %d of %d admitted, want %d", text, got, n, want)
	}
}

func (r *rig) ruleStats(name string) weir.RuleStats {
	rules := r.Stats().Rules
	return rules[slices.IndexFunc(rules, func(s weir.RuleStats) bool { return s.Name == name })]
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func ruleNames(d *weir.Decision) string {
	var names []string
	for _, o := range d.Rules {
		names = append(names, o.Rule.Name)
	}
	return strings.Join(names, " ")
}
