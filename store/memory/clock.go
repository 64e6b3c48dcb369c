package memory

import (
	"sync/atomic"
	"time"

	"github.com/weir/weir/quota"
)

const (
	second     = quota.Time(time.Second / time.Microsecond)
	sweepEvery = 10 * time.Second
)

// clock is wall time read from the monotonic clock, at half the cost of
// time.Now. That clock stands still while a machine is suspended, so once a
// second it is compared with the wall, whose forward steps it follows.
type clock struct {
	custom func() quota.Time
	anchor time.Time
	origin atomic.Int64 // the wall time at which anchor is taken to lie
	due    atomic.Int64 // of the next comparison, in microseconds since anchor
	// chore, if set, is started once in each sweepEvery in which the system's clock is read.
	chore func()
}

func (c *clock) start(custom func() quota.Time) {
	c.custom, c.anchor = custom, time.Now()
	c.origin.Store(c.anchor.UnixMicro())
}

func (c *clock) now() quota.Time {
	if c.custom != nil {
		return c.custom()
	}
	return c.system()
}

// system is now, or 0 if the clock is a custom one.
func (c *clock) system() quota.Time {
	if c.custom != nil {
		return 0
	}
	elapsed := time.Since(c.anchor).Microseconds()
	if due := c.due.Load(); elapsed >= due {
		c.tick(due, elapsed)
	}
	return c.origin.Load() + elapsed
}

func (c *clock) tick(due, elapsed int64) {
	if !c.due.CompareAndSwap(due, elapsed+second) {
		return
	}
	wall := time.Now()
	// Less than a millisecond is rounding, not a step.
	if origin := wall.UnixMicro() - wall.Sub(c.anchor).Microseconds(); origin > c.origin.Load()+1000 {
		c.origin.Store(origin)
	}
	if every := sweepEvery.Microseconds(); c.chore != nil && elapsed/every > (due-second)/every {
		go c.chore()
	}
}
