package guard

import (
	"context"
	"time"
)

const (
	// closeTime bounds Close.
	closeTime = 5 * time.Second
	// closeWait is how long Close waits for a backend that is down.
	closeWait = time.Second
)

// Close stops the background work, after handing the backend what this node has
// leased, owes or alone knows. It does not close the backend.
func (s *Store) Close() {
	s.stop()
	s.workers.wait()
	ctx, cancel := context.WithTimeout(context.Background(), closeTime)
	defer cancel()
	s.retire(ctx, true)
	for began := time.Now(); ; time.Sleep(tick) {
		s.repay(ctx)
		posted := s.postAll(ctx)
		late := time.Since(began) >= closeWait
		if !s.owes() && (posted || late) || late && s.breaker.open.Load() > 0 || ctx.Err() != nil {
			break
		}
	}
	s.breaker.close()
	if owed := s.Stats().Owed; owed > 0 {
		s.breaker.log.Warn("the store did not get all that this node owed it", "amounts", owed)
	}
}

// postAll empties the outbox, and reports whether it could.
func (s *Store) postAll(ctx context.Context) bool {
	for !s.known.outbox.isEmpty() {
		if s.breaker.open.Load() > 0 || s.swapNotices(ctx, s.known.outbox.take(NoticeBatch, s.clock.shared())) != nil {
			return false
		}
	}
	return true
}

// owes reports whether waiting can get the backend any more usage, members or markers.
func (s *Store) owes() bool {
	return s.ledger.hasDue(s.clock.shared()) || s.errands.hasAny(func(e *errand) bool { return !e.isLease() || !e.retried })
}
