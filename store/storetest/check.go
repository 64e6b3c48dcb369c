package storetest

import (
	"context"
	"fmt"
	"sync"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// Check is Run outside a test, as for a program that vets a server. It returns the first failure.
func Check(ctx context.Context, open func(clock func() quota.Time) store.Store) error {
	for _, c := range storeCases() {
		found := &findings{ctx: ctx}
		r := newRig(found)
		r.store = open(r.now.Load)
		if c.test(r); found.Failed() {
			return fmt.Errorf("%s: %w", c.name, found.first)
		}
	}
	return nil
}

// reporter is the part of testing.T that the cases use.
type reporter interface {
	Context() context.Context
	Errorf(format string, args ...any)
	Failed() bool
	Helper()
}

// findings is a reporter that keeps the first failure.
type findings struct {
	ctx   context.Context
	mu    sync.Mutex
	first error
}

func (f *findings) Context() context.Context { return f.ctx }
func (f *findings) Helper()                  {}

func (f *findings) Errorf(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.first == nil {
		f.first = fmt.Errorf(format, args...)
	}
}

func (f *findings) Failed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.first != nil
}
