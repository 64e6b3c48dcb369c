package retry

import (
	"context"
	"math"
	"sync"
	"time"
)

// maxWaiting bounds the calls that wait in one lane.
const maxWaiting = 10_000

// A lane lets out, in order, the calls that share one rate limit. Only the first
// in line watches the clock, so a change of rate applies to all of them at once.
type lane struct {
	options *Options
	born    time.Time
	front   chan struct{} // full while a call is first in line
	changed chan struct{} // wakes that call

	mu       sync.Mutex
	cubic    cubic
	pace     pace
	resume   float64 // the end of the pause that the server asked for
	lastSend float64
	latency  float64 // smoothed
	waiting  int
	silent   bool   // the last success reported no allowance
	sent     uint64 // the number of the last turn
	cutAt    uint64 // sent, at the last cut
	newest   uint64 // the last turn whose allowance was read
}

// A turn is leave to send one attempt.
type turn struct {
	number uint64
	time   float64
}

func newLane(o *Options) *lane {
	return &lane{options: o, born: time.Now(), front: make(chan struct{}, 1), changed: make(chan struct{}, 1), cubic: newCubic()}
}

func (l *lane) now() float64 { return time.Since(l.born).Seconds() }

// dueLocked is when the next attempt may leave.
func (l *lane) dueLocked(now float64) float64 {
	due := max(l.resume, l.lastSend+l.pace.gap)
	if l.cubic.active(now) {
		due = max(due, min(l.cubic.bucket.due(), l.lastSend+l.options.MaxWait.Seconds()))
	}
	return due
}

func (l *lane) sendLocked(now float64) turn {
	if l.cubic.active(now) {
		l.cubic.bucket.take(now)
	}
	l.sent++
	l.lastSend = now
	return turn{l.sent, now}
}

// latestLocked is the last moment at which a call is worth sending. Without a
// margin, an overloaded lane would send each call just in time for it to expire.
func (l *lane) latestLocked(ctx context.Context, now float64) float64 {
	deadline, ok := ctx.Deadline()
	if !ok {
		return math.Inf(1)
	}
	left := time.Until(deadline).Seconds()
	return now + left - min(max(left/10, 2*l.latency), left*0.9)
}

// await waits for delay, and then for a turn.
func (l *lane) await(ctx context.Context, delay time.Duration) (turn, error) {
	if err := ctx.Err(); err != nil {
		return turn{}, err
	}
	l.mu.Lock()
	now := l.now()
	due := max(l.dueLocked(now), now+delay.Seconds())
	if due <= now && l.waiting == 0 {
		defer l.mu.Unlock()
		return l.sendLocked(now), nil
	}
	latest := l.latestLocked(ctx, now)
	if due > latest || l.waiting == maxWaiting {
		l.mu.Unlock()
		return turn{}, ErrHeld
	}
	l.waiting++
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiting--
	}()

	if delay > 0 {
		if err := sleep(ctx, delay, nil); err != nil {
			return turn{}, err
		}
	}
	select {
	case l.front <- struct{}{}:
		defer func() { <-l.front }()
		return l.lead(ctx, latest)
	case <-time.After(seconds(latest - l.now())):
		return turn{}, ErrHeld
	case <-ctx.Done():
		return turn{}, ctx.Err()
	}
}

// lead waits at the front of the line.
func (l *lane) lead(ctx context.Context, latest float64) (turn, error) {
	for {
		l.mu.Lock()
		now := l.now()
		due := l.dueLocked(now)
		wait := seconds(due - now)
		if wait <= 0 {
			defer l.mu.Unlock()
			return l.sendLocked(now), nil
		}
		l.mu.Unlock()
		if now >= latest {
			return turn{}, ErrHeld
		}
		if err := sleep(ctx, min(wait, seconds(latest-now)+1), l.changed); err != nil {
			return turn{}, err
		}
	}
}

func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// observe learns from the outcome of a turn.
func (l *lane) observe(t turn, o Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	l.latency += (now - t.time - l.latency) / 8

	reported := o.Allowance.Reset > 0
	if o.Result == Succeeded {
		// An allowance that comes only with refusals is nothing to pace by.
		if l.silent = !reported; l.silent {
			l.pace.gap = 0
		}
	}
	fresh := reported && !l.silent && t.number > l.newest
	spent := fresh && o.Allowance.Remaining <= 0
	refused := o.Result == Refused && !o.Stop
	// What was in flight at the last cut was sent at the old rate, and says nothing of the new one.
	cut := (refused || spent) && t.number > l.cutAt
	if cut {
		l.cutAt = l.sent
	}
	// A refusal that leaves some allowance came from a limit that the headers do not describe.
	l.cubic.observe(now, cut && !spent)
	if fresh {
		l.newest = t.number
		l.pace.observe(now, o.Allowance, cut && spent, l.options)
	}

	if o.HasWait && o.Result != Succeeded {
		l.pauseLocked(now, o.Wait.Seconds())
	} else if spent || refused && reported && o.Allowance.Remaining <= 0 {
		l.pauseLocked(now, o.Allowance.Reset.Seconds())
	}
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// pauseLocked holds the lane for wait, and for a random time more so that callers do not return together.
func (l *lane) pauseLocked(now, wait float64) {
	most := l.options.MaxWait.Seconds()
	if now+min(wait, most) <= l.resume { // Drawn again for each refusal, the jitter would drift to its top.
		return
	}
	spread := max(wait/5, l.pace.round(wait))
	if wait > most { // Such a call is not retried, so the jitter can go below the cap.
		wait, spread = most*0.8, most*0.2
	}
	l.resume = max(l.resume, now+wait+min(spread, most-wait)*l.options.Rand())
	// The server has promised room for one request then, and not for a burst.
	l.cubic.bucket.tokens, l.cubic.bucket.time = 1, l.resume
}
