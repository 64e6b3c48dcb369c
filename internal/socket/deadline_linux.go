package socket

import (
	"sync"
	"time"
)

// deadline is that of a connection's reads, or of its writes. The timer behind it
// is only ever brought forward, so it may ring early, and never late.
type deadline struct {
	// setTimer fails only on a closed connection, whose calls fail anyway.
	setTimer func(time.Time) error

	mu         sync.Mutex
	due, timer time.Time
	waiting    bool
}

func (d *deadline) set(due time.Time) {
	d.mu.Lock()
	if d.due = due; d.waiting {
		d.arm()
	}
	d.mu.Unlock()
}

// begin reports whether a call may start.
func (d *deadline) begin() bool {
	d.mu.Lock()
	due := d.due
	d.mu.Unlock()
	return due.IsZero() || time.Until(due) > 0
}

// wait says whether the call under way has had to wait.
func (d *deadline) wait(waiting bool) {
	d.mu.Lock()
	if d.waiting = waiting; waiting {
		d.arm()
	}
	d.mu.Unlock()
}

func (d *deadline) arm() {
	if !d.due.IsZero() && (d.timer.IsZero() || d.due.Before(d.timer)) {
		d.timer = d.due
		_ = d.setTimer(d.timer)
	}
}

// silence clears a timer that has rung.
func (d *deadline) silence() {
	d.mu.Lock()
	d.timer = time.Time{}
	_ = d.setTimer(d.timer)
	d.mu.Unlock()
}
