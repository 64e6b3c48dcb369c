// Package weirhttp puts a Weir policy in front of net/http handlers.
//
// Middleware judges each request, over an engine in this process or a remote
// server. Behind it, a handler can check a named action (Allow, Check), look
// without spending (Peek), and say whom it authenticated (Report).
//
// The middleware holds a request that is past a soft limit, renews its slots while
// the handler runs, and settles it when the handler returns or panics: with the
// response's status (or SetStatus) and the real costs (SetCost). If a slot is lost,
// the request's context ends with the cause weir.ErrLeaseLost.
//
// Flushing, hijacking and WebSockets work as they do without the middleware.
package weirhttp

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/ending"
	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/internal/problem"
)

// Options configures the middleware. With the zero value, the policy alone identifies the caller.
type Options struct {
	// Authenticate says who is calling, as in weir.Attrs("user", name). Its
	// attributes win over those that the policy reads from the request. It names
	// an anonymous caller by an empty value.
	Authenticate func(*http.Request) []weir.Attribute
	// Route gives the attribute "route": the router's own name for the endpoint. See Pattern.
	Route func(*http.Request) string
	// Refuse answers a request that the middleware or Allow refuses, in place of
	// the function Refuse. The rate limit headers are already set. It must not keep d.
	Refuse func(w http.ResponseWriter, r *http.Request, d *weir.Decision)
	// Observe is told of each decision of the middleware, Check and Allow, refusals too,
	// for a request log further out: see Decision.Summary and LogValue. It must not keep d.
	Observe func(r *http.Request, d *weir.Decision)
}

// Pattern is an Options.Route that gives the pattern which mux will match, such as "GET /users/{id}".
func Pattern(mux *http.ServeMux) func(*http.Request) string {
	return func(r *http.Request) string {
		_, pattern := mux.Handler(r)
		return pattern
	}
}

// Middleware judges each request by the rules that list no action, sets the rate
// limit headers, and calls the next handler only if the request is admitted.
//
// A request that has already passed a middleware over the same decider is not
// judged again.
func Middleware(decider weir.Decider, o Options) func(http.Handler) http.Handler {
	if o.Refuse == nil {
		o.Refuse = func(w http.ResponseWriter, _ *http.Request, d *weir.Decision) { problem.Refusal(d).Write(w) }
	}
	m := &middleware{Options: o, decider: decider, key: ending.JudgedBy(decider)}
	m.engine, _ = decider.(*weir.Engine)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}
}

type middleware struct {
	Options
	decider weir.Decider
	// key finds, in a context, the visit that this decider judged.
	key any
	// engine is the decider, if that is in this process.
	engine  *weir.Engine
	outlook atomic.Pointer[outlook]
}

// nearestKey finds the innermost visit.
type nearestKey struct{}

// visit is one request, and the context that its handlers get. It is not
// pooled, since a context may outlive its request.
type visit struct {
	context.Context
	middleware *middleware
	// original is the request as it came, with any bypass header.
	original *http.Request
	// request is what handlers get, kept here to save an allocation.
	request  http.Request
	route    string
	reason   weir.Reason
	degraded bool

	// mu guards the fields below.
	mu            sync.Mutex
	authenticated []weir.Attribute
	call          *call
	// ending is nil unless the request may hold something.
	ending *ending.Ending
	// lent says that a handler holds call's decision, so it cannot be reused.
	lent, ended bool
}

func (v *visit) Value(key any) any {
	if key == (nearestKey{}) || key == v.middleware.key {
		return v
	}
	return v.Context.Value(key)
}

// detached is the decider's context. It never ends, or a client could avoid being
// counted by hanging up. Unlike context.WithoutCancel, it takes no allocation.
type detached visit

func (*detached) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*detached) Done() <-chan struct{}       { return nil }
func (*detached) Err() error                  { return nil }

// call is the memory of one decision, reused by the next.
type call struct {
	request  weir.Request
	raw      weir.HTTPRequest
	decision weir.Decision
}

