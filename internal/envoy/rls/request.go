// Package rls holds the messages of Envoy's rate limit service
// (envoy.service.ratelimit.v3) as plain structs whose memory can be reused, and
// their encodings.
//
// Unlike the generated code, it accepts strings that are not UTF-8. Envoy copies
// header values into them, and admits a request whose call fails.
package rls

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// The limits past which a request is invalid.
const (
	MaxDescriptors = 64
	// MaxEntries bounds the entries of all descriptors together.
	MaxEntries = 255
	// MaxBytes has room for Envoy's largest default header in every descriptor.
	MaxBytes = 4 << 20
)

var (
	errFieldNumber   = errors.New("malformed RateLimitRequest: invalid field number")
	errNoDomain      = errors.New("rate limit domain must not be empty")
	errNoDescriptors = errors.New("rate limit descriptor list must not be empty")
)

// The errors for a request that is past a limit.
var (
	ErrManyDescriptors = fmt.Errorf("more than %d descriptors", MaxDescriptors)
	ErrManyEntries     = fmt.Errorf("more than %d descriptor entries", MaxEntries)
)

// Request is a RateLimitRequest.
type Request struct {
	Domain      string
	Descriptors []Descriptor
	HitsAddend  uint32

	// entries backs the Entries of unmarshalled descriptors.
	entries []Entry
}

// Descriptor is a RateLimitDescriptor.
type Descriptor struct {
	Entries                 []Entry
	Limit                   Override
	HitsAddend              uint64
	HasLimit, HasHitsAddend bool
	IsNegativeHits          bool
}

// Entry is a key and its value: of a descriptor, a header or metadata.
type Entry struct {
	Key   string `json:"key,omitzero"`
	Value string `json:"value,omitzero"`
}

// Override is the limit that a descriptor asks for.
type Override struct {
	RequestsPerUnit   uint32
	Unit              Unit
	UnitMultiplier    uint32
	HasUnitMultiplier bool
}

// Seconds is the length of o's window, or 0 if its unit is unknown.
func (o Override) Seconds() int64 { return o.Unit.Seconds() * int64(max(o.UnitMultiplier, 1)) }

// Hits is what d, one of r's descriptors, costs. Zero asks for a check only.
func (r *Request) Hits(d *Descriptor) uint64 {
	if d.HasHitsAddend {
		return d.HitsAddend
	}
	return uint64(max(r.HitsAddend, 1))
}

// Validate reports why nobody could judge r, if that is so.
func (r *Request) Validate() error {
	entries := 0
	for i := range r.Descriptors {
		entries += len(r.Descriptors[i].Entries)
	}
	switch {
	case r.Domain == "":
		return errNoDomain
	case len(r.Descriptors) == 0:
		return errNoDescriptors
	case len(r.Descriptors) > MaxDescriptors:
		return ErrManyDescriptors
	case entries > MaxEntries:
		return ErrManyEntries
	}
	return nil
}

// Unmarshal replaces r with the message in b, reusing r's slices. Its strings
// share one copy of b. It gives up as soon as a limit is passed.
func (r *Request) Unmarshal(b []byte) error {
	*r = Request{Descriptors: r.Descriptors[:0], entries: r.entries[:0]}
	d := decoder{wire: b, text: string(b)}
	for d.next(len(b)) {
		switch d.tag {
		case 1<<3 | bytesType:
			r.Domain = d.string()
		case 2<<3 | bytesType:
			r.readDescriptor(&d)
		case 3<<3 | varintType:
			r.HitsAddend = uint32(d.value)
		}
	}
	return d.err
}

