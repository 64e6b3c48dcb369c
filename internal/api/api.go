// Package api is the HTTP door to the engine.
package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/tracing"
)

// MaxBodyBytes bounds the body of a call.
const MaxBodyBytes = weir.MaxCallBytes

// maxPooledBytes keeps one large call from pinning its buffers for good.
const maxPooledBytes = 64 << 10

// Handler serves the decision API. A server may add routes of its own.
type Handler struct {
	http.ServeMux
	engine    *weir.Engine
	malformed atomic.Uint64
	draining  context.Context
	drain     context.CancelFunc
}

// New returns the API of engine. The health check fails once ready reports false.
func New(engine *weir.Engine, ready func() bool) *Handler {
	h := &Handler{engine: engine}
	h.draining, h.drain = context.WithCancel(context.Background())
	for path, handler := range map[string]http.HandlerFunc{"/v1/check": h.check, "/v1/finish": h.finish, "/v1/renew": h.renew, "/v1/identity": h.identity} {
		h.Handle(path, only(withoutBrowsers(handler), http.MethodPost))
	}
	h.Handle("/healthcheck", Health(ready))
	h.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		fail(w, http.StatusNotFound, "no such endpoint; decisions are at POST /v1/check, and metrics are on the admin port")
	})
	return h
}

// HandleDecision adds a route that spends tallies, and so is closed to browsers.
func (h *Handler) HandleDecision(pattern string, handler http.Handler) {
	h.Handle(pattern, withoutBrowsers(handler))
}

// Malformed counts the calls whose body was refused before the engine saw it.
func (h *Handler) Malformed() uint64 { return h.malformed.Load() }

// Health answers 200 while ready reports true, and 503 after that.
func Health(ready func() bool) http.Handler {
	return only(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !ready() {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "OK")
	}), http.MethodGet, http.MethodHead)
}

func only(next http.Handler, methods ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(methods, r.Method) {
			w.Header().Set("Allow", strings.Join(methods, ", "))
			fail(w, http.StatusMethodNotAllowed, fmt.Sprintf("method %.20s is not allowed here; use %s", r.Method, methods[0]))
			return
		}
		next.ServeHTTP(w, r)
	})
}

// withoutBrowsers keeps a web page from spending tallies through its visitor's
// browser, which may well reach a server on loopback.
func withoutBrowsers(next http.Handler) http.Handler {
	guard := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The guard believes an Origin that equals the Host, as does that of a page
		// whose DNS name was pointed here. This port serves no page of its own.
		unproven := r.Header["Origin"] != nil && r.Header["Sec-Fetch-Site"] == nil
		if unproven || guard.Check(r) != nil {
			fail(w, http.StatusForbidden, "cross-origin browser requests are refused; call from a server, with no Origin or Sec-Fetch-Site header")
			return
		}
		next.ServeHTTP(w, r)
	})
}

// call is the memory of one check, reused by the next.
type call struct {
	limited   io.LimitedReader
	body      bytes.Buffer
	decoder   checkDecoder
	presented ticketDecoder
	decision  weir.Decision
	reply     []byte
}

var calls = sync.Pool{New: func() any { return new(call) }}

func (c *call) decodeCheck() error { return c.decoder.decode(&c.body) }

func (h *Handler) check(w http.ResponseWriter, r *http.Request) {
	h.serve(w, r, (*call).decodeCheck, func(c *call) (err error) {
		if c.decoder.request.Wait > 0 {
			err = h.wait(w, r, c)
		} else {
			// A call to the store that was cut short could take a slot that nobody knows of.
			err = h.engine.Decide(tracing.Detach(r.Context()), &c.decoder.request, &c.decision)
		}
		if err != nil {
			return err
		}
		return c.deliver(w, r)
	})
}

// deliver replies with the decision, and gives back a slot that the caller will not hear of.
func (c *call) deliver(w http.ResponseWriter, r *http.Request) error {
	d := &c.decision
	if d.Lease > 0 && r.Context().Err() != nil {
		_ = d.Cancel(r.Context()) // Failing that, the lease runs out.
		return errHungUp
	}
	d.SetHeaders(w.Header())
	c.reply = append(d.AppendJSON(c.reply[:0]), '\n')
	if d.Lease == 0 {
		send(w, d.Status(), c.reply)
		return nil
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(c.reply)))
	send(w, d.Status(), c.reply)
	if err := http.NewResponseController(w).Flush(); err != nil && !errors.Is(err, http.ErrNotSupported) {
		_ = d.Cancel(r.Context())
	}
	return nil
}

func (h *Handler) identity(w http.ResponseWriter, r *http.Request) {
	h.serve(w, r, (*call).decodeCheck, func(c *call) error {
		return done(w, h.engine.ReportIdentity(r.Context(), &c.decoder.request))
	})
}

// done replies 204 unless there is an error, which it returns.
func done(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// serve decodes a call for answer, which either replies or returns the engine's error.
func (h *Handler) serve(w http.ResponseWriter, r *http.Request, decode, answer func(*call) error) {
	c := calls.Get().(*call)
	if status, err := c.read(r, decode); err != nil {
		h.malformed.Add(1)
		fail(w, status, err.Error())
	} else if err := answer(c); err != nil {
		fail(w, statusOf(err), err.Error())
	}
	if c.body.Cap() <= maxPooledBytes {
		calls.Put(c)
	}
}

var errTooLarge = fmt.Errorf("the body is larger than %d bytes", MaxBodyBytes)

// read decodes the body. The status is that of the error, if there is one.
func (c *call) read(r *http.Request, decode func(*call) error) (int, error) {
	if r.ContentLength > MaxBodyBytes {
		return http.StatusRequestEntityTooLarge, errTooLarge
	}
	c.body.Reset()
	c.limited = io.LimitedReader{R: r.Body, N: MaxBodyBytes + 1}
	n, err := c.body.ReadFrom(&c.limited)
	c.limited.R = nil
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return http.StatusRequestTimeout, errors.New("the body did not arrive in time")
	case err != nil:
		return http.StatusBadRequest, fmt.Errorf("cannot read the body: %w", err)
	case n > MaxBodyBytes:
		return http.StatusRequestEntityTooLarge, errTooLarge
	}
	return http.StatusBadRequest, decode(c)
}

func fail(w http.ResponseWriter, status int, message string) {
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
