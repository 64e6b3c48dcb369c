package replay

import "github.com/weir/weir/quota"

// maxPoints bounds a timeline. Its step widens as the log goes on.
const maxPoints = 300

// Point is one step of a timeline: the requests met, and those over the limit or refused.
type Point struct {
	Requests uint64 `json:"requests"`
	Over     uint64 `json:"over"`
}

// widenings lead from a second to a day by way of round steps. From there the step doubles.
var widenings = []int64{5, 2, 3, 2, 5, 2, 3, 2, 3, 2, 2, 2}

// timeline holds several series over the same steps. A series ends at its last request.
type timeline struct {
	series      [][]Point
	start, step quota.Time
	widened     int
	// at is the index of the step that the clock is in, which lasts until end.
	at  int
	end quota.Time
}

func newTimeline(series int) timeline { return timeline{series: make([][]Point, series), step: 1e6} }

func (t *timeline) advance(now quota.Time) {
	if now < t.end {
		return
	}
	if t.end == 0 {
		t.start = now - now%t.step
	}
	for (now-t.start)/t.step >= maxPoints {
		t.widen()
	}
	t.at = int((now - t.start) / t.step)
	t.end = t.start + int64(t.at+1)*t.step
}

func (t *timeline) widen() {
	step := 2 * t.step
	if t.widened < len(widenings) {
		step = widenings[t.widened] * t.step
	}
	start := t.start - t.start%step
	for i, points := range t.series {
		t.series[i] = nil
		for j, p := range points {
			t.at = int((t.start + int64(j)*t.step - start) / step)
			sum := t.point(i)
			sum.Requests, sum.Over = sum.Requests+p.Requests, sum.Over+p.Over
		}
	}
	t.start, t.step, t.widened = start, step, t.widened+1
}

// point is a series' current step.
func (t *timeline) point(series int) *Point {
	for len(t.series[series]) <= t.at {
		t.series[series] = append(t.series[series], Point{})
	}
	return &t.series[series][t.at]
}
