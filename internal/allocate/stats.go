package allocate

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const (
	// maxHolders bounds the holders that a pool's stats name.
	maxHolders    = 10
	statsPatience = 250 * time.Millisecond
)

// Stats describes the pools in which this node has given a lease that is still live.
type Stats struct {
	// Pools are sorted by kind, name and key.
	Pools []PoolStats
	// Failures counts the refreshes that got no lease.
	Failures uint64
}

// PoolStats covers a pool's clients on all nodes, as of this node's latest
// census. A Rule's amounts are requests a minute.
type PoolStats struct {
	Kind     Kind    `json:"kind"`
	Name     string  `json:"name"`
	Key      string  `json:"key"`
	Share    string  `json:"share"`
	Capacity float64 `json:"capacity"`
	Wants    float64 `json:"wants"`
	Leased   float64 `json:"leased"`
	Clients  int     `json:"clients"`
	Learning bool    `json:"learning"`
	// Holders are those with the largest leases.
	Holders []Holder `json:"holders"`
}

// Holder is a client of a pool.
type Holder struct {
	Client string  `json:"client"`
	Wants  float64 `json:"wants"`
	Gets   float64 `json:"gets"`
}

// Stats takes a new census of each resource, for as long as statsPatience lasts.
func (a *Allocator) Stats() Stats {
	ctx, cancel := context.WithTimeout(context.Background(), statsPatience)
	defer cancel()
	stats, now := Stats{Pools: []PoolStats{}, Failures: a.failures.Load()}, a.store.Now()
	live := map[*view]Pool{}
	a.mu.Lock()
	for _, v := range a.pools {
		if now < v.until {
			live[v] = v.pool
		}
	}
	a.mu.Unlock()
	for v, p := range live {
		if p.Kind == Resource && ctx.Err() == nil {
			_, _ = v.recount(ctx, a.store, &p, now) // Failing that, the last one is shown.
		}
		if c := v.latest.Load(); c != nil {
			s := PoolStats{Kind: p.Kind, Name: p.Name, Key: p.Key, Share: p.Sharing.String(), Capacity: p.Capacity.Units(), Learning: v.learning.Load()}
			s.count(c)
			stats.Pools = append(stats.Pools, s)
		}
	}
	slices.SortFunc(stats.Pools, func(a, b PoolStats) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Key, b.Key))
	})
	return stats
}

func (s *PoolStats) count(c *census) {
	s.Clients, s.Holders = len(c.members), []Holder{}
	for _, m := range c.members {
		h := Holder{m.name, m.wants.Units(), m.gets.Units()}
		s.Wants, s.Leased = s.Wants+h.Wants, s.Leased+h.Gets
		i := len(s.Holders)
		for i > 0 && s.Holders[i-1].Gets < h.Gets {
			i--
		}
		if i < maxHolders {
			s.Holders = slices.Insert(s.Holders[:min(len(s.Holders), maxHolders-1)], i, h)
		}
	}
}
