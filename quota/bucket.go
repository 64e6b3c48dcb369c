package quota

import "time"

// A bucket's exact level is Used - Part/Period. Keeping Used rounded up makes
// "does it fit" a comparison of whole units that agrees with the exact level.

func (q *Quota) drain(s State, now Time) State {
	drained, part := mulDiv(q.Limit, now-s.Time, s.Part, q.period())
	if drained >= s.Used {
		return State{Time: now}
	}
	return State{Time: now, Used: s.Used - drained, Part: part}
}

// drainTime is the microseconds, rounded up, in which s.Used falls by units, which is at least 1.
func (q *Quota) drainTime(s State, units int64) int64 {
	us, _ := mulDiv(units-1, q.period(), q.period()-s.Part+q.Limit-1, q.Limit)
	return min(us, maxWait)
}

func (q *Quota) refundBucket(s State, cost int64, receipt Time) State {
	if receipt > s.Time {
		cost -= max(q.drain(s, receipt).Used-q.Capacity(), 0)
	} else if receipt != 0 && q.drain(State{Time: receipt, Used: q.Capacity()}, s.Time).Used == 0 {
		return s
	}
	if cost >= s.Used {
		return State{Time: s.Time}
	}
	s.Used -= max(cost, 0)
	return s
}

// Overdraft returns a token bucket that admits whatever q would admit within
// wait, by going into debt. Due tells when the charge may then be used.
func (q *Quota) Overdraft(wait time.Duration) Quota {
	extra, _ := mulDiv(q.Limit, min(wait, MaxPeriod).Microseconds(), q.period()-1, q.period())
	return q.WithBurst(q.Capacity() + min(extra, MaxAmount))
}

// Due is when a token bucket is out of debt.
func (q *Quota) Due(s State, now Time) Time {
	if debt := s.Used - q.Capacity(); debt > 0 {
		return s.Time + q.drainTime(s, debt)
	}
	return now
}
