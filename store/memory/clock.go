package memory

import (
	"sync/atomic"
	"time"

	"github.com/weir/weir/quota"
)

const second = quota.Time(time.Second / time.Microsecond)

// clock is wall time read from the monotonic clock, at half the cost of
// time.Now. That clock stands still while a machine is suspended, so once a
// second it is compared with the wall, whose forward steps it follows.
type clock struct {
	custom func() quota.Time
	anchor time.Time
	origin atomic.Int64 // the wall time at which anchor is taken to lie
	due    atomic.Int64 // of the next comparison, in microseconds since anchor
}

func (c *clock) start(custom func() quota.Time) {
	c.custom, c.anchor = custom, time.Now()
	c.origin.Store(c.anchor.UnixMicro())
}

func (c *clock) now() quota.Time {
	if c.custom != nil {
		return c.custom()
	}
	elapsed := time.Since(c.anchor).Microseconds()
	if due := c.due.Load(); elapsed >= due && c.due.CompareAndSwap(due, elapsed+second) {
		wall := time.Now()
		// Less than a millisecond is rounding, not a step.
		if origin := wall.UnixMicro() - wall.Sub(c.anchor).Microseconds(); origin > c.origin.Load()+1000 {
			c.origin.Store(origin)
		}
	}
	return c.origin.Load() + elapsed
}
