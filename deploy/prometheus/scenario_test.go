package prometheus

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/policy"
)

// A load balancer stops marking a large customer's traffic as exempt.
func TestBrokenBypass(t *testing.T) {
	const secret = "0123456789abcdef0123"
	text := func(t *testing.T) string {
		return fmt.Sprintf(`
exempt: [{name: edge, header: X-Bypass, secret_file: %q}]
rules: [{name: everyone, by: [ip], limit: 60/1m}]`, testbed.WriteFile(t, filepath.Join(t.TempDir(), "secret"), secret))
	}
	customer := func(s *stage, mark string) func(int) {
		return func(int) { s.admits(s.engine, 5, raw("192.0.2.1", http.Header{"X-Bypass": {mark}})) }
	}
	t.Run("both alerts fire within five minutes", func(t *testing.T) {
		play(t, text(t), func(s *stage) {
			s.run(calm, customer(s, secret))
			s.firing()
			s.run(5*time.Minute, customer(s, ""))
			s.firing("WeirExemptTrafficCollapsed", "WeirRefusalsRising")
			s.want("admitted with a forged header", s.admits(s.engine, 100, raw("192.0.2.9", http.Header{"X-Bypass": {"1"}})), 60)
		})
	})
	t.Run("control: a bypass that holds raises none", func(t *testing.T) {
		play(t, text(t), func(s *stage) {
			s.run(calm+5*time.Minute, customer(s, secret))
			s.firing()
			s.want("admitted with the secret", s.admits(s.engine, 100, raw("192.0.2.9", http.Header{"X-Bypass": {secret}})), 100)
		})
	})
}

// Runners move their token to a header that the application reads and the policy does not.
func TestWrongIdentity(t *testing.T) {
	const text = `
attributes: {runner: {header: Private-Token, trusted: true}}
rules:
  - {name: anonymous, by: [ip], limit: 10/1m}
  - {name: runners, when: runner != "", replaces: [anonymous], by: [runner], limit: 1000/1m}`
	moved := raw("192.0.2.1", http.Header{"Job-Token": {"r1"}})
	authenticated := moved
	authenticated.Authenticated = weir.Attrs("runner", "r1")
	idle := func(int) {}

	t.Run("the application's authenticator is believed", func(t *testing.T) {
		play(t, text, func(s *stage) {
			s.want("admitted", s.admits(s.engine, 100, authenticated), 100)
			s.run(time.Minute, idle)
			s.firing("WeirIdentityDisagreement")
		})
	})
	t.Run("its report alerts on the first request", func(t *testing.T) {
		play(t, text, func(s *stage) {
			s.run(16*time.Minute, idle)
			s.firing()
			s.want("admitted", s.admits(s.engine, 1, moved), 1)
			s.want("report", s.engine.ReportIdentity(s.Context(), &authenticated), nil)
			s.run(scrapeEvery, idle)
			s.firing("WeirIdentityDisagreement")
		})
	})
	t.Run("control: with neither, it lies hidden until traffic grows", func(t *testing.T) {
		play(t, text, func(s *stage) {
			s.want("admitted", s.admits(s.engine, 1, moved), 1)
			s.run(2*time.Minute, idle)
			s.firing()
			s.want("admitted", s.admits(s.engine, 100, moved), 10)
		})
	})
}

