package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/internal/envoy/rls"
)

// ratelimitGenerator makes envoyproxy/ratelimit's files, and requests for them.
// It keeps clear of the documented differences, and of nothing else.
type ratelimitGenerator struct {
	*rand.Rand
	units []rls.Unit
	// echoed leaves out what makes that service lose a rule's metadata.
	echoed bool
	// sparing leaves out requests that name a counter twice.
	sparing bool
}

// maxGenerated is below the length of a flood, so that no override can tell that one went uncounted.
const maxGenerated = 12

var (
	generatedKeys   = []string{"ka", "kb", "kc", "x"}
	generatedValues = []string{"", "a", "ab", "abc", "b/c", "B", "7", "a*"}
	generatedRules  = []string{"", "", "", "a", "ab", "7", "a*", "*c", "a*b*", "*", "*b*"}
	generatedNames  = []string{"one", "two", "three", "four"}
)

// steadyUnits are those whose window will outlast the test. No two begin
// together, for then that service would give them one counter.
func steadyUnits(now time.Time) (units []rls.Unit) {
	var ages []int64
	for _, u := range []rls.Unit{rls.Hour, rls.Day, rls.Week, rls.Month, rls.Year} {
		age := now.Unix() % u.Seconds()
		if u.Seconds()-age > int64(15*time.Minute/time.Second) && !slices.Contains(ages, age) {
			units, ages = append(units, u), append(ages, age)
		}
	}
	return units
}

func oneOf[T any](g *ratelimitGenerator, among []T) T { return among[g.IntN(len(among))] }

func (g *ratelimitGenerator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *ratelimitGenerator) file(domain string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "domain: %s\ndescriptors:\n", domain)
	g.descriptors(&text, "", 10)
	return text.String()
}

func (g *ratelimitGenerator) descriptors(text *strings.Builder, indent string, tries int) {
	line := func(when bool, format string, args ...any) bool {
		if when {
			fmt.Fprintf(text, indent+format+"\n", args...)
		}
		return when
	}
	seen := map[string]bool{}
	for range tries {
		key, value := oneOf(g, generatedKeys), oneOf(g, generatedRules)
		if !g.echoed && g.oneIn(20) {
			key = "k*"
		}
		if seen[key+value] {
			continue
		}
		seen[key+value] = true
		line(true, "- key: %s", key)
		if !line(value == "7", "  value: 7") {
			line(value != "", "  value: %q", value)
		}
		line(strings.Contains(key+value, "*") && g.oneIn(2), "  share_threshold: true")
		line(g.oneIn(8), "  shadow_mode: true")
		line(g.oneIn(5), "  quota_mode: yes")
		line(!g.echoed && g.oneIn(8), "  detailed_metric: true")
		line(!g.echoed && g.oneIn(8), "  value_to_metric: true")
		line(g.oneIn(2), "  metadata: {%s: %s}", oneOf(g, generatedNames), oneOf(g, []string{"1", "'1'", "2.5", "off", "text", "[a, 1]", "~"}))
		if line(!g.oneIn(6), "  rate_limit:") {
			if !line(g.oneIn(10), "    unlimited: true") {
				line(true, "    unit: %s", strings.ToLower(rlsv3.RateLimitResponse_RateLimit_Unit(oneOf(g, g.units)).String()))
				line(true, "    requests_per_unit: %d", g.IntN(maxGenerated+1))
			}
			names := g.Perm(len(generatedNames))
			line(g.oneIn(2), "    name: %s", generatedNames[names[0]])
			line(g.oneIn(3), "    replaces: [{name: %s}]", generatedNames[names[1]])
			line(g.oneIn(12), "    shadow_mode: true") // out of place, and so ignored
		}
		if line(tries > 2 && g.oneIn(2), "  descriptors:") {
			g.descriptors(text, indent+"  ", tries/2)
		}
	}
}

func (g *ratelimitGenerator) request(domain string) *rlsv3.RateLimitRequest {
	r := &rlsv3.RateLimitRequest{Domain: domain, HitsAddend: oneOf(g, []uint32{0, 0, 0, 1, 2, 5})}
	switch g.IntN(100) {
	case 0:
		return r // invalid
	case 1:
		r.Domain = "unknown"
	}
	for _, first := range g.Perm(len(generatedKeys))[:1+g.IntN(len(generatedKeys))] {
		d := &commonv3.RateLimitDescriptor{}
		key := generatedKeys[first]
		for range oneOf(g, []int{1, 1, 1, 1, 2, 2, 3}) {
			d.Entries = append(d.Entries, &commonv3.RateLimitDescriptor_Entry{Key: key, Value: oneOf(g, generatedValues)})
			key = oneOf(g, generatedKeys)
		}
		if !g.sparing && len(r.Descriptors) > 0 && g.oneIn(5) {
			d.Entries = oneOf(g, r.Descriptors).Entries
		}
		if g.oneIn(4) {
			d.HitsAddend = wrapperspb.UInt64(oneOf(g, []uint64{0, 0, 0, 1, 1, 2, 3, 4, 1 << 33}))
		}
		if unit := oneOf(g, g.units); g.oneIn(8) && unit != rls.Week {
			d.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: g.Uint32N(maxGenerated + 1), Unit: typev3.RateLimitUnit(unit)}
		}
		r.Descriptors = append(r.Descriptors, d)
	}
	return r
}
