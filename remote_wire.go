package weir

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// MaxCallBytes bounds the body of a call to a server's HTTP API.
const MaxCallBytes = 1 << 20

// question is the body of a call.
type question struct {
	Action        string            `json:"action,omitzero"`
	Attributes    map[string]string `json:"attributes,omitempty"`
	Authenticated map[string]string `json:"authenticated,omitempty"`
	Cost          map[string]int64  `json:"cost,omitempty"`
	Peek          bool              `json:"peek,omitzero"`
	Finish        string            `json:"finish,omitzero"`
	Wait          int64             `json:"wait_ms,omitzero"`
	Holder        string            `json:"holder,omitzero"`
	Ticket        string            `json:"ticket,omitzero"`
	Status        int               `json:"status,omitzero"`
	Aborted       bool              `json:"aborted,omitzero"`
	Request       *rawQuestion      `json:"request,omitzero"`
}

type rawQuestion struct {
	Encoding string      `json:"encoding"`
	Method   string      `json:"method"`
	URI      string      `json:"uri"`
	Host     string      `json:"host"`
	Peer     string      `json:"peer"`
	ViaProxy bool        `json:"via_proxy,omitzero"`
	Headers  http.Header `json:"headers,omitempty"`
}

func encodeRequest(req *Request) ([]byte, error) {
	if len(req.Also)+len(req.Limits) > 0 || req.Settle || slices.ContainsFunc(req.Costs, func(c Cost) bool { return c.Refund }) {
		return nil, fmt.Errorf("%w: the HTTP API takes no Also, Limits, Settle or Refund", ErrInvalid)
	}
	q := question{Action: req.Action, Attributes: byName(req.Attributes), Authenticated: byName(req.Authenticated), Peek: req.Peek}
	q.Cost, q.Wait, q.Holder = costsByUnit(req.Costs), roundUp(req.Wait, time.Millisecond), req.Holder
	if req.Finish >= FinishBySettle {
		q.Finish = "never"
	}
	if r := req.HTTP; r != nil {
		q.Request = &rawQuestion{"latin1", r.Method, latin1(r.URI), latin1(r.Host), r.Peer, r.ViaProxy, make(http.Header, len(r.Header))}
		for name, lines := range r.Header {
			for _, line := range lines {
				q.Request.Headers[name] = append(q.Request.Headers[name], latin1(line))
			}
		}
	}
	return q.encode()
}

func encodeTicket(ticket string, result Result) ([]byte, error) {
	if err := result.Validate(); err != nil {
		return nil, err
	}
	return (&question{Ticket: ticket, Status: result.Status, Aborted: result.Aborted, Cost: costsByUnit(result.Costs)}).encode()
}

func (q *question) encode() ([]byte, error) {
	body, err := json.Marshal(q)
	// A server may hang up on such a body while it is being sent, which would look like an outage.
	if len(body) > MaxCallBytes {
		err = fmt.Errorf("it takes %d bytes to send; the most is %d", len(body), MaxCallBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return body, nil
}

// byName keeps the last value of each name that is not empty, as the engine does.
func byName(attributes []Attribute) map[string]string {
	values := make(map[string]string, len(attributes))
	for _, a := range attributes {
		values[a.Name] = cmp.Or(a.Value, values[a.Name])
	}
	return values
}

func costsByUnit(list []Cost) map[string]int64 {
	costs := map[string]int64{}
	for _, c := range list {
		costs[cmp.Or(c.Unit, policy.Requests)] = c.Amount
	}
	return costs
}

// latin1 gives each byte a character of its own, since JSON carries only UTF-8.
func latin1(text string) string {
	if !strings.ContainsFunc(text, func(c rune) bool { return c >= utf8.RuneSelf }) {
		return text
	}
	wide := make([]byte, 0, 2*len(text))
	for _, b := range []byte(text) {
		wide = utf8.AppendRune(wide, rune(b))
	}
	return string(wide)
}

// verdict is what Decision.AppendJSON writes.
type verdict struct {
	Allowed    *bool  `json:"allowed"`
	Reason     string `json:"reason"`
	Rule       string `json:"rule"`
	RetryAfter millis `json:"retry_after_ms"`
	Degraded   bool   `json:"degraded"`
	Delay      millis `json:"delay_ms"`
	Ticket     string `json:"ticket"`
	Lease      millis `json:"lease_ms"`
	Rules      []struct {
		Name       string `json:"name"`
		Mode       string `json:"mode"`
		Over       bool   `json:"over"`
		Reason     string `json:"reason"`
		Degraded   bool   `json:"degraded"`
		Limit      int64  `json:"limit"`
		Period     millis `json:"period_ms"`
		Burst      int64  `json:"burst"`
		Unit       string `json:"unit"`
		Used       int64  `json:"used"`
		Remaining  int64  `json:"remaining"`
		Reset      millis `json:"reset_ms"`
		Wait       millis `json:"wait_ms"`
		Delay      millis `json:"delay_ms"`
		Warned     bool   `json:"warned"`
		Concurrent bool   `json:"concurrent"`
		Key        string `json:"key"`
	} `json:"rules"`
	Skipped []string `json:"skipped"`
	Strip   []string `json:"strip"`
}

type millis int64

func (m millis) duration() time.Duration { return time.Duration(m) * time.Millisecond }

// reasonNamed takes a name that it does not know for the plainest reason with the same verdict.
func reasonNamed(name string, over bool) Reason {
	for r := range numReasons {
		if r.String() == name {
			return r
		}
	}
	if over {
		return OverLimit
	}
	return WithinLimits
}

// fill makes d the decision that a server replied. It has no plan, so its headers are the reply's.
func (d *Decision) fill(req *Request, v *verdict, header http.Header) {
	*d = Decision{
		Allowed: *v.Allowed, Reason: reasonNamed(v.Reason, !*v.Allowed), Rule: v.Rule,
		RetryAfter: v.RetryAfter.duration(), Degraded: v.Degraded, Rules: d.Rules[:0],
		Delay: v.Delay.duration(), Ticket: v.Ticket, Lease: v.Lease.duration(),
	}
	costs, now := costsByUnit(append([]Cost{{Amount: 1}}, req.Costs...)), time.Now().UnixMicro()
	for _, r := range v.Rules {
		o := Outcome{
			Rule: &policy.Rule{Name: r.Name}, Over: r.Over, Reason: reasonNamed(r.Reason, r.Over), Degraded: r.Degraded,
			Quota: &quota.Quota{Limit: r.Limit, Period: r.Period.duration(), Burst: r.Burst},
			Unit:  cmp.Or(r.Unit, policy.Requests), Used: r.Used, Remaining: r.Remaining,
			Reset: r.Reset.duration(), Wait: r.Wait.duration(), Now: now, key: []byte(r.Key),
			Delay: r.Delay.duration(), Warned: r.Warned,
		}
		if r.Concurrent {
			o.Quota.Algorithm = quota.Leases
		}
		o.Cost = costs[o.Unit]
		if r.Mode == policy.Shadow.String() {
			o.Mode = policy.Shadow
		}
		if o.Over && o.Wait == 0 {
			o.Wait = quota.Never
		}
		d.Rules = append(d.Rules, o)
	}
	for _, name := range v.Skipped {
		d.Skipped = append(d.Skipped, &policy.Rule{Name: name})
	}
	d.work.strip = v.Strip
	for name, lines := range header {
		if name == "Retry-After" || strings.HasPrefix(strings.TrimPrefix(name, "X-"), "Ratelimit") {
			d.work.headers.add(name, lines[0])
		}
	}
}
