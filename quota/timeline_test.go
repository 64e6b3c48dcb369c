package quota_test

import (
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/quota"
)

// step asks for cost at t0+at, and expects a wait (0 admits) and what is then left.
type step struct{ at, cost, wait, left int64 }

const never = -1

func TestTimelines(t *testing.T) {
	tests := map[string]struct {
		quota quota.Quota
		steps []step
	}{
		"a fixed window opens at the first hit and tells the real wait": {quota.MustParse("10/1m"), []step{
			{7 * second, 10, 0, 0}, {27 * second, 1, 40 * second, 0}, {67*second - 1, 1, 1, 0}, {67 * second, 1, 0, 9},
		}},
		"a clock window ends on the minute": {limit("2/1m", quota.FixedWindow, quota.Clock), []step{
			{50 * second, 2, 0, 0}, {59 * second, 1, second, 0}, {minute, 2, 0, 0},
		}},
		"a clock that goes back does not reopen a window": {limit("1/1m", quota.FixedWindow, quota.Clock), []step{
			{minute, 1, 0, 0}, {minute - 1, 1, minute + 1, 0},
		}},
		"cost 0 spends nothing and is refused when nothing remains": {quota.MustParse("1/1s"), []step{
			{0, 0, 0, 1}, {0, 1, 0, 0}, {0, 0, second, 0},
		}},
		"a bucket regains units evenly, up to its burst": {quota.MustParse("5/1s").WithBurst(2), []step{
			{0, 2, 0, 0}, {150 * ms, 1, 50 * ms, 0}, {200 * ms, 1, 0, 0}, {minute, 1, 0, 1}, {minute, 3, never, 1},
		}},
		"a bucket keeps fractions": {quota.MustParse("3/1s").WithBurst(3), []step{
			{0, 3, 0, 0}, {333_333, 1, 1, 0}, {333_334, 1, 0, 0}, {666_667, 1, 0, 0}, {second, 1, 0, 0},
		}},
		"out-of-order times earn no refill twice": {quota.MustParse("1/1s").WithBurst(2), []step{
			{second, 1, 0, 1}, {0, 1, 0, 0}, {second, 1, second, 0}, {0, 1, 2 * second, 0},
		}},
		"a zero rate admits nothing, whatever its burst": {quota.MustParse("0/1m").WithBurst(1), []step{
			{0, 1, never, 0}, {60 * minute, 0, never, 0},
		}},
		"a sliding window weighs the one before": {limit("10/1m", quota.SlidingWindow, quota.Clock), []step{
			{30 * second, 10, 0, 0}, {minute, 1, 1, 0}, {90 * second, 5, 0, 0}, {90 * second, 2, 6*second + 1, 0}, {3 * minute, 10, 0, 0},
		}},
		"a log frees each hit a period later": {limit("3/1m", quota.SlidingLog, quota.FirstHit), []step{
			{0, 1, 0, 2}, {20 * second, 2, 0, 0}, {30 * second, 1, 30 * second, 0}, {minute, 2, 20 * second, 1}, {minute, 1, 0, 0},
		}},
		"a cost over the whole limit is refused and spends nothing": {limit("10/1m", quota.SlidingLog, quota.FirstHit), []step{
			{0, 5, 0, 5}, {0, 100, never, 5}, {0, 5, 0, 0},
		}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			k := &key{Quota: test.quota}
			for _, want := range test.steps {
				got, now := want, t0+want.at
				wait := k.wait(now, want.cost)
				if got.wait = wait.Microseconds(); wait == quota.Never {
					got.wait = never
				}
				took := k.take(now, want.cost)
				if got.left = k.remaining(now); got != want || took != (want.wait == 0) {
					t.Fatalf("got %+v (admitted: %t), want %+v", got, took, want)
				}
			}
		})
	}
}

func TestRefundReturnsOnlyToItsWindow(t *testing.T) {
	// 6 are charged at 0 and 3 at the given time; then the first 6 are refunded.
	for _, test := range []struct {
		algorithm quota.Algorithm
		at, left  int64
	}{
		{quota.FixedWindow, minute - 1, 7}, {quota.FixedWindow, minute, 7},
		{quota.TokenBucket, 0, 7}, {quota.TokenBucket, 6 * second, 8}, {quota.TokenBucket, minute, 7},
		{quota.SlidingWindow, minute, 7}, {quota.SlidingWindow, 2 * minute, 7},
		{quota.SlidingLog, minute - 1, 7}, {quota.SlidingLog, minute, 7},
	} {
		k, now := &key{Quota: limit("10/1m", test.algorithm, quota.FirstHit)}, t0+test.at
		receipt := k.force(t0, 6)
		k.force(now, 3)
		if k.refund(now, 6, receipt); k.remaining(now) != test.left {
			t.Errorf("%s at %d: %d left, want %d", test.algorithm, test.at, k.remaining(now), test.left)
		}
		if k.refund(now, 100, 0); k.Used(k.at(now, 0), now) != 0 {
			t.Errorf("%s at %d: %d used after refunding too much", test.algorithm, test.at, k.Used(k.at(now, 0), now))
		}
	}
}