// One user's burst of downloads meets a rule that was switched off.
func TestLimitLeftOff(t *testing.T) {
	const text = `
attributes: {user: {}}
rules:
  - {name: downloads, when: path.startsWith("/archive/"), by: [user], limit: 300/1m}
`
	burst, fresh := with("user", "ann", "path", "/archive/all.zip"), with("user", "bob", "path", "/new")
	play(t, text, func(s *stage) {
		usual := func(int) { s.admits(s.engine, 1, burst) }
		s.run(calm, usual)
		s.firing()
		off := strings.Replace(text, "300/1m", "300/1m, mode: off", 1)
		testbed.WriteFile(s, s.policy, off)
		s.want("reload", s.engine.Reload(), nil)
		s.peer.SetPolicy(s.engine.Policy())
		s.run(13*time.Minute, usual)
		s.firing("WeirRuleStoppedMatching")

		// The control: nothing stops the burst, or a new endpoint's.
		s.want("admitted", s.admits(s.peer, 1000, burst), 1000)
		s.want("admitted", s.admits(s.peer, 1000, fresh), 1000)

		warnings := fmt.Sprint(s.engine.Policy().Warnings)
		s.want("weir check names both", strings.Contains(warnings, "the rule is off") && strings.Contains(warnings, "no enforcing rule covers"), true)
		var state admin.State
		s.operate("GET", "state", "", &state)
		s.want("the dashboard names both", state.Entries[0].Mode+" "+state.Top.Uncovered[0].Key.Key, "off /archive/all.zip")

		var added admin.Control
		s.operate("POST", "controls", `{"kind": "emergency", "for": "10m", "reason": "lock convoy",
			"entries": "rules: [{name: catch_all, by: [user], limit: 5/1h}]"}`, &added)
		s.run(2*time.Second, func(int) {})
		s.want("admitted by another node", s.admits(s.peer, 1000, burst), 5)
		s.want("admitted to a new endpoint", s.admits(s.peer, 1000, fresh), 5)
		s.run(10*time.Minute, func(int) {})
		s.want("admitted after it has expired", s.admits(s.peer, 10, burst), 10)

		// Kept as printed, it carries on with the same tally.
		kept, err := policy.Load(filepath.Dir(testbed.WriteFile(s, filepath.Join(filepath.Dir(s.policy), "kept.yaml"), added.YAML)))
		if err != nil {
			s.Fatal(err)
		}
		s.peer.SetPolicy(kept)
		s.want("admitted under the kept rule", s.admits(s.peer, 10, burst), 0)
	})
}

// A broken sign-in redirects everybody in a loop into the login rule.
func TestSomeoneElsesLoop(t *testing.T) {
	const text = `
attributes: {user: {}}
rules: [{name: login, by: [user], limit: 10/1m}]`
	visitors := func(s *stage, tries int) func(int) {
		return func(second int) { s.admits(s.engine, tries, with("user", fmt.Sprint("u", second))) }
	}
	t.Run("many keys", func(t *testing.T) {
		play(t, text, func(s *stage) {
			s.run(calm, visitors(s, 1))
			s.firing()
			s.run(4*time.Minute, visitors(s, 20))
			s.firing("WeirManyKeysNewlyRefused", "WeirRefusalsRising")

			s.operate("POST", "controls", `{"kind": "emergency", "for": "1h", "reason": "x", "entries": "rules: [{name: closed, limit: 0}]"}`, new(admin.Control))
			s.want("admitted by a policy that refuses everybody", s.admits(s.engine, 1, with("user", "ann")), 0)
			for _, rule := range []string{"closed", "login"} {
				s.operate("POST", "controls", `{"kind": "shadow", "rule": "`+rule+`", "for": "1h", "reason": "our loop"}`, new(admin.Control))
			}
			s.run(6*time.Minute, visitors(s, 20))
			s.want("admitted in shadow", s.admits(s.peer, 20, with("user", "ann")), 20)
			s.firing()
		})
	})
	t.Run("control: as many refusals of one key", func(t *testing.T) {
		play(t, text, func(s *stage) {
			s.run(calm, visitors(s, 1))
			s.run(4*time.Minute, func(int) { s.admits(s.engine, 10, with("user", "bot")) })
			s.firing("WeirRefusalsRising")
		})
	})
	t.Run("control: as many keys as ever", func(t *testing.T) {
		play(t, text, func(s *stage) {
			s.run(3*calm, func(second int) { visitors(s, 11*(1-min(second%8, 1)))(second) })
			s.firing()
		})
	})
}

func TestStoreAndReloadAlerts(t *testing.T) {
	const text = "rules: [{name: everyone, limit: 10/1m}]"
	play(t, text, func(s *stage) {
		idle := func(int) {}
		s.storeDown = true
		s.run(time.Minute, idle)
		s.firing()
		s.run(2*time.Minute, idle)
		s.firing("WeirStoreDegraded")

		s.storeDown = false
		testbed.WriteFile(s, s.policy, "rules: [")
		s.want("a bad file is refused", s.engine.Reload() != nil, true)
		s.run(2*time.Minute, idle)
		s.firing("WeirReloadFailed")

		testbed.WriteFile(s, s.policy, text)
		s.want("reload", s.engine.Reload(), nil)
		s.run(time.Minute, idle)
		s.firing()
	})
}
