package resp

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"
)

const (
	// maxCommand bounds one command. maxInline bounds one typed as a line, which
	// redcon splits in quadratic time.
	maxCommand = 256 << 10
	maxInline  = 4 << 10
	// maxBacklog bounds the replies that a client has yet to take, and a transaction.
	maxBacklog = 32 << 20

	// A buffer starts at firstBuffer and, for a client that fills it, grows to keptBuffer.
	firstBuffer = 4 << 10
	keptBuffer  = 64 << 10
	// linger is how long a closing connection's input is discarded. Closing with
	// input unread resets the connection, which can destroy the last replies.
	linger = 200 * time.Millisecond
)

var (
	errTooLarge = fmt.Errorf("the command is over %d KiB", maxCommand>>10)
	errLongLine = fmt.Errorf("the inline command is over %d KiB", maxInline>>10)
	errLength   = errors.New("invalid bulk length")
	errNoArray  = errors.New("expected '*', got '$'")
)

// conn feeds a session from a socket.
type conn struct {
	session
	socket net.Conn
	outbox outbox
	// in holds the start of a command whose end has not come.
	in   []byte
	args [][]byte
	// due is when the client must have logged in, or finished the command in in. It is zero if neither.
	due time.Time
}

func (c *conn) serve(plain net.Conn) {
	s := c.server
	defer plain.Close()
	defer context.AfterFunc(s.ctx, func() { _ = plain.Close() })()
	c.socket, c.due = plain, time.Now().Add(s.Timeout)
	if s.TLS != nil {
		secure := tls.Server(plain, s.TLS)
		if plain.SetDeadline(c.due) != nil || secure.HandshakeContext(s.closing) != nil {
			return
		}
		c.socket = secure
	}
	if c.authed {
		c.due = time.Time{}
	}
	_ = plain.SetReadDeadline(c.due) // Here and below, the next read reports a broken socket.
	c.outbox.open(c.socket, s.Timeout)
	defer context.AfterFunc(s.closing, func() { _ = plain.SetReadDeadline(time.Now()) })()

	c.in = make([]byte, 0, firstBuffer)
	for !c.done {
		c.step()
	}
	if c.send(false); !c.outbox.wait() {
		return
	}
	if half, ok := c.socket.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = plain.SetReadDeadline(time.Now().Add(linger))
		_, _ = io.Copy(io.Discard, plain)
	}
}

// step reads once, and answers the commands that are then complete.
func (c *conn) step() {
	if len(c.in) == 0 && c.server.closing.Err() != nil {
		c.done = true
		return
	}
	n, err := c.socket.Read(c.in[len(c.in):cap(c.in)])
	c.receive(n)
	switch {
	case err == nil:
	case !errors.Is(err, os.ErrDeadlineExceeded):
		c.done = true
	case c.due.IsZero() || time.Now().Before(c.due):
		_ = c.socket.SetReadDeadline(c.due) // It was Shutdown that woke the read.
	default:
		c.hangUp(fmt.Sprintf("ERR timed out after %s, waiting for AUTH or the rest of a command", c.server.Timeout))
	}
}

// receive takes in n bytes that have been read into the room in c.in.
func (c *conn) receive(n int) {
	c.in = c.in[:len(c.in)+n]
	// A client that sends this much at once may not read until it has sent all.
	rest := c.answer(c.in, c.authed && len(c.in) >= firstBuffer/2)
	answered := len(rest) < len(c.in)
	if c.authed && (answered || c.due.IsZero()) {
		c.expect(len(rest) > 0)
	}
	// An endless pipeline may never be read up to the end of a command.
	c.done = c.done || answered && c.server.closing.Err() != nil
	c.keep(rest)
}

// answer runs the whole commands in text, sends their replies, and returns the rest.
func (c *conn) answer(text []byte, bulk bool) []byte {
	for len(text) > 0 && !c.done {
		rest, err := c.parse(text)
		if err != nil {
			c.hangUp("ERR " + protocolError(err))
		}
		if err != nil || len(rest) == len(text) {
			break
		}
		if text = rest; len(c.args) > 0 {
			c.run(c.args)
		}
		if len(c.out) > keptBuffer {
			c.send(bulk)
		}
	}
	c.flush()
	c.send(bulk)
	return text
}

func protocolError(err error) string {
	const prefix = "Protocol error: "
	return prefix + strings.TrimPrefix(err.Error(), prefix)
}

// parse puts text's first command in c.args and returns the rest, which is all of text if the command is incomplete.
func (c *conn) parse(text []byte) (rest []byte, err error) {
	switch {
	case text[0] == '$':
		return nil, errNoArray // redcon would read it as another protocol
	case text[0] != '*' && len(text) > maxInline && bytes.IndexByte(text[:maxInline], '\n') < 0:
		return nil, errLongLine
	}
	defer func() {
		// redcon slices by a bulk length that it has not checked for sign or overflow.
		if recover() != nil {
			err = errLength
		}
	}()
	_, c.args, _, rest, err = redcon.ReadNextCommand(text, c.args)
	if err == nil && len(rest) == len(text) && len(text) >= maxCommand {
		err = errTooLarge
	}
	return rest, err
}

// expect starts the clock on a command that has begun to arrive, or stops it.
func (c *conn) expect(begun bool) {
	switch {
	case begun:
		c.due = time.Now().Add(c.server.Timeout)
	case c.due.IsZero():
		return
	default:
		c.due = time.Time{}
	}
	_ = c.socket.SetReadDeadline(c.due)
}

// keep moves an incomplete command to the start of a buffer with room to read into.
func (c *conn) keep(rest []byte) {
	switch size := cap(c.in); {
	case len(rest) == size || len(c.in) == size && size < keptBuffer:
		c.in = make([]byte, 0, 2*size)
	case len(rest) == 0 && size > keptBuffer:
		c.in, c.args = make([]byte, 0, keptBuffer), nil
	}
	c.in = append(c.in[:0], rest...)
}

// send counts the verdicts before the client can learn of them.
func (c *conn) send(bulk bool) {
	publish(&c.counts.allowed, &c.server.allowed)
	publish(&c.counts.refused, &c.server.refused)
	publish(&c.counts.degraded, &c.server.degraded)
	if len(c.out) > 0 && !c.outbox.send(c.out, bulk) {
		c.done = true
	}
	if c.out = c.out[:0]; cap(c.out) > 2*keptBuffer {
		c.out = nil
	}
}

func publish(count *uint64, total *atomic.Uint64) {
	if *count > 0 {
		total.Add(*count)
		*count = 0
	}
}
