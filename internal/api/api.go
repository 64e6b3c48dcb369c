// Package api is the HTTP door to the engine.
package api

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/weir/weir"
)

// Handler serves the decision API. A server may add routes of its own.
type Handler struct {
	// routes is by whole path. A ServeMux takes longer, and redirects.
	routes    map[string]http.Handler
	engine    *weir.Engine
	malformed atomic.Uint64
	draining  context.Context
	drain     context.CancelFunc
}

// New returns the API of engine. The health check fails once ready reports false.
func New(engine *weir.Engine, ready func() bool) *Handler {
	h := &Handler{engine: engine}
	h.draining, h.drain = context.WithCancel(context.Background())
	h.routes = map[string]http.Handler{
		"/v1/check": posted(h.check), "/v1/finish": posted(h.finish), "/v1/renew": posted(h.renew), "/v1/identity": posted(h.identity),
		"/healthcheck": Health(ready),
	}
	return h
}

// Handle adds or replaces a route, before any is served.
func (h *Handler) Handle(path string, handler http.Handler) { h.routes[path] = handler }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if route := h.routes[r.URL.Path]; route != nil {
		route.ServeHTTP(w, r)
		return
	}
	Fail(w, http.StatusNotFound, "no such endpoint; decisions are at POST /v1/check, and metrics are on the admin port")
}

// Malformed counts the calls whose body was refused before the engine saw it.
func (h *Handler) Malformed() uint64 { return h.malformed.Load() }

// Health answers 200 while ready reports true, and 503 after that.
func Health(ready func() bool) http.Handler {
	return only(func(w http.ResponseWriter, _ *http.Request) {
		if !ready() {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "OK")
	}, http.MethodGet, http.MethodHead)
}

func posted(next http.HandlerFunc) http.Handler { return only(withoutBrowsers(next), http.MethodPost) }

func only(next http.HandlerFunc, methods ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(methods, r.Method) {
			w.Header().Set("Allow", strings.Join(methods, ", "))
			Fail(w, http.StatusMethodNotAllowed, fmt.Sprintf("method %.20s is not allowed here; use %s", r.Method, methods[0]))
			return
		}
		next(w, r)
	}
}

// withoutBrowsers keeps a web page from spending tallies through its visitor's
// browser, which may well reach a server on loopback.
func withoutBrowsers(next http.HandlerFunc) http.HandlerFunc {
	guard := http.NewCrossOriginProtection()
	return func(w http.ResponseWriter, r *http.Request) {
		// The guard would believe an Origin that equals the Host, as does that of a page
		// whose DNS name was pointed here. This port serves no page of its own.
		if told := r.Header["Sec-Fetch-Site"] != nil; told && guard.Check(r) != nil || !told && r.Header["Origin"] != nil {
			Fail(w, http.StatusForbidden, "cross-origin browser requests are refused; call from a server, with no Origin or Sec-Fetch-Site header")
			return
		}
		next(w, r)
	}
}