func TestRefundOfAReservation(t *testing.T) {
	q := quota.MustParse("1/1s").WithBurst(5)
	for name, test := range map[string]struct {
		state     quota.State
		cost, due int64
		want      quota.State
	}{
		"the last debt comes back":        {quota.State{Used: 7}, 1, 2 * second, quota.State{Used: 6}},
		"not with a later one on top":     {quota.State{Used: 9}, 3, 3 * second, quota.State{Used: 9}},
		"nor at the instant it falls due": {quota.State{Used: 6}, 3, 0, quota.State{Used: 6}},
		"what has drained is kept":        {quota.State{Used: 5}, 3, -1500 * ms, quota.State{Used: 4, Part: 500 * ms}},
		"nobody else has spent":           {quota.State{Used: 1, Part: 10}, 1, -10, quota.State{}},
		"all of it has drained":           {quota.State{Used: 5}, 3, -3 * second, quota.State{Used: 5}},
	} {
		test.state.Time, test.want.Time = t0, t0
		if got := q.Refund(test.state, t0, test.cost, quota.Reserved(t0+test.due)); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestBookedWindowAdmitsNobodyEarly(t *testing.T) {
	for _, algorithm := range []quota.Algorithm{quota.FixedWindow, quota.SlidingWindow} {
		k := &key{Quota: limit("10/1m", algorithm, quota.FirstHit)}
		k.force(t0, 8)
		k.state = k.Book(k.state, t0+k.wait(t0, 5).Microseconds()).Spend(5)
		k.refund(t0, 5, k.state.Time)
		if k.state.Used != 0 || k.fits(t0, 1) || !k.fits(t0+minute+1, 1) {
			t.Errorf("%s: a cancelled booking leaves %+v", algorithm, k.state)
		}
	}
}

func TestSlowBucketOutlivesItsDebt(t *testing.T) {
	for text, want := range map[string]time.Duration{"1/10s": 10 * time.Second, "3m/1s": time.Microsecond} {
		k := &key{Quota: quota.MustParse(text).WithBurst(1)}
		if k.take(t0, 1); k.Reset(k.state, t0) != want {
			t.Errorf("%s resets in %s, want %s", text, k.Reset(k.state, t0), want)
		}
	}
}

func TestLogIsBounded(t *testing.T) {
	k := &key{Quota: limit("5/1h", quota.SlidingLog, quota.FirstHit)}
	if k.force(t0, 0); len(k.log.Hits) != 0 {
		t.Errorf("cost 0 left %+v", k.log)
	}
	const hits = 3 * quota.MaxLogLimit
	for i := range int64(hits) {
		k.force(t0+i, 1)
	}
	if used := k.at(t0+hits, 1).Used; len(k.log.Hits) > quota.MaxLogLimit+1 || used != hits {
		t.Errorf("%d hits are kept, and count as %d", len(k.log.Hits), used)
	}
}

func TestValidate(t *testing.T) {
	for want, q := range map[string]quota.Quota{
		"limit -1 is out of range": {Limit: -1, Period: time.Second},
		"period 0s":                {Limit: 1},
		"whole microseconds":       {Limit: 1, Period: time.Second + 1},
		"does not go with 1 month": {Limit: 1, Period: 24 * time.Hour, Months: 1},
		"unknown(9)":               {Limit: 1, Period: time.Second, Algorithm: 9},
		"burst -1":                 quota.MustParse("1/s").WithBurst(-1),
		"has no burst":             {Limit: 1, Period: time.Second, Burst: 2},
		"use sliding_window":       limit("10001/s", quota.SlidingLog, quota.FirstHit),
		"over 10 years to refill":  quota.MustParse("1/y").WithBurst(11),
		"no windows to align":      limit("1/s", quota.TokenBucket, quota.Clock),
		"cannot slide":             limit("1/d", quota.SlidingWindow, quota.Calendar),
		"a calendar window is":     limit("1/5mo", quota.FixedWindow, quota.Calendar),
	} {
		if err := q.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%#v: got %v, want %q", q, err, want)
		}
	}
}

func TestIdentityIgnoresOnlyTheNumbers(t *testing.T) {
	zoned := limit("1/d", quota.FixedWindow, quota.Calendar)
	zoned.Zone = zone(t, "Asia/Tokyo")
	seen := map[string]bool{}
	for _, q := range []quota.Quota{
		quota.MustParse("1/d"), quota.MustParse("1/h"), quota.MustParse("1/d").WithBurst(1), zoned,
		limit("1/d", quota.FixedWindow, quota.Clock), limit("1/d", quota.FixedWindow, quota.Calendar),
	} {
		id := q.Identity()
		if q.Limit, q.Burst = 7, 9; seen[id] || q.Identity() != id {
			t.Errorf("%#v has the identity %q", q, id)
		}
		seen[id] = true
	}
}
