package retry_test

import (
	"os"
	"testing"
	"time"

	"github.com/weir/weir/retry"
)

const (
	ms     = time.Millisecond
	second = time.Second
	minute = time.Minute
)

// A row is a scenario, and the refusals that botocore 1.45.11 draws in it.
type row struct {
	scenario
	botocore int64
}

// The constants in pace.go were chosen on these.
var tuned = []row{
	{scenario{100, second, "", "ietf", 100, 20 * ms, 2 * second, minute, 1}, 3407},
	{scenario{100, second, "burst: 100", "ietf", 100, 20 * ms, 2 * second, minute, 1}, 3449},
	{scenario{500, second, "", "ietf", 100, 20 * ms, 2 * second, minute, 1}, 2907},
	{scenario{20, second, "", "ietf", 100, 20 * ms, 2 * second, 2 * minute, 1}, 5268},
	{scenario{3000, minute, "", "ietf", 100, 20 * ms, 2 * second, 3 * minute, 1}, 7857},
	{scenario{500, second, "burst: 50", "ietf", 100, 20 * ms, 2 * second, minute, 1}, 3395},
	{scenario{1200, minute, "burst: 10", "ietf", 100, 20 * ms, 2 * second, 2 * minute, 1}, 5056},
	{scenario{400, 5 * second, "algorithm: sliding_window", "ietf", 100, 30 * ms, 3 * second, minute, 7}, 3510},
}

// These played no part in the choice.
var unseen = []row{
	{scenario{250, second, "align: clock", "ietf", 100, 80 * ms, 5 * second, minute, 2}, 3250},
	{scenario{700, 10 * second, "", "ietf", 100, 5 * ms, second, 90 * second, 3}, 5655},
	{scenario{150, 3 * second, "", "x-ratelimit", 100, 150 * ms, 10 * second, 90 * second, 4}, 4601},
	{scenario{60, second, "burst: 6", "ietf", 100, 50 * ms, 500 * ms, 90 * second, 5}, 4254},
	{scenario{9000, minute, "burst: 600", "ietf", 100, 200 * ms, 8 * second, minute, 6}, 3596},
}

// These miss the targets: one client alone, and a server that sends only Retry-After.
var weak = []row{
	{scenario{100, second, "", "ietf", 1, 20 * ms, 2 * second, minute, 1}, 50},
	{scenario{100, second, "burst: 10", "ietf", 1, 20 * ms, 2 * second, minute, 1}, 19},
	{scenario{200, second, "", "none", 100, 20 * ms, 2 * second, minute, 1}, 3445},
	{scenario{200, second, "burst: 100", "none", 100, 20 * ms, 2 * second, minute, 1}, 3518},
}

// each runs the rows of the documented table, or just two unless WEIR_TEST_LONG is 1.
func each(t *testing.T, f func(t *testing.T, r row, target bool)) {
	run := func(name string, rows []row, target bool) {
		for _, r := range rows {
			t.Run(name, func(t *testing.T) { f(t, r, target) })
		}
	}
	if os.Getenv("WEIR_TEST_LONG") != "1" {
		run("tuned", tuned[:2], true)
		return
	}
	run("tuned", tuned, true)
	run("unseen", unseen, true)
	run("weak", weak, false)
}

func TestFleet(t *testing.T) {
	each(t, func(t *testing.T, r row, target bool) {
		got := r.run(t, ours)
		t.Logf("%v: %v", r.scenario, got)
		if target && (got.used < 0.9 || got.refused > r.botocore/2) {
			t.Errorf("want 90%% of the limit used, and at most half of botocore's %d refusals", r.botocore)
		}
	})
}

func TestFleetOfBotocore(t *testing.T) {
	each(t, func(t *testing.T, r row, _ bool) {
		peer := retry.StartBotocore(t)
		got := r.run(t, func(uint64) clients { return botocore(peer) })
		t.Logf("%v: %v", r.scenario, got)
		if got.refused != r.botocore {
			t.Errorf("the table says %d refusals", r.botocore)
		}
	})
}
