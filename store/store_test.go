package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

func TestProceeds(t *testing.T) {
	for kind, want := range map[store.Kind]struct{ judged, fitting, over bool }{
		store.Charge: {true, true, false},
		store.Force:  {true, true, true},
		store.Peek:   {true, false, false},
		store.Refund: {false, true, true},
		store.Reset:  {false, true, true},
	} {
		if kind.Judged() != want.judged {
			t.Errorf("kind %d: Judged = %v", kind, !want.judged)
		}
		for fits, proceeds := range map[bool]bool{true: want.fitting, false: want.over} {
			op := store.Op{Kind: kind, Veto: 1, Unless: 6, Result: store.Result{Fits: fits}}
			if op.Proceeds(0) != proceeds || op.Proceeds(9) != proceeds || op.Proceeds(4) {
				t.Errorf("kind %d, fits %v: want Proceeds %v, and false under one of its Unless flags", kind, fits, proceeds)
			}
		}
	}
}

func TestRaised(t *testing.T) {
	ops := []store.Op{{Veto: 1}, {Veto: 2, Result: store.Result{Fits: true}}, {Veto: 12, Unless: 16}}
	if got := store.Raised(ops); got != 13 {
		t.Errorf("Raised = %b, want 1101", got)
	}
}

func TestTallyDependsOnNamesAndWayOfCounting(t *testing.T) {
	seen := map[store.Tally]string{}
	for _, q := range []quota.Quota{
		{Period: time.Hour},
		{Period: 24 * time.Hour},
		{Period: time.Hour, Align: quota.Clock},
		{Period: time.Hour, Algorithm: quota.TokenBucket},
		{Period: 24 * time.Hour, Align: quota.Calendar},
		{Period: 24 * time.Hour, Align: quota.Calendar, Zone: time.FixedZone("east", 3600)},
	} {
		for _, names := range [][]string{nil, {""}, {"", ""}, {"ab"}, {"a", "b"}, {"b", "a"}, {"ab", ""}, {"a\x00\x01b"}} {
			tally, what := store.NewTally(&q, names...), fmt.Sprintf("%s %q", q.Identity(), names)
			if other, ok := seen[tally]; ok {
				t.Errorf("%s shares a tally with %s", what, other)
			}
			seen[tally] = what
			raised := q
			raised.Limit, raised.Burst = 5, 7
			if store.NewTally(&raised, names...) != tally {
				t.Errorf("%s: another limit names another tally", what)
			}
		}
	}
}

// Saved and shared tallies would all restart if their names changed.
func TestTallyIsStable(t *testing.T) {
	q := quota.MustParse("100/1m")
	if got, want := store.NewTally(&q, "login"), (store.Tally{0xa7619b043bfdb00d, 0xdffddb1f3e80e308}); got != want {
		t.Errorf("NewTally = %#x, want %#x", got, want)
	}
}

func TestPostureRefuses(t *testing.T) {
	for _, c := range []struct {
		posture     store.Posture
		least, most int
	}{
		{store.Local, 0, 0},
		{store.Allow, 0, 0},
		{store.Deny, 10_000, 10_000},
		{store.DenyPercent(-5), 0, 0},
		{store.DenyPercent(1), 1, 250},
		{store.DenyPercent(30), 2600, 3400}, // over 8 standard deviations
		{store.DenyPercent(300), 10_000, 10_000},
	} {
		refused := 0
		for range 10_000 {
			if c.posture.Refuses() {
				refused++
			}
		}
		if refused < c.least || refused > c.most {
			t.Errorf("posture %d refused %d of 10000, want %d to %d", c.posture, refused, c.least, c.most)
		}
	}
}
