package metrics

import (
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/redis"
)

var (
	storeKeys      = gauge("store_keys", "Keys in the memory store.")
	storeBytes     = gauge("store_bytes", "Memory that counts against --max-memory.")
	storeEvictions = counter("store_evictions", "Keys dropped before they expired, to make room.")
	storeFull      = counter("store_full", "Operations that found no room for a new key.")

	storeUp         = gauge("store_up", "0 while the shared store, or a shard of it, is not being asked, else 1.")
	storeOutages    = counter("store_outages", "Times that the shared store was given up on.")
	storeNodes      = gauge("store_nodes", "Live nodes last seen on the shared store.")
	storeCalls      = counter("store_calls", "Script calls sent to the shared store.")
	storeOperations = counter("store_operations", "Operations that those calls carried.")
	storeRecalled   = counter("store_recalled", "Decisions refused from memory, without a call.")
	storeOwed       = gauge("store_owed", "Amounts used during an outage that are still to be added to the shared store.")
	storeLost       = counter("store_lost", "Such amounts that were dropped.")
)

func (s scrape) memory(stats memory.Stats) {
	s.add(storeKeys, float64(stats.Keys))
	s.add(storeBytes, float64(stats.Bytes))
	s.add(storeEvictions, float64(stats.Evictions))
	s.add(storeFull, float64(stats.NoRoom))
}

func (s scrape) redis(stats redis.Stats) {
	s.flag(storeUp, !stats.Down)
	s.add(storeOutages, float64(stats.Outages))
	s.add(storeNodes, float64(stats.Nodes))
	s.add(storeCalls, float64(stats.Batches))
	s.add(storeOperations, float64(stats.Operations))
	s.add(storeRecalled, float64(stats.Recalled))
	s.add(storeOwed, float64(stats.Owed))
	s.add(storeLost, float64(stats.Lost))
	s.leased(stats.Leases)
}
