package guard

import (
	"context"
	"sync"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	// MaxNotices bounds the backend's board. It leaves half of a node's sightings to its own.
	MaxNotices = maxSightings / 2
	// NoticeBatch is how many notices one call posts, and how many it reads. It keeps a call to about a millisecond.
	NoticeBatch = 256
	// shortestNotice is the least time for which a key must stay spent for the others to hear of it in time.
	shortestNotice = 2 * second
	// readEvery paces the reading of the board, and so bounds how late a node hears of a key.
	readEvery = time.Second
	// catchUpTime bounds the first reading, which holds up the start.
	catchUpTime = 2 * time.Second
)

// Notice tells the fleet of a key that is spent, or that no longer is. The backend
// keeps the latest of each key on a board, so that in an outage a node can refuse
// keys that it has never seen. The times are on the backend's clock.
type Notice struct {
	// State held At. The notice is dropped at Until.
	At, Until quota.Time
	State     quota.State
	// Used is how much of its limit the key had used, or 0 if it is no longer spent.
	Used int64
	// Basis is what else State depends on.
	Basis int64
	// Name is a FleetName.
	Name [2]uint64
}

// Reading is what the board held beyond a cursor.
type Reading struct {
	Notices []Notice
	// Cursor is where to go on from, and Now the backend's time.
	Cursor, Now quota.Time
}

// told is what the fleet knows of a key.
type told struct {
	until quota.Time
	used  int64
}

// news returns the notice that op's result calls for, if the fleet does not know as
// much. It comes before the update of e.
func (e *sighting) news(op *store.Op) (Notice, bool) {
	t := e.told
	q, n := op.Quota, Notice{At: op.Now, Until: t.until, State: op.State, Basis: basisOf(op)}
	if isSpent(op) {
		until := q.Expires(op.State)
		n.Until, n.Used = max(until, t.until), min(q.Used(op.State, op.Now), q.Capacity())
		// The end of a busy bucket or log moves with every hit.
		further := n.Used > t.used || until-t.until > max(shortestNotice, (until-op.Now)/8)
		if further && until-op.Now >= shortestNotice {
			return n, true
		}
	}
	if t.used == 0 || t.until <= op.Now {
		return n, false
	}
	// Something was given back, here or on a node that had yet to hear of the key.
	expected, _ := e.project(op, op.Now)
	return n, op.Applied && !op.Kind.Judged() || q.Used(op.State, op.Now) < q.Used(expected, op.Now)
}

// outbox holds the notices that are still to be posted.
type outbox struct {
	mu      sync.Mutex
	notices map[name]Notice
}

// put keeps the later of two notices of a key, and reports whether there was room.
func (o *outbox) put(n Notice) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	old, known := o.notices[n.Name]
	if !known && len(o.notices) >= MaxNotices {
		return false
	}
	if o.notices == nil {
		o.notices = map[name]Notice{}
	}
	if n.At >= old.At {
		o.notices[n.Name] = n
	}
	return true
}

func (o *outbox) isEmpty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.notices) == 0
}

// take removes a batch of those that have not lapsed.
func (o *outbox) take(now quota.Time) (batch []Notice) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, n := range o.notices {
		if delete(o.notices, name); n.Until > now {
			batch = append(batch, n)
		}
		if len(batch) == NoticeBatch {
			return batch
		}
	}
	o.notices = nil // a map never shrinks
	return batch
}

// hear takes in a notice. What it says serves only in an outage.
func (m *sightings) hear(n Notice, offset quota.Time) {
	m.visit(n.Name, n.Used > 0, func(e *sighting) {
		if n.At > e.at {
			*e = sighting{state: n.State, at: n.At, basis: n.Basis, void: true, version: m.version.Add(1)}
			if e.told = (told{n.Until, n.Used}); n.Used > 0 {
				e.keep = n.Until - offset
			}
		}
	})
}

// swapNotices posts a batch, and reads the board to its end.
func (s *Store) swapNotices(ctx context.Context, batch []Notice) error {
	for ; ; batch = nil {
		sent := s.clock.own()
		reading, err := s.backend.Post(ctx, batch, s.cursor)
		if err != nil {
			for _, n := range batch {
				s.known.outbox.put(n) // posting one twice does no harm
			}
			return err
		}
		s.clock.see(reading.Now, roundTrip{sent, s.clock.own()})
		for _, n := range reading.Notices {
			s.known.hear(n, s.clock.offset.Load())
		}
		if s.cursor = reading.Cursor; len(reading.Notices) < NoticeBatch {
			return nil
		}
	}
}

// tendNotices posts at most a batch a tick, which bounds what the backend spends on them.
func (s *Store) tendNotices() {
	var read time.Time
	s.every(tick, func() {
		if batch := s.known.outbox.take(s.clock.shared()); len(batch) > 0 || time.Since(read) >= readEvery {
			if s.swapNotices(s.life, batch) == nil {
				read = time.Now()
			}
		}
	})
}
