package quota

import (
	"math"
	"math/bits"
	"time"
)

// Time is an instant, in microseconds since the Unix epoch.
type Time = int64

// Never is the wait of a cost that no amount of waiting lets in.
const Never = time.Duration(math.MaxInt64)

const (
	// maxUsed is where forced charges saturate: above any limit, and exact in
	// a float64 even when added to itself.
	maxUsed = 4_000_000_000_000_000
	// maxWait, 50 years in microseconds, is where waits saturate.
	maxWait = int64(50 * year / time.Microsecond)
)

// State is one key's tally. The zero State is a key that has used nothing.
//
//	               Time              Part
//	FixedWindow    the window's end  its start, if it was booked ahead
//	TokenBucket    the last drain    drained so far of the next unit, in 1/Period
//	SlidingWindow  the window's end  used in the window before
//	SlidingLog     the newest hit    the hit that has to lapse (see Quota.View)
//	Leases         the last renewal  the renewal that has to lapse
//
// After a charge, Time is the receipt that Refund takes.
type State struct {
	Time Time
	Used int64
	Part int64
}

// Advance brings s to now: it drains a bucket or turns a window. A now earlier
// than the state's own time changes nothing. The other methods take a state
// that has been advanced to their now; for a sliding log, one from View.
func (q *Quota) Advance(s State, now Time) State {
	if now < s.Time {
		return s
	}
	return q.turn(s, now)
}

// turn is apart from Advance so that the compiler inlines the test above.
func (q *Quota) turn(s State, now Time) State {
	switch {
	case q.Algorithm == TokenBucket:
		drained, part := mulDiv(q.Limit, now-s.Time, s.Part, q.period())
		if drained >= s.Used {
			return State{Time: now}
		}
		return State{Time: now, Used: s.Used - drained, Part: part}
	case q.Algorithm == SlidingWindow && s.Used > 0 && now < s.Time+q.period():
		return State{Time: s.Time + q.period(), Part: s.Used}
	default:
		return State{Time: q.WindowEnd(now)}
	}
}

// Book is Advance to an instant that has not come yet, for a charge that will
// wait for it. Until then the window admits nobody else. A token bucket needs
// no booking: it goes into debt.
func (q *Quota) Book(s State, at Time) State {
	s = q.Advance(s, at)
	if q.Algorithm == FixedWindow {
		s.Part = max(s.Part, at)
	}
	return s
}

// Used is how much counts against the limit at now. It can exceed the limit.
func (q *Quota) Used(s State, now Time) int64 {
	if q.Algorithm != SlidingWindow {
		return s.Used
	}
	return s.Used + q.carried(s, now)
}

// carried is the previous window's share, rounded down.
func (q *Quota) carried(s State, now Time) int64 {
	n, _ := mulDiv(s.Part, min(s.Time-now, q.period()), 0, q.period())
	return n
}

// Remaining is the largest cost that fits at now.
func (q *Quota) Remaining(s State, now Time) int64 {
	if q.Algorithm == FixedWindow && now < s.Part {
		return 0
	}
	return max(q.Capacity()-q.Used(s, now), 0)
}

// Fits reports whether cost can be spent at now. A cost of 0 fits while anything remains.
func (q *Quota) Fits(s State, now Time, cost int64) bool {
	return max(cost, 1) <= q.Remaining(s, now)
}

// Spend charges cost, whether or not it fits.
func (s State) Spend(cost int64) State {
	s.Used = min(s.Used+cost, maxUsed)
	return s
}

// Wait is how long after now cost first fits, if nobody else spends: 0 if it
// fits now, Never if it exceeds the capacity.
func (q *Quota) Wait(s State, now Time, cost int64) time.Duration {
	room := q.Capacity() - max(cost, 1) // the most that may be in use
	switch {
	case room < 0:
		return Never
	case q.Fits(s, now, cost):
		return 0
	case q.Algorithm == TokenBucket:
		return micros(s.Time - now + q.drainTime(s, s.Used-room))
	case q.Algorithm == SlidingWindow:
		return micros(q.slideTime(s, room) - now)
	case q.Algorithm >= SlidingLog:
		return micros(s.Part + q.period() - now)
	case s.Used <= room:
		return micros(s.Part - now)
	default:
		return micros(s.Time - now)
	}
}

// Expires is when s comes to mean the same as the zero State.
func (q *Quota) Expires(s State) Time {
	switch {
	case q.Algorithm == FixedWindow || s.Used == 0:
		return s.Time
	case q.Algorithm == TokenBucket && q.Limit > 0:
		return s.Time + q.drainTime(s, s.Used)
	default:
		return s.Time + q.period()
	}
}

// Reset is how long after now the whole allowance is back.
func (q *Quota) Reset(s State, now Time) time.Duration {
	return micros(max(q.Expires(s)-now, 0))
}

// Refund returns cost to the window named by the receipt, or to the current one
// if the receipt is 0. A window that has ended gets nothing back.
//
// A bucket's window is the time it takes to refill. A bucket's receipt that lies
// ahead, at the instant a debt falls due, is taken as Reserved.
func (q *Quota) Refund(s State, now Time, cost int64, receipt Time) State {
	held := s.Used + s.Part
	switch {
	case q.Algorithm == TokenBucket:
		return q.refundBucket(s, cost, receipt)
	case receipt == 0 || receipt == s.Time:
		s.Used = max(s.Used-cost, 0)
	case q.Algorithm == SlidingWindow && receipt == s.Time-q.period():
		s.Part = max(s.Part-cost, 0)
	}
	if q.Algorithm == SlidingWindow && now < s.Time-q.period() {
		// Booked ahead: room below the limit would be open at once to callers who
		// did not wait, so it is held by the count that fades when the window opens.
		s.Part = max(s.Part, min(held, q.Limit)-s.Used)
	}
	return s
}

func micros(us int64) time.Duration { return time.Duration(us) * time.Microsecond }

// mulDiv returns the quotient and remainder of (a*b + c) / d for non-negative
// numbers, with the quotient saturating at math.MaxInt64.
func mulDiv(a, b, c, d int64) (quo, rem int64) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	lo, carry := bits.Add64(lo, uint64(c), 0)
	if hi += carry; hi >= uint64(d) {
		return math.MaxInt64, 0
	}
	if hi == 0 && lo < uint64(d) {
		return 0, int64(lo) // the usual case for a busy bucket, and no division
	}
	uq, ur := bits.Div64(hi, lo, uint64(d))
	return int64(min(uq, math.MaxInt64)), int64(ur)
}
