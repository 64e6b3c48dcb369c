package resp

import (
	"errors"
	"math"
	"math/bits"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// redis-cell keeps one number for a key: how far ahead of now its arrival time
// lies. That debt is the level of a token bucket whose unit is a length of time
// and which drains one second a second. The call's parameters set only the cost
// and the capacity, so they can change from call to call over one tally.

// scale is the unit that a debt is counted in.
type scale uint8

const (
	// nanos is redis-cell's own unit. A store holds 11.5 days of it exactly.
	nanos scale = iota
	// micros serves the buckets that take longer than that to refill.
	micros

	numScales
)

// databases is how many key spaces SELECT chooses from, as in Redis.
const databases = 16

func (s scale) unit() int64 { return [numScales]int64{1, 1000}[s] }

func (s scale) bucket(capacity int64) quota.Quota {
	return quota.Quota{Algorithm: quota.TokenBucket, Period: time.Millisecond, Limit: [numScales]int64{1e6, 1e3}[s], Burst: capacity}
}

var tallies = func() (t [databases][numScales]store.Tally) {
	for db := range t {
		for s := range numScales {
			t[db][s] = store.NewTally(new(s.bucket(1)), ruleName, strconv.Itoa(db), strconv.FormatInt(s.unit(), 10))
		}
	}
	return t
}()

// cellError begins every error of CL.THROTTLE, as it does in redis-cell.
const cellError = "Cell error: Store error: "

//nolint:staticcheck // These are replies, in redis-cell's words or manner.
var (
	errUsage    = errors.New("Usage: cl.throttle <key> <max_burst> <count per period> <period> [<quantity>]")
	errZeroRate = errors.New("Zero rates are not supported")
	errNegative = errors.New("<max_burst>, <count per period> and <period> must not be negative")
	errTooSlow  = errors.New("The bucket would take over 10 years to refill; lower <max_burst> or raise the rate")
	errQuantity = errors.New("<quantity> is too large to count at this rate")
	notInteger  = "Couldn't parse as integer: "
)

// throttle is one CL.THROTTLE.
type throttle struct {
	key             []byte
	limit, quantity int64
	// interval is the nanoseconds in which one unit of quantity is regained.
	interval int64
	scale    scale
	// cost and capacity are in units of scale, rounded down. A refund's cost is negative.
	cost, capacity int64

	// next is the batch's next call on the same key, or nil.
	next *throttle
	// limited is the verdict, and debt what the call left behind, in units of scale.
	limited, degraded bool
	debt              int64
}

// parse reads the arguments that follow the command's name.
func (t *throttle) parse(args [][]byte) error {
	if len(args) != 4 && len(args) != 5 {
		return errUsage
	}
	numbers := [4]int64{3: 1}
	for i, arg := range args[1:] {
		var err error
		if numbers[i], err = strconv.ParseInt(string(arg), 10, 64); err != nil {
			return errors.New(notInteger + excerpt(arg))
		}
	}
	burst, count, period, quantity := numbers[0], numbers[1], numbers[2], numbers[3]
	if burst < 0 || count < 0 || period < 0 {
		return errNegative
	}
	// In floating point, to get redis-cell's last digit.
	interval := float64(period) * 1e9 / float64(count)
	switch {
	case count == 0 || interval < 1:
		return errZeroRate
	case interval > float64(quota.MaxPeriod):
		return errTooSlow
	}
	*t = throttle{key: args[0], limit: burst + 1, quantity: quantity, interval: int64(interval)}
	switch {
	case !productWithin(t.interval, t.limit, int64(quota.MaxPeriod)):
		return errTooSlow
	case !productWithin(t.interval, max(quantity, -quantity), math.MaxInt64/2):
		return errQuantity
	}
	if t.cost, t.capacity = t.interval*quantity, t.interval*t.limit; t.capacity > quota.MaxAmount {
		t.scale, t.cost, t.capacity = micros, t.cost/micros.unit(), t.capacity/micros.unit()
	}
	return nil
}

// productWithin reports whether a*b is at most bound. A factor that has overflowed counts as huge.
func productWithin(a, b, bound int64) bool {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	return hi == 0 && lo <= uint64(bound)
}

func (t *throttle) neverFits() bool { return t.quantity > t.limit }

// fits is the verdict on a key that owes debt. Unlike a store's, it admits a cost of 0 when nothing remains.
func (t *throttle) fits(debt int64) bool { return !t.neverFits() && debt+t.cost <= t.capacity }

func (t *throttle) appendReply(out []byte) []byte {
	unit, retry := t.scale.unit(), int64(-1)
	room, interval := max(t.capacity-t.debt, 0)*unit, t.interval
	switch {
	case !t.limited || t.neverFits():
	case t.fits(t.debt):
		retry, room = 1, 0 // A store that is out of reach refused by a share of the limit.
	default:
		retry = cellSeconds((t.debt + t.cost - t.capacity) * unit)
	}
	// redis-cell drops the nanoseconds first, and so divides by zero above a million a second.
	if interval >= 1000 {
		room, interval = room/1000, interval/1000
	}
	return appendVerdict(redcon.AppendArray(out, 5), t.limited, t.limit, room/interval, retry, cellSeconds(t.debt*unit))
}

// cellSeconds rounds nanoseconds up to seconds, unless the fraction is under a millisecond.
func cellSeconds(ns int64) int64 { return (ns/1e6 + 999) / 1000 }

// appendVerdict writes the five integers that CL.THROTTLE and WEIR.CHECK share.
func appendVerdict(out []byte, limited bool, limit, remaining, retry, reset int64) []byte {
	var first int64
	if limited {
		first = 1
	}
	for _, n := range [...]int64{first, limit, remaining, retry, reset} {
		out = redcon.AppendInt(out, n)
	}
	return out
}
