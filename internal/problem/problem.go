// Package problem tells a client no, as application/problem+json (RFC 9457).
package problem

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// types is where the IETF's RateLimit draft registers its problem types.
const types = "https://iana.org/assignments/http-problem-types#"

// Problem is the body of a refusal or an error. It never shows a key, or other text from the request.
type Problem struct {
	Type     string   `json:"type,omitzero"`
	Title    string   `json:"title"`
	Status   int      `json:"status"`
	Detail   string   `json:"detail"`
	Violated []string `json:"violated-policies,omitempty"`
}

// New is a problem that its status describes.
func New(status int, detail string) Problem {
	return Problem{Title: http.StatusText(status), Status: status, Detail: detail}
}

// Refusal describes a decision that is not Allowed.
func Refusal(d *weir.Decision) Problem {
	p := Problem{Type: types + "quota-exceeded", Title: "Quota Exceeded", Status: d.Status(), Detail: Detail(d)}
	switch d.Reason {
	case weir.Duplicate:
		p.Type, p.Title = "", http.StatusText(p.Status)
	case weir.Blocked, weir.Banned:
		p.Type, p.Title = types+"abnormal-usage-detected", "Abnormal Usage Detected"
	case weir.StoreError, weir.Overloaded:
		p.Type, p.Title = types+"temporary-reduced-capacity", "Temporary Reduced Capacity"
	}
	if d.Rule != "" {
		p.Violated = append(p.Violated, d.Rule)
	}
	for i := range d.Rules {
		if o := &d.Rules[i]; o.Over && o.Mode == policy.Enforce && !slices.Contains(p.Violated, o.Rule.Name) {
			p.Violated = append(p.Violated, o.Rule.Name)
		}
	}
	return p
}

// Detail tells a refused client what it can do.
func Detail(d *weir.Decision) string {
	wait := (d.RetryAfter + time.Second - 1).Truncate(time.Second)
	switch o := d.Tightest(); {
	case d.Reason == weir.Banned:
		return "This client is banned for its earlier requests. Try again in " + wait.String() + "."
	case d.Reason == weir.OverLimit && o != nil && o.Quota.Algorithm == quota.Leases:
		return "Too many requests are in progress. Try again in " + wait.String() + "."
	case d.Reason == weir.Overloaded:
		return "The service is too busy. Try again in " + wait.String() + "."
	case d.RetryAfter > 0:
		return "Try again in " + wait.String() + "."
	case d.Reason == weir.Duplicate:
		return "The same work is already waiting or in progress."
	case d.Reason == weir.BadCost:
		return "The cost of this request cannot be worked out from what it says."
	case d.Reason == weir.Blocked:
		return "This request is blocked."
	case d.Reason == weir.MissingKey:
		return "This request lacks the identity that its limit counts by."
	}
	return "This request does not fit its limit, and waiting will not help."
}

// Interrupted describes an admitted request that was stopped, in a delay or by the loss of its slot.
func Interrupted() Problem {
	return New(http.StatusServiceUnavailable, "This request was stopped before it could be answered.")
}

// Unjudged describes the error that a decider gave for r.
func Unjudged(err error, r *weir.HTTPRequest) Problem {
	if !errors.Is(err, weir.ErrInvalid) {
		return New(http.StatusInternalServerError, "The rate limiter failed.")
	}
	size := len(r.URI) + len(r.Host)
	for name, lines := range r.Header {
		for _, line := range lines {
			size += len(name) + len(line)
		}
	}
	if size > weir.MaxAttributeBytes {
		return New(http.StatusRequestHeaderFieldsTooLarge, "This request's header is too large for the rate limiter.")
	}
	return New(http.StatusBadRequest, "The rate limiter cannot judge this request.")
}

// Write sends p as the whole response.
func (p Problem) Write(w http.ResponseWriter) {
	// With invalid UTF-8 replaced, strings and numbers always marshal.
	body, _ := json.Marshal(&p, jsontext.AllowInvalidUTF8(true))
	body = append(body, '\n')
	header := w.Header()
	header.Set("Content-Type", "application/problem+json")
	header.Set("Content-Length", strconv.Itoa(len(body)))
	// One client's refusal must not be served to another.
	header.Set("Cache-Control", "no-store")
	w.WriteHeader(p.Status)
	_, _ = w.Write(body) // A client that has gone cannot be told.
}
