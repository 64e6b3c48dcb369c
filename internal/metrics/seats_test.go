package metrics_test

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/metrics"
	"github.com/weir/weir/seats"
)

func TestSeatsHaveTheirSeries(t *testing.T) {
	level := seats.LevelStats{
		Name: "live", Limit: 2, InFlight: 3, Queued: 4, Flows: 5, Overloaded: true, Admitted: 7, WouldRefuse: map[seats.Cause]uint64{seats.Stale: 11},
		Refused: map[seats.Cause]uint64{seats.Stale: 8}, Waited: 9 * time.Second, WaitedUpTo: map[time.Duration]uint64{time.Millisecond: 6},
	}
	registry := metrics.NewRegistry(metrics.Sources{Engine: func() weir.Stats {
		return weir.Stats{Seats: &weir.SeatStats{Stats: seats.Stats{Total: 10, Shadow: true, Levels: []seats.LevelStats{level}}}}
	}})
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(&text, family); err != nil {
			t.Fatal(err)
		}
	}
	for line := range strings.Lines(`weir_seats_capacity 10
weir_seats_limit{level="live"} 2
weir_seats_in_flight{level="live"} 3
weir_seats_queued{level="live"} 4
weir_seats_flows{level="live"} 5
weir_seats_overloaded{level="live"} 1
weir_seats_wait_seconds_bucket{level="live",le="0.001"} 6
weir_seats_wait_seconds_count{level="live"} 7
weir_seats_refused_total{cause="stale",level="live"} 8
weir_seats_shadow 1
weir_seats_would_refuse_total{cause="stale",level="live"} 11
weir_seats_wait_seconds_sum{level="live"} 9
`) {
		if !strings.Contains(text.String(), "\n"+line) {
			t.Errorf("no %s", line)
		}
	}
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}
