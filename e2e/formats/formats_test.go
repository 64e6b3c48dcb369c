// Package formats opens what earlier releases stored. Each directory of testdata
// is one release's, and is never changed once that is out. To add one:
//
//	go test ./e2e/formats -write v0.2.0
package formats

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

var write = flag.String("write", "", "first write the fixtures of this `release`")

// noon is far off, since Redis drops keys by the real time.
var noon = time.Date(2100, time.January, 4, 12, 0, 0, 0, time.UTC)

const policy = `ticket_lifetime: 1h
attributes: {user: {}, project: {}}
rules:
  - {name: fixed, action: fixed, by: [user], limit: 5/1h, algorithm: fixed_window}
  - {name: bucket, action: bucket, by: [user], limit: 6/1h, burst: 6}
  - {name: sliding, action: sliding, by: [user], limit: 10/1h, algorithm: sliding_window}
  - {name: log, action: log, by: [user], limit: 3/1h, algorithm: sliding_log}
  - {name: login, action: login, by: [user], limit: 1/1m, ban: 1h}
  - {name: export, action: export, by: [user], concurrency: 1, lease: 1h}
  - {name: projects, action: projects, by: [user], distinct: project, limit: 2/1h}
  - {name: tokens, action: tokens, by: [user], unit: tokens, limit: 1000/1h}
  - {name: raised, action: raised, by: [user], limit: 1/1h}
`

// run is an engine on one kind of store, and a clock that the test sets.
type run struct {
	*testing.T
	*weir.Engine
	sinceNoon atomic.Int64
}

func (r *run) at(sinceNoon time.Duration) { r.sinceNoon.Store(int64(sinceNoon)) }

func (r *run) now() quota.Time { return noon.Add(time.Duration(r.sinceNoon.Load())).UnixMicro() }

func (r *run) start(dir string, s store.Store) {
	r.Engine = must(weir.Open(filepath.Join(dir, "weir.yaml"), weir.Options{Store: s, Clock: r.now}))
}

// ask has ann do an action, and expects a reason.
func (r *run) ask(action string, cost weir.Cost, want weir.Reason, more ...string) *weir.Decision {
	r.Helper()
	d := must(r.Check(r.Context(), weir.Request{
		Action: action, Attributes: weir.Attrs(append(more, "user", "ann")...), Costs: []weir.Cost{cost}, Finish: weir.FinishByTicket,
	}))
	if d.Reason != want || d.Degraded {
		r.Errorf("%s, cost %d: got %s (degraded: %t), want %s", action, cost.Amount, d.Reason, d.Degraded, want)
	}
	return d
}

func (r *run) admit(action string, cost int64) *weir.Decision {
	r.Helper()
	return r.ask(action, weir.Cost{Amount: cost}, weir.WithinLimits)
}

func (r *run) refuse(action string, want weir.Reason, wait time.Duration, more ...string) {
	r.Helper()
	if d := r.ask(action, one, want, more...); d.RetryAfter != wait {
		r.Errorf("%s: told to wait %s, want %s", action, d.RetryAfter, wait)
	}
}

func (r *run) settle(ticket string, want error, costs ...weir.Cost) {
	r.Helper()
	if err := r.Finish(r.Context(), ticket, weir.Result{Costs: costs}); !errors.Is(err, want) {
		r.Errorf("settling a ticket: got %v, want %v", err, want)
	}
}

var one = weir.Cost{Amount: 1}

func tokens(n int64) weir.Cost { return weir.Cost{Unit: "tokens", Amount: n} }

// fill is the hour up to noon. It returns the open tickets, of a slot and of an estimate.
func (r *run) fill() []string {
	r.at(-time.Hour)
	r.admit("sliding", 8)
	r.at(-30 * time.Minute)
	r.admit("log", 1)
	r.at(0)
	r.admit("fixed", 3)
	r.admit("bucket", 6)
	r.admit("sliding", 2)
	r.admit("log", 1)
	r.admit("login", 1)
	if d := must(r.Check(r.Context(), weir.Request{Action: "login", Attributes: weir.Attrs("user", "ann")})); d.Allowed {
		r.Error("the second login was admitted")
	}
	r.ask("projects", one, weir.WithinLimits, "project", "a")
	r.ask("projects", one, weir.WithinLimits, "project", "b")
	must(r.AddControl(r.Context(), weir.Control{
		Kind: weir.KeyLimit, Rule: "raised", Key: weir.Attrs("user", "ann"), Limit: "3", Reason: "a launch", Expires: noon.Add(24 * time.Hour),
	}))
	return []string{r.admit("export", 1).Ticket, r.ask("tokens", tokens(100), weir.WithinLimits).Ticket}
}

