// Package quota is the arithmetic of rate limits: pure functions from a state,
// a time and a cost to a new state and an answer. It has no clock, lock or
// storage; package store supplies those.
//
// All arithmetic is on integers, in whole units and microseconds, and every
// stored number stays below 2^53 so that a Redis script computes the same.
// State records what was used, never what is left, so one state can be read
// under different limits.
package quota

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// Bounds within which the arithmetic is exact.
const (
	// MaxAmount is the largest limit, burst or cost.
	MaxAmount = 999_999_999_999_999
	// MaxLogLimit is the largest limit of a sliding log, whose memory grows with it.
	MaxLogLimit = 10_000
	// MaxMembers is the most members of a set, and so the largest limit on holders or distinct values.
	MaxMembers = 100_000
	// MinPeriod and MaxPeriod bound a quota's period.
	MinPeriod = time.Millisecond
	MaxPeriod = 10 * year
)

// Unlimited is the Limit of a quota that admits everything and counts nothing.
const Unlimited = math.MaxInt64

const (
	day   = 24 * time.Hour
	week  = 7 * day
	month = 30 * day
	year  = 365 * day
)

// Algorithm is a way of counting.
type Algorithm uint8

const (
	// FixedWindow admits Limit units in a window, then none until it ends.
	FixedWindow Algorithm = iota
	// TokenBucket admits Burst units at once and regains Limit each Period, evenly.
	TokenBucket
	// SlidingWindow counts the current window plus the share of the previous
	// one, rounded down, that lies within a Period of now.
	SlidingWindow
	// SlidingLog admits at most Limit units in any Period.
	SlidingLog
	// Leases admits Limit holders at once, each for a Period after it last renewed.
	// It counts the members of a set, never charges, and is no policy's algorithm.
	Leases
)

// String returns the algorithm's name in a policy file.
func (a Algorithm) String() string {
	return nameOf(uint8(a), "fixed_window", "token_bucket", "sliding_window", "sliding_log", "leases")
}

// Align says where windows begin.
type Align uint8

const (
	// FirstHit opens a window at a key's first charge.
	FirstHit Align = iota
	// Clock opens windows at multiples of the period since the Unix epoch.
	Clock
	// Calendar uses real days, weeks (from Monday), months and years.
	Calendar
)

// String returns the alignment's name in a policy file.
func (a Align) String() string { return nameOf(uint8(a), "first_hit", "clock", "calendar") }

func nameOf(i uint8, names ...string) string {
	if int(i) < len(names) {
		return names[i]
	}
	return fmt.Sprintf("unknown(%d)", i)
}

// Quota is a limit and the way it is counted. Its methods need a quota that
// passes Validate and is not Unlimited.
type Quota struct {
	// Limit is the number of units in a Period. Zero refuses everything.
	Limit  int64
	Period time.Duration
	// Burst is a token bucket's whole capacity. Zero means Limit.
	Burst     int64
	Algorithm Algorithm
	Align     Align
	// Months is the length of a Calendar window of months or years. Parse sets
	// it beside a nominal Period: 30 days a month, 365 a year.
	Months int
	// Zone is the time zone of Calendar windows. Nil means UTC.
	Zone *time.Location
}

// WithBurst returns q as a token bucket that holds burst units.
func (q Quota) WithBurst(burst int64) Quota {
	q.Algorithm, q.Burst = TokenBucket, burst
	return q
}

// Capacity is the largest cost that can ever fit.
func (q *Quota) Capacity() int64 {
	if q.Burst > 0 && q.Limit > 0 {
		return q.Burst
	}
	return q.Limit
}

// WorstCase is the most that one key can be admitted in any span of one Period
// (for Calendar windows, of the shortest window).
func (q *Quota) WorstCase() int64 {
	switch {
	case q.Limit == 0 || q.Algorithm >= SlidingLog:
		return q.Limit
	case q.Algorithm == TokenBucket:
		drained, _ := mulDiv(q.Limit, q.period()-1, 0, q.period())
		return q.Capacity() + drained
	case q.Algorithm == FixedWindow && q.Align == FirstHit:
		// The charge that opened the window lies a whole period before the next one.
		return 2*q.Limit - 1
	default:
		return 2 * q.Limit
	}
}

