package weirhttp

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/problem"
)

var (
	errNoMiddleware = errors.New("weirhttp: the request has not passed through Middleware")
	errNoAction     = errors.New("weirhttp: name an action, or the middleware's rules would be charged again")
)

func visitOf(r *http.Request) *visit {
	v, _ := r.Context().Value(nearestKey{}).(*visit)
	return v
}

// Decision returns the middleware's decision on r, or nil if r has not passed
// through it. A caller may keep it. If it is first asked for after the middleware
// has returned, it has only Allowed, Reason and Degraded.
func Decision(r *http.Request) *weir.Decision {
	v := visitOf(r)
	if v == nil {
		return nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.call == nil {
		return &weir.Decision{Allowed: true, Reason: v.reason, Degraded: v.degraded}
	}
	v.lent = true
	return &v.call.decision
}

// Check judges req, which names an action, for the caller that the middleware
// saw. Its Attributes are added to that caller's. It writes no response.
//
// Check returns after any Wait or soft delay, and fails if r's context ends in the
// delay. What the decision holds is finished with the request, unless req.Finish
// asks for a ticket or the request is already over.
func Check(r *http.Request, req weir.Request) (*weir.Decision, error) {
	v := visitOf(r)
	switch {
	case v == nil:
		return nil, errNoMiddleware
	case req.Action == "" && !req.Peek:
		return nil, errNoAction
	}
	v.identify(&req)
	ctx, d := context.Context((*detached)(v)), new(weir.Decision)
	if req.Wait > 0 {
		ctx = r.Context()
	}
	if err := v.middleware.decider.Decide(ctx, &req, d); err != nil {
		return nil, err
	}
	if req.Finish == weir.FinishHere {
		v.hold(d)
	}
	if req.Peek {
		return d, nil
	}
	v.middleware.observe(r, d)
	if err := d.Pause(r.Context()); err != nil {
		if req.Finish != weir.FinishHere { // Nobody will get the ticket.
			_ = d.Cancel(ctx)
		}
		return nil, err
	}
	return d, nil
}

func (v *visit) identify(req *weir.Request) {
	v.mu.Lock()
	defer v.mu.Unlock()
	req.HTTP = v.describe(new(weir.HTTPRequest))
	req.Attributes = append(v.appendRoute(nil), req.Attributes...)
	req.Authenticated = overlay(v.authenticated, req.Authenticated)
}

// overlay returns old with the values of fresh in place of its own, even empty ones.
func overlay(old, fresh []weir.Attribute) []weir.Attribute {
	return append(slices.DeleteFunc(slices.Clone(old), func(a weir.Attribute) bool {
		return slices.ContainsFunc(fresh, func(b weir.Attribute) bool { return a.Name == b.Name })
	}), fresh...)
}

// Peek is the verdict that action would get now. It spends nothing. With no
// action it asks about the middleware's own rules.
func Peek(r *http.Request, action string) (*weir.Decision, error) {
	return Check(r, weir.Request{Action: action, Peek: true})
}

// Allow charges action, and reports whether it is admitted. If it is not, the
// response has been written. Allow panics if action is empty, or r has not
// passed through the middleware.
func Allow(w http.ResponseWriter, r *http.Request, action string) bool {
	d, err := Check(r, weir.Request{Action: action})
	switch {
	case errors.Is(err, errNoMiddleware), errors.Is(err, errNoAction):
		panic(err)
	case err != nil && errors.Is(err, context.Cause(r.Context())):
		problem.Interrupted().Write(w)
		return false
	case err != nil:
		problem.Unjudged(err, visitOf(r).describe(new(weir.HTTPRequest))).Write(w)
		return false
	case !d.Allowed:
		d.SetHeaders(w.Header())
		visitOf(r).middleware.Refuse(w, r, d)
		return false
	}
	// The client hears of the action's limit if it will meet that one first.
	if own, outer := d.Tightest(), Decision(r).Tightest(); own != nil && (outer == nil || own.Tighter(outer)) {
		d.SetHeaders(w.Header())
	}
	return true
}

// Report says whom the handler authenticated. The decider counts and logs any
// disagreement with the policy's view, and later checks of r use this identity.
// No tally changes.
func Report(r *http.Request, authenticated ...weir.Attribute) error {
	v := visitOf(r)
	if v == nil {
		return errNoMiddleware
	}
	v.mu.Lock()
	v.authenticated = overlay(v.authenticated, authenticated)
	v.mu.Unlock()
	req := weir.Request{Attributes: v.appendRoute(nil), Authenticated: authenticated, HTTP: v.describe(new(weir.HTTPRequest))}
	return v.middleware.decider.ReportIdentity((*detached)(v), &req)
}
