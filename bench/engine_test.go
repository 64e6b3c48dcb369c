package bench

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// ruleShapes give rule n's selector, and a request that only it matches.
var ruleShapes = []struct{ name, rule, path, action string }{
	{name: "equal", rule: `when: 'method == "POST" && path == "/api/r%d"'`, path: "/api/r%d"},
	{name: "prefix", rule: `when: 'path.startsWith("/api/r%d/")'`, path: "/api/r%d/items"},
	{name: "glob", rule: `when: 'path.glob("/api/*/r%d/**")'`, path: "/api/v1/r%d/items"},
	{name: "action", rule: `action: a%d`, action: "a%d"},
}

// BenchmarkEngineRules times 1,000 rules beside 10. Requests are spread over all the rules, on 10,000 keys.
func BenchmarkEngineRules(b *testing.B) {
	for _, shape := range ruleShapes {
		b.Run(shape.name, func(b *testing.B) {
			few, many := engineRound(b, shape.rule, shape.path, shape.action, 10), engineRound(b, shape.rule, shape.path, shape.action, 1000)
			var onFew, onMany time.Duration
			for b.Loop() {
				onFew, onMany = onFew+few(), onMany+many()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(onFew)/float64(b.N), "ns/10-rules")
			b.ReportMetric(float64(onMany)/float64(b.N), "ns/1000-rules")
			b.ReportMetric(float64(onMany)/float64(onFew), "ratio")
		})
	}
}

// engineRound returns a function that makes a round of decisions and gives the time of one.
func engineRound(b *testing.B, rule, path, action string, rules int) func() time.Duration {
	var text strings.Builder
	text.WriteString("attributes: {user: {}}\nrules:\n")
	for n := range rules {
		fmt.Fprintf(&text, "  - {name: r%d, by: [user], limit: 1B/1h, "+rule+"}\n", n, n)
	}
	p, err := policy.Parse("bench.yaml", []byte(text.String()))
	if err != nil {
		b.Fatal(err)
	}
	rng := rand.New(rand.NewPCG(1, 1))
	requests := make([]weir.Request, 10_000)
	for i := range requests {
		fill := strings.NewReplacer("%d", fmt.Sprint(rng.IntN(rules))).Replace
		requests[i] = weir.Request{Action: fill(action), Attributes: weir.Attrs("method", "POST", "path", fill(path), "user", fmt.Sprint("user-", i))}
	}
	engine := weir.New(p, weir.Options{})
	var d weir.Decision
	return func() time.Duration {
		began := time.Now()
		for i := range requests {
			if err := engine.Decide(b.Context(), &requests[i], &d); err != nil || len(d.Rules) != 1 || !d.Allowed {
				b.Fatalf("error %v, decision %s", err, d.AppendJSON(nil))
			}
		}
		return time.Since(began) / time.Duration(len(requests))
	}
}
