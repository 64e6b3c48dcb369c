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
		for s.breaker.open.Load() == 0 && !s.known.outbox.isEmpty() {
			if s.swapNotices(ctx, s.known.outbox.take(NoticeBatch, s.clock.shared())) != nil {
				break
			}
		}
		if !s.owes() || ctx.Err() != nil || s.breaker.open.Load() > 0 && time.Since(began) >= closeWait {
			break
		}
	}
	s.breaker.close()
	if owed := s.Stats().Owed; owed > 0 {
		s.breaker.log.Warn("the store did not get all that this node owed it", "amounts", owed)
	}
}

// owes reports whether waiting can get the backend anything more.
func (s *Store) owes() bool {
	return s.ledger.hasDue(s.clock.shared()) || !s.known.outbox.isEmpty() ||
		s.errands.hasAny(func(e *errand) bool { return !e.isLease() || !e.retried })
}
