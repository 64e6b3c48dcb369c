package e2e

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

const rackAttackPage = "from-rack-attack.md"

// rackAttackAnswers plays hits to Rack::Attack, set up by the Ruby in initializer.
// The application behind it answers with the status in the header App-Status, or 200.
func rackAttackAnswers(t *testing.T, initializer string, hits []peerHit) []peerAnswer {
	t.Helper()
	return scriptAnswers(t, hits, "ruby", "rack_attack.rb", testbed.WriteFile(t, filepath.Join(t.TempDir(), "initializer.rb"), initializer))
}

func TestPeerRackAttackPage(t *testing.T) {
	t.Parallel()
	hits := peerTraffic(1, 4000, 250*time.Millisecond,
		[]string{"@192.0.2.1", "@192.0.2.1", "@192.0.2.1", "@192.0.2.2", "@198.51.100.7"},
		[]string{"/", "/a?b=1", "/wp-admin/x", "/login", "POST /login", "POST /login?email=ann", "POST /login?email=+Ann", "POST /login?email=bob"})
	wantSameAnswers(t, hits, rackAttackAnswers(t, docsBlock(rackAttackPage, "ruby"), hits), weirAnswers(t, docsBlock(rackAttackPage, "yaml"), hits))
}

func TestPeerRackAttackRetryAfter(t *testing.T) {
	t.Parallel()
	hits := peerTraffic(2, 3000, 100*time.Millisecond, []string{"@192.0.2.1", "@192.0.2.2"}, []string{"", "", "Plan=pro"})
	theirs := rackAttackAnswers(t, `Rack::Attack.throttle('r', limit: ->(req) { req.env['HTTP_PLAN'] ? 9 : 5 }, period: 7, &:ip)`, hits)
	wantSameAnswers(t, hits, theirs, weirAnswers(t, `
attributes: {plan: {header: Plan, trusted: true}}
rules: [{name: r, by: [ip], limit: 5/7s, align: clock, count_refused: true, overrides: [{when: plan == "pro", limit: 9}]}]`, hits), "retry-after")
}

// TestPeerRackAttackBans plays a short story, and then generated traffic, to each recipe of the page.
func TestPeerRackAttackBans(t *testing.T) {
	for heading, c := range map[string]struct{ bad, want string }{
		"### Fail2Ban":  {"/etc/passwd", "403 403 200 403 403 403 200"},
		"### Allow2Ban": {"POST /login", "200 200 200 200 403 403 200"},
	} {
		t.Run(heading[4:], func(t *testing.T) {
			t.Parallel()
			_, recipe, _ := strings.Cut(docsPage(rackAttackPage), heading)
			story := hitsOf(c.bad, c.bad, "/", c.bad, "/", "+29s /", "+1s /")
			hits := peerTraffic(4, 3000, time.Second, []string{"@192.0.2.2", "@192.0.2.3", "@192.0.2.4"}, []string{"/", "/", "/", c.bad})
			for i := range hits {
				hits[i].Time += time.Minute.Microseconds()
			}
			hits = append(story, hits...)
			theirs := rackAttackAnswers(t, codeBlock(recipe, "ruby"), hits)
			if got := spellAnswers(theirs[:len(story)]); got != c.want {
				t.Errorf("the peer gives %s, want %s", got, c.want)
			}
			wantSameAnswers(t, hits, theirs, weirAnswers(t, codeBlock(recipe, "yaml"), hits))
		})
	}
}

func TestPeerRackAttackDifferences(t *testing.T) {
	t.Parallel()
	const (
		onePerIP     = `Rack::Attack.throttle('r', limit: 1, period: 60, &:ip)`
		onePerIPRule = `[{name: r, by: [ip], limit: 1/1m}]`
	)
	pinDifferences(t, rackAttackPage, rackAttackAnswers, map[string]peerDifference{
		"Windows": {setup: onePerIP, rules: onePerIPRule, hits: ", +40s, +20s", theirs: "200 200 429", ours: "200 429 200"},
		"A refused request": {
			setup: `Rack::Attack.throttle('all', limit: 3, period: 60) { 'all' };` + onePerIP,
			rules: `[{name: all, limit: 3/1m}, {name: r, by: [ip], limit: 1/1m}]`,
			hits:  ", , , @192.0.2.2", theirs: "200 429 429 429", ours: "200 429 429 200",
		},
		"Several limits are over": {
			setup: onePerIP + `; Rack::Attack.throttle('hourly', limit: 1, period: 3600, &:ip)`,
			rules: `[{name: r, by: [ip], limit: 1/1m, align: clock}, {name: hourly, by: [ip], limit: 1/1h, align: clock}]`,
			hits:  ", , +40s", headers: []string{"ratelimit-name", "retry-after"},
			theirs: "200 429/r/40 429/hourly/3540", ours: "200 429/hourly/3580 429/hourly/3540",
		},
		"An empty key": {
			setup: `Rack::Attack.throttle('r', limit: 1, period: 60) { |req| req.params['email'] }`,
			rules: "[{name: r, by: [email], limit: 1/1m}]\nattributes: {email: {query: email}}",
			hits:  "/?email=, /?email= @192.0.2.2, /", theirs: "200 429 200", ours: "200 200 429",
		},
		"Failed logins": {
			setup: `Rack::Attack.blocklist('r') { |req| Rack::Attack::Allow2Ban.filter(req.ip, maxretry: 2, findtime: 60, bantime: 60) { true } }`,
			rules: `[{name: r, by: [ip], limit: 2/1m, count_on: 401, ban: 1m}]`,
			hits:  ", App-Status=401, , App-Status=401, ", theirs: "200 401 403 403 403", ours: "200 401 200 401 403",
		},
		"IPv6": {setup: onePerIP, rules: onePerIPRule, hits: "@2001:db8::1, @2001:db8::2", theirs: "200 200", ours: "200 429"},
		"`X-Forwarded-For`": {
			setup: onePerIP, rules: onePerIPRule,
			hits: "@10.0.0.1 X-Forwarded-For=192.0.2.1, @10.0.0.1 X-Forwarded-For=192.0.2.2", theirs: "200 200", ours: "200 429",
		},
		"Paths": {
			setup: `Rack::Attack.throttle('r', limit: 0, period: 60) { |req| req.ip if req.path == '/login' }`,
			rules: `[{name: r, when: path == "/login", limit: 0/1m}]`,
			hits:  "/login, /%6Cogin, /x/../login", theirs: "429 200 200", ours: "429 429 429",
		},
	})
}
