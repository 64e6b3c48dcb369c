// Package seats limits how much work runs at once in one process, and decides
// who waits when there is too much.
//
// A Limiter has a total of seats, fixed or found from the work's latency. Levels
// divide the total by shares, and lend each other what they are not using, after
// Kubernetes' API Priority and Fairness. A lender is first in line for every seat
// that is given back, and the levels together never start work beyond the total.
//
// Within a level each flow, such as a tenant, has a queue of its own, and a free
// seat goes to the waiting flow that holds the fewest. A flow takes memory only
// while it has requests running or waiting.
//
// A flow is served in order of arrival for as long as waiting works. Once a
// level's queue overflows or a waiter runs out of time, the level is overloaded:
// each flow is served newest first, and stale waiters are refused, except those of
// flows that ask for no more than an equal part of the level.
//
// In Shadow, all work starts at once while the limiter plays out what it would have done.
//
// To limit work across several processes, use a policy's concurrency rules.
package seats

import (
	"context"
	"fmt"
	"hash/maphash"
	"sync"
	"time"
)

// Limiter hands out seats. It is safe for concurrent use, and has no goroutine to stop.
type Limiter struct {
	epoch time.Time
	seed  maphash.Seed

	// mu guards the rest, and every level, flow and ticket.
	mu     sync.Mutex
	levels []*level
	byName map[string]*level
	// last takes the requests that name no known level.
	last *level
	// used counts the seats that are taken, and committed those taken or reserved.
	total, used, committed int
	waiting                int
	// blocked says that the next seats which no level reserves are spoken for.
	blocked bool
	// claims says that some level may reserve more than it is configured to.
	claims bool
	shadow bool

	adaptive  Adaptive
	estimator estimator // nil for a fixed total
	demand    demand
	spare     []*ticket
}

// New returns a limiter with every seat free.
func New(c Config) (*Limiter, error) {
	l := &Limiter{epoch: time.Now(), seed: maphash.MakeSeed()}
	if err := l.Configure(c); err != nil {
		return nil, err
	}
	return l, nil
}

// Request asks for seats. The zero value asks for one, in the last level.
type Request struct {
	// Level names a level. Any other name means the last that is not exempt.
	Level string
	// Flow says whose work this is. Flows of a level get equal numbers of seats. The string is not kept.
	Flow string
	// Width is the number of seats: at least 1, and at most all the level's own.
	Width int
}

// Outcome says how work ended. An adaptive total learns from it.
type Outcome uint8

const (
	// Success means that the time the work took reflects the load.
	Success Outcome = iota
	// Overload means that the work timed out, or was turned away for lack of capacity.
	Overload
	// Ignored means that the work says nothing about load: it failed early, for one.
	Ignored
	// Abandoned means that the caller left before it had an answer. That is a sign of
	// overload if the work had already taken longer than usual, and Ignored if not.
	Abandoned
)

// Seat is the right to run. The zero value holds nothing.
type Seat struct {
	ticket *ticket
	serial uint64
	// ended takes the ticket's place for work that, but for Shadow, would be waiting.
	ended chan<- ending
}

// Refusal is the error of a request that got no seat.
type Refusal struct {
	Level string
	Cause Cause
	// RetryAfter is a hint, spread at random so that callers do not return together.
	RetryAfter time.Duration
}

func (r *Refusal) Error() string { return fmt.Sprintf("no seat in level %q: %s", r.Level, r.Cause) }

// Cause says why a request got no seat.
type Cause uint8

const (
	// QueueFull means that there was no room to wait, and the request's flow had the most waiting.
	QueueFull Cause = iota
	// TimedOut means that it waited for MaxWait, or for half the time to its deadline.
	TimedOut
	// Stale means that it was passed over in an overloaded level.
	Stale
	// Cancelled means that its context ended. Acquire then returns the context's error.
	Cancelled

	numCauses
)

// String returns the cause's name in metrics.
func (c Cause) String() string {
	return [numCauses]string{"queue_full", "timed_out", "stale", "cancelled"}[c]
}

// ticket is a request, from its arrival until it is released or refused. Then it is reused.
type ticket struct {
	limiter *Limiter
	serial  uint64
	state   state
	level   *level
	flow    *flow // nil in an exempt level
	key     uint64
	width   int
	// since is when it began to wait, and then when it began to run.
	since, waited time.Duration
	// inFlight is the seats in use once it had started.
	inFlight int
	refusal  *Refusal

	inLevel, inFlow link[ticket]
	// parked says that a goroutine waits on ready.
	parked bool
	// standIn says that the work did not wait for it.
	standIn bool
	ready   chan struct{}
	timer   *time.Timer
}

type state uint8

