package rlqs

import (
	"math"
	"time"
)

// demand estimates a bucket's rate of requests, allowed or not. It stays put
// through noise, because each new assignment costs Envoy a fraction of a token.
type demand struct {
	perMinute float64
	known     bool
	// count is the requests from since to the latest report; active is when one last had any.
	count                 float64
	since, latest, active time.Time
}

func requests(u *usage) float64 { return float64(u.NumRequestsAllowed) + float64(u.NumRequestsDenied) }

// newDemand reads a subscription, which tells a rate only if the Envoy has come from another stream.
func newDemand(u *usage, at time.Time) demand {
	d := demand{since: at, latest: at, active: at}
	if elapsed := u.TimeElapsed.AsDuration(); elapsed >= time.Second {
		d.perMinute, d.known = requests(u)/elapsed.Minutes(), true
	}
	return d
}

// add takes in a report, and says whether the estimate has moved. It times
// reports itself, since Envoy cuts time_elapsed to whole seconds.
func (d *demand) add(u *usage, at time.Time) bool {
	if d.latest = at; requests(u) > 0 {
		d.count, d.active = d.count+requests(u), at
	}
	elapsed := at.Sub(d.since)
	expected := d.perMinute * elapsed.Minutes()
	// Random arrivals stray by the square root of their number.
	if elapsed < time.Second || d.known && elapsed < time.Minute && math.Abs(d.count-expected) <= 2*math.Sqrt(expected) {
		return false
	}
	d.perMinute, d.known, d.count, d.since = d.count/elapsed.Minutes(), true, 0, at
	return true
}

// idle is how long reports have shown no request. Those that do not come show none, once they are overdue.
func (d *demand) idle() time.Duration {
	return max(d.latest.Sub(d.active), time.Since(d.active)-minIdle)
}
