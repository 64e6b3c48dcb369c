package proxy

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/weirhttp"
)

// exchange is the client's side of one request. It puts a deadline on each read
// and write, not on the whole, so a stalled client is dropped and a stream is not.
// Setting a deadline fails only on a connection that is gone, as its next use reports.
type exchange struct {
	http.ResponseWriter
	proxy   *proxy
	control *http.ResponseController
	http1   bool
	// body is nil if the request has none.
	body *body
	// admitted is the request once it has passed the middleware.
	admitted *http.Request
	informed bool
}

func (p *proxy) begin(w http.ResponseWriter, r *http.Request) (*exchange, *http.Request) {
	x := &exchange{ResponseWriter: w, proxy: p, control: http.NewResponseController(w), http1: r.ProtoMajor == 1}
	if r.ContentLength != 0 {
		x.body = &body{ReadCloser: r.Body, exchange: x}
		r = new(*r) // The server looks at its own request's body.
		r.Body = x.body
	}
	return x, r
}

// exchangeOf finds the exchange under the middleware's own writer.
func exchangeOf(w http.ResponseWriter) *exchange {
	for {
		if x, ok := w.(*exchange); ok {
			return x
		}
		w = w.(interface{ Unwrap() http.ResponseWriter }).Unwrap()
	}
}

func (x *exchange) deadline() time.Time { return time.Now().Add(x.proxy.Stall) }

// Unwrap lets the reverse proxy hijack the connection, which clears its deadlines.
func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

func (x *exchange) WriteHeader(status int) {
	if status < http.StatusOK {
		x.informed = true
		stripReport(x.Header())
		_ = x.paced(func() error { x.ResponseWriter.WriteHeader(status); return nil })
		return
	}
	header := x.Header()
	if x.informed { // The reverse proxy clears the header after a 1xx.
		weirhttp.Decision(x.admitted).SetHeaders(header)
	}
	if header["Content-Type"] == nil {
		header["Content-Type"] = nil // The server would guess one.
	}
	// To keep the connection, the server would first swallow the rest of the body,
	// which the application may still be reading.
	if x.http1 && (!x.proxy.Ready() || x.body.unfinished()) {
		header.Set("Connection", "close")
	}
	x.ResponseWriter.WriteHeader(status)
}

// Write holds nothing back, since a reply of known length can be a stream too.
func (x *exchange) Write(p []byte) (n int, err error) {
	err = x.paced(func() error {
		if n, err = x.ResponseWriter.Write(p); err != nil {
			return err
		}
		return x.control.Flush()
	})
	return n, err
}

func (x *exchange) FlushError() error { return x.paced(x.control.Flush) }

// paced clears its deadline, since in HTTP/2 one that passes ends even a quiet stream.
func (x *exchange) paced(write func() error) error {
	_ = x.control.SetWriteDeadline(x.deadline())
	err := write()
	if err == nil {
		_ = x.control.SetWriteDeadline(time.Time{})
	}
	return err
}

// end bounds what the server still writes and reads after the handler.
func (x *exchange) end() {
	_ = x.control.SetWriteDeadline(x.deadline())
	if x.body != nil {
		x.body.end()
	}
}

// body is read by the transport's goroutine, which may outlive the handler.
type body struct {
	io.ReadCloser
	exchange *exchange
	// err is the first error of a read, which is io.EOF for a whole body.
	err atomic.Pointer[error]

	// mu guards the fields below, and the read deadline.
	mu    sync.Mutex
	ended bool
	// reading has the read that is under way.
	reading sync.WaitGroup
}

func (b *body) Read(p []byte) (int, error) {
	if err := b.err.Load(); err != nil {
		return 0, *err
	}
	b.mu.Lock()
	if b.ended {
		b.mu.Unlock()
		return 0, http.ErrBodyReadAfterClose
	}
	b.reading.Add(1)
	defer b.reading.Done()
	_ = b.exchange.control.SetReadDeadline(b.exchange.deadline())
	b.mu.Unlock()

	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.err.Store(new(err))
	}
	_ = b.exchange.control.SetReadDeadline(time.Time{})
	return n, err
}

func (b *body) unfinished() bool {
	if b == nil {
		return false
	}
	err := b.err.Load()
	return err == nil || !errors.Is(*err, io.EOF)
}

// failure is the client's fault in sending the body, if it made one.
func (b *body) failure() error {
	if b.unfinished() && b.err.Load() != nil {
		return *b.err.Load()
	}
	return nil
}

// end stops a read that is under way, after which the server would clear the deadline.
func (b *body) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended = true
	control, stalled := b.exchange.control, b.failure() != nil
	if b.unfinished() {
		_ = control.SetReadDeadline(time.Unix(1, 0))
	}
	b.reading.Wait()
	switch {
	case stalled:
		_ = control.SetReadDeadline(time.Unix(1, 0))
	case b.unfinished():
		_ = control.SetReadDeadline(b.exchange.deadline())
	}
}
