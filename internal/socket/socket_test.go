package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/weir/weir/internal/testbed"
)

func pair(t *testing.T) (accepted, dialled net.Conn) {
	t.Helper()
	l := testbed.Listen(t)
	dialled, err := new(net.Dialer).DialContext(t.Context(), "tcp", l.Addr().String())
	if err == nil {
		accepted, err = Listener(l).Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = accepted.Close(), dialled.Close() })
	return accepted, dialled
}

func TestIsAConn(t *testing.T) {
	nettest.TestConn(t, func() (near, far net.Conn, stop func(), err error) {
		near, far = pair(t)
		return near, wrap(far), func() { _, _ = near.Close(), far.Close() }, nil
	})
}

func TestDeadlineMovedWhileWaiting(t *testing.T) {
	const soon, later = 20 * time.Millisecond, 100 * time.Millisecond
	for name, call := range map[string]func(net.Conn) error{
		"read":  func(c net.Conn) error { _, err := c.Read(make([]byte, 1)); return err },
		"write": func(c net.Conn) error { _, err := c.Write(make([]byte, 64<<20)); return err },
	} {
		for _, first := range []time.Duration{2 * soon, time.Hour} {
			c, _ := pair(t)
			start := time.Now()
			_ = c.SetDeadline(start.Add(first))
			moved := make(chan bool, 1)
			time.AfterFunc(soon, func() {
				_ = c.SetDeadline(start.Add(later))
				moved <- time.Since(start) < first // A loaded machine may get here too late.
			})
			err := call(c)
			if took := time.Since(start); !errors.Is(err, os.ErrDeadlineExceeded) || <-moved && took < later {
				t.Errorf("a %s whose deadline moved from %s to %s ended after %s with %v", name, first, later, took, err)
			}
		}
	}
}

func TestTimerOfAnEarlierCallEndsNoOther(t *testing.T) {
	c, far := pair(t)
	_ = c.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
	if _, err := c.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal(err)
	}
	_ = c.SetReadDeadline(time.Time{})
	time.AfterFunc(20*time.Millisecond, func() { _, _ = io.WriteString(far, "late"); _ = far.Close() })
	if text, err := io.ReadAll(c); string(text) != "late" || err != nil {
		t.Errorf("got %q, %v", text, err)
	}
	_ = c.Close()
	_, err := c.Read(make([]byte, 1))
	if op, _ := errors.AsType[*net.OpError](err); op == nil || op.Op != "read" || !errors.Is(err, net.ErrClosed) {
		t.Errorf("a read after Close got %v", err)
	}
}
