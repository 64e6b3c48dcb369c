package allocate

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// few is the number of clients below which every refresh takes a new census.
const few = 8

// view is what this node knows of a pool.
type view struct {
	table string
	// pool and until, when it is forgotten, are guarded by the Allocator's mu.
	pool  Pool
	until quota.Time

	counting sync.Mutex // held while a census is taken
	latest   atomic.Pointer[census]
	// taken is when the latest was, and served the refreshes since.
	taken, served atomic.Int64

	// expected is until when the store, unless it loses data, has the pool settled or learning.
	expected atomic.Int64
	learning atomic.Bool
}

func (a *Allocator) view(p *Pool, now quota.Time) (*view, error) {
	table := p.table()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sweep(now)
	v := a.pools[table]
	if v == nil {
		if len(a.pools) >= maxPools {
			return nil, fmt.Errorf("this node is sharing out %d resources and keys: %w", maxPools, ErrUnavailable)
		}
		v = &view{table: table}
		a.pools[table] = v
	}
	v.pool, v.until = *p, max(v.until, now+p.Lease.Microseconds())
	return v, nil
}

// sweep forgets, once a second, the pools in which no lease from this node is live.
func (a *Allocator) sweep(now quota.Time) {
	if now-a.swept < time.Second.Microseconds() {
		return
	}
	a.swept = now
	for table, v := range a.pools {
		if v.until <= now {
			delete(a.pools, table)
		}
	}
}

// census returns a recent one. It takes a new one twice in a round of refreshes,
// so that a refresh's part of the work does not grow with the clients.
func (v *view) census(ctx context.Context, s store.Records, p *Pool, now quota.Time) (*census, error) {
	c := v.latest.Load()
	switch served := v.served.Add(1); {
	case c == nil || len(c.members) < few:
	case served < int64(len(c.members)/2) && now-v.taken.Load() < p.Refresh.Microseconds()/2, !v.counting.TryLock():
		return c, nil
	default:
		defer v.counting.Unlock()
	}
	return v.recount(ctx, s, p, now)
}

func (v *view) recount(ctx context.Context, s store.Records, p *Pool, now quota.Time) (*census, error) {
	records, _, err := s.List(ctx, v.table, 0)
	if err != nil {
		return nil, err
	}
	c := takeCensus(records, p)
	v.latest.Store(c)
	v.taken.Store(now)
	v.served.Store(0)
	return c, nil
}
