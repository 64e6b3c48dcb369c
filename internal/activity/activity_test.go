package activity

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// watched returns a function that has an engine judge a user's request, under t's eye.
func watched(t *testing.T, tracker *Tracker, rules string) func(user string) {
	p, err := policy.Parse("weir.yaml", []byte("attributes: {user: {}, token: {secret: true}}\nrules: "+rules))
	if err != nil {
		t.Fatal(err)
	}
	engine, d := weir.New(p, weir.Options{Observe: tracker.Observe}), new(weir.Decision)
	return func(user string) {
		if err := engine.Decide(t.Context(), &weir.Request{Attributes: weir.Attrs("user", user, "token", "hush")}, d); err != nil {
			t.Fatal(err)
		}
	}
}

func TestTopKeysAreExactWhenQuietAndSampledUnderLoad(t *testing.T) {
	tracker := New(Options{})
	ask := watched(t, tracker, "[{name: api, by: [user, token], limit: [10/1h, 20/1d]}]")
	for range 25 {
		ask("ann")
	}
	if got := tracker.Top(5); got.Sampled || fmt.Sprint(got.Busiest, got.Over) != "[{{api user=ann token=***} 25 0}] [{{api user=ann token=***} 15 0}]" {
		t.Errorf("when quiet: %+v", got)
	}

	const each = 30_000
	for i := range each {
		ask("bot")
		ask(fmt.Sprint("once-", i))
	}
	// The standard error is under 3%.
	got := tracker.Top(1)
	if top := got.Busiest[0]; !got.Sampled || got.OneIn < 16 || !strings.Contains(top.Key.Key, "bot") || top.Count < each*0.75 || top.Count > each*1.25 {
		t.Errorf("under load: %+v", got)
	}
	tracker.tick()
	if tracker.tick(); tracker.Top(1).OneIn != 1 {
		t.Error("it goes on sampling after the load")
	}
}

func TestAKeyIsNewOnceUntilItHasBeenLeftAlone(t *testing.T) {
	tracker := New(Options{})
	ask := watched(t, tracker, "[{name: closed, by: [user], limit: 0}, {name: trial, by: [user], limit: 0, mode: shadow}]")
	for _, step := range []struct {
		minutes int
		want    uint64
	}{{0, 1000}, {0, 1000}, {9, 1000}, {9, 1000}, {11, 2000}} {
		for range 60 * step.minutes {
			tracker.tick()
		}
		for i := range 1000 {
			ask(fmt.Sprint(i))
		}
		if got := tracker.NewlyRefused("closed"); got != step.want || tracker.NewlyRefused("trial") != 0 {
			t.Errorf("after %d minutes more: %d, want %d", step.minutes, got, step.want)
		}
	}
}

func TestLogIsBoundedAndAFloodHidesNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		tracker := New(Options{Logger: slog.New(slog.NewTextHandler(&log, nil)), Log: LogOptions{PerSecond: 5}})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go tracker.Run(ctx)
		ask := watched(t, tracker, "[{name: closed, by: [user, token], limit: 0}]")
		for range 1000 {
			ask("bot")
		}
		ask("ann\nlevel=ERROR")
		time.Sleep(1500 * time.Millisecond)
		ask("bot")
		synctest.Wait()
		text := log.String()
		if strings.Count(text, "\n") != 8 || !strings.Contains(text, "ann") || !strings.Contains(text, "omitted=") || tracker.Omitted() != 994 || strings.Contains(text, "hush") {
			t.Errorf("%d omitted from:\n%s", tracker.Omitted(), text)
		}
	})
}
