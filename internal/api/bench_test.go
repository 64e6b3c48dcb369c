package api

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"
)

const (
	benchPolicy = "attributes: {user: {}}\nrules: [{name: per_user, by: [user], limit: 1000000/1m}]"
	benchBody   = `{"attributes":{"user":"user%d","path":"/api/items","ip":"192.0.2.1"},"cost":1}`
)

func BenchmarkDecode(b *testing.B) {
	var d checkDecoder
	var body bytes.Buffer
	text := fmt.Sprintf(benchBody, 1)
	b.ReportAllocs()
	for b.Loop() {
		body.Reset()
		body.WriteString(text)
		if err := d.decode(&body); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkCheckAgainstEmpty sends the same calls over loopback to /v1/check and
// to a handler that does nothing, in turns, and reports the ratio of throughputs.
func BenchmarkCheckAgainstEmpty(b *testing.B) {
	check := newLoad(b, newHandler(b, benchPolicy))
	empty := newLoad(b, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for b.Loop() {
		check.round(b)
		empty.round(b)
	}
	calls := float64(b.N * connections * callsPerRound)
	b.ReportMetric(calls/check.spent.Seconds(), "checks/s")
	b.ReportMetric(calls/empty.spent.Seconds(), "empty/s")
	b.ReportMetric(100*empty.spent.Seconds()/check.spent.Seconds(), "%-of-empty")
	b.ReportMetric(0, "ns/op")
}

const connections, callsPerRound = 32, 100

// load is a client that does as little as it can, since it shares the CPUs.
type load struct {
	conns []net.Conn
	calls [][]byte
	spent time.Duration
}

func newLoad(b *testing.B, h http.Handler) *load {
	b.Helper()
	server := httptest.NewServer(h)
	b.Cleanup(server.Close)
	l := &load{}
	for range connections {
		conn, err := new(net.Dialer).DialContext(b.Context(), "tcp", server.Listener.Addr().String())
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _ = conn.Close() })
		l.conns = append(l.conns, conn)
	}
	for user := range connections * callsPerRound {
		body := fmt.Sprintf(benchBody, user)
		l.calls = append(l.calls, fmt.Appendf(nil, "POST /v1/check HTTP/1.1\r\nHost: weir\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
	}
	return l
}

func (l *load) round(b *testing.B) {
	b.Helper()
	start := time.Now()
	var callers sync.WaitGroup
	for i, conn := range l.conns {
		callers.Go(func() {
			replies := bufio.NewReader(conn)
			for _, call := range l.calls[i*callsPerRound:][:callsPerRound] {
				if err := exchange(conn, replies, call); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	callers.Wait()
	l.spent += time.Since(start)
}

// exchange relies on a small reply's being written, and so read, in one piece.
func exchange(conn io.Writer, replies *bufio.Reader, call []byte) error {
	if _, err := conn.Write(call); err != nil {
		return err
	}
	const ok = "HTTP/1.1 200"
	if start, err := replies.Peek(len(ok)); err != nil || string(start) != ok {
		return fmt.Errorf("the reply starts %q: %w", start, err)
	}
	_, err := replies.Discard(replies.Buffered())
	return err
}
