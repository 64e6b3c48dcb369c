package resp

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
)

// slow is a store whose calls take a while.
type slow struct {
	store.Keeper
	delay func() time.Duration
}

func (s slow) Do(ctx context.Context, ops []store.Op) {
	time.Sleep(s.delay())
	s.Keeper.Do(ctx, ops)
}

// checking connects to a server of the rules, whose store is remote unless delay is nil.
func checking(t *testing.T, rules string, delay func() time.Duration) *client {
	p, err := policy.Parse("weir.yaml", []byte("attributes: {user: {}, team: {}}\n"+rules))
	if err != nil {
		t.Fatal(err)
	}
	r := newRig(t, false, Options{})
	if delay != nil {
		r.Server = New(Options{Store: Remote{slow{r.Store.(store.Keeper), delay}}, Timeout: r.Timeout})
	}
	r.Engine = weir.New(p, weir.Options{Store: r.Store, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(r.stop)
	return r.connect(t)
}

func TestPipelinedChecksGetTheRepliesOfOneByOne(t *testing.T) {
	const rules = `
exempt: [{name: health, when: user == "u0"}]
rules:
  - {name: user, by: [user], limit: 20/1m}
  - {name: team, when: team != "", by: [team], limit: 60/1m}
  - {name: rehearsed, by: [user, team], limit: 2/1m, mode: shadow}
  - {name: login, action: login, by: [user], limit: 2/1m, ban: 1h}
  - {name: seats, action: seat, by: [team], distinct: [user], limit: 3/1m}`
	random, commands := rand.New(rand.NewPCG(1, 2)), make([]string, 1500)
	for i := range commands {
		user, team := random.IntN(40), random.IntN(8)
		commands[i] = fmt.Sprintf("WEIR.CHECK user u%d team t%d %s", user, team,
			[]string{"", "", "", "COST 3", "PEEK", "ACTION login", "ACTION seat", "COST -1"}[random.IntN(8)])
		if random.IntN(40) == 0 {
			commands[i] = []string{"PING", "WEIR.CHECK user", "CL.THROTTLE k 9 1 60"}[random.IntN(3)]
		}
	}
	synctest.Test(t, func(t *testing.T) {
		want := checking(t, rules, nil).pipeline(commands...)
		// The store's clock stands still, so the replies do not depend on the delays.
		for i, got := range checking(t, rules, func() time.Duration { return rand.N(time.Millisecond) }).pipeline(commands...) {
			if got != want[i] {
				t.Fatalf("command %d, %s: got %q, want %q", i, commands[i], got, want[i])
			}
		}
	})
}

func TestPipelinedChecksShareRoundTrips(t *testing.T) {
	for users, trips := range map[int]time.Duration{40: 1, 10: 4, 1: 40} {
		synctest.Test(t, func(t *testing.T) {
			c := checking(t, "rules: [{name: slots, by: [user], concurrency: 99}]", func() time.Duration { return time.Millisecond })
			var commands []string
			for i := range 40 {
				commands = append(commands, fmt.Sprint("WEIR.CHECK WITHTICKET user ", i%users))
			}
			start := time.Now()
			if c.pipeline(commands...); time.Since(start) != trips*time.Millisecond {
				t.Errorf("40 checks of %d users took %s, want %d trips", users, time.Since(start), int(trips))
			}
		})
	}
}
