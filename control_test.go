package weir_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

const controlled = `
attributes: {user: {}, key: {secret: true}}
block: [{name: admin_page, when: path == "/wp-admin"}]
rules:
  - {name: everyone, limit: 1/1m}
  - {name: users, when: user != "", by: [user], replaces: [everyone], limit: 2/1m, ban: {for: 1h, after: 100}}
  - {name: keys, when: key != "", by: [key], replaces: [everyone], limit: [2/1m, 50/1h]}
`

func (r *rig) control(c weir.Control) weir.Control {
	r.t.Helper()
	c.Reason, c.Expires = "a test", time.UnixMicro(r.now.Load()).Add(time.Hour)
	c, err := r.AddControl(r.t.Context(), c)
	if err != nil {
		r.t.Fatal(err)
	}
	return c
}

func TestAShadowControlLetsTheTrafficThroughAndKeepsTheTally(t *testing.T) {
	r := newRig(t, controlled)
	c := r.control(weir.Control{Kind: weir.Shadow, Rule: "users"})
	r.admits(5, 5, "user=ann") // and not the 1 of the rule that it replaces
	equal(t, "would refuse", r.ruleStats("users").WouldRefuse, 3)
	r.admits(1, 2, "")
	r.SetPolicy(compile(t, controlled))
	r.admits(1, 1, "user=ann")
	equal(t, "removal", r.RemoveControl(t.Context(), c.ID), nil)
	r.admits(0, 1, "user=ann")
}

func TestShadowingEverythingSparesOnlyLaterEmergencies(t *testing.T) {
	r := newRig(t, controlled)
	r.control(weir.Control{Kind: weir.Emergency, Entries: `rules: [{name: before, limit: 0/1m}]`})
	r.admits(0, 1, "user=ann")
	r.control(weir.Control{Kind: weir.Shadow})
	r.admits(3, 3, "path=/wp-admin")
	r.control(weir.Control{Kind: weir.Emergency, Entries: `rules: [{name: after, when: path == "/zip", limit: 2/1m}]`})
	r.admits(2, 3, "path=/zip")
	equal(t, "version", r.Policy().Version, compile(t, controlled).Version)
}

func TestAnEmergencyRuleKeptInThePolicyKeepsItsTally(t *testing.T) {
	const entry = `{name: zip, when: path == "/zip", replaces: [everyone], limit: 3/1m}`
	r := newRig(t, controlled)
	r.control(weir.Control{Kind: weir.Emergency, Entries: "rules: [" + entry + "]"})
	r.admits(2, 2, "path=/zip")
	r.SetPolicy(compile(t, controlled+"  - "+entry))
	r.admits(1, 2, "path=/zip")
	equal(t, "the control says that it is idle", r.Controls()[0].Problem != "", true)
}

func TestOneKeyGetsAnotherLimit(t *testing.T) {
	r := newRig(t, controlled)
	r.admits(2, 3, "key=s3cret")
	c := r.control(weir.Control{Kind: weir.KeyLimit, Rule: "keys", Key: weir.Attrs("key", "s3cret"), Limit: "5/min"})
	r.admits(3, 9, "key=s3cret")
	r.admits(2, 3, "key=other")
	equal(t, "key", c.Key[0].Value, "***")
	equal(t, "the secret is in the log", strings.Contains(r.log.String(), "s3cret"), false)
	r.control(weir.Control{Kind: weir.KeyLimit, Rule: "users", Key: weir.Attrs("user", "ann"), Limit: "unlimited"})
	r.admits(9, 9, "user=ann")
}

func TestBadControlsNameTheCause(t *testing.T) {
	r := newRig(t, controlled)
	later := start.Add(time.Hour)
	for want, c := range map[string]weir.Control{
		"needs a reason":         {Kind: weir.Shadow, Expires: later},
		"must expire":            {Kind: weir.Shadow, Reason: "x"},
		`nearest is "users"`:     {Kind: weir.Shadow, Rule: "user", Reason: "x", Expires: later},
		"no kind":                {Kind: "off", Reason: "x", Expires: later},
		"user is empty":          {Kind: weir.KeyLimit, Rule: "users", Limit: "5", Reason: "x", Expires: later},
		"no attribute":           {Kind: weir.KeyLimit, Rule: "users", Key: weir.Attrs("usr", "a"), Limit: "5", Reason: "x", Expires: later},
		"the rule's period (1m)": {Kind: weir.KeyLimit, Rule: "users", Key: weir.Attrs("user", "a"), Limit: "5/1h", Reason: "x", Expires: later},
		"nothing to add":         {Kind: weir.Emergency, Entries: "rules: []", Reason: "x", Expires: later},
		"own files can name a ":  {Kind: weir.Emergency, Entries: "exempt: [{name: x, header: X, secret_env: HOME}]", Reason: "x", Expires: later},
	} {
		if _, err := r.AddControl(t.Context(), c); !errors.Is(err, weir.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	equal(t, "controls", len(r.Controls()), 0)
}

func TestControlsReachOtherEnginesAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := func() int64 { return time.Now().UnixMicro() }
		options := weir.Options{Store: memory.New(memory.Options{Clock: clock}), Logger: slog.New(slog.DiscardHandler)}
		one, other := weir.New(compile(t, controlled), options), weir.New(compile(t, controlled), options)
		go other.Watch(t.Context())
		_, err := one.AddControl(t.Context(), weir.Control{Kind: weir.Shadow, Reason: "x", Expires: time.Now().Add(time.Minute)})
		equal(t, "error", err, nil)
		equal(t, "on a new engine", len(weir.New(compile(t, controlled), options).Controls()), 1)
		time.Sleep(time.Second)
		equal(t, "after a second", len(other.Controls()), 1)
		time.Sleep(time.Minute)
		equal(t, "after its end", len(other.Controls()), 0)
	})
}

