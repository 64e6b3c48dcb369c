package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/internal/allocate"
	"github.com/weir/weir/internal/rlqs"
)

var (
	capacityPools    = gauge("capacity_pools", "Resources, or keys of a rule, that are being shared out under this entry of the policy.", "kind", "name")
	capacityTotal    = gauge("capacity_total", "Their capacity; a rule's in requests a minute.", "kind", "name")
	capacityWanted   = gauge("capacity_wanted", "What their clients want, on all nodes.", "kind", "name")
	capacityLeased   = gauge("capacity_leased", "What their clients hold, on all nodes.", "kind", "name")
	capacityClients  = gauge("capacity_clients", "Their clients with a live lease, on all nodes.", "kind", "name")
	capacityLearning = gauge("capacity_learning", "Those being relearnt after a loss of the store's data.", "kind", "name")
	capacityFailures = counter("capacity_failures", "Refreshes that got no lease, because the store was away or full.")

	quotaStreams   = gauge("quota_streams", "Envoys connected to the quota service.")
	quotaBuckets   = gauge("quota_buckets", "Buckets that they have subscribed to.")
	quotaRequests  = counter("quota_requests", "Requests that they have reported.", "result")
	quotaAbandoned = counter("quota_abandoned_buckets", "Buckets abandoned for being idle.")
	quotaRefused   = counter("quota_refused_buckets", "Reports of buckets that were malformed or too many, and got no share.")
)

// Capacity reports on leased capacity and on Envoy's quota service.
type Capacity struct {
	Allocator func() allocate.Stats
	Quota     func() rlqs.Stats
}

// Describe implements prometheus.Collector.
func (Capacity) Describe(chan<- *prometheus.Desc) {}

// Collect adds up the pools of each entry, since their own names come from requests.
func (c Capacity) Collect(out chan<- prometheus.Metric) {
	type series struct {
		family
		kind, name string
	}
	s, stats, sums := scrape(out), c.Allocator(), map[series]float64{}
	for _, p := range stats.Pools {
		var learning float64
		if p.Learning {
			learning = 1
		}
		for f, value := range map[family]float64{
			capacityPools: 1, capacityTotal: p.Capacity, capacityWanted: p.Wants, capacityLeased: p.Leased,
			capacityClients: float64(p.Clients), capacityLearning: learning,
		} {
			sums[series{f, string(p.Kind), p.Name}] += value
		}
	}
	for at, sum := range sums {
		s.add(at.family, sum, at.kind, at.name)
	}
	s.count(capacityFailures, stats.Failures)

	q := c.Quota()
	s.add(quotaStreams, float64(q.Streams))
	s.add(quotaBuckets, float64(q.Buckets))
	s.count(quotaRequests, q.Allowed, "allowed")
	s.count(quotaRequests, q.Denied, "denied")
	s.count(quotaAbandoned, q.Abandoned)
	s.count(quotaRefused, q.Refused)
}
