package capacity

import (
	"context"
	"sync"
	"time"
)

// Semaphore holds a lease as whole slots. When the lease is cut, work under way
// goes on, and the server gives those slots to nobody else until it has ended.
// It is safe for concurrent use.
type Semaphore struct {
	lease lease
	// The lease's mu guards the rest.
	slots, held int
	// peak is the most slots wanted at once, and refused whether TryAcquire has failed, since demand was last measured.
	peak    int
	refused bool
}

// Semaphore leases slots from resource, as Limiter does a rate.
func (c *Client) Semaphore(ctx context.Context, resource string, o Options) (*Semaphore, error) {
	s := &Semaphore{}
	if err := s.lease.start(ctx, c, request{Resource: resource, Whole: true}, o, s); err != nil {
		return nil, err
	}
	return s, nil
}

// TryAcquire takes a slot if one is free. Only the first call of release has an effect.
func (s *Semaphore) TryAcquire() (release func(), ok bool) {
	s.lease.mu.Lock()
	defer s.lease.mu.Unlock()
	if s.admit() {
		return sync.OnceFunc(s.release), true
	}
	s.refused = true
	signal(s.lease.hungry)
	return nil, false
}

// Acquire blocks until it has a slot, ctx ends or the semaphore is closed.
func (s *Semaphore) Acquire(ctx context.Context) (release func(), err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.lease.mu.Lock()
	if s.admit() {
		s.lease.mu.Unlock()
	} else if err := s.lease.await(ctx, func() (bool, time.Duration) { return s.try(), 0 }); err != nil {
		return nil, err
	}
	return sync.OnceFunc(s.release), nil
}

// Status tells what the semaphore has asked for, and may use.
func (s *Semaphore) Status() Status { return s.lease.snapshot() }

// Close ends the lease: at once if no slot is held, and otherwise when it runs out.
func (s *Semaphore) Close() error { return s.lease.close() }

func (s *Semaphore) admit() bool {
	s.peak = max(s.peak, s.held+s.lease.waiting+1)
	return s.lease.waiting == 0 && s.try()
}

func (s *Semaphore) try() bool {
	if s.held >= s.slots {
		return false
	}
	s.held++
	return true
}

func (s *Semaphore) release() {
	s.lease.mu.Lock()
	defer s.lease.mu.Unlock()
	s.held--
	signal(s.lease.changed)
}

func (s *Semaphore) resize(allowed float64) { s.slots = int(allowed) }

// demand doubles after a refusal, which does not tell how many more slots would have been used.
func (s *Semaphore) demand(time.Duration) float64 {
	wants := s.peak
	if s.refused {
		wants = max(wants, 2*s.held)
	}
	s.peak, s.refused = s.held+s.lease.waiting, false
	return float64(wants)
}

func (s *Semaphore) inUse() float64 { return float64(s.held) }
