package seats

import (
	"slices"
	"time"
)

// claimTime is how long a level with no queue keeps the seats that it had to ask back.
const claimTime = time.Second

type level struct {
	Level
	queue
	// own is its part of the total. It lends none of floor, and never holds more than ceiling.
	own, floor, ceiling int
	// reserved is floor, or more until claimEnds.
	reserved  int
	claimEnds time.Duration
	// used counts its seats, and exempted those outside the total.
	used, exempted int

	// hold is the usual time that a seat is held, over the last holds samples.
	hold, holds     time.Duration
	overloadedUntil time.Duration
	counts
}

// apportion divides a new total by the formulas of KEP-1040. Those round each
// part up; here the largest levels give back the excess, so that the parts add up.
func (l *Limiter) apportion(total int) {
	var shares int64
	limited := make([]*level, 0, MaxLevels)
	for _, lv := range l.levels {
		if lv.own, lv.floor, lv.ceiling = 0, 0, 0; !lv.Exempt {
			shares, limited = shares+int64(lv.Shares), append(limited, lv)
		}
	}
	excess := -total
	for _, lv := range limited {
		lv.own = int((int64(total)*int64(lv.Shares) + shares - 1) / shares)
		excess += lv.own
	}
	for ; excess > 0 && total >= len(limited); excess-- {
		slices.MaxFunc(limited, func(a, b *level) int {
			if a.own == b.own {
				return b.Shares - a.Shares
			}
			return a.own - b.own
		}).own--
	}
	for _, lv := range limited {
		if excess > 0 { // There are more levels than seats, so none can keep one.
			lv.own = 1
		} else {
			lv.floor = lv.own - percent(lv.own, lv.Lendable, total)
		}
		if lv.ceiling = total; lv.Borrowing != 0 {
			lv.ceiling = lv.own + percent(lv.own, max(lv.Borrowing, 0), total-lv.own)
		}
		l.reserve(lv, lv.floor)
	}
	l.total = total
}

func percent(n, p, most int) int { return int(min((int64(n)*int64(p)+50)/100, int64(most))) }

func (l *Limiter) reserve(lv *level, seats int) {
	l.committed += max(lv.used, seats) - max(lv.used, lv.reserved)
	lv.reserved = seats
}

// occupy adds seats, or takes them away, for t's level and flow.
func (l *Limiter) occupy(t *ticket, seats int) {
	lv := t.level
	l.committed += max(lv.used+seats, lv.reserved) - max(lv.used, lv.reserved)
	l.used += seats
	lv.used += seats
	lv.resize(t.flow, seats)
}

// seatsFor caps a width, so that every request fits in the end.
func (lv *level) seatsFor(t *ticket) int { return min(t.width, lv.own) }

// fits reports whether lv can take so many seats now.
func (l *Limiter) fits(lv *level, seats int) bool {
	after := lv.used + seats
	switch {
	case l.used+seats > l.total || after > lv.ceiling:
		return false
	case after <= lv.reserved:
		return true
	}
	return !l.blocked && l.committed+after-max(lv.used, lv.reserved) <= l.total
}

// enter starts t in lv if that overtakes nobody, and queues it otherwise.
func (l *Limiter) enter(t *ticket, lv *level, now time.Duration) {
	t.level, t.flow = lv, nil
	if !lv.Exempt {
		t.flow = lv.find(t.key)
	}
	if lv.Exempt || lv.waiting == 0 && l.fits(lv, lv.seatsFor(t)) {
		l.start(t, now)
		return
	}
	t.state = waiting
	lv.push(t)
	l.waiting++
}

func (l *Limiter) start(t *ticket, now time.Duration) {
	lv := t.level
	if lv.Exempt {
		t.width = min(t.width, MaxSeats)
		lv.exempted += t.width
	} else {
		t.width = lv.seatsFor(t)
		l.occupy(t, t.width)
	}
	t.waited, t.since, t.inFlight = now-t.since, now, l.used
	lv.noteWait(t.waited)
	t.settle(running)
}

func (t *ticket) settle(s state) {
	if t.state = s; t.parked {
		t.ready <- struct{}{}
	}
}

func (l *Limiter) unqueue(t *ticket) {
	t.level.remove(t)
	l.waiting--
	l.blocked = l.blocked && l.waiting > 0
}

// dispatch starts every waiter that can start. Each seat goes to the level that
// uses the least of its own, so lenders come before borrowers, and borrowers
// divide what is spare by their shares. If that level's next request is too wide
// as yet, seats are saved up for it.
func (l *Limiter) dispatch(now time.Duration) {
	l.blocked = false
	var passed uint64
	for l.waiting > 0 {
		best, at := (*level)(nil), 0
		for i, lv := range l.levels {
			if lv.waiting > 0 && passed&(1<<i) == 0 && (best == nil || lv.before(best)) {
				best, at = lv, i
			}
		}
		if best == nil {
			return
		}
		t := best.next(now < best.overloadedUntil)
		if seats := best.seatsFor(t); !l.fits(best, seats) {
			passed |= 1 << at
			l.blocked = l.blocked || best.used+seats <= best.ceiling
			continue
		}
		l.unqueue(t)
		l.start(t, now)
	}
}

// before orders levels by the part of their own seats in use, and then by their longest wait.
func (lv *level) before(other *level) bool {
	a, b := int64(lv.used)*int64(other.own), int64(other.used)*int64(lv.own)
	return a < b || a == b && lv.arrivals.front().since < other.arrivals.front().since
}

// claim calls lent seats back for a level that has no queue in which to wait for them.
func (l *Limiter) claim(lv *level, seats int, now time.Duration) {
	if lv.used+seats <= lv.own && l.total >= len(l.levels) {
		l.reserve(lv, min(max(lv.used, lv.reserved)+seats, lv.own))
		if lv.claimEnds = now + claimTime; !l.claims {
			l.claims = true
			time.AfterFunc(claimTime, l.endClaims)
		}
	}
}

// endClaims hands out the seats of the claims that have lapsed. It runs on a timer for as long as there are any.
func (l *Limiter) endClaims() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	next := claimTime
	l.claims = false
	for _, lv := range l.levels {
		if now < lv.claimEnds {
			l.claims, next = true, min(next, lv.claimEnds-now)
		} else if !lv.Exempt {
			l.reserve(lv, lv.floor)
		}
	}
	if l.claims {
		time.AfterFunc(next, l.endClaims)
	}
	l.dispatch(now)
}
