package guard

import (
	"sync/atomic"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const second = quota.Time(time.Second / time.Microsecond)

// clock tells this node's time, and estimates the backend's from its results.
type clock struct {
	own    func() quota.Time
	offset atomic.Int64
}

// roundTrip bounds, on this node's clock, the instant at which the backend judged a call.
type roundTrip struct{ sent, got quota.Time }

// sight is a key's state at the backend's time at, which lay within the round trip.
type sight struct {
	state quota.State
	at    quota.Time
	roundTrip
}

// earliest and latest bound the backend's time when this node's is now.
func (v *sight) earliest(now quota.Time) quota.Time { return v.at + max(now-v.got, 0) }
func (v *sight) latest(now quota.Time) quota.Time   { return v.at + max(now-v.sent, 0) }

func (c *clock) start(custom func() quota.Time) {
	if c.own = custom; custom == nil {
		anchor := time.Now()
		origin := anchor.UnixMicro()
		c.own = func() quota.Time { return origin + time.Since(anchor).Microseconds() }
	}
}

// shared is the time on the backend's clock.
func (c *clock) shared() quota.Time { return c.own() + c.offset.Load() }

// see moves the offset no further than it must to agree with the backend's time
// in a reply, so that a slow reply does not undo what quick ones have shown.
func (c *clock) see(now quota.Time, trip roundTrip) {
	old := c.offset.Load()
	if offset := min(max(old, now-trip.got), now-trip.sent); offset != old {
		c.offset.Store(offset)
	}
}

// follow sees the time in the results of a call.
func (c *clock) follow(ops []store.Op, trip roundTrip) {
	for i := range ops {
		if op := &ops[i]; !op.Degraded && op.At == 0 {
			c.see(op.Now, trip)
			return
		}
	}
}
