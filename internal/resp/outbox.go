package resp

import (
	"net"
	"slices"
	"sync"
	"time"
)

// outbox writes a connection's replies in order. Most clients send a whole
// pipeline before they read, so the replies to a long one are written in the
// background: both ends would otherwise wait, each for the other to read.
type outbox struct {
	socket  net.Conn
	timeout time.Duration

	mu      sync.Mutex
	changed sync.Cond
	// backlog is what the background writer, which runs while busy, has yet to take.
	backlog      []byte
	busy, broken bool
}

func (o *outbox) open(to net.Conn, timeout time.Duration) {
	o.socket, o.timeout, o.changed.L = to, timeout, &o.mu
}

// send keeps no reference to text. It reports whether the socket still works.
func (o *outbox) send(text []byte, background bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.busy && len(o.backlog) > maxBacklog {
		o.changed.Wait()
	}
	switch {
	case o.broken:
	case o.busy:
		o.backlog = append(o.backlog, text...)
	case background:
		o.backlog, o.busy = slices.Clone(text), true
		go o.drain()
	default:
		o.broken = !o.write(text)
	}
	return !o.broken
}

func (o *outbox) drain() {
	o.mu.Lock()
	for len(o.backlog) > 0 && !o.broken {
		text := o.backlog[:min(len(o.backlog), keptBuffer)]
		o.backlog = o.backlog[len(text):]
		o.mu.Unlock()
		written := o.write(text)
		o.mu.Lock()
		o.broken = !written
		o.changed.Signal()
	}
	broken := o.broken
	o.backlog, o.busy = nil, false
	o.mu.Unlock()
	if broken {
		_ = o.socket.Close() // This ends a read that is waiting.
	}
}

func (o *outbox) write(text []byte) bool {
	_ = o.socket.SetWriteDeadline(time.Now().Add(o.timeout)) // Write reports a broken socket.
	_, err := o.socket.Write(text)
	return err == nil
}

// wait reports, when nothing is left to write, whether all of it was written.
func (o *outbox) wait() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.busy {
		o.changed.Wait()
	}
	return !o.broken
}
