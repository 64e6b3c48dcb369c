// Package api is the HTTP door to the engine.
package api

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir"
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
}

// New returns the API of engine. The health check fails once ready reports false.
func New(engine *weir.Engine, ready func() bool) *Handler {
	h := &Handler{engine: engine}
	h.Handle("/v1/check", only(withoutBrowsers(http.HandlerFunc(h.check)), http.MethodPost))
	h.Handle("/v1/identity", only(withoutBrowsers(http.HandlerFunc(h.identity)), http.MethodPost))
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
	limited  io.LimitedReader
	body     bytes.Buffer
	decoder  checkDecoder
	decision weir.Decision
	reply    []byte
}

var calls = sync.Pool{New: func() any { return new(call) }}

func (h *Handler) check(w http.ResponseWriter, r *http.Request) {
	h.serve(w, r, func(c *call) error {
		if err := h.engine.Decide(r.Context(), &c.decoder.request, &c.decision); err != nil {
			return err
		}
		c.decision.SetHeaders(w.Header())
		c.reply = append(c.decision.AppendJSON(c.reply[:0]), '\n')
		send(w, c.decision.Status(), c.reply)
		return nil
	})
}

func (h *Handler) identity(w http.ResponseWriter, r *http.Request) {
	h.serve(w, r, func(c *call) error {
		err := h.engine.ReportIdentity(r.Context(), &c.decoder.request)
		if err == nil {
			w.WriteHeader(http.StatusNoContent)
		}
		return err
	})
}

// serve decodes a call for answer, which either replies or returns the engine's error.
func (h *Handler) serve(w http.ResponseWriter, r *http.Request, answer func(*call) error) {
	c := calls.Get().(*call)
	if status, err := c.read(r); err != nil {
		h.malformed.Add(1)
		fail(w, status, err.Error())
	} else if err := answer(c); err != nil {
		fail(w, http.StatusBadRequest, err.Error())
	}
	if c.body.Cap() <= maxPooledBytes {
		calls.Put(c)
	}
}

var errTooLarge = fmt.Errorf("the body is larger than %d bytes", MaxBodyBytes)

// read decodes the body. The status is that of the error, if there is one.
func (c *call) read(r *http.Request) (int, error) {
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
	return http.StatusBadRequest, c.decoder.decode(&c.body)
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
