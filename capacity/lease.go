package capacity

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	mathrand "math/rand/v2"
	"os"
	"sync"
	"time"
)

// Posture says what may be used without a live lease.
type Posture uint8

const (
	// Safe uses the safe capacity that the server last named.
	Safe Posture = iota
	// Pessimistic uses nothing.
	Pessimistic
	// Optimistic uses all that is wanted.
	Optimistic
)

// Options configures a Limiter or Semaphore. The zero value is ready to use.
type Options struct {
	// Name tells this holder from the resource's others. The default is the host's name and a random suffix.
	Name string
	// Wants, if set, is always asked for. By default the demand is measured.
	Wants float64
	// Weight is how many holders this one counts as. The default is 1.
	Weight int
	// Priority is from 0 up. A higher one is satisfied before a lower gets anything.
	Priority int
	Posture  Posture
	// Safe is the safe capacity until the server has named one.
	Safe float64
}

// Status is a holder's state at one moment.
type Status struct {
	// Wants is what it last asked for, and Allowed what it may use now.
	Wants, Allowed float64
	// Leased says that Allowed comes from a live lease, and not from the Posture.
	Leased bool
	// Err is that of the latest refresh.
	Err error
}

const (
	// firstRefresh is the interval until the server names one.
	firstRefresh = 2 * time.Second
	// haste is how many times sooner a holder asks again when it has outgrown what it asked for.
	haste = 10
	// unlimited is more than any resource has.
	unlimited = 1e9
)

// gate is what a lease governs. Its methods are called with the lease's mu held.
type gate interface {
	// demand is what was needed in the time since the last call.
	demand(elapsed time.Duration) float64
	// inUse is what is held whatever the lease says.
	inUse() float64
	// resize is told of a new allowance.
	resize(allowed float64)
}

// lease keeps a gate at the size that the server, or else the posture, allows.
type lease struct {
	client  *Client
	options Options
	ask     request
	gate    gate

	stop context.CancelFunc
	// closed and done are closed when refreshes are to end, and when they have.
	closed <-chan struct{}
	done   chan struct{}
	// hungry hears that the gate has held somebody back; changed, that it may have room.
	hungry, changed chan struct{}
	// turn is held by the first in line, so that waiters are served in order.
	turn chan struct{}

	mu       sync.Mutex // guards everything below, and the gate
	status   Status
	gets     float64
	safe     float64
	measured time.Time
	interval time.Duration
	// expires runs from before the call, so that the lease ends here before it does in the store.
	expires time.Time
	expiry  *time.Timer
	waiting int
}

// start makes the first call. Only a rejection is an error: a server that is away must not stop a program from starting.
func (l *lease) start(ctx context.Context, c *Client, ask request, o Options, g gate) error {
	if !(o.Wants >= 0 && o.Safe >= 0) || o.Weight < 0 || o.Priority < 0 || o.Posture > Optimistic {
		return errors.New("capacity: Options has a negative number, or an unknown Posture")
	}
	host, _ := os.Hostname() // The suffix is enough without it.
	ask.Client, ask.Weight, ask.Priority = cmp.Or(o.Name, host+"-"+rand.Text()[:10]), o.Weight, o.Priority
	l.client, l.options, l.ask, l.gate = c, o, ask, g
	l.safe, l.measured, l.interval = o.Safe, time.Now(), firstRefresh
	l.done, l.hungry, l.changed, l.turn = make(chan struct{}), make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	l.closed, l.stop = life.Done(), stop
	if err := l.refresh(ctx, true); errors.Is(err, ErrRejected) {
		stop()
		return err
	}
	go l.keep(life)
	return nil
}

func (l *lease) keep(ctx context.Context) {
	defer close(l.done)
	for l.pause(); ctx.Err() == nil; l.pause() {
		_ = l.refresh(ctx, false) // It is logged, and kept for Status.
	}
}

