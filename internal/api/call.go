package api

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
)

// maxPooledBytes keeps one large call from pinning its buffers for good.
const maxPooledBytes = 64 << 10

// call is the memory of one request, reused by the next.
type call struct {
	limited   io.LimitedReader
	body      bytes.Buffer
	check     checkDecoder
	presented ticketDecoder
	envoy     envoyDecoder
	decision  weir.Decision
	response  rls.Response
	reply     []byte
}

var calls = sync.Pool{New: func() any { return new(call) }}

func (c *call) release() {
	if c.body.Cap() <= maxPooledBytes {
		calls.Put(c)
	}
}

// serve decodes a call for answer, which either replies or returns the engine's error.
func (h *Handler) serve(w http.ResponseWriter, r *http.Request, decode, answer func(*call) error) {
	c := calls.Get().(*call)
	if status, err := c.read(r, weir.MaxCallBytes, decode); err != nil {
		h.malformed.Add(1)
		Fail(w, status, err.Error())
	} else if err := answer(c); err != nil {
		Fail(w, statusOf(err), err.Error())
	}
	c.release()
}

// read decodes a body of up to most bytes. The status is that of the error, if there is one.
func (c *call) read(r *http.Request, most int64, decode func(*call) error) (status int, err error) {
	n := r.ContentLength
	if n <= most {
		c.body.Reset()
		c.limited = io.LimitedReader{R: r.Body, N: most + 1}
		n, err = c.body.ReadFrom(&c.limited)
		c.limited.R = nil
	}
	switch {
	case n > most:
		return http.StatusRequestEntityTooLarge, fmt.Errorf("the body is larger than %d bytes", most)
	case err == nil:
		_ = r.Body.Close() // This spares the server a search for more of it.
		return http.StatusBadRequest, decode(c)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return http.StatusRequestTimeout, errors.New("the body did not arrive in time")
	}
	return http.StatusBadRequest, fmt.Errorf("cannot read the body: %w", err)
}

// statusOf is the status for an error in answering a call.
func statusOf(err error) int {
	switch {
	case errors.Is(err, weir.ErrUnknownTicket):
		return http.StatusGone
	case errors.Is(err, weir.ErrLeaseLost):
		return http.StatusConflict
	case errors.Is(err, weir.ErrUnavailable):
		return http.StatusServiceUnavailable
	case errors.Is(err, errHungUp):
		return http.StatusRequestTimeout
	}
	return http.StatusBadRequest
}

// done replies 204 unless there is an error, which it returns.
func done(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// Fail replies with an error, in the API's form.
func Fail(w http.ResponseWriter, status int, message string) {
	// The only error is for invalid UTF-8, which is replaced.
	body, _ := jsontext.AppendQuote([]byte(`{"error":`), message)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	send(w, status, append(body, "}\n"...))
}

var jsonType = []string{"application/json"}

func send(w http.ResponseWriter, status int, body []byte) {
	w.Header()["Content-Type"] = jsonType
	w.WriteHeader(status)
	_, _ = w.Write(body) // A client that has gone cannot be told.
}
