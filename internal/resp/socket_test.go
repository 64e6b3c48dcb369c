package resp

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

// These tests use real sockets, for their buffers and half-closing.

func dial(t *testing.T, address string) *client {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testbed.Patience))
	return &client{t: t, Conn: conn}
}

func listening(t *testing.T, o Options) (*rig, *client) {
	r, l := newRig(t, false, o), testbed.Listen(t)
	go func() { _ = r.Serve(l) }()
	return r, dial(t, l.Addr().String())
}

func TestBusyClientThatHalfCloses(t *testing.T) {
	_, c := listening(t, Options{})
	for i := range 3000 {
		text := fmt.Sprint(i, strings.Repeat("x", i%7/6*i*10))
		c.want("ECHO "+text, text)
	}
	c.send(encode("PING"))
	if err := c.Conn.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	c.wantEnd("PONG")
}

func TestRepliesLargerThanTheSocket(t *testing.T) {
	r, c := listening(t, Options{})
	var commands []string
	for i := range 8000 {
		commands = append(commands, fmt.Sprintf("ECHO %02000d", i))
	}
	c.want("PING", "PONG")
	for i, reply := range c.pipeline(commands...) {
		if "ECHO "+reply != commands[i] {
			t.Fatalf("reply %d is out of order", i)
		}
	}
	if err := r.Shutdown(t.Context()); err != nil {
		t.Error(err)
	}
	c.wantEnd("")
}

func TestClientThatStopsReadingIsDropped(t *testing.T) {
	r, c := listening(t, Options{Timeout: 200 * time.Millisecond})
	c.want("PING", "PONG")
	text := encode("COMMAND")
	testbed.Eventually(t, "the connection to close", func() bool {
		_, _ = c.Write([]byte(strings.Repeat(string(text), 300)))
		return r.clients.Load() == 0
	})
}
