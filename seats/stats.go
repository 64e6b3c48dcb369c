package seats

import (
	"slices"
	"time"
)

// Stats is a limiter at one moment.
type Stats struct {
	// InFlight is the seats in use, without those of exempt levels. It is above
	// Total only while work that began under a higher total is still running.
	Total, InFlight int
	Adaptive        bool
	// Shadow says that these figures are of what would be happening.
	Shadow bool
	Levels []LevelStats
}

// LevelStats is one level at one moment, and its counts since it was first configured.
type LevelStats struct {
	Name   string
	Exempt bool
	// Limit is the level's own seats. It lends none of Reserved, and can hold Max by borrowing.
	Limit, Reserved, Max int
	// InFlight counts seats, Queued requests, and Flows those that have either.
	InFlight, Queued, Flows int
	// Overloaded says that stale waiters are being refused.
	Overloaded bool

	Admitted uint64
	// WouldRefuse counts the requests that ran only because of Shadow. They are not among the Admitted.
	Refused, WouldRefuse map[Cause]uint64
	// Waited is the sum of the admitted requests' waits. WaitedUpTo counts those that waited no longer than each of a few times.
	Waited     time.Duration
	WaitedUpTo map[time.Duration]uint64
}

var waitBounds = [...]time.Duration{
	0, time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond,
	250 * time.Millisecond, time.Second, 5 * time.Second, 30 * time.Second,
}

type counts struct {
	refused, wouldRefuse [numCauses]uint64
	waits                [len(waitBounds) + 1]uint64
	waited               time.Duration
}

func (c *counts) noteWait(wait time.Duration) {
	bucket := 0
	if wait > 0 {
		bucket, _ = slices.BinarySearch(waitBounds[:], wait)
		c.waited += wait
	}
	c.waits[bucket]++
}

// Stats returns the levels in the order of the Config.
func (l *Limiter) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := Stats{Total: l.total, InFlight: l.used, Adaptive: l.estimator != nil, Shadow: l.shadow}
	unreserved := l.total
	for _, lv := range l.levels {
		unreserved -= lv.floor
	}
	for _, lv := range l.levels {
		ls := LevelStats{
			Name: lv.Name, Exempt: lv.Exempt, Limit: lv.own, Reserved: lv.floor, Max: min(lv.ceiling, lv.floor+unreserved),
			InFlight: lv.used + lv.exempted, Queued: lv.waiting, Flows: lv.active(), Overloaded: l.now() < lv.overloadedUntil,
			Refused: map[Cause]uint64{}, WouldRefuse: map[Cause]uint64{}, Waited: lv.waited, WaitedUpTo: map[time.Duration]uint64{},
		}
		for cause := range numCauses {
			ls.Refused[cause], ls.WouldRefuse[cause] = lv.refused[cause], lv.wouldRefuse[cause]
		}
		for i, n := range lv.waits {
			if ls.Admitted += n; i < len(waitBounds) {
				ls.WaitedUpTo[waitBounds[i]] = ls.Admitted
			}
		}
		s.Levels = append(s.Levels, ls)
	}
	return s
}