func TestLookupResetAndLift(t *testing.T) {
	r, ann := newRig(t, controlled), weir.Attrs("user", "ann")
	r.admits(2, 102, "user=ann")
	d, err := r.Lookup(t.Context(), "users", ann)
	equal(t, "error", err, nil)
	equal(t, "reason", d.Reason, weir.Banned)
	equal(t, "used", d.Rules[0].Used, 2)
	equal(t, "reset", r.ResetKey(t.Context(), "users", ann), nil)
	equal(t, "after a reset", r.check("user=ann").Reason, weir.Banned)
	equal(t, "lift", r.LiftBan(t.Context(), "users", ann), nil)
	r.admits(2, 4, "user=ann")
	equal(t, "the offences are forgotten", r.check("user=ann").Reason, weir.OverLimit)
}

type callCounter struct {
	store.Store
	calls int
}

func (c *callCounter) Do(ctx context.Context, ops []store.Op) {
	c.calls++
	c.Store.Do(ctx, ops)
}

func TestACandidateJudgesAsItWouldAlone(t *testing.T) {
	const current = `
attributes: {user: {}}
rules: [{name: users, by: [user], limit: 5/1m}, {name: trial, mode: shadow, limit: [3/10s, 9/1m]}]`
	const next = `
attributes: {user: {}}
exempt: [{name: root, when: user == "d"}]
rules: [{name: users, by: [user], limit: 7/1m}, {name: all, limit: 15/1m}, {name: tokens, unit: tokens, limit: 90/1m}]`
	alone, nextAlone, both := newRig(t, current), newRig(t, next), newRig(t, current)
	counter := &callCounter{Store: memory.New(memory.Options{Clock: both.now.Load})}
	both.Engine = weir.New(compile(t, current), weir.Options{Store: counter, Clock: both.now.Load})
	both.SetCandidate(compile(t, next))
	random, differences := rand.New(rand.NewPCG(1, 2)), 0
	for range 2000 {
		pause, user := time.Duration(random.IntN(4000))*time.Millisecond, "user="+string(rune('a'+random.IntN(4)))
		for _, r := range []*rig{alone, nextAlone, both} {
			r.advance(pause)
		}
		estimate, calls := weir.Cost{Unit: "tokens", Amount: 5}, counter.calls
		d, want := both.check(user, estimate), nextAlone.check(user, estimate)
		equal(t, "calls", counter.calls-calls, 1)
		equal(t, "decision", string(d.AppendJSON(nil)), string(alone.check(user).AppendJSON(nil)))
		equal(t, "candidate", string(d.Candidate().AppendJSON(nil)), string(want.AppendJSON(nil)))
		if d.Allowed != want.Allowed {
			differences++
		}
		if result := (weir.Result{Costs: []weir.Cost{{Unit: "tokens", Amount: random.Int64N(12)}}}); d.Allowed {
			equal(t, "finish", errors.Join(d.Finish(t.Context(), result), want.Finish(t.Context(), result)), nil)
		}
	}
	equal(t, "the policies differ", differences > 100, true)
}

func TestAKeysLimitIsReadAsAnOverridesIs(t *testing.T) {
	r := newRig(t, "rules: [{name: both, by: [ip], limit: [2/1m, {limit: 9/1m, algorithm: sliding_log}]}]")
	for limit, want := range map[string]string{"5/1m": "in several ways", "5": "a bare number needs", "5/1m, unlimited": "cannot stand beside"} {
		c := weir.Control{Kind: weir.KeyLimit, Rule: "both", Key: weir.Attrs("ip", "192.0.2.1"), Limit: limit, Reason: "x", Expires: start.Add(time.Hour)}
		if _, err := r.AddControl(t.Context(), c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", limit, err, want)
		}
	}
}