const (
	waiting state = iota
	running
	refused
)

func (l *Limiter) now() time.Duration { return time.Since(l.epoch) }

func (l *Limiter) level(name string) *level {
	if len(l.levels) > 1 {
		if lv := l.byName[name]; lv != nil {
			return lv
		}
	}
	return l.last
}

// Acquire returns a seat, which the caller must release. If none is free it waits,
// for the level's MaxWait at most, and for no more than half the time that ctx has
// left. The error is a *Refusal or ctx's own, and then nothing is held.
func (l *Limiter) Acquire(ctx context.Context, r Request) (Seat, error) {
	if err := ctx.Err(); err != nil {
		return Seat{}, err
	}
	var key uint64
	if r.Flow != "" {
		key = maphash.String(l.seed, r.Flow)
	}
	now := l.now()
	l.mu.Lock()
	t, lv := l.newTicket(), l.level(r.Level)
	t.key, t.width, t.since = key, max(r.Width, 1), now
	l.enter(t, lv, now)
	if t.state == waiting {
		l.dispatch(now)
		l.trim(lv, now)
	}
	if !lv.Exempt {
		l.demand.arrived++
	}
	if t.state != running {
		l.demand.delayed++
	}
	if l.shadow && t.state != running {
		return l.rehearse(ctx, t, now), nil
	}
	if t.state == waiting {
		l.wait(ctx, t, now)
	}
	seat, refusal := Seat{ticket: t, serial: t.serial}, t.refusal
	if refusal != nil {
		l.recycle(t)
	}
	l.mu.Unlock()
	switch {
	case refusal == nil:
		return seat, nil
	case refusal.Cause == Cancelled:
		return Seat{}, ctx.Err()
	}
	return Seat{}, refusal
}

// wait lets go of l.mu until t has left its queue. A seat that comes at the same moment as the end of the wait is kept.
func (l *Limiter) wait(ctx context.Context, t *ticket, now time.Duration) {
	patience := t.level.MaxWait
	t.parked = true
	l.mu.Unlock()
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, (deadline.Sub(l.epoch)-now)/2)
	}
	if t.timer == nil {
		t.timer = time.NewTimer(patience)
	} else {
		t.timer.Reset(patience)
	}
	cause := TimedOut
	select {
	case <-t.ready:
	case <-t.timer.C:
	case <-ctx.Done():
		cause = Cancelled
	}
	t.timer.Stop()
	l.mu.Lock()
	t.parked = false
	if len(t.ready) > 0 {
		<-t.ready
	}
	if t.state == waiting {
		l.giveUp(t, cause, l.now())
	}
}

// Release gives the seat back. Only the first call counts, on any copy of s, so
// a deferred Release(Ignored) can back up one that tells the outcome.
func (s Seat) Release(o Outcome) {
	t := s.ticket
	if t == nil {
		s.tell(o)
		return
	}
	l := t.limiter
	now := l.now()
	l.mu.Lock()
	if t.serial == s.serial {
		l.finish(t, o, now)
	}
	l.mu.Unlock()
}

func (l *Limiter) finish(t *ticket, o Outcome, now time.Duration) {
	lv, took := t.level, max(now-t.since, 0)
	if t.flow == nil {
		lv.exempted -= t.width
		l.recycle(t)
		return
	}
	l.occupy(t, -t.width)
	lv.forget(t.flow)
	if o == Abandoned && t.waited >= min(lv.staleAfter(), max(took, minStale)) {
		lv.overload(now) // The wait used up its caller's patience.
	}
	if o == Abandoned && (lv.holds == 0 || took <= lv.hold) {
		o = Ignored
	}
	if o == Success {
		lv.noteHold(took)
	}
	if l.estimator != nil && o != Ignored {
		s := sample{now: now, took: took, width: t.width, inFlight: t.inFlight, outcome: o, demand: l.demand}
		if total := l.estimator.observe(s); total != l.total {
			l.apportion(total)
		}
	}
	l.recycle(t)
	if l.waiting > 0 {
		l.dispatch(now)
	}
}

func (l *Limiter) newTicket() *ticket {
	if n := len(l.spare) - 1; n >= 0 {
		t := l.spare[n]
		l.spare = l.spare[:n]
		return t
	}
	t := &ticket{limiter: l, ready: make(chan struct{}, 1)}
	t.inLevel.item, t.inFlow.item = t, t
	return t
}

// maxSpare bounds what a burst leaves behind for reuse.
const maxSpare = 1024

func (l *Limiter) recycle(t *ticket) {
	t.serial++
	t.level, t.flow, t.refusal, t.standIn = nil, nil, nil, false
	if len(l.spare) < maxSpare {
		l.spare = append(l.spare, t)
	}
}
