package resp

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestBadInputEndsTheConnection(t *testing.T) {
	for _, test := range []struct{ input, want string }{
		{"*1\r\n$-2\r\n", "invalid bulk length"},
		{"*1\r\n$9223372036854775807\r\nx", "invalid bulk length"},
		{"*1\r\n:1\r\n", "ERR Protocol error: expected '$'"},
		{"$4 PING\r\n", "expected '*'"},
		{"*1\r\n$999999999\r\n" + strings.Repeat("x", maxCommand), "over 256 KiB"},
		{"*9223372036854775807\r\n" + strings.Repeat("$0\r\n\r\n", maxCommand/6), "over 256 KiB"},
		{"*" + strings.Repeat("1", maxCommand), "over 256 KiB"},
		{strings.Repeat("a ", maxInline), "over 4 KiB"},
		{"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nDEL k\r\n", "not HTTP"},
	} {
		c := newRig(t, false, Options{}).connect(t)
		go func() { _, _ = io.WriteString(c, test.input) }()
		c.wantEnd(test.want)
	}
}

func TestCommandsInPieces(t *testing.T) {
	c := newRig(t, true, Options{}).connect(t)
	for _, b := range encode("CL.THROTTLE k 0 1 1") {
		c.send([]byte{b})
	}
	if got := show(c.next()); got != "0 1 0 -1 1" {
		t.Errorf("got %s", got)
	}
	long := strings.Repeat("x", maxCommand-100)
	c.want("ECHO "+long, long, "CL.THROTTLE k 0 1 1", "1 1 0 1 1")
}

func TestLongPipelineIsReadBeforeItsRepliesAre(t *testing.T) {
	replies := newRig(t, true, Options{}).connect(t).pipeline(slices.Repeat([]string{"CL.THROTTLE k 19998 1 1"}, 20_000)...)
	if got := replies[19_998:]; !slices.Equal(got, []string{"0 19999 0 -1 19999", "1 19999 0 1 19999"}) {
		t.Errorf("got %q", got)
	}
}

func TestBacklogAndTransactionAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 128 << 10
		r, echo := newRig(t, false, Options{}), "ECHO "+strings.Repeat("x", size)
		c, text, sent := r.connect(t), encode(echo), 0
		for ; sent < 2*maxBacklog; sent += size {
			if _, err := c.Write(text); err != nil {
				break
			}
		}
		if sent < maxBacklog || sent > maxBacklog+4*size {
			t.Errorf("a client that never reads was dropped after %d bytes", sent)
		}
		c = r.connect(t)
		c.want("MULTI", "OK")
		for range maxBacklog/size - 1 {
			c.want(echo, "QUEUED")
		}
		c.want(echo, "-ERR the transaction is over 32 MiB", "EXEC", "-EXECABORT*")
	})
}

func TestSlowClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false, Options{Timeout: 10 * time.Second, IsToken: withToken})
		idle, stranger, trickler, deaf := r.connect(t), r.connect(t), r.connect(t), r.connect(t)
		for _, c := range []*client{idle, trickler, deaf} {
			c.want("AUTH s3cret", "OK")
		}
		start := time.Now()
		deaf.send(encode("PING"))
		for _, piece := range []string{"*1\r", "\n$4", "\r\nP"} {
			trickler.send([]byte(piece))
			stranger.want("PING", "-NOAUTH*")
			time.Sleep(3 * time.Second)
		}
		trickler.wantEnd("timed out")
		stranger.wantEnd("timed out")
		synctest.Wait()
		if deaf.wantEnd(""); time.Since(start) != 10*time.Second {
			t.Errorf("dropped after %s", time.Since(start))
		}
		time.Sleep(24 * time.Hour)
		idle.want("PING", "PONG")
	})
}

func TestShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false, Options{})
		idle, begun, stuck := r.connect(t), r.connect(t), r.connect(t)
		begun.send([]byte("PI"))
		stuck.send([]byte("PI"))
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		result := make(chan error)
		go func() { result <- r.Shutdown(ctx) }()
		idle.wantEnd("")
		time.Sleep(time.Second)
		begun.send([]byte("NG\r\nPI"))
		if begun.wantEnd("PONG"); ctx.Err() != nil {
			t.Error("the connections that were not stuck closed late")
		}
		if stuck.wantEnd(""); <-result == nil || ctx.Err() == nil {
			t.Error("the stuck connection was not cut off at the deadline")
		}
	})
}

func TestTooManyClients(t *testing.T) {
	r := newRig(t, false, Options{})
	r.clients.Store(maxClients - 1)
	r.connect(t).want("PING", "PONG")
	r.connect(t).wantEnd("max number of clients")
}
