package retry_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/retry"
)

func fixed(random float64) func() float64 { return func() float64 { return random } }

func told(wait time.Duration) retry.Outcome {
	return retry.Outcome{Result: retry.Refused, Safe: true, Wait: wait, HasWait: true}
}

// play gives a call's attempts their outcomes, and returns when each was sent.
func play(ctx context.Context, c *retry.Caller, key string, outcomes ...retry.Outcome) (sent []time.Duration) {
	start := time.Now()
	call, err := c.Start(ctx, "api", key)
	for again := err == nil; again; outcomes = outcomes[1:] {
		sent = append(sent, time.Since(start).Round(ms))
		again = call.Again(ctx, append(outcomes, retry.Outcome{Result: retry.Succeeded})[0])
		if len(outcomes) == 0 {
			break
		}
	}
	return sent
}

func TestTimelines(t *testing.T) {
	type times = []time.Duration
	type outcomes = []retry.Outcome
	failed := retry.Outcome{Result: retry.Failed, Safe: true}
	busy := retry.Outcome{Result: retry.Failed, Safe: true, Wait: second, HasWait: true}
	for name, c := range map[string]struct {
		first      outcomes
		want, next times // the attempts of that call, and of the one after it
	}{
		"backoff":                   {outcomes{failed, failed, failed, failed, failed}, times{0, 100 * ms, 300 * ms, 700 * ms, 1500 * ms}, times{0}},
		"pushback restarts backoff": {outcomes{failed, failed, busy, failed}, times{0, 100 * ms, 300 * ms, 1400 * ms, 1500 * ms}, times{0}},
		"a short pushback":          {outcomes{told(50 * ms)}, times{0, 55 * ms}, times{2 * second}},
		"unsafe still pauses":       {outcomes{{Result: retry.Refused, Wait: 10 * second, HasWait: true}}, times{0}, times{11 * second}},
		"do not retry":              {outcomes{{Result: retry.Refused, Safe: true, Stop: true}}, times{0}, times{0}},
		"final":                     {outcomes{{Safe: true}}, times{0}, times{0}},
		"jitter stops at the cap":   {outcomes{told(minute)}, times{0, minute}, times{0}},
		"past the cap":              {outcomes{told(math.MaxInt64)}, times{0}, times{54 * second}},
		"nothing remains":           {outcomes{{Result: retry.Succeeded, Allowance: retry.Allowance{Reset: 10 * second}}}, times{0}, times{11500 * ms}},
		"something remains":         {outcomes{{Result: retry.Succeeded, Allowance: retry.Allowance{Remaining: 1, Reset: minute}}}, times{0}, times{0}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				caller := retry.MustNew(retry.Options{Attempts: 5, BudgetTokens: 100, Rand: fixed(0.5)})
				got := play(t.Context(), caller, "ann", c.first...)
				other, next := play(t.Context(), caller, "bob"), play(t.Context(), caller, "ann")
				if !slices.Equal(got, c.want) || !slices.Equal(next, c.next) || other[0] != 0 {
					t.Errorf("sent at %v, then %v, and for another key %v; want %v, then %v", got, next, other, c.want, c.next)
				}
			})
		})
	}
}

func TestDeadlinesAndCancelling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		caller, start := retry.MustNew(retry.Options{}), time.Now()
		short, cancel := context.WithTimeout(t.Context(), 5*second)
		defer cancel()
		sent := play(short, caller, "", told(10*second))
		if _, err := caller.Start(short, "api", ""); len(sent) != 1 || !errors.Is(err, retry.ErrHeld) || time.Since(start) != 0 {
			t.Errorf("sent at %v, then %v after %v; want no wait in vain", sent, err, time.Since(start))
		}
		ctx, stop := context.WithCancel(t.Context())
		time.AfterFunc(second, stop)
		if _, err := caller.Start(ctx, "api", ""); !errors.Is(err, context.Canceled) || time.Since(start) != second {
			t.Errorf("%v after %v", err, time.Since(start))
		}
	})
}

func TestPacingEnds(t *testing.T) {
	for _, allowance := range []retry.Allowance{{}, {Reset: second}} {
		synctest.Test(t, func(t *testing.T) {
			caller, plenty := retry.MustNew(retry.Options{}), retry.Outcome{Result: retry.Succeeded, Allowance: allowance}
			plenty.Allowance.Remaining = 5
			burst := func() time.Duration {
				start := time.Now()
				for range 5 {
					play(t.Context(), caller, "", plenty)
				}
				return time.Since(start)
			}
			play(t.Context(), caller, "", retry.Outcome{Result: retry.Refused, Allowance: allowance})
			soon := burst()
			time.Sleep(minute)
			if later := burst(); soon == 0 || later != 0 {
				t.Errorf("a burst took %v after a refusal, and %v a minute later", soon, later)
			}
		})
	}
}

func TestHeadersOnlyOnRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		caller, refusal := retry.MustNew(retry.Options{}), told(30*second)
		refusal.Allowance.Reset = 30 * second
		play(t.Context(), caller, "", refusal)
		if sent := play(t.Context(), caller, ""); sent[0] != 0 {
			t.Errorf("after a success with no headers, a call waited %v", sent[0])
		}
	})
}

func TestReadHeaders(t *testing.T) {
	const date = "Date: Wed, 01 Jan 2025 00:00:00 GMT|" // 1735689600
	wait := func(d time.Duration) retry.Outcome { return retry.Outcome{Wait: d, HasWait: true} }
	left := func(n int64, d time.Duration) retry.Outcome {
		return retry.Outcome{Allowance: retry.Allowance{Remaining: n, Reset: d}}
	}
	for text, want := range map[string]retry.Outcome{
		"retry-after:  7 ":                                  wait(7 * second),
		"Retry-After: 0":                                    wait(0),
		"Retry-After: 1.5":                                  wait(1500 * ms),
		"Retry-After: " + strings.Repeat("9", 400):          wait(1e9 * second),
		date + "Retry-After: Wed, 01 Jan 2025 00:00:30 GMT": wait(30 * second),
		date + "Retry-After: Tue, 31 Dec 2024 00:00:30 GMT": wait(0),
		"Retry-After: -1":                                   {},
		"Retry-After: NaN":                                  {},
		`RateLimit: "a, b;r=0";r=9;t=5, "c";r=2;t=60|RateLimit: "d";r=2;t=90`: left(2, 90*second),
		`RateLimit: "a";r=9;t=8|RateLimit-Policy: "b";w=1, "a";q=20;w=5`:      left(9, 5*second),
		`RateLimit: "a";r=0;t=8|RateLimit-Policy: "a";q=20;w=5`:               left(0, 8*second),
		`RateLimit: "a";r=9;t=8|RateLimit-Policy: "a";w=-1, "b`:               left(9, 8*second),
		"RateLimit: limit=10, remaining=4, reset=8":                           left(4, 8*second),
		"RateLimit-Remaining: 3|RateLimit-Reset: 20":                          left(3, 20*second),
		date + "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1735689642":       left(0, 42*second),
		date + "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1735689642000":    left(0, 42*second),
		date + "X-RateLimit-Remaining: 5|X-RateLimit-Reset: 1735689000":       {},
		`RateLimit: "a";r=0;t=5|Age: 3`:                                       {},
		`RateLimit: "never";r=0, "b";r=-1;t=5, ("c"), "d";r="0";t=5`:          {},
		`RateLimit: "a;r=0;t=5`:                                               {},
	} {
		header := http.Header{}
		for line := range strings.SplitSeq(text, "|") {
			name, value, _ := strings.Cut(line, ":")
			header.Add(name, strings.TrimPrefix(value, " "))
		}
		var got retry.Outcome
		if got.ReadHeaders(header.Values); got != want {
			t.Errorf("%s: got %+v, want %+v", text, got, want)
		}
	}
}

func FuzzReadHeaders(f *testing.F) {
	for _, seed := range []string{`"a";r=1;t=2`, "remaining=1, reset=2", "12", `a;t=@`, `%"%`, `%"`, "@", "a=(", ":"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var o retry.Outcome
		o.ReadHeaders(func(name string) []string {
			if name == "Age" {
				return nil
			}
			return []string{text}
		})
		if o.Wait < 0 || o.Allowance.Remaining < 0 || o.Allowance.Reset < 0 {
			t.Errorf("%+v", o)
		}
	})
}

func TestBadOptions(t *testing.T) {
	for name, o := range map[string]retry.Options{
		"Attempts": {Attempts: -1}, "MaxWait": {MaxWait: -1}, "Multiplier": {Multiplier: math.NaN()},
		"BudgetTokens": {BudgetTokens: 1001}, "BudgetRatio": {BudgetRatio: 0.0001},
	} {
		if _, err := retry.New(o); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func BenchmarkCall(b *testing.B) {
	caller := retry.MustNew(retry.Options{})
	b.ReportAllocs()
	for b.Loop() {
		call, _ := caller.Start(b.Context(), "api", "key")
		call.Again(b.Context(), retry.Outcome{Result: retry.Succeeded})
	}
}
