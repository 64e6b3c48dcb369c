package e2e

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

const expressPage = "from-express-rate-limit.md"

// expressAnswers plays hits to Express. setup is JavaScript that mounts rateLimit on app.
// The application answers with the status in the header App-Status, or 200.
func expressAnswers(t *testing.T, setup string, hits []peerHit) []peerAnswer {
	t.Helper()
	return scriptAnswers(t, hits, "node", "express_rate_limit.js", testbed.WriteFile(t, filepath.Join(t.TempDir(), "setup.js"), setup))
}

func TestPeerExpressPage(t *testing.T) {
	t.Parallel()
	hits := peerTraffic(4, 1200, 2500*time.Millisecond,
		[]string{"@192.0.2.1", "@::ffff:192.0.2.1", "@2001:db8:0:1::1", "@2001:db8:0:ff::2", "@2001:db8:0:100::1"},
		[]string{"/api", "/api/a?b=1", "/API/a", "/api/", "POST /Api/b", "/api/health", "/apiary"})
	wantSameAnswers(t, hits, expressAnswers(t, docsBlock(expressPage, "js"), hits), weirAnswers(t, docsBlock(expressPage, "yaml"), hits),
		"retry-after", "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset")
}

func TestPeerExpressDifferences(t *testing.T) {
	t.Parallel()
	pinDifferences(t, expressPage, expressAnswers, map[string]peerDifference{
		"A refused request": {
			setup: `app.use(rateLimit({limit: 3})); app.use("/login", rateLimit({limit: 1}))`,
			rules: `[{name: all, by: [ip], limit: 3/1m}, {name: login, when: path == "/login", by: [ip], limit: 1/1m}]`,
			hits:  "/login, /login, /login, /", theirs: "200 429 429 429", ours: "200 429 429 200",
		},
		"A limit of 0": {
			setup: `app.use(rateLimit({limit: 0, validate: false}))`, rules: `[{name: r, limit: 0/1m}]`,
			headers: []string{"retry-after"}, theirs: "429/60", ours: "429",
		},
	})
}
