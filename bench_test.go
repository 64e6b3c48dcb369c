package weir_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// BenchmarkPlainPolicy is the cost of policies that only count requests, to
// which the other kinds of rule must add nothing.
func BenchmarkPlainPolicy(b *testing.B) {
	for _, c := range []struct{ name, attributes, rules string }{
		{"one", "", `[{name: a, by: [user], limit: 1000M/1h}]`},
		{"refused", "", `[{name: a, by: [user], limit: 1/1h}]`},
		{"three", "ip 192.0.2.1 path /api/x", `[{name: a, by: [ip], limit: 1000M/1h}, {name: b, when: path.startsWith("/api/"), by: [user], limit: 1000M/1h, burst: 1000M},
  {name: c, by: [user], limit: 1000M/1h, mode: shadow}]`},
	} {
		b.Run(c.name, func(b *testing.B) {
			p, err := policy.Parse("weir.yaml", []byte("attributes: {user: {}}\nrules: "+c.rules))
			if err != nil {
				b.Fatal(err)
			}
			engine, requests := weir.New(p, weir.Options{}), make([]weir.Request, 1024)
			for i := range requests {
				requests[i].Attributes = weir.Attrs(strings.Fields("user u" + strconv.Itoa(i) + " " + c.attributes)...)
			}
			var d weir.Decision
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if err := engine.Decide(b.Context(), &requests[i%len(requests)], &d); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