// verify is a quarter past noon. Each paragraph would fail on an empty store.
func (r *run) verify(slot, estimate string) {
	r.admit("fixed", 2)
	r.refuse("fixed", weir.OverLimit, 45*time.Minute)

	r.admit("bucket", 1) // of the one and a half that have come back
	r.refuse("bucket", weir.OverLimit, 5*time.Minute)

	r.admit("sliding", 2)                                 // three quarters of 8, and 2, are used
	r.refuse("sliding", weir.OverLimit, time.Microsecond) // since the weighted part is rounded down

	r.admit("log", 1)
	r.refuse("log", weir.OverLimit, 15*time.Minute)

	r.refuse("login", weir.Banned, 45*time.Minute)

	r.refuse("projects", weir.OverLimit, 45*time.Minute, "project", "c")
	r.ask("projects", one, weir.WithinLimits, "project", "a")

	r.admit("raised", 3)
	r.refuse("raised", weir.OverLimit, time.Hour)

	r.ask("export", one, weir.OverLimit)
	r.settle(slot, nil)
	r.admit("export", 1)

	r.settle(estimate, nil, tokens(900))
	r.settle(estimate, weir.ErrUnknownTicket, tokens(900))
	r.ask("tokens", tokens(101), weir.OverLimit)
	r.ask("tokens", tokens(100), weir.WithinLimits)
}

func TestStoredDataOpens(t *testing.T) {
	if *write != "" {
		writeFixture(t, filepath.Join("testdata", *write), "state", openMemory)
		writeFixture(t, filepath.Join("testdata", *write), "keys", openRedis("redis-server"))
	}
	for _, kind := range []struct {
		name, file string
		open       opener
	}{
		{"memory", "state", openMemory},
		{"redis", "keys", openRedis("redis-server")},
		{"valkey", "keys", openRedis("valkey-server")},
	} {
		t.Run(kind.name, func(t *testing.T) {
			for _, release := range must(os.ReadDir("testdata")) {
				t.Run(release.Name(), func(t *testing.T) {
					dir, r := filepath.Join("testdata", release.Name()), &run{T: t}
					r.at(15 * time.Minute)
					s, _ := kind.open(t, string(must(os.ReadFile(filepath.Join(dir, kind.file)))), r.now)
					r.start(dir, s)
					tickets := strings.Fields(string(must(os.ReadFile(filepath.Join(dir, kind.file+".tickets")))))
					r.verify(tickets[0], tickets[1])
				})
			}
		})
	}
}

// A node that has met no key can know of the ban only from the board of spent keys.
func TestStoredBoardIsRead(t *testing.T) {
	for _, release := range must(os.ReadDir("testdata")) {
		dir, r := filepath.Join("testdata", release.Name()), &run{T: t}
		r.at(15 * time.Minute)
		s, server := loadRedis(t, "redis-server", string(must(os.ReadFile(filepath.Join(dir, "keys")))), r.now)
		r.start(dir, s)
		server.Kill()
		d := must(r.Check(t.Context(), weir.Request{Action: "login", Attributes: weir.Attrs("user", "ann")}))
		if d.Reason != weir.Banned || d.RetryAfter != 45*time.Minute || !d.Degraded {
			t.Errorf("%s: got %s for %s (degraded: %t), want a ban for 45m", release.Name(), d.Reason, d.RetryAfter, d.Degraded)
		}
	}
}

func writeFixture(t *testing.T, dir, file string, open opener) {
	r := &run{T: t}
	r.at(-time.Hour)
	testbed.WriteFile(t, filepath.Join(dir, "weir.yaml"), policy)
	s, save := open(t, "", r.now)
	r.start(dir, s)
	testbed.WriteFile(t, filepath.Join(dir, file+".tickets"), strings.Join(r.fill(), "\n")+"\n")
	testbed.WriteFile(t, filepath.Join(dir, file), save())
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
