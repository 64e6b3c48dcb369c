package rlsload

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	// window is how much the server may send unacknowledged.
	window = 1 << 30
	// defaultWindow is HTTP/2's, until a peer says otherwise.
	defaultWindow = 65535
	// patience is how long after its end a run may wait for replies.
	patience = 10 * time.Second
)

// conn is one HTTP/2 connection. Errors in writing stick to out, and show at its Flush.
type conn struct {
	socket net.Conn
	in     *bufio.Reader
	framer *http2.Framer
	fields *hpack.Decoder
	// failure is the latest gRPC status or message that reported an error.
	failure string
	// received counts the bytes not yet given back to the server's window.
	received uint32

	script *script
	// header opens the next call; repeat, which only refers to it, all later ones.
	header, repeat []byte

	mu         sync.Mutex // guards what follows, and writing
	out        *bufio.Writer
	next       int
	stream     uint32
	sendWindow int
	maxStreams int
	// due and open hold the times when calls were wanted, before and after they are sent.
	due       []time.Time
	open      map[uint32]time.Time
	latencies []time.Duration
	verdicts  int
	refused   int
}

func dial(addr string, timeout time.Duration, s *script, first int) (*conn, error) {
	socket, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	c := &conn{
		socket: socket, in: bufio.NewReaderSize(socket, 64<<10), out: bufio.NewWriterSize(socket, 64<<10),
		script: s, next: first, stream: 1, sendWindow: defaultWindow, maxStreams: 1 << 20, open: map[uint32]time.Time{},
	}
	c.framer = http2.NewFramer(c.out, c.in)
	c.framer.SetReuseFrames()
	c.fields = hpack.NewDecoder(4096, func(f hpack.HeaderField) {
		if f.Name == "grpc-status" && f.Value != "0" || f.Name == "grpc-message" && f.Value != "" {
			c.failure = f.Name + " " + f.Value
		}
	})
	c.header, c.repeat = headerBlocks(addr, timeout)
	_, _ = c.out.WriteString(http2.ClientPreface)
	_ = c.framer.WriteSettings()
	_ = c.framer.WriteWindowUpdate(0, window-defaultWindow)
	return c, c.out.Flush()
}

func headerBlocks(addr string, timeout time.Duration) (first, later []byte) {
	fields := [][2]string{
		{":method", "POST"}, {":scheme", "http"}, {":path", rlsv3.RateLimitService_ShouldRateLimit_FullMethodName},
		{":authority", addr}, {"te", "trailers"}, {"content-type", "application/grpc"},
	}
	if timeout > 0 {
		fields = append(fields, [2]string{"grpc-timeout", fmt.Sprintf("%dm", timeout.Milliseconds())})
	}
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	encode := func() []byte {
		block.Reset()
		for _, f := range fields {
			_ = encoder.WriteField(hpack.HeaderField{Name: f[0], Value: f[1]})
		}
		return bytes.Clone(block.Bytes())
	}
	return encode(), encode()
}

// run makes this connection's share of calls for a time, and waits for their replies.
func (c *conn) run(l Load, d time.Duration) error {
	c.latencies, c.verdicts, c.refused = c.latencies[:0], 0, 0
	start := time.Now()
	if err := c.socket.SetDeadline(start.Add(d + patience)); err != nil {
		return err
	}
	if l.Rate == 0 {
		c.offer(l.InFlight)
		return c.read(l.InFlight, start.Add(d))
	}
	interval := time.Second * time.Duration(l.Connections) / time.Duration(l.Rate)
	total := int(d / interval)
	var pacer sync.WaitGroup
	defer pacer.Wait()
	pacer.Go(func() {
		for sent := 0; sent < total; {
			time.Sleep(time.Until(start.Add(time.Duration(sent+1) * interval)))
			n := min(total, int(time.Since(start)/interval)) - sent
			c.offer(n)
			sent += n
		}
	})
	return c.read(total, start)
}

func (c *conn) offer(calls int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for range calls {
		c.due = append(c.due, now)
	}
	_ = c.send()
}

// send starts as many due calls as the server allows.
func (c *conn) send() error {
	sent := 0
	for _, due := range c.due {
		request := c.script.requests[c.script.order[c.next]]
		if len(request) > c.sendWindow || len(c.open) >= c.maxStreams {
			break
		}
		_ = c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: c.stream, BlockFragment: c.header, EndHeaders: true})
		_ = c.framer.WriteData(c.stream, true, request)
		c.open[c.stream] = due
		c.header, c.stream, c.next = c.repeat, c.stream+2, (c.next+1)%len(c.script.order)
		c.sendWindow -= len(request)
		sent++
	}
	c.due = c.due[:copy(c.due, c.due[sent:])]
	return c.out.Flush()
}

// read takes replies until so many calls have ended. One that ends before until is replaced.
func (c *conn) read(calls int, until time.Time) error {
	for calls > 0 {
		frame, err := c.framer.ReadFrame()
		if err != nil {
			return err
		}
		c.mu.Lock()
		ended, err := c.take(frame)
		if ended {
			now, id := time.Now(), frame.Header().StreamID
			c.latencies = append(c.latencies, now.Sub(c.open[id]))
			delete(c.open, id)
			if now.Before(until) {
				c.due = append(c.due, now)
			} else {
				calls--
			}
		}
		if err == nil && (c.in.Buffered() == 0 || calls == 0) {
			err = c.send()
		}
		c.mu.Unlock()
		if err != nil {
			return err
		}
	}
	if c.verdicts != len(c.latencies) {
		return fmt.Errorf("%d calls got %d verdicts", len(c.latencies), c.verdicts)
	}
	return nil
}

// take handles a frame, and reports whether it ended a call.
func (c *conn) take(frame http2.Frame) (ended bool, err error) {
	switch f := frame.(type) {
	case *http2.HeadersFrame:
		if _, err := c.fields.Write(f.HeaderBlockFragment()); err != nil {
			return false, err
		}
		if c.failure != "" {
			return false, errors.New("a call failed: " + c.failure)
		}
		return f.StreamEnded(), c.fields.Close()
	case *http2.DataFrame:
		c.count(f.Data())
		if c.received += f.Length; c.received > window/2 {
			err, c.received = c.framer.WriteWindowUpdate(0, c.received), 0
		}
	case *http2.WindowUpdateFrame:
		if f.StreamID == 0 {
			c.sendWindow += int(f.Increment)
		}
	case *http2.SettingsFrame:
		if n, ok := f.Value(http2.SettingMaxConcurrentStreams); ok {
			c.maxStreams = int(n)
		}
		if !f.IsAck() {
			err = c.framer.WriteSettingsAck()
		}
	case *http2.PingFrame:
		if !f.IsAck() {
			err = c.framer.WritePing(true, f.Data)
		}
	case *http2.RSTStreamFrame:
		if f.ErrCode != http2.ErrCodeNo {
			err = fmt.Errorf("the server reset a call: %v", f.ErrCode)
		}
	case *http2.GoAwayFrame:
		err = fmt.Errorf("the server closed the connection: %v", f.ErrCode)
	}
	return false, err
}

// count notes the overall code, which is the first field after gRPC's five-byte prefix.
func (c *conn) count(data []byte) {
	switch string(data[min(len(data), 5):min(len(data), 7)]) {
	case "\x08\x01":
		c.verdicts++
	case "\x08\x02":
		c.verdicts++
		c.refused++
	}
}
