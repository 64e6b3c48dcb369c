package memory_test

import (
	"context"
	"sync"
	"testing"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(_ *testing.T, clock func() quota.Time) store.Store {
		return memory.New(memory.Options{Clock: clock})
	})
}

func TestRecords(t *testing.T) {
	storetest.RunRecords(t, func(_ *testing.T, clock func() quota.Time) store.Records {
		return memory.New(memory.Options{Clock: clock})
	})
}

// restarting is swept, closed and opened again every so often.
type restarting struct {
	sync.Mutex
	t           *testing.T
	dir         string
	opts        memory.Options
	store       *memory.Store
	calls, next int
}

func (r *restarting) Do(ctx context.Context, ops []store.Op) {
	r.Lock()
	defer r.Unlock()
	if r.calls++; r.calls > r.next {
		r.next += 1 + r.calls/2
		r.close()
		s, err := memory.Open(r.dir, r.opts)
		if err != nil {
			r.t.Error(err)
			return
		}
		r.store = s
	}
	if r.calls%8 == 0 {
		r.store.Sweep()
	}
	r.store.Do(ctx, ops)
}

func (r *restarting) close() {
	if err := r.store.Close(); err != nil {
		r.t.Error(err)
	}
}

func TestConformanceAcrossRestartsInOneShard(t *testing.T) {
	storetest.Run(t, func(t *testing.T, clock func() quota.Time) store.Store {
		opts := memory.Options{Clock: clock, MaxBytes: memory.MinMaxBytes}
		r := &restarting{t: t, dir: t.TempDir(), opts: opts, store: memory.New(opts)}
		t.Cleanup(r.close)
		return r
	})
}
