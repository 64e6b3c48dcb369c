package server

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/allocate"
	"github.com/weir/weir/internal/rlqs"
	"github.com/weir/weir/store/redis"
)

// maxPoolRows bounds the dashboard's table, in which resources come before rules.
const maxPoolRows = 100

func (s *Server) openCapacity() {
	s.allocator = allocate.New(s.store, s.engine.Policy)
	fleet := rlqs.Fleet{Allocator: s.allocator, Secret: s.store.Secret, Nodes: func() int { return 1 }}
	if shared, ok := s.store.(*redis.Store); ok {
		fleet.Nodes = func() int { return shared.Stats().Nodes }
	}
	s.quota = rlqs.New(s.engine, fleet)
}

func (s *Server) capacityTable() *admin.Table {
	pools := s.allocator.Stats().Pools
	if len(pools) == 0 {
		return nil
	}
	t := &admin.Table{Title: "Leased capacity", Fleet: true, Columns: []string{"Name", "Share", "Capacity", "Wanted", "Leased", "Clients", "Largest holders"}}
	if len(pools) > maxPoolRows {
		t.Title += fmt.Sprintf(" (%d of %d)", maxPoolRows, len(pools))
	}
	for _, p := range pools[:min(len(pools), maxPoolRows)] {
		name, unit := p.Key, ""
		if p.Kind == allocate.Rule {
			name, unit = strings.TrimSpace(p.Name+" "+p.Key), "/min"
		}
		if p.Learning {
			p.Share += ", relearning"
		}
		amount := func(n float64) string { return humanize.Commaf(math.Round(n*100)/100) + unit }
		var holders []string
		for _, h := range p.Holders[:min(len(p.Holders), 3)] {
			holders = append(holders, fmt.Sprintf("%q %s", h.Client, amount(h.Gets)))
		}
		t.Rows = append(t.Rows, []string{name, p.Share, amount(p.Capacity), amount(p.Wants), amount(p.Leased), fmt.Sprint(p.Clients), strings.Join(holders, ", ")})
	}
	return t
}
