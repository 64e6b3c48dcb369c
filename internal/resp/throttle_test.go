package resp

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redis"
)

// Each line of a timeline is the time, a command and its reply. T stands for CL.THROTTLE.
var timelines = map[string]string{
	"one key": `
		0s      T k 15 30 60 1  -> 0 16 15 -1 2
		0s      T k 15 30 60 14 -> 0 16 1 -1 30
		0s      T k 15 30 60    -> 0 16 0 -1 32
		0s      T k 15 30 60 1  -> 1 16 0 2 32
		0.5s    T k 15 30 60 1  -> 1 16 0 2 32
		1.9995s T k 15 30 60 1  -> 1 16 0 0 30
		2s      T k 15 30 60 1  -> 0 16 0 -1 32
		2s      T k 15 30 60 0  -> 0 16 0 -1 32
		10s     T k 15 30 60 5  -> 1 16 4 2 24
		10s     T k 15 30 60 4  -> 0 16 0 -1 32
		10s     T k 15 30 60 17 -> 1 16 0 -1 32
		100s    T k 15 30 60 17 -> 1 16 16 -1 0
		100s    T k 15 30 60 16 -> 0 16 0 -1 32
		100s    T k 15 30 60 -3 -> 0 16 3 -1 26`,
	"no burst": `
		0s   T k 0 1 10 -> 0 1 0 -1 10
		3.2s T k 0 1 10 -> 1 1 0 7 7
		10s  T k 0 1 10 -> 0 1 0 -1 10`,
	"thirds": `
		0s T k 2 3 1 -> 0 3 2 -1 1
		0s T k 2 3 1 -> 0 3 1 -1 1
		0s T k 2 3 1 -> 0 3 0 -1 1
		0s T k 2 3 1 -> 1 3 0 1 1
		333333us T k 2 3 1 -> 1 3 1 0 1
		333334us T k 2 3 1 -> 0 3 0 -1 1`,
	"changed parameters": `
		0s T k 9 1 1 10 -> 0 10 0 -1 10
		0s T k 1 1 1 1  -> 1 2 0 9 10
		0s T k 1 1 1 0  -> 1 2 0 8 10
		0s T k 1 1 1 -1 -> 1 2 0 7 10
		0s T k 1 1 1 -8 -> 0 2 0 -1 2
		0s T k 2 1 60   -> 0 3 1 -1 62`,
	"a month": `
		0s  T k 6 7 2592000 6 -> 0 7 1 -1 2221715
		0s  T k 6 7 2592000   -> 0 7 0 -1 2592000
		24h T k 6 7 2592000   -> 1 7 0 283886 2505600
		24h DEL k             -> 1
		24h T k 6 7 2592000 0 -> 0 7 7 -1 0`,
	"DEL and SELECT": `
		0s T k 0 1 10  -> 0 1 0 -1 10
		0s SELECT 1    -> OK
		0s DEL k       -> 0
		0s T k 0 1 10  -> 0 1 0 -1 10
		0s SELECT 0    -> OK
		0s T K 0 1 10  -> 0 1 0 -1 10
		0s DEL k j k   -> 1
		0s T k 0 1 10  -> 0 1 0 -1 10
		10s UNLINK k K -> 0`,
	"errors": `
		0s T k 1 1       -> -Cell error: Store error: Usage: cl.throttle <key> <max_burst> <count per period> <period> [<quantity>]
		0s T k 1 1 1 1 1 -> -Cell error: Store error: Usage: *
		0s T k 1 1 0.5   -> -Cell error: Store error: Couldn't parse as integer: 0.5
		0s T k 1 0 1     -> -Cell error: Store error: Zero rates are not supported
		0s T k 1 1 0     -> -Cell error: Store error: Zero rates are not supported
		0s T k 1 1000000001 1 -> -Cell error: Store error: Zero rates are not supported`,
	"unlike redis-cell": `
		0s T k -1 1 1  -> -Cell error: Store error: <max_burst>, <count per period> and <period> must not be negative
		0s T k 1 -1 -1 -> -Cell error: Store error: <max_burst>, *
		0s T k 9223372036854775807 1 1    -> -Cell error: Store error: The bucket would take over 10 years*
		0s T k 0 1 9223372036854775807    -> -Cell error: Store error: The bucket would take over 10 years*
		0s T k 1 1 1 9223372036854775807  -> -Cell error: Store error: <quantity> is too large*
		0s T k 1 1 1 -9223372036854775808 -> -Cell error: Store error: <quantity> is too large*
		0s T refund 5 1 10 -9999999 -> 0 6 6 -1 0
		0s T refund 5 1 10 7        -> 1 6 6 -1 0
		0s T fast 5 2000000 1       -> 0 6 5 -1 0
		0s T year 9 7 31536000 7    -> 0 10 3 -1 31536000
		0s T crossing 0 1 999999    -> 0 1 0 -1 999999
		0s T crossing 0 1 1000000   -> 0 1 0 -1 1000000
		0s T crossing 0 1 999999    -> 1 1 0 999999 999999`,
}

