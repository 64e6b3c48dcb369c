package redis

import (
	"encoding/binary"
	"errors"
	"math"
	"time"
	"unsafe"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// One call of lua/batch.lua carries a batch of decisions. Numbers are little-endian.
//
//	KEYS      each key once
//	ARGV[1]   the time, or 0 for the server's, and the time after which the batch is void
//	ARGV[2]   runs of operations: the numbers of a first key, a shape and a last key (uint16, from 1)
//	ARGV[3:]  the shapes
//
// A shape is all of an operation but its key and member, so most of a batch shares
// a few, and the script decodes each once. It has a fixed head (see call.add) and then
// whatever its alignment and kind need.
//
// Only operations that are each a whole decision make a run of more than one. An
// operation on a set is a run of one, and is followed by its member.
//
// The reply is one string: the time, and for each operation a verdict, the value
// after it and, if it was tentative, the value before. A void batch gets only the time.
const (
	timeSize  = 8
	valueSize = 32

	fitsBit, appliedBit, astrayBit = 1, 2, 4
)

// undo is a kind of operation that takes back a tentative charge.
const undo store.Kind = 31

// mode says how far an operation may go when other calls have a say in it.
type mode uint8

const (
	final     mode = iota
	tentative      // applied, and may be undone
	held           // judged only
	undoing        // takes back a tentative operation on a set or a marker
)

// Beyond the algorithms of counters, the script knows these.
const (
	windowedSet = quota.SlidingLog + 1 + iota
	leasedSet
	marker
)

// latestArrival keeps a place in line within its band of scores: see lua/set.lua.
const latestArrival = 1<<52 - 1

func algorithmOf(op *store.Op) quota.Algorithm {
	switch algorithm := op.Quota.Algorithm; {
	case op.Kind.OnMarker():
		return marker
	case op.Kind.OnSet() && algorithm == quota.FixedWindow:
		return windowedSet
	case op.Kind.OnSet():
		return leasedSet
	case algorithm == quota.Leases:
		return quota.FixedWindow // whose reset deletes any key
	default:
		return algorithm
	}
}

// calendarSlack is how far the store's clock may be from where it was expected.
const calendarSlack = quota.Time(time.Hour / time.Microsecond)

var errAstray = notSent(errors.New("the store's clock has jumped"))

// call is the part of one decision that goes to one lane. It holds copies, so that it can outlive the wait for it.
type call struct {
	ops       []wireOp
	shapes    []byte
	replySize int
	shortest  time.Duration // of the periods
	// tied says that some operation so far has flags. Until then each is a decision to the script, which is cheaper.
	tied bool
	// alone keeps the call from sharing a script with other keys.
	alone    bool
	deadline time.Duration

	// The lane fills in the rest, and then signals done.
	now   quota.Time
	reply string
	err   error
	done  chan struct{}
}

type wireOp struct {
	name       name
	member     uint64
	onSet      bool
	lone       bool // a decision of its own
	mode       mode
	start, end int32 // of its shape
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return b
}

func number(s string) int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(s[:8]))))
}

func readState(s string) quota.State {
	return quota.State{Time: number(s), Used: number(s[8:]), Part: number(s[16:])}
}

// add appends op. Only an undo has a tail: the values after and before the charge.
func (c *call) add(op *store.Op, n name, member uint64, m mode, expected quota.Time, tail string) {
	lone := !c.tied
	if c.tied {
		previous := &c.ops[len(c.ops)-1]
		c.shapes[previous.start], previous.lone = 0, false // no longer the last of its decision
	}
	c.tied = c.tied || op.Veto|op.Unless != 0
	q, start := op.Quota, len(c.shapes)
	algorithm, align, at := algorithmOf(op), q.Align, op.At
	if algorithm >= windowedSet {
		at = 0
	}
	if algorithm == marker {
		align = quota.FirstHit
	}
	b := append(c.shapes, 1, byte(op.Kind), byte(m), byte(algorithm), byte(align))
	b = binary.LittleEndian.AppendUint64(b, uint64(op.Veto)|uint64(op.Unless)<<32)
	b = appendNumbers(b, q.Period.Microseconds(), q.Limit, q.Capacity(), op.Cost, at)
	if align == quota.Calendar {
		// Lua knows no time zones, so it picks from the two windows that can be meant.
		if op.Kind != store.Refund {
			expected = max(expected, at)
		}
		from := expected - expected%calendarSlack - calendarSlack
		first := q.WindowEnd(from)
		b = appendNumbers(b, from, first, q.WindowEnd(first))
	}
	if op.Kind.OnSet() {
		b = appendNumbers(b, min(op.At, latestArrival))
	}
	c.shapes = append(b, tail...)
	c.ops = append(c.ops, wireOp{n, member, op.Kind.OnSet(), lone, m, int32(start), int32(len(c.shapes))})
	c.replySize, c.shortest = c.replySize+1+valueSize, min(c.shortest, q.Period)
	if m == tentative {
		c.replySize += valueSize
	}
}

