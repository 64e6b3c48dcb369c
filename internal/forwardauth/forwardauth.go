// Package forwardauth is the door for proxies that ask before they pass a
// request on: nginx's auth_request, Caddy's forward_auth and Traefik's ForwardAuth.
//
// It never answers 5xx, which a proxy may take for an outage and so admit the request.
package forwardauth

import (
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/internal/problem"
	"github.com/weir/weir/internal/tracing"
)

const noURI = "The proxy sent no X-Forwarded-Uri header, so the request to judge is unknown. " +
	"In nginx, add: proxy_set_header X-Forwarded-Uri $request_uri;"

// deliveryTimeout bounds the reply to a request that has been held.
const deliveryTimeout = 10 * time.Second

type door struct {
	engine *weir.Engine
	log    *slog.Logger
	often  rate.Sometimes
}

// Register adds /v1/auth and /v1/auth/nginx with handle, for every method.
func Register(handle func(path string, h http.Handler), engine *weir.Engine, log *slog.Logger) {
	d := &door{engine: engine, log: log, often: rate.Sometimes{Interval: time.Minute}}
	handle("/v1/auth", d.handler(problem.Problem.Write))
	handle("/v1/auth/nginx", d.handler(refuseNginx))
}

// refuseNginx answers 403, since nginx makes a 500 of any other refusal. With
// no body, nginx keeps the connection.
func refuseNginx(p problem.Problem, w http.ResponseWriter) {
	w.Header().Set("Weir-Status", strconv.Itoa(p.Status))
	w.WriteHeader(http.StatusForbidden)
}

// call is the memory of one decision, reused by the next.
type call struct {
	request  weir.Request
	raw      weir.HTTPRequest
	decision weir.Decision
}

var calls = sync.Pool{New: func() any { return new(call) }}

func (d *door) handler(refuse func(problem.Problem, http.ResponseWriter)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		uri := last(r.Header["X-Forwarded-Uri"], "")
		if uri == "" {
			// nginx shows nobody the body.
			d.often.Do(func() { d.log.Warn("forward auth is set up wrongly", "caller", r.RemoteAddr, "error", noURI) })
			problem.New(http.StatusBadRequest, noURI).Write(w)
			return
		}
		delete(r.Header, "Weir-Token")
		c := calls.Get().(*call)
		defer calls.Put(c)
		c.raw = weir.HTTPRequest{
			Method: last(r.Header["X-Forwarded-Method"], r.Method), Host: last(r.Header["X-Forwarded-Host"], r.Host), URI: uri,
			Peer: normal.Peer(r.RemoteAddr), ViaProxy: true, Header: r.Header,
		}
		c.request.HTTP, c.request.Finish = &c.raw, weir.FinishNever
		if err := d.engine.Decide(tracing.Detach(r.Context()), &c.request, &c.decision); err != nil {
			refuse(problem.Unjudged(err, &c.raw), w)
			return
		}
		c.decision.SetHeaders(w.Header())
		switch {
		case !c.decision.Allowed:
			refuse(problem.Refusal(&c.decision), w)
		case hold(w, r, &c.decision) != nil:
			refuse(problem.New(http.StatusTooManyRequests, "The proxy hung up while this request was being held."), w)
		}
	}
}

// hold waits out a soft limit's delay, which may be longer than the server lets a reply take.
func hold(w http.ResponseWriter, r *http.Request, d *weir.Decision) error {
	if d.Delay <= 0 {
		return nil
	}
	// This fails only on a connection that is gone, which ends r's context.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(d.Delay + deliveryTimeout))
	return d.Pause(r.Context())
}

// last is the line that the caller added, whatever the client sent before it.
func last(lines []string, otherwise string) string {
	if len(lines) == 0 {
		return otherwise
	}
	return lines[len(lines)-1]
}
