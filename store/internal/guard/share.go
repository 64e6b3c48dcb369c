package guard

import (
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// shareOf is one node's part of q, rounded up.
func shareOf(q *quota.Quota, nodes int64) quota.Quota {
	share := *q
	share.Limit, share.Burst = (q.Limit+nodes-1)/nodes, (q.Burst+nodes-1)/nodes
	return share
}

// restate turns the result of an operation on a node's share into a state that
// means the same under the whole quota q.
func restate(local *store.Op, q *quota.Quota, nodes int64) quota.State {
	s := fleetWide(local.State, q, nodes)
	if local.Fits {
		return s
	}
	wait := local.Quota.Wait(local.State, local.Now, local.Cost)
	switch {
	case wait == q.Wait(s, local.Now, local.Cost):
		return s
	case wait == quota.Never:
		// Too much for the share, but not for the limit: only the backend's return will help.
		return untouched(q, local.Now)
	}
	s = local.State
	s.Used = q.Capacity() - local.Quota.Remaining(local.State, local.Now)
	if q.Algorithm == quota.SlidingWindow || q.Algorithm == quota.TokenBucket {
		// Without a Part, the wait moves with Time and nothing else does.
		s.Part = 0
		s.Time += (wait - q.Wait(s, local.Now, local.Cost)).Microseconds()
	}
	return s
}

// fleetWide is the state that the key would have if every node had used as much as this one.
func fleetWide(s quota.State, q *quota.Quota, nodes int64) quota.State {
	times := func(n int64) int64 { return min(n, 4*quota.MaxAmount/nodes) * nodes }
	s.Used = times(s.Used)
	switch period := q.Period.Microseconds(); q.Algorithm {
	case quota.SlidingWindow:
		s.Part = times(s.Part)
	case quota.TokenBucket:
		s.Used, s.Part = s.Used-times(s.Part)/period, times(s.Part)%period
	case quota.FixedWindow, quota.SlidingLog, quota.Leases: // Part is a time
	}
	return s
}

// untouched is the state of a key that has used nothing.
func untouched(q *quota.Quota, now quota.Time) quota.State {
	if q.Algorithm >= quota.SlidingLog {
		return quota.State{}
	}
	return q.Advance(quota.State{}, now)
}