// read fills in the Result of op, the call's i-th, and returns what an undo of it needs. Call it in order.
func (c *call) read(i int, op *store.Op) (tail string, err error) {
	if c.err != nil {
		op.Result = store.Result{Degraded: true}
		return "", c.err
	}
	verdict, value, size := c.reply[0], c.reply[1:], valueSize
	if c.ops[i].mode == tentative {
		size += valueSize
	}
	c.reply = value[size:]
	if verdict&astrayBit != 0 {
		op.Result = store.Result{Degraded: true}
		return "", errAstray
	}
	op.Result = store.Result{
		State: readState(value), Now: c.now, Fits: verdict&fitsBit != 0, Applied: verdict&appliedBit != 0,
	}
	switch s := op.State; {
	case op.Kind.OnSet():
		op.State, op.Granted = store.SetState(op.Quota, op.Now, s.Used, s.Part, s.Time), number(value[24:])
	case op.Kind.OnMarker():
		op.State = quota.State{}
	case op.Kind != store.Refund:
		op.Now = max(op.Now, op.At)
	}
	return value[:size], nil
}

// batch is the arguments of one script call. Its buffers are used again and again.
type batch struct {
	keys, args []string
	replySize  int
	shortest   time.Duration

	stem    string
	numbers map[name]uint16
	ops     []byte
	count   int
	// run is the shape and the last key of the latest run, if it can go on.
	run  [2]uint16
	text []byte // behind the strings in keys and args
}

func (b *batch) reset(stem string) {
	if b.numbers == nil {
		b.numbers = map[name]uint16{}
	}
	clear(b.numbers)
	b.shortest, b.count, b.run = never, 0, [2]uint16{}
	b.stem, b.keys, b.args, b.ops, b.text, b.replySize = stem, b.keys[:0], append(b.args[:0], "", ""), b.ops[:0], b.text[:0], timeSize
}

func (b *batch) size() int { return b.count }

func (b *batch) add(c *call) {
	for i := range c.ops {
		op := &c.ops[i]
		key := b.numbers[op.name]
		if key == 0 {
			start := len(b.text)
			b.text = op.name.appendTo(append(b.text, b.stem...))
			b.keys = append(b.keys, view(b.text[start:]))
			key = uint16(len(b.keys))
			b.numbers[op.name] = key
		}
		b.addToRuns(op, key, uint16(b.shape(c.shapes[op.start:op.end])))
	}
	b.count += len(c.ops)
	b.replySize, b.shortest = b.replySize+c.replySize, min(b.shortest, c.shortest)
}

func (b *batch) addToRuns(op *wireOp, key, shape uint16) {
	le := binary.LittleEndian
	if op.lone && b.run == [2]uint16{shape, key - 1} {
		le.PutUint16(b.ops[len(b.ops)-2:], key)
	} else {
		b.ops = le.AppendUint16(le.AppendUint16(le.AppendUint16(b.ops, key), shape), key)
	}
	if b.run = [2]uint16{}; op.onSet {
		b.ops = le.AppendUint64(b.ops, op.member)
	} else if op.lone {
		b.run = [2]uint16{shape, key}
	}
}

// shape numbers a shape, looking only among the latest for its like.
func (b *batch) shape(shape []byte) int {
	const fixedArgs, latest = 2, 16
	for i := len(b.args) - 1; i >= max(fixedArgs, len(b.args)-latest); i-- {
		if b.args[i] == view(shape) {
			return i + 1 - fixedArgs
		}
	}
	start := len(b.text)
	b.text = append(b.text, shape...)
	b.args = append(b.args, view(b.text[start:]))
	return len(b.args) - fixedArgs
}

// seal completes args. The clock is nil but in tests.
func (b *batch) seal(clock func() quota.Time, expiry quota.Time) {
	var now quota.Time
	if clock != nil {
		now = clock()
		expiry = math.MaxInt64 // such a clock leaps
	}
	start := len(b.text)
	b.text = appendNumbers(b.text, now, expiry)
	b.args[0], b.args[1] = view(b.text[start:]), view(b.ops)
}

func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
