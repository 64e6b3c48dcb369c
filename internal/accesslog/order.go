package accesslog

import (
	"container/heap"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/quota"
)

// maxHeld is the most records of one log that wait to be put in order.
const maxHeld = 2_000_000

// A line has a wrong date if it is farAhead of the log, beyond the window, and stays so for
// patience more lines. At the log's end two lines will do, and none if it is absurdlyAhead.
const (
	farAhead      = quota.Time(time.Hour / time.Microsecond)
	absurdlyAhead = 30 * 24 * farAhead
	patience      = 100
)

// sorter puts one log's records in order. Those that come in order wait in a
// queue, so only the others pay for a heap.
type sorter struct {
	*File
	batches <-chan *batch
	unread  []Record
	window  quota.Time

	queue  []*Record
	strays records
	// ahead wait, in the order of their lines, to see whether the log catches up with them.
	ahead []*Record
	// reached is how far the log has got: the earlier of its last two times, so that one wrong clock moves nothing.
	reached, previous quota.Time
	// furthest is the most that reached has been, and last the number of the last record read.
	furthest, released quota.Time
	last               int64
	ended              bool

	// head is the next record. Until the log is opened it is nil, and opens is as early as it can be.
	head  *Record
	opens quota.Time
}

// fill reads on until a record can be released, or until enough are held.
func (s *sorter) fill(enough int) error {
	for !s.ended && len(s.queue)+len(s.strays) < enough {
		if r := s.earliest(); r != nil && r.Time <= s.reached-s.window {
			break
		}
		if len(s.unread) > 0 {
			s.hold(&s.unread[0])
			s.unread = s.unread[1:]
			continue
		}
		b, open := <-s.batches
		if !open {
			s.ended = true
			s.settleAhead()
			break
		}
		if b.err != nil {
			return fmt.Errorf("%s: %w", s.Name, b.err)
		}
		s.unread, s.Lines, s.Format = b.records, b.lines, b.format
		s.Skipped.merge(b.skipped)
	}
	return nil
}

func (s *sorter) hold(r *Record) {
	s.Requests++
	s.reached, s.previous = min(s.previous, r.Time), r.Time
	s.furthest, s.last = max(s.furthest, s.reached), r.Number
	if len(s.ahead) == 0 && s.lead(r) <= farAhead {
		s.place(r)
		return
	}
	s.ahead = append(s.ahead, r)
	s.settleAhead()
}

func (s *sorter) lead(r *Record) quota.Time { return r.Time - s.furthest - s.window }

// settleAhead places the records whose dates have proved right or wrong. A wrong one gets the
// log's own time, or it would stretch the replay and hold back the decisions of all later lines.
func (s *sorter) settleAhead() {
	s.ahead = slices.DeleteFunc(s.ahead, func(r *Record) bool {
		lead, since := s.lead(r), s.last-r.Number
		switch {
		case lead <= farAhead:
		case since >= patience || s.ended && (since >= 2 || lead > absurdlyAhead && s.Requests > patience):
			s.noteLate(r, "dated about %s ahead of the lines around it", lead+s.window)
			r.Time = s.furthest
		case !s.ended:
			return false
		}
		s.place(r)
		return true
	})
}

func (s *sorter) noteLate(r *Record, why string, by quota.Time) {
	off := time.Duration(by) * time.Microsecond
	s.Late.Add(r.Line, fmt.Sprintf(why, off.Round(time.Second)))
	s.Disorder = max(s.Disorder, off)
}

func (s *sorter) place(r *Record) {
	if behind := s.released - r.Time; behind > 0 {
		s.noteLate(r, "about %s out of order", behind+s.window)
	}
	if n := len(s.queue); n == 0 || s.queue[n-1].before(r) {
		s.queue = append(s.queue, r)
	} else {
		heap.Push(&s.strays, r)
	}
}

func (s *sorter) earliest() *Record {
	switch {
	case len(s.strays) > 0 && (len(s.queue) == 0 || s.strays[0].before(s.queue[0])):
		return s.strays[0]
	case len(s.queue) > 0:
		return s.queue[0]
	}
	return nil
}

// peek reads just enough to tell when the log opens, so that a later one holds nothing meanwhile.
func (s *sorter) peek() error {
	err := s.fill(2)
	if r := s.earliest(); r != nil {
		s.opens = r.Time - s.window
	}
	return err
}

// advance sets head, to nil at the end of the log.
func (s *sorter) advance() error {
	if err := s.fill(maxHeld); err != nil {
		return err
	}
	if s.head = s.earliest(); s.head == nil {
		s.opens = math.MaxInt64
		return nil
	}
	if len(s.queue) > 0 && s.head == s.queue[0] {
		s.queue[0], s.queue = nil, s.queue[1:]
	} else {
		heap.Pop(&s.strays)
	}
	s.released = max(s.released, s.head.Time)
	return nil
}

func (s *sorter) due() quota.Time {
	if s.head == nil {
		return s.opens
	}
	return s.released
}

func (r *Record) before(other *Record) bool {
	return r.Time < other.Time || r.Time == other.Time && r.Line < other.Line
}

// records is a heap with the earliest first.
type records []*Record

func (h records) Len() int           { return len(h) }
func (h records) Less(i, j int) bool { return h[i].before(h[j]) }
func (h records) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *records) Push(x any)        { *h = append(*h, x.(*Record)) }

func (h *records) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return r
}