// pause waits for the next refresh. Jitter keeps holders that started together from staying so.
func (l *lease) pause() {
	l.mu.Lock()
	interval, hungry := l.interval, l.hungry
	if l.status.Err != nil || l.gets < l.status.Wants*0.99 || l.options.Wants > 0 {
		hungry = nil // Asking sooner would bring no more.
	}
	l.mu.Unlock()
	soonest := time.Now().Add(interval / haste)
	timer := time.NewTimer(interval - mathrand.N(interval/haste))
	defer timer.Stop()
	for {
		select {
		case <-hungry:
			hungry = nil
			timer.Reset(time.Until(soonest))
		case <-timer.C:
			return
		case <-l.closed:
			return
		}
	}
}

func (l *lease) refresh(ctx context.Context, first bool) error {
	l.mu.Lock()
	ask, sent := l.ask, time.Now()
	wants := min(cmp.Or(l.options.Wants, max(l.gate.demand(sent.Sub(l.measured)), 1)), unlimited)
	if ask.Wants, l.status.Wants, l.measured = &wants, wants, sent; sent.Before(l.expires) {
		ask.Has = max(l.gets, l.gate.inUse())
	}
	select {
	case <-l.hungry: // These wants cover it.
	default:
	}
	l.mu.Unlock()

	answer, err := l.client.call(ctx, ask)

	l.mu.Lock()
	failing := l.status.Err != nil
	if l.status.Err = err; err == nil {
		l.gets, l.safe, l.interval = answer.Gets, answer.Safe, time.Duration(answer.RefreshMS)*time.Millisecond
		l.expireAt(sent.Add(time.Duration(answer.LeaseMS) * time.Millisecond))
	}
	l.apply()
	l.mu.Unlock()

	if returned := first && errors.Is(err, ErrRejected); err != nil && !failing && !returned && ctx.Err() == nil {
		l.client.log.Warn("cannot refresh a lease on capacity", "resource", ask.Resource, "error", err)
	} else if err == nil && failing {
		l.client.log.Info("a lease on capacity is refreshed again", "resource", ask.Resource)
	}
	return err
}

func (l *lease) expireAt(t time.Time) {
	if l.expires = t; l.expiry != nil {
		l.expiry.Stop()
	}
	l.expiry = time.AfterFunc(time.Until(t), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.apply()
	})
}

// apply works out what is allowed now.
func (l *lease) apply() {
	s := &l.status
	switch s.Leased = time.Now().Before(l.expires); {
	case l.isClosed():
		s.Allowed, s.Leased = 0, false
	case s.Leased:
		s.Allowed = l.gets
	case l.options.Posture == Pessimistic:
		s.Allowed = 0
	case l.options.Posture == Optimistic:
		s.Allowed = cmp.Or(l.options.Wants, math.Inf(1))
	default:
		s.Allowed = min(l.safe, cmp.Or(l.options.Wants, l.safe))
	}
	l.gate.resize(min(s.Allowed, unlimited))
	signal(l.changed)
}

func (l *lease) isClosed() bool {
	select {
	case <-l.closed:
		return true
	default:
		return false
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// await joins the line, and at its head calls try until that succeeds. It is
// entered with mu held, which it releases. A retry of 0 waits for a change.
func (l *lease) await(ctx context.Context, try func() (ok bool, retry time.Duration)) error {
	l.waiting++
	l.mu.Unlock()
	signal(l.hungry)
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiting--
	}()
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		l.mu.Lock()
		ok, retry := try()
		l.mu.Unlock()
		if ok {
			return nil
		}
		var later <-chan time.Time
		if retry > 0 {
			later = time.After(retry)
		}
		select {
		case <-later:
		case <-l.changed:
		case <-l.closed:
			return ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *lease) snapshot() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status
}

func (l *lease) close() error {
	l.stop()
	<-l.done
	l.mu.Lock()
	release := l.status.Leased && l.gate.inUse() == 0
	l.expireAt(time.Time{})
	l.apply()
	l.mu.Unlock()
	if !release {
		return nil
	}
	_, err := l.client.call(context.Background(), request{Resource: l.ask.Resource, Client: l.ask.Client, Release: true})
	return err
}
