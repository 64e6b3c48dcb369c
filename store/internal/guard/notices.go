package guard

import (
	"context"
	"sync"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	// MaxNotices bounds the backend's board. It fills half of a new node's sightings.
	MaxNotices = maxSightings / 2
	// NoticeBatch is how many notices one call posts, and how many it reads. It keeps a call to about a millisecond.
	NoticeBatch = 256
	// shortestNotice is the least time for which a key must stay spent for the others to hear of it in time.
	shortestNotice = 2 * second
	// freedFor is the least time for which the board says that a key is no longer spent.
	freedFor = 10 * second
	// readEvery paces the reading of the board, and so bounds how late a node hears of a key.
	readEvery = time.Second
	// catchUpTime bounds the first reading, which holds up the start.
	catchUpTime = 2 * time.Second
	// blip is how long after it last worked the board may fail unlogged.
	blip = 3 * time.Second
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
	// waiting says that the notice may still be in the outbox, and not among the pressing ones.
	waiting bool
}

// news returns the notice that op's result calls for, if the fleet does not know as
// much. It comes before the update of e.
func (e *sighting) news(op *store.Op) (Notice, bool) {
	q, t := op.Quota, e.told
	n := Notice{At: op.Now, Until: t.until, State: op.State, Basis: basisOf(op)}
	if isSpent(op) {
		until := q.Expires(op.State)
		n.Until, n.Used = max(until, t.until), min(q.Used(op.State, op.Now), q.Capacity())
		// The end of a busy bucket or log moves with every hit.
		further := n.Used > t.used || until-t.until > max(shortestNotice, (until-op.Now)/8)
		if (further || t.waiting && !op.Fits) && until-op.Now >= shortestNotice {
			return n, true
		}
	}
	if n.Until = max(n.Until, op.Now+freedFor); t.used == 0 || t.until <= op.Now {
		return n, frees(op)
	}
	// Something was given back, here or where this node did not hear of it.
	expected, _ := e.project(op, op.Now)
	return n, op.Applied && !op.Kind.Judged() || q.Used(op.State, op.Now) < q.Used(expected, op.Now)
}

// frees reports whether op may have freed a key that another node has only just seen spent.
// A key that had used at most half of its limit had room for any cost that fits in a share.
func frees(op *store.Op) bool {
	return op.Applied && (op.Kind == store.Reset ||
		op.Kind == store.Refund && op.Quota.Used(op.State, op.Now)+op.Cost > op.Quota.Capacity()/2)
}

// tell puts the news of op's key, if any, in the outbox. Under a limit such as one an hour every
// request spends a key, so those go first that have been refused or have got something back.
func (m *sightings) tell(e *sighting, name name, op *store.Op) {
	if n, ok := e.news(op); ok {
		n.Name = name
		if pressing := !op.Fits || n.Used == 0 && !e.told.waiting; m.outbox.put(n, pressing) {
			e.told = told{n.Until, n.Used, !pressing}
		}
	}
}

// outbox holds the notices that are still to be posted.
type outbox struct {
	mu              sync.Mutex
	pressing, other map[name]Notice
}

// put keeps the later of two notices of a key, and reports whether there was room.
func (o *outbox) put(n Notice, pressing bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.pressing == nil {
		o.pressing, o.other = map[name]Notice{}, map[name]Notice{}
	}
	queue := o.other
	if _, known := o.pressing[n.Name]; known || pressing {
		queue = o.pressing
	}
	if _, known := queue[n.Name]; !known && len(queue) >= MaxNotices {
		return false
	}
	if n.At >= max(o.pressing[n.Name].At, o.other[n.Name].At) {
		delete(o.other, n.Name)
		queue[n.Name] = n
	}
	return true
}

// withdraw removes the notice that n outdates, which could otherwise be posted after n has lapsed.
func (o *outbox) withdraw(n Notice) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, queue := range []map[name]Notice{o.pressing, o.other} {
		if queue[n.Name].At < n.At {
			delete(queue, n.Name)
		}
	}
}

func (o *outbox) isEmpty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.pressing)+len(o.other) == 0
}

// take removes so many of those that have not lapsed.
func (o *outbox) take(most int, now quota.Time) (batch []Notice) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, queue := range []map[name]Notice{o.pressing, o.other} {
		for name, n := range queue {
			if delete(queue, name); n.Until > now {
				batch = append(batch, n)
			}
			if len(batch) == most {
				return batch
			}
		}
	}
	o.pressing, o.other = nil, nil // a map never shrinks
	return batch
}

// hear takes in a notice. What it says serves only in an outage.
func (m *sightings) hear(n Notice, offset quota.Time) {
	m.outbox.withdraw(n)
	m.visit(n.Name, n.Used > 0, func(e *sighting) {
		if n.Until == e.told.until && n.Used == e.told.used {
			e.told.waiting = false
		}
		if n.At > e.at {
			*e = sighting{sight: sight{state: n.State, at: n.At}, basis: n.Basis, void: true, version: m.version.Add(1)}
			if e.told = (told{until: n.Until, used: n.Used}); n.Used > 0 {
				e.keep = n.Until - offset
			}
		} else if n.At < e.at && n.Used < e.told.used && !e.void {
			// It was spent again meanwhile, which then seemed no news.
			m.outbox.put(Notice{At: e.at, Until: e.told.until, State: e.state, Used: e.told.used, Basis: e.basis, Name: n.Name}, true)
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
				s.known.outbox.put(n, n.Used == 0) // posting one twice does no harm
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

// tendNotices swaps notices when it is woken, so that a slow call holds up no repayment. It posts
// at most this node's share of a batch a tick, which bounds what the backend spends on them.
func (s *Store) tendNotices() {
	for warnAt := time.Now().Add(blip); ; {
		select {
		case <-s.life.Done():
			return
		case <-s.swap:
		}
		share := (NoticeBatch-1)/s.backend.Nodes() + 1
		err := s.swapNotices(s.life, s.known.outbox.take(share, s.clock.shared()))
		switch now := time.Now(); {
		case err == nil || s.life.Err() != nil || s.breaker.open.Load() > 0: // an outage has a warning of its own
			warnAt = now.Add(blip)
		case now.After(warnAt):
			warnAt = now.Add(logEvery)
			s.breaker.log.Warn("this node cannot share spent keys and bans, so an outage may let them in", "error", err)
		}
	}
}