// onEachStore runs a test with a maker of empty servers.
func onEachStore(t *testing.T, test func(*testing.T, func() *rig)) {
	t.Run("memory", func(t *testing.T) { test(t, func() *rig { return newRig(t, false, Options{}) }) })
	t.Run("remote", func(t *testing.T) { test(t, func() *rig { return newRig(t, true, Options{}) }) })
	t.Run("redis", func(t *testing.T) {
		server := redistest.Single(t, redistest.Options{})
		var stores []*redis.Store
		// A store hands over what it knows as it closes, so it must do so before the server stops.
		defer func() {
			for _, s := range stores {
				_ = s.Close()
			}
		}()
		test(t, func() *rig {
			r, epoch := new(rig), time.Now().Add(time.Hour).UnixMicro()
			s, err := redis.Open(server.URL(), redis.Options{
				Prefix: fmt.Sprint(len(stores)), Timeout: testbed.Patience, Logger: slog.New(slog.DiscardHandler),
				Clock: func() quota.Time { return epoch + r.elapsed.Load()/1000 },
			})
			if err != nil {
				t.Fatal(err)
			}
			stores = append(stores, s)
			r.Server = New(Options{Store: Remote{s}, Timeout: testbed.Patience})
			return r
		})
	})
}

func TestTimelines(t *testing.T) {
	onEachStore(t, func(t *testing.T, empty func() *rig) {
		for name, timeline := range timelines {
			r := empty()
			t.Run(name, func(t *testing.T) {
				c := r.connect(t)
				for line := range strings.Lines(strings.TrimSpace(timeline)) {
					when, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
					command, reply, _ := strings.Cut(strings.Replace(" "+rest, " T ", " CL.THROTTLE ", 1), " -> ")
					d, err := time.ParseDuration(when)
					if err != nil {
						t.Fatal(err)
					}
					r.at(d)
					c.want(command, reply)
				}
			})
		}
	})
}

func TestPipelineEqualsOneByOne(t *testing.T) { onEachStore(t, pipelineEqualsOneByOne) }

func pipelineEqualsOneByOne(t *testing.T, empty func() *rig) {
	rng := rand.New(rand.NewPCG(1, 2))
	near, far := newRig(t, false, Options{}), empty()
	one, all := near.connect(t), far.connect(t)
	for round := range 60 {
		near.at(time.Duration(round) * 7 * time.Second)
		far.at(time.Duration(round) * 7 * time.Second)
		var commands, want []string
		for range 1 + rng.IntN(300) {
			command := fmt.Sprint("CL.THROTTLE k", rng.IntN(4), " ", pick(rng, "20 3 1", "20 3 1", "20 3 1", "4 1 2", "9 1 9999999", "1 0 1"), " ", pick(rng, 1, 1, 1, 1, 2, 6, 0, -3, 30))
			if rng.IntN(60) == 0 {
				command = pick(rng, "DEL k0 k1", "PING", "SELECT 0", "SELECT 1")
			}
			commands, want = append(commands, command), append(want, one.pipeline(command)...)
		}
		if got := all.pipeline(commands...); !slices.Equal(got, want) {
			t.Fatalf("%q:\n got %q\nwant %q", commands, got, want)
		}
	}
	if got, want := far.Stats()[0], near.Stats()[0]; got != want || got.Allowed == 0 || got.Refused == 0 {
		t.Errorf("counted %+v, want %+v", got, want)
	}
}

func pick[T any](rng *rand.Rand, of ...T) T { return of[rng.IntN(len(of))] }

func TestPipelineSharesRoundTrips(t *testing.T) {
	for name, test := range map[string]struct{ keys, spent, trips int }{
		"distinct keys": {60, 0, 1}, "one key": {1, 0, 1}, "one key, half spent": {1, 5, 2}, "one key, all spent": {1, 10, 1},
	} {
		r := newRig(t, true, Options{})
		c := r.connect(t)
		c.pipeline(fmt.Sprint("CL.THROTTLE k0 9 1 1 ", test.spent))
		var commands []string
		for i := range 60 {
			commands = append(commands, fmt.Sprintf("CL.THROTTLE k%d 9 1 1", i%test.keys))
		}
		r.trips.Store(0)
		if c.pipeline(commands...); r.trips.Load() != int64(test.trips) {
			t.Errorf("%s: %d round trips, want %d", name, r.trips.Load(), test.trips)
		}
	}
}

func TestRacingPipelinesAdmitExactlyTheLimit(t *testing.T) {
	r := newRig(t, true, Options{})
	var clients sync.WaitGroup
	for range 8 {
		c := r.connect(t)
		clients.Go(func() {
			for range 10 {
				c.pipeline(slices.Repeat([]string{"CL.THROTTLE k 499 1 1"}, 17)...)
			}
		})
	}
	if clients.Wait(); r.Stats()[0].Allowed != 500 || r.Stats()[0].Refused != 8*10*17-500 {
		t.Errorf("%+v", r.Stats())
	}
}

// refusing is a store that cannot count, and refuses.
type refusing struct{}

func (refusing) Do(_ context.Context, ops []store.Op) {
	for i := range ops {
		ops[i].Result = store.Result{Degraded: true}
	}
}

func TestDegradedRefusalNamesAWait(t *testing.T) {
	r := &rig{Server: New(Options{Store: refusing{}, Timeout: time.Minute})}
	got := r.connect(t).pipeline(slices.Repeat([]string{"CL.THROTTLE k 9 1 1"}, 3)...)
	if want := slices.Repeat([]string{"1 10 0 1 0"}, 3); !slices.Equal(got, want) || r.Stats()[0].Degraded != 3 {
		t.Errorf("got %q and %+v", got, r.Stats())
	}
}

func BenchmarkPipeline(b *testing.B) {
	c := &conn{session: session{server: newRig(b, false, Options{}).Server, authed: true}}
	c.outbox.broken = true
	var text []byte
	for i := range 100 {
		text = append(text, encode(fmt.Sprintf("CL.THROTTLE user:%d 1000000 1000 1", i))...)
	}
	b.ReportAllocs()
	for b.Loop() {
		c.done = false
		c.answer(text, false)
	}
}
