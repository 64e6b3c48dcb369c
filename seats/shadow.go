package seats

import (
	"context"
	"time"
)

// ending is how and when work ended that did not wait for its seat.
type ending struct {
	outcome Outcome
	at      time.Time
}

// rehearse lets work start that t would have held back or refused. It unlocks l.mu.
func (l *Limiter) rehearse(ctx context.Context, t *ticket, now time.Duration) Seat {
	if t.state == refused {
		l.recycle(t)
		l.mu.Unlock()
		return Seat{}
	}
	t.standIn = true
	l.mu.Unlock()
	ended := make(chan ending, 1)
	deadline, _ := ctx.Deadline()
	go l.standIn(t, now, deadline, ended)
	return Seat{ended: ended}
}

// standIn waits in the work's place, and then holds the seat for as long as the work took.
// The queues and the total bound how many do so at once.
func (l *Limiter) standIn(t *ticket, arrived time.Duration, deadline time.Time, ended <-chan ending) {
	ctx := context.Background()
	if !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	l.mu.Lock()
	if t.state == waiting {
		l.wait(ctx, t, arrived)
	}
	if t.state == refused {
		l.recycle(t)
		l.mu.Unlock()
		return
	}
	seat, waited := Seat{ticket: t, serial: t.serial}, t.waited
	l.mu.Unlock()
	end := <-ended
	time.Sleep(time.Until(end.at.Add(waited)))
	seat.Release(end.outcome)
}

// tell passes the work's end to its stand-in, if it has one. That hears only the first.
func (s Seat) tell(o Outcome) {
	if s.ended == nil {
		return
	}
	select {
	case s.ended <- ending{o, time.Now()}:
	default:
	}
}

// setShadow starts the work that is waiting when Shadow begins.
func (l *Limiter) setShadow(shadow bool, now time.Duration) {
	if shadow && !l.shadow {
		for _, lv := range l.levels {
			for lv.waiting > 0 {
				t := lv.arrivals.front()
				l.unqueue(t)
				l.start(t, now)
			}
		}
	}
	l.shadow = shadow
}
