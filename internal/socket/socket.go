// Package socket makes the connections of a busy server cheaper. A decision takes
// less time than what a net.Conn spends around it, in two ways:
//
//   - It tells the scheduler of each system call, in case that blocks. None does
//     here, yet the telling keeps the runtime's monitor thread awake.
//   - It moves a timer for each deadline, of which net/http sets eight a request.
//     Here a deadline gets a timer only once a call has to wait.
//
// Only Linux has a stable way to make raw system calls, so elsewhere connections stay as they are.
package socket

import "net"

// Listener returns l with its TCP and Unix connections made cheaper.
func Listener(l net.Listener) net.Listener { return listener{l} }

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return wrap(c), nil
}

// Conn is what Listener makes of a connection, where it can.
type Conn interface {
	net.Conn
	// Offer writes as much of p as the socket takes without waiting, and returns how much.
	Offer(p []byte) int
	// Follow reads into p and calls got with the length, again and again, until got
	// returns false, p is filled or a read fails. It makes one system call a message,
	// where Read, which has to try before it may wait, makes two. It can miss an end of
	// input that comes with the last message, so set a deadline, and call Read
	// afterwards. Close waits for got, which therefore must not call it.
	Follow(p []byte, got func(n int) bool)
}
