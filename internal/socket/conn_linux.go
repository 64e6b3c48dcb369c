package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

// stream is a *net.TCPConn or a *net.UnixConn, without the methods that would get round conn's own.
type stream interface {
	net.Conn
	CloseWrite() error
}

type conn struct {
	stream
	in, out half
}

// half is one direction of a connection.
type half struct {
	deadline deadline
	// poll calls attempt until that returns true, and waits for the socket in between.
	poll func(attempt func(fd uintptr) bool) error
	// These are methods, bound once.
	attempt, offer func(fd uintptr) bool

	// mu guards the call under way, which is kept here so that it allocates nothing.
	mu     sync.Mutex
	p      []byte
	n      int
	errno  syscall.Errno
	waited bool
	// streak counts the system calls since the last wait.
	streak int
}

func wrap(plain net.Conn) net.Conn {
	s, ok := plain.(interface {
		stream
		syscall.Conn
	})
	if !ok {
		return plain
	}
	raw, err := s.SyscallConn()
	if err != nil {
		return plain
	}
	c := &conn{stream: s}
	c.in.poll, c.in.attempt, c.in.deadline.setTimer = raw.Read, c.in.read, s.SetReadDeadline
	c.out.poll, c.out.attempt, c.out.deadline.setTimer = raw.Write, c.out.write, s.SetWriteDeadline
	c.out.offer = c.out.fill
	return c
}

func (c *conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := c.in.do(p, c.in.attempt)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, c.describe("read", err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.out.do(p, c.out.attempt)
	return n, c.describe("write", err)
}

func (c *conn) Offer(p []byte) int {
	h := &c.out
	h.mu.Lock()
	defer h.mu.Unlock()
	h.p, h.n = p, 0
	_ = h.poll(h.offer) // The Write of what is left reports any error.
	h.p = nil
	return h.n
}

func (c *conn) Follow(p []byte, got func(n int) bool) {
	h := &c.in
	_, _ = h.do(p, func(fd uintptr) bool {
		if !h.read(fd) {
			return false
		}
		// A read that leaves room has emptied the socket, so more input will be announced.
		return h.n == 0 || !got(h.n) || h.n == min(len(p), maxTransfer) || h.wait()
	})
}

func (c *conn) SetReadDeadline(t time.Time) error  { c.in.deadline.set(t); return nil }
func (c *conn) SetWriteDeadline(t time.Time) error { c.out.deadline.set(t); return nil }

func (c *conn) SetDeadline(t time.Time) error {
	c.in.deadline.set(t)
	c.out.deadline.set(t)
	return nil
}

// describe words an error as package net does, since net/http looks at its Op. A timeout
// is left bare: net/http causes one in every request, to end its background read.
func (c *conn) describe(op string, err error) error {
	if err == nil || err == os.ErrDeadlineExceeded { //nolint:errorlint // It is do's own.
		return err
	}
	if raw, ok := errors.AsType[*net.OpError](err); ok {
		err = raw.Err
	}
	return &net.OpError{Op: op, Net: c.LocalAddr().Network(), Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

func (h *half) do(p []byte, attempt func(fd uintptr) bool) (n int, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.p, h.n, h.errno = p, 0, 0
	for {
		if !h.deadline.begin() {
			err = os.ErrDeadlineExceeded
			break
		}
		if err = h.poll(attempt); h.waited {
			h.waited = false
			h.deadline.wait(false)
		}
		if err == nil || !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		h.deadline.silence()
	}
	if h.p = nil; err == nil && h.errno != 0 {
		err = h.errno
	}
	return h.n, err
}

// wait prepares to wait for the socket, and returns the false that has poll do so.
func (h *half) wait() bool {
	if h.streak = 0; !h.waited {
		h.waited = true
		h.deadline.wait(true)
	}
	return false
}

func (h *half) read(fd uintptr) bool {
	h.n, h.errno = h.transfer(syscall.SYS_READ, fd, h.p)
	return h.errno != syscall.EAGAIN || h.wait()
}

func (h *half) write(fd uintptr) bool {
	h.fill(fd)
	return h.errno != syscall.EAGAIN || h.wait()
}

// fill writes until the socket takes no more.
func (h *half) fill(fd uintptr) bool {
	for h.errno = 0; h.n < len(h.p) && h.errno == 0; {
		var n int
		n, h.errno = h.transfer(syscall.SYS_WRITE, fd, h.p[h.n:])
		h.n += n
	}
	return true
}

const (
	// maxTransfer bounds the time for which a system call can hold up the collector.
	maxTransfer = 256 << 10
	// maxStreak is how many reads in a row may find input before the scheduler is told of
	// one. That wakes the monitor, which alone can preempt the goroutine of a client that never pauses.
	maxStreak = 16
)

//nolint:gosec // The kernel keeps no reference to p, and n is at most its length.
func (h *half) transfer(call, fd uintptr, p []byte) (int, syscall.Errno) {
	n, size, errno := uintptr(0), uintptr(min(len(p), maxTransfer)), syscall.EINTR
	for errno == syscall.EINTR {
		if h.streak++; call == syscall.SYS_READ && h.streak%maxStreak == 0 {
			n, _, errno = syscall.Syscall(call, fd, uintptr(unsafe.Pointer(&p[0])), size)
		} else {
			n, _, errno = syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(&p[0])), size)
		}
	}
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
