package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

const limitsPage = "from-limits.md"

// limitsAnswers plays hits to Python's limits. setup is a strategy, a space and a limit.
func limitsAnswers(t *testing.T, setup string, hits []peerHit) []peerAnswer {
	t.Helper()
	return scriptAnswers(t, hits, "python3", "python_limits.py", strings.SplitN(setup, " ", 2)...)
}

func TestPeerLimitsStrategies(t *testing.T) {
	t.Parallel()
	for seed, strategy := range []string{"fixed-window", "moving-window", "sliding-window-counter"} {
		t.Run(strategy, func(t *testing.T) {
			t.Parallel()
			const limit = "12 per 10 seconds"
			settings := regexp.MustCompile("\n\\| `" + strategy + "` \\| `(.*?)`").FindStringSubmatch(docsPage(limitsPage))[1]
			hits := peerTraffic(uint64(seed), 3000, 250*time.Millisecond,
				[]string{"@192.0.2.1", "@192.0.2.1", "@192.0.2.2"}, strings.Fields("*1 *1 *1 *1 *1 *1 *1 *1 *1 *2 *2 *2 *5 *12 *13"))
			if strategy == "moving-window" { // The two differ on a hit that is exactly one period old.
				for i := range hits {
					hits[i].Time += int64(i)
				}
			}
			ours := weirAnswers(t, "headers: x-ratelimit\nrules: [{name: r, by: [ip], limit: "+limit+", "+settings+"}]", hits)
			wantSameAnswers(t, hits, limitsAnswers(t, strategy+" "+limit, hits), ours, "x-ratelimit-remaining")
		})
	}
}

func TestPeerLimitsDifferences(t *testing.T) {
	t.Parallel()
	pinDifferences(t, limitsPage, limitsAnswers, map[string]peerDifference{
		"A refused cost in a fixed window": {
			setup: "fixed-window 5/minute", rules: "[{name: r, limit: 5/minute}]",
			hits: "*3, *3, *1", theirs: "200 429 429", ours: "200 429 200",
		},
		"A hit exactly one period old, in a moving window": {
			setup: "moving-window 1/minute", rules: "[{name: r, limit: 1/minute, algorithm: sliding_log}]",
			hits: ", +60s, +1us", theirs: "200 429 200", ours: "200 200 429",
		},
		"A cost of 0 when nothing remains": {
			setup: "fixed-window 1/minute", rules: "[{name: r, limit: 1/minute}]",
			hits: ", *0", theirs: "200 200", ours: "200 429",
		},
		"A year": {
			setup: "fixed-window 1/year", rules: "[{name: r, limit: 1/year}]",
			hits: ", +8640h, +120h", theirs: "200 200 429", ours: "200 429 200",
		},
	})
}
