package resp

import (
	"syscall"
	"time"
	"unsafe"
)

// converse serves a busy client for one spell, at two system calls a command.
// A net.Conn makes three, since it reads before it waits, and tells the
// scheduler of each, which wakes other threads. Neither call here can block.
//
// Waiting without reading first misses an end of input that came with the last
// command. The ordinary read that follows the spell finds it.
func (c *conn) converse() {
	socket, ok := c.socket.(syscall.Conn)
	if !ok {
		return
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return
	}
	_ = c.socket.SetReadDeadline(time.Now().Add(spell))
	_ = raw.Read(func(fd uintptr) (over bool) { // The next read reports a broken socket.
		room := c.in[:cap(c.in)]
		n, errno := transfer(syscall.SYS_READ, fd, room)
		if n == 0 {
			return errno != syscall.EAGAIN
		}
		if c.outbox.try == nil {
			c.outbox.try = func(text []byte) int { n, _ := transfer(syscall.SYS_WRITE, fd, text); return n }
		}
		c.receive(n)
		return c.done || len(c.in) > 0 || n == len(room)
	})
	c.outbox.try = nil
	_ = c.socket.SetReadDeadline(c.due)
}

// transfer reads or writes, without waiting, and returns how many bytes.
func transfer(call, fd uintptr, text []byte) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(&text[0])), uintptr(len(text))) //nolint:gosec // The kernel keeps no reference.
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0 //nolint:gosec // It is at most len(text).
}