var calls = sync.Pool{New: func() any { return new(call) }}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if r.Context().Value(m.key) != nil {
		next.ServeHTTP(w, r)
		return
	}
	v := m.begin(r)
	defer v.end()
	d := &v.call.decision
	if err := m.decider.Decide((*detached)(v), &v.call.request, d); err != nil {
		problem.Unjudged(err, &v.call.raw).Write(w)
		return
	}
	v.reason, v.degraded = d.Reason, d.Degraded
	var e *ending.Ending
	ctx := context.Context(v)
	if d.Allowed && (d.Holds() || d.NeedsSeat() || m.actionsMayHold()) {
		e = ending.Begin(v)
		ctx, v.ending, w = e, e, watch(w, r, e)
		e.Hold(d)
	}
	// Only then is the verdict final, as a request that gets no seat is refused after all.
	stopped := d.Pause(ctx) != nil || e.Sit(d) != nil
	d.SetHeaders(w.Header())
	shown := withoutHeaders(r, d.Strip())
	switch m.observe(shown, d); {
	case !d.Allowed:
		m.Refuse(w, shown, d)
		return
	case stopped:
		problem.Interrupted().Write(w)
		return
	}
	v.request = *shown.WithContext(ctx)
	next.ServeHTTP(w, &v.request)
	if e != nil {
		e.Saw(http.StatusOK)
	}
	// The server removes the temporary files of its own request only.
	if form := v.request.MultipartForm; form != r.MultipartForm {
		r.MultipartForm = form
	}
}

// withoutHeaders returns r, or a copy if it has one of those headers.
func withoutHeaders(r *http.Request, names []string) *http.Request {
	if !slices.ContainsFunc(names, func(name string) bool { return r.Header[name] != nil }) {
		return r
	}
	stripped := *r
	stripped.Header = r.Header.Clone()
	for _, name := range names {
		delete(stripped.Header, name)
	}
	return &stripped
}

func (m *middleware) observe(r *http.Request, d *weir.Decision) {
	if m.Observe != nil {
		m.Observe(r, d)
	}
}

func (m *middleware) begin(r *http.Request) *visit {
	v := new(visit)
	v.Context, v.middleware, v.original = r.Context(), m, r
	if m.Route != nil {
		v.route = m.Route(r)
	}
	if m.Authenticate != nil {
		v.authenticated = m.Authenticate(r)
	}
	c := calls.Get().(*call)
	v.call = c
	v.describe(&c.raw)
	c.request.Attributes, c.request.Authenticated, c.request.HTTP = v.appendRoute(c.request.Attributes[:0]), v.authenticated, &c.raw
	return v
}

// describe fills in raw, and returns it.
func (v *visit) describe(raw *weir.HTTPRequest) *weir.HTTPRequest {
	r := v.original
	raw.Method, raw.Host, raw.URI, raw.Peer, raw.Header = r.Method, r.Host, r.RequestURI, normal.Peer(r.RemoteAddr), r.Header
	if raw.URI == "" { // The request was made by the program, not read by a server.
		raw.URI = r.URL.RequestURI()
	}
	return raw
}

func (v *visit) appendRoute(attributes []weir.Attribute) []weir.Attribute {
	if v.route == "" {
		return attributes
	}
	return append(attributes, weir.Attribute{Name: "route", Value: v.route})
}

// end runs once, however the request ends.
func (v *visit) end() {
	v.mu.Lock()
	if v.ended = true; v.ending != nil {
		v.ending.End()
	}
	if !v.lent {
		calls.Put(v.call)
		v.call = nil
	}
	v.mu.Unlock()
}

// Refuse answers a refused request with its status, its rate limit headers and
// an application/problem+json body.
func Refuse(w http.ResponseWriter, _ *http.Request, d *weir.Decision) {
	d.SetHeaders(w.Header())
	problem.Refusal(d).Write(w)
}
