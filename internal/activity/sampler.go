package activity

import "sync/atomic"

// sampler lets through all events up to step a second, and past that a random
// share, so that the work done on them stays near step however many come.
type sampler struct {
	step uint32
	// skip is one less than the power of two that a sample stands for.
	skip, taken atomic.Uint32
}

// weigh returns how many events this one stands for, or 0 if it is passed over.
func (s *sampler) weigh(random uint32) uint64 {
	if skip := s.skip.Load(); random&skip == 0 {
		return s.take(skip)
	}
	return 0
}

// take is apart from weigh so that the compiler inlines the test above.
func (s *sampler) take(skip uint32) uint64 {
	if s.taken.Add(1)%s.step == 0 {
		s.skip.CompareAndSwap(skip, skip<<1|1)
	}
	return uint64(skip) + 1
}

// tick is called each second, and raises the share again when the load has fallen.
func (s *sampler) tick() {
	skip := s.skip.Load()
	for n := s.taken.Swap(0); n < s.step/2 && skip > 0; n *= 2 {
		skip >>= 1
	}
	s.skip.Store(skip)
}
