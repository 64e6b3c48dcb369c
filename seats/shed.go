package seats

import (
	"math/rand/v2"
	"time"
)

const (
	// minStale keeps the scheduler's own delays from passing for overload.
	minStale    = 10 * time.Millisecond
	holdSamples = 128
	// maxSpared bounds the waiters that one arrival looks past for stale ones.
	maxSpared = 16
)

func (lv *level) noteHold(took time.Duration) {
	if lv.holds < holdSamples {
		lv.holds++
		lv.hold += (took - lv.hold) / lv.holds
		return
	}
	lv.hold += (took - lv.hold) / holdSamples
}

// staleAfter is a wait in which each of the level's seats has turned over, and many have in all.
func (lv *level) staleAfter() time.Duration {
	if lv.holds == 0 {
		return lv.MaxWait
	}
	return max(minStale, lv.hold+16*lv.hold/time.Duration(max(lv.used, 1)))
}

// trim refuses the waiters that lv has no room for, and those that have gone stale.
func (l *Limiter) trim(lv *level, now time.Duration) {
	before := lv.waiting
	for lv.waiting > max(lv.Queue, 0) {
		t := lv.victim()
		if lv.Queue == None {
			l.claim(lv, lv.seatsFor(t), now)
		}
		lv.overload(now)
		l.refuse(t, QueueFull)
	}
	if lv.waiting > 0 && now < lv.overloadedUntil {
		oldest, spared := now-lv.staleAfter(), 0
		for at := lv.arrivals.head; at != nil && at.item.since < oldest && spared < maxSpared; {
			t := at.item
			at = at.next
			if f := t.flow; (f.seats+f.waiting)*lv.active() <= lv.used {
				spared++
				continue
			}
			lv.overload(now)
			l.refuse(t, Stale)
		}
	}
	if lv.waiting < before && l.waiting > 0 {
		l.dispatch(now) // Seats may have been saved up for one that is gone.
	}
}

func (lv *level) overload(now time.Duration) { lv.overloadedUntil = now + min(lv.MaxWait, time.Minute) }

// giveUp ends a wait. A caller that leaves early is no sign of overload.
func (l *Limiter) giveUp(t *ticket, cause Cause, now time.Duration) {
	if lv := t.level; now-t.since >= min(lv.staleAfter(), lv.MaxWait) {
		lv.overload(now)
	}
	l.refuse(t, cause)
	l.dispatch(now)
}

func (l *Limiter) refuse(t *ticket, cause Cause) {
	lv := t.level
	l.unqueue(t)
	lv.forget(t.flow)
	if l.shadow || t.standIn {
		lv.wouldRefuse[cause]++
	} else {
		lv.refused[cause]++
	}
	l.demand.refused++
	soonest := min(max(lv.hold, time.Second), time.Minute)
	t.refusal = &Refusal{Level: lv.Name, Cause: cause, RetryAfter: soonest + rand.N(3*soonest)}
	t.settle(refused)
}
