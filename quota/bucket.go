package quota

import "time"

// A bucket's exact level is Used - Part/Period. Keeping Used rounded up makes
// "does it fit" a comparison of whole units that agrees with the exact level.

// drainTime is the microseconds, rounded up, in which s.Used falls by units, which is at least 1.
func (q *Quota) drainTime(s State, units int64) int64 {
	us, _ := mulDiv(units-1, q.period(), q.period()-s.Part+q.Limit-1, q.Limit)
	return min(us, maxWait)
}

func (q *Quota) refundBucket(s State, cost int64, receipt Time) State {
	back := State{Used: cost}
	switch {
	case receipt < 0 || receipt > s.Time:
		// Later debts keep their times, and only an unbroken debt remembers them.
		// Returning part, as x/time/rate does, would need one more number in State.
		due := max(receipt, -receipt)
		if q.Advance(s, due).Used > q.Capacity() {
			return s
		}
		// What has drained since due may have been spent again.
		back = q.Advance(State{Time: due, Used: cost}, s.Time)
	case receipt != 0 && q.Advance(State{Time: receipt, Used: q.Capacity()}, s.Time).Used == 0:
		return s
	}
	s.Used, s.Part = s.Used-back.Used, s.Part-back.Part
	if s.Part < 0 {
		s.Used, s.Part = s.Used+1, s.Part+q.period()
	}
	if s.Used <= 0 {
		return State{Time: s.Time}
	}
	return s
}

// Reserved is the receipt of a token bucket's charge that was to be used at
// due. Its refund, before or after due, never lets a later burst exceed the
// capacity, and so returns nothing while a later debt is outstanding.
func Reserved(due Time) Time { return -due }

// Overdraft returns a token bucket that admits whatever q would admit within
// wait, and at most one unit more, by going into debt. Due tells when the charge
// may then be used. The result is for charging only and need not pass Validate.
func (q *Quota) Overdraft(wait time.Duration) Quota {
	extra, _ := mulDiv(q.Limit, min(max(wait, 0), MaxPeriod).Microseconds(), q.period()-1, q.period())
	return q.WithBurst(q.Capacity() + min(extra, MaxAmount))
}

// Due is when a token bucket is out of debt.
func (q *Quota) Due(s State, now Time) Time {
	if debt := s.Used - q.Capacity(); debt > 0 {
		return s.Time + q.drainTime(s, debt)
	}
	return now
}