func (r *Request) readDescriptor(d *decoder) {
	if len(r.Descriptors) == MaxDescriptors {
		d.err = ErrManyDescriptors
		return
	}
	r.Descriptors = append(r.Descriptors, Descriptor{})
	desc, first := &r.Descriptors[len(r.Descriptors)-1], len(r.entries)
	for end := d.enter(); d.next(end); {
		switch d.tag {
		case 1<<3 | bytesType:
			r.readEntry(d)
		case 2<<3 | bytesType:
			desc.HasLimit = true
			desc.Limit.read(d)
		case 3<<3 | bytesType:
			desc.HitsAddend, desc.HasHitsAddend = d.wrapped(desc.HitsAddend), true
		case 4<<3 | varintType:
			desc.IsNegativeHits = d.value != 0
		}
	}
	desc.Entries = r.entries[first:len(r.entries):len(r.entries)]
}

func (r *Request) readEntry(d *decoder) {
	if len(r.entries) == MaxEntries {
		d.err = ErrManyEntries
		return
	}
	var e Entry
	for end := d.enter(); d.next(end); {
		switch d.tag {
		case 1<<3 | bytesType:
			e.Key = d.string()
		case 2<<3 | bytesType:
			e.Value = d.string()
		}
	}
	r.entries = append(r.entries, e)
}

func (o *Override) read(d *decoder) {
	for end := d.enter(); d.next(end); {
		switch d.tag {
		case 1<<3 | varintType:
			o.RequestsPerUnit = uint32(d.value)
		case 2<<3 | varintType:
			o.Unit = Unit(d.value)
		case 3<<3 | bytesType:
			o.UnitMultiplier, o.HasUnitMultiplier = uint32(d.wrapped(uint64(o.UnitMultiplier))), true
		}
	}
}

// A field's tag is its number, shifted left by three, and one of these.
const (
	varintType = uint64(protowire.VarintType)
	bytesType  = uint64(protowire.BytesType)
)

// decoder steps through the fields of a message and of those nested in it.
type decoder struct {
	wire []byte
	// text equals wire, so that strings are cut from it without allocating.
	text string
	// at is the offset just past the current field.
	at  int
	tag uint64
	// value is the current field's number, or its length in bytes.
	value uint64
	err   error
}

// next reads a field of the message that ends at end.
func (d *decoder) next(end int) bool { return d.at < end && d.err == nil && d.read(d.wire[d.at:end]) }

func (d *decoder) read(b []byte) bool {
	// Nearly every field is a short string or message with a one-byte tag.
	if len(b) >= 2 && b[0]&0x87 == byte(bytesType) && b[0] >= 1<<3 && b[1] < 0x80 && int(b[1]) <= len(b)-2 {
		d.tag, d.value = uint64(b[0]), uint64(b[1])
		d.at += 2 + int(b[1])
		return true
	}
	number, kind, tagLen := protowire.ConsumeTag(b)
	if tagLen < 0 {
		return d.fail(tagLen)
	}
	if !number.IsValid() {
		d.err = errFieldNumber
		return false
	}
	var n int
	switch b = b[tagLen:]; kind {
	case protowire.VarintType:
		d.value, n = protowire.ConsumeVarint(b)
	case protowire.BytesType:
		b, n = protowire.ConsumeBytes(b)
		d.value = uint64(len(b))
	default:
		n = protowire.ConsumeFieldValue(number, kind, b)
	}
	if n < 0 {
		return d.fail(n)
	}
	d.tag = protowire.EncodeTag(number, kind)
	d.at += tagLen + n
	return true
}

func (d *decoder) fail(code int) bool {
	d.err = fmt.Errorf("malformed RateLimitRequest: %w", protowire.ParseError(code))
	return false
}

func (d *decoder) string() string { return d.text[d.at-int(d.value) : d.at] }

// enter moves to the start of the current field's message, and returns its end.
func (d *decoder) enter() (end int) {
	end = d.at
	d.at -= int(d.value)
	return end
}

// wrapped merges the current field, a UInt32Value or UInt64Value, into value.
func (d *decoder) wrapped(value uint64) uint64 {
	for end := d.enter(); d.next(end); {
		if d.tag == 1<<3|varintType {
			value = d.value
		}
	}
	return value
}