// Identity describes what a state's meaning depends on. Quotas with the same
// identity can share a state, whatever their Limit and Burst, and for Leases their Period.
func (q *Quota) Identity() string {
	if q.Algorithm == Leases {
		return q.Algorithm.String()
	}
	id := fmt.Sprintf("%s %s %dus", q.Algorithm, q.Align, q.period())
	if q.Align == Calendar {
		id += " " + q.zone().String()
	}
	return id
}

// Validate reports why q cannot be counted exactly, if it cannot.
func (q *Quota) Validate() error {
	switch {
	case q.Limit == Unlimited:
		return nil
	case q.Limit < 0 || q.Limit > MaxAmount:
		return fmt.Errorf("limit %d is out of range; write 0 to %d, or unlimited", q.Limit, int64(MaxAmount))
	case q.Period < MinPeriod || q.Period > MaxPeriod || q.Period%time.Microsecond != 0:
		return fmt.Errorf("period %s is out of range; write 1ms to 10 years, in whole microseconds", q.Period)
	case q.Months < 0 || q.Months > maxMonths || q.Months > 0 && q.Period != nominalLength(q.Months):
		return fmt.Errorf("period %s does not go with %d months; let Parse set both", q.Period, q.Months)
	case q.Algorithm > Leases || q.Align > Calendar:
		return fmt.Errorf("no such algorithm or alignment: %s, %s", q.Algorithm, q.Align)
	case q.Burst < 0 || q.Burst > MaxAmount:
		return fmt.Errorf("burst %d is out of range; write 1 to %d", q.Burst, int64(MaxAmount))
	case q.Burst != 0 && q.Algorithm != TokenBucket:
		return fmt.Errorf("%s has no burst; remove the burst or use token_bucket", q.Algorithm)
	case q.Algorithm == SlidingLog && q.Limit > MaxLogLimit:
		return fmt.Errorf("sliding_log remembers every hit, so its limit is at most %d; use sliding_window", MaxLogLimit)
	case q.Algorithm == TokenBucket && q.Limit > 0 && q.drainTime(State{}, q.Capacity()) > MaxPeriod.Microseconds():
		return errors.New("the bucket would take over 10 years to refill; lower the burst or raise the limit")
	}
	return q.validateAlign()
}

func (q *Quota) validateAlign() error {
	switch {
	case q.Align != FirstHit && (q.Algorithm == TokenBucket || q.Algorithm >= SlidingLog):
		return fmt.Errorf("%s has no windows to align; remove align or use fixed_window", q.Algorithm)
	case q.Align != Calendar:
		return nil
	case q.Algorithm != FixedWindow:
		return errors.New("calendar windows differ in length, so they cannot slide; use fixed_window or align: clock")
	case q.Months > 0 && 12%q.Months == 0, q.Months == 0 && (q.Period == day || q.Period == week):
		return nil
	}
	return errors.New("a calendar window is a day, a week, 1, 2, 3, 4 or 6 months, or a year; write one of those or use align: clock")
}

// String writes the limit and period as Parse reads them.
func (q Quota) String() string {
	switch {
	case q.Limit == Unlimited:
		return "unlimited"
	case q.Months > 0 && q.Months%12 == 0:
		return fmt.Sprintf("%d/%dy", q.Limit, q.Months/12)
	case q.Months > 0:
		return fmt.Sprintf("%d/%dmo", q.Limit, q.Months)
	}
	return fmt.Sprintf("%d/%s", q.Limit, FormatPeriod(q.Period))
}

func (q *Quota) period() int64 { return int64(uint64(q.Period) / uint64(time.Microsecond)) }
