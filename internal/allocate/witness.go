package allocate

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	witnessTable = "capacity:witnesses"
	// lossRecord expires a witnessLife after the loss was noticed.
	lossRecord = "loss"
	// witnessLife is long enough that a record which expires in an outage has outlived every lease.
	witnessLife = 2 * policy.MaxResourceLease
)

// witness tells a store that has lost its data from one in which a pool is new:
// each node leaves a record, and misses it.
type witness struct {
	store store.Keeper
	name  string

	mu sync.Mutex // guards everything below
	// signed is when the record was last put.
	signed quota.Time
	// noticed is when it was last missed.
	noticed quota.Time
}

func newWitness(s store.Keeper) witness { return witness{store: s, name: rand.Text()} }

// lastLoss returns when any node last noticed a loss, or 0.
func (w *witness) lastLoss(ctx context.Context) (quota.Time, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	records, _, err := w.store.List(ctx, witnessTable, 0)
	if err != nil {
		return 0, err
	}
	written := func(name string) quota.Time {
		if i := slices.IndexFunc(records, func(r store.Record) bool { return r.Name == name }); i >= 0 {
			return records[i].Expires - witnessLife.Microseconds()
		}
		return 0
	}
	now, own := w.store.Now(), written(w.name)
	if own == 0 && now < w.signed+policy.MaxResourceLease.Microseconds() && written(lossRecord) <= w.signed {
		if err := w.store.Put(ctx, witnessTable, lossRecord, nil, witnessLife); err != nil {
			return 0, err
		}
		w.noticed = now
	}
	if now-own >= time.Minute.Microseconds() {
		if err := w.store.Put(ctx, witnessTable, w.name, nil, witnessLife); err != nil {
			return 0, err
		}
		w.signed = now
	}
	return max(w.noticed, written(lossRecord)), nil
}

// Watch looks for a loss of the store's data each second, while the policy has
// resources, until ctx ends. A node that starts later learns of it from this one.
func (a *Allocator) Watch(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		if len(a.policy().Resources) > 0 {
			look, cancel := context.WithTimeout(ctx, patience)
			_, _ = a.witness.lastLoss(look) // The store logs its own outages.
			cancel()
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}
