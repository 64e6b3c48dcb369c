package rls

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Response is a RateLimitResponse.
type Response struct {
	Code Code
	// Statuses has one element for each descriptor of the request.
	Statuses []Status
	// Headers are added to the response that Envoy's client gets.
	Headers []Entry
	// RequestHeaders are added to the request that Envoy passes on.
	RequestHeaders []Entry
	// Metadata is the dynamic metadata, a struct of strings.
	Metadata []Entry
	// MoreMetadata is an encoded google.protobuf.Struct whose fields join Metadata's.
	MoreMetadata []byte
}

// Status is a DescriptorStatus.
type Status struct {
	Code Code
	// HasLimit says that Limit and ResetSeconds are sent.
	HasLimit  bool
	Limit     Limit
	Remaining uint32
	// ResetSeconds is duration_until_reset. Envoy would drop a fraction.
	ResetSeconds int64
}

// Limit is a status's current_limit.
type Limit struct {
	Name            string
	RequestsPerUnit uint32
	Unit            Unit
	// UnitMultiplier is sent if it is above 1.
	UnitMultiplier uint32
}

// Code is a verdict.
type Code int32

// The verdicts, numbered as on the wire.
const (
	OK Code = iota + 1
	OverLimit
)

// Unit is a span of time.
type Unit int32

// The units, numbered as on the wire.
const (
	Second Unit = iota + 1
	Minute
	Hour
	Day
	Month
	Year
	Week
)

// Seconds is the unit's length, or 0 if it is unknown.
func (u Unit) Seconds() int64 {
	const day = 24 * 60 * 60
	if u < Second || u > Week {
		return 0
	}
	return [...]int64{Second: 1, Minute: 60, Hour: 60 * 60, Day: day, Week: 7 * day, Month: 30 * day, Year: 365 * day}[u]
}

// Reset makes r an OK with so many statuses, all OK, and keeps its memory.
func (r *Response) Reset(descriptors int) {
	r.Code, r.Headers, r.RequestHeaders = OK, r.Headers[:0], r.RequestHeaders[:0]
	r.Metadata, r.MoreMetadata = r.Metadata[:0], r.MoreMetadata[:0]
	r.Statuses = slices.Grow(r.Statuses[:0], descriptors)[:descriptors]
	for i := range r.Statuses {
		r.Statuses[i] = Status{Code: OK}
	}
}

// Append adds r's protobuf encoding to b.
func (r *Response) Append(b []byte) []byte {
	b = appendVarint(b, 1, uint64(r.Code))
	for i := range r.Statuses {
		b = r.Statuses[i].append(b)
	}
	b = appendHeaders(appendHeaders(b, 3, r.Headers), 4, r.RequestHeaders)
	if len(r.Metadata)+len(r.MoreMetadata) == 0 {
		return b
	}
	b, start := begin(b, 6)
	b = append(b, r.MoreMetadata...)
	for _, m := range r.Metadata {
		field, fieldStart := begin(b, 1)
		value, valueStart := begin(appendString(field, 1, m.Key), 2)
		b = finish(finish(appendString(value, 3, m.Value), valueStart), fieldStart)
	}
	return finish(b, start)
}

func appendHeaders(b []byte, field byte, headers []Entry) []byte {
	for _, h := range headers {
		header, start := begin(b, field)
		b = finish(appendString(appendString(header, 1, h.Key), 2, h.Value), start)
	}
	return b
}

func (s *Status) append(b []byte) []byte {
	b, start := begin(b, 2)
	b = appendVarint(b, 1, uint64(s.Code))
	b = appendVarint(b, 3, uint64(s.Remaining))
	if s.HasLimit {
		b = appendWrapped(s.Limit.append(b), 4, uint64(s.ResetSeconds))
	}
	return finish(b, start)
}

func (l *Limit) append(b []byte) []byte {
	b, start := begin(b, 2)
	b = appendVarint(b, 1, uint64(l.RequestsPerUnit))
	b = appendVarint(b, 2, uint64(l.Unit))
	b = appendString(b, 3, l.Name)
	if l.UnitMultiplier > 1 {
		b = appendWrapped(b, 4, uint64(l.UnitMultiplier))
	}
	return finish(b, start)
}

// Every field of a response is numbered below 16, so its tag is one byte.

func appendVarint(b []byte, field byte, v uint64) []byte {
	return appendTagged(b, field<<3|byte(varintType), v)
}

func appendString(b []byte, field byte, s string) []byte {
	return append(appendTagged(b, field<<3|byte(bytesType), uint64(len(s))), s...)
}

func appendTagged(b []byte, tag byte, v uint64) []byte {
	if v < 0x80 {
		return append(b, tag, byte(v))
	}
	return protowire.AppendVarint(append(b, tag), v)
}

// appendWrapped adds a message whose first field is v.
func appendWrapped(b []byte, field byte, v uint64) []byte {
	b, start := begin(b, field)
	return finish(appendVarint(b, 1, v), start)
}

// begin opens a nested message, leaving one byte for its length.
func begin(b []byte, field byte) (_ []byte, start int) {
	return append(b, field<<3|byte(bytesType), 0), len(b) + 2
}

// finish writes the length of the message that began at start.
func finish(b []byte, start int) []byte {
	length := len(b) - start
	if length >= 0x80 {
		return slices.Replace(b, start-1, start, protowire.AppendVarint(make([]byte, 0, binary.MaxVarintLen64), uint64(length))...)
	}
	b[start-1] = byte(length)
	return b
}
