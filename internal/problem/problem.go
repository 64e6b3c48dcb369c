// Package problem tells a client no, as application/problem+json (RFC 9457).
package problem

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// types is where the IETF's RateLimit draft registers its problem types.
const types = "https://iana.org/assignments/http-problem-types#"

// Problem is the body of a refusal or an error. It never shows a key, or other text from the request.
type Problem struct {
	Status int
	Detail string

	// kind is the problem's type, among the IETF's.
	kind, title string
	violated    []string
}

// New is a problem that its status describes.
func New(status int, detail string) Problem {
	return Problem{title: http.StatusText(status), Status: status, Detail: detail}
}

// Refusal describes a decision that is not Allowed.
func Refusal(d *weir.Decision) Problem {
	p := Problem{kind: "quota-exceeded", title: "Quota Exceeded", Status: d.Status(), Detail: Detail(d)}
	switch d.Reason {
	case weir.Duplicate:
		p.kind, p.title = "", http.StatusText(p.Status)
	case weir.Blocked, weir.Banned:
		p.kind, p.title = "abnormal-usage-detected", "Abnormal Usage Detected"
	case weir.StoreError, weir.Overloaded:
		p.kind, p.title = "temporary-reduced-capacity", "Temporary Reduced Capacity"
	}
	if d.Rule != "" {
		p.violated = append(p.violated, d.Rule)
	}
	for i := range d.Rules {
		if o := &d.Rules[i]; o.Over && o.Mode == policy.Enforce && !slices.Contains(p.violated, o.Rule.Name) {
			p.violated = append(p.violated, o.Rule.Name)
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
	body := p.json()
	// One client's refusal must not be served to another.
	values := []string{"application/problem+json", strconv.Itoa(len(body)), "no-store"}
	header := w.Header()
	header["Content-Type"], header["Content-Length"], header["Cache-Control"] = values[0:1:1], values[1:2:2], values[2:]
	w.WriteHeader(p.Status)
	_, _ = w.Write(body) // A client that has gone cannot be told.
}

// json is written by hand because a flood is answered with it. The type and title need no escaping.
func (p Problem) json() []byte {
	b := append(make([]byte, 0, 256), '{')
	if p.kind != "" {
		b = append(append(append(b, `"type":"`+types...), p.kind...), `",`...)
	}
	b = append(append(append(b, `"title":"`...), p.title...), `","status":`...)
	b = append(strconv.AppendInt(b, int64(p.Status), 10), `,"detail":`...)
	b, _ = jsontext.AppendQuote(b, p.Detail) // The only error is for invalid UTF-8, which is replaced.
	before := `,"violated-policies":[`
	for _, name := range p.violated {
		b, _ = jsontext.AppendQuote(append(b, before...), name)
		before = ","
	}
	if len(p.violated) > 0 {
		b = append(b, ']')
	}
	return append(b, "}\n"...)
}
