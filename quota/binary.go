package quota

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// The first byte of an encoded quota is its algorithm, its alignment and which optional fields follow.
const (
	algorithmMask = 1<<alignShift - 1
	alignShift    = 3
	hasBurst      = 1 << 5
	hasMonths     = 1 << 6
	hasZone       = 1 << 7

	// maxZones is above the number of zones, but one zone has many spellings.
	maxZones = 2048
)

var (
	errMalformed = errors.New("the encoded quota is cut short or malformed")

	zones     sync.Map // of *time.Location, by name
	zoneCount atomic.Int64
)

func loadZone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("time zone %q cannot be found by its name: %w", name, err)
	}
	if zoneCount.Add(1) <= maxZones {
		zones.Store(name, zone)
	}
	return zone, nil
}

// AppendBinary appends q, in a few bytes, as ReadBinary reads it. It fails if q
// is not valid, or if its Zone is not one that time.LoadLocation finds.
func (q *Quota) AppendBinary(b []byte) ([]byte, error) {
	if q.Limit == Unlimited {
		q = &Quota{Limit: Unlimited}
	}
	if err := q.Validate(); err != nil {
		return b, err
	}
	head := len(b)
	b = append(b, byte(q.Algorithm)|byte(q.Align)<<alignShift)
	b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(q.Limit)), uint64(q.period()))
	optional := func(flag byte, n int64) {
		if n != 0 {
			b[head] |= flag
			b = binary.AppendUvarint(b, uint64(n))
		}
	}
	optional(hasBurst, q.Burst)
	optional(hasMonths, int64(q.Months))
	if q.Zone == nil {
		return b, nil
	}
	name := q.Zone.String()
	if _, err := loadZone(name); err != nil || name == "" {
		return b[:head], cmp.Or(err, errors.New("the time zone has no name"))
	}
	optional(hasZone, int64(len(name)))
	return append(b, name...), nil
}

// ReadBinary reads a valid quota from the start of b, and returns what follows it.
func ReadBinary(b []byte) (q Quota, rest []byte, err error) {
	if len(b) == 0 {
		return Quota{}, nil, errMalformed
	}
	head, rest, intact := b[0], b[1:], true
	number := func(present bool, most int64) int64 {
		if !present {
			return 0
		}
		n, size := binary.Uvarint(rest)
		if size <= 0 || n > uint64(most) {
			intact = false
			return 0
		}
		rest = rest[size:]
		return int64(n)
	}
	q.Algorithm, q.Align = Algorithm(head&algorithmMask), Align(head>>alignShift&3)
	q.Limit = number(true, math.MaxInt64)
	q.Period = micros(number(true, MaxPeriod.Microseconds()))
	q.Burst = number(head&hasBurst != 0, MaxAmount)
	q.Months = int(number(head&hasMonths != 0, maxMonths))
	size := number(head&hasZone != 0, math.MaxUint8)
	if !intact || size > int64(len(rest)) {
		return Quota{}, nil, errMalformed
	}
	if size > 0 {
		q.Zone, err = loadZone(string(rest[:size]))
	}
	if err = cmp.Or(err, q.Validate()); err != nil {
		return Quota{}, nil, err
	}
	return q, rest[size:], nil
}
