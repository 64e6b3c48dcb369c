// Package accesslog reads access logs as requests, in the order of their time.
//
// A format is a table from a log's own field names to the parts of a request.
// Text formats are nginx log_format templates, and the others are JSON Lines.
package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/quota"
)

// Record is one request. Its strings share memory with many other lines, so clone those that you keep.
type Record struct {
	// Time is when the request arrived, as near as the log tells.
	Time     quota.Time
	Duration time.Duration
	// Line counts from 1, and Number counts the file's records from 0.
	Line, Number int64
	// File is the log's place among those given.
	File int32
	// Status is 0 if the log has none.
	Status uint16
	// ViaProxy says that the last hop of X-Forwarded-For is the logging proxy's own word.
	ViaProxy                        bool
	Action, Method, Host, URI, Peer string
	// Headers have canonical names.
	Attributes, Headers []weir.Attribute
	Costs               []weir.Cost
}

// part is a part of a request that a field can fill.
type part uint8

const (
	startTime part = iota
	// endTime is when the line was written, after the response.
	endTime
	duration
	status
	requestLine
	method
	host
	uri
	// rewritten is the path as the server changed it, which will do if there is no other.
	rewritten
	query
	peer
	action
	attribute
	header
	cookie
	cost
)

// target is where a field's value goes.
type target struct {
	part part
	// name is that of an attribute, header, cookie or unit.
	name string
	// unit is that of a duration.
	unit time.Duration
}

// builder makes records. Their lists are cut from long ones, to spare an allocation each.
type builder struct {
	*Record
	attributes, headers []weir.Attribute
	costs               []weir.Cost
	rewritten, query    string
	clock               timeParser
	timed, atEnd, whole bool
}

func (b *builder) begin(r *Record) {
	*r = Record{}
	b.Record, b.rewritten, b.query, b.timed = r, "", "", false
	b.attributes, b.headers, b.costs = rest(b.attributes), rest(b.headers), rest(b.costs)
}

// rest is the unused end of list, or a new list if little is left.
func rest[T any](list []T) []T {
	if list != nil && cap(list)-len(list) < 8 {
		return make([]T, 0, 512)
	}
	return list[len(list):]
}

func (b *builder) set(t *target, value string) (err error) {
	switch t.part {
	case startTime, endTime:
		at, whole, err := b.clock.parse(value)
		// Of several times, a start or a finer one is better.
		if err == nil && (!b.timed || b.atEnd && (t.part == startTime || b.whole && !whole)) {
			b.Time, b.timed, b.atEnd, b.whole = at, true, t.part == endTime, whole
		}
		return err
	case duration:
		b.Duration, err = parseDuration(value, t.unit)
	case status:
		// An application's own field may go by this name, and is no reason to lose the request.
		if n, err := strconv.Atoi(strings.TrimSuffix(value, ".0")); err == nil && n >= 100 && n <= 999 {
			b.Status = uint16(n)
		}
	case requestLine:
		return b.setRequestLine(value)
	case method:
		b.Method = value
	case host:
		b.Host = value
	case uri:
		b.URI = value
	case rewritten:
		b.rewritten = value
	case query:
		b.query = value
	case peer:
		return b.setPeer(value)
	case action:
		b.Action = value
	case attribute:
		b.attributes = append(b.attributes, weir.Attribute{Name: t.name, Value: value})
	case header:
		b.headers = append(b.headers, weir.Attribute{Name: t.name, Value: value})
	case cookie:
		b.headers = append(b.headers, weir.Attribute{Name: "Cookie", Value: t.name + "=" + value})
	case cost:
		amount, err := quota.ParseAmount(value)
		if err != nil {
			return fmt.Errorf("the cost %.40q is not a whole number from 0 up", value)
		}
		b.costs = append(b.costs, weir.Cost{Unit: t.name, Amount: amount})
	}
	return err
}

func (b *builder) setRequestLine(line string) error {
	verb, rest, ok := strings.Cut(line, " ")
	if !ok || absent(verb) || strings.ContainsFunc(verb, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Errorf("%.40q is not an HTTP request", line)
	}
	if i := strings.LastIndex(rest, " HTTP/"); i >= 0 {
		rest = rest[:i]
	}
	b.Method, b.URI = verb, cmp.Or(b.URI, rest)
	return nil
}

// setPeer insists on an address, so that a line with a prefix is not read with its fields shifted.
// Of a list, as in GitLab's API log, the first is the client.
func (b *builder) setPeer(value string) error {
	value, _, _ = strings.Cut(value, ",")
	if normal.IsSocket(value) {
		value = normal.SocketPeer
	} else if addr, _ := normal.Address(value); !addr.IsValid() {
		return fmt.Errorf("the client %.40q is not an IP address", value)
	}
	b.Peer = value
	return nil
}

func parseDuration(value string, unit time.Duration) (time.Duration, error) {
	n, err := strconv.ParseFloat(value, 64)
	if n *= float64(unit); err != nil || !(n >= 0 && n <= float64(quota.MaxPeriod)) {
		return 0, fmt.Errorf("the duration %.40q is not a number from 0 up", value)
	}
	return time.Duration(math.Round(n)), nil
}

func (b *builder) finish() error {
	if !b.timed {
		return errors.New("it has no time")
	}
	if took := b.Duration; b.atEnd {
		if b.whole { // or nearly every request would move to the second before
			took = took.Truncate(time.Second)
		}
		b.Time = max(b.Time-took.Microseconds(), 0)
	}
	if b.URI = cmp.Or(b.URI, b.rewritten); b.query != "" && !strings.Contains(b.URI, "?") {
		b.URI += "?" + b.query
	}
	b.Attributes, b.Headers, b.Costs = b.attributes, b.headers, b.costs
	return nil
}
