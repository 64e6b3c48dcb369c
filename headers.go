package weir

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// maxAdvertised bounds the limits in the IETF headers, which proxies have to buffer.
const maxAdvertised = 8

// EachHeader calls set with each header that the client should get, in the
// styles that the policy chooses. Names are in net/http's canonical form. Shadow
// rules never show.
func (d *Decision) EachHeader(set func(name, value string)) {
	h := d.headers()
	text, start := string(h.text), 0
	for _, f := range h.fields {
		set(f.name, text[start:f.end])
		start = f.end
	}
}

// SetHeaders puts the headers of EachHeader in header.
func (d *Decision) SetHeaders(header http.Header) {
	h := d.headers()
	text, values, start := string(h.text), make([]string, len(h.fields)), 0
	for i, f := range h.fields {
		values[i], start = text[start:f.end], f.end
		header[f.name] = values[i : i+1 : i+1]
	}
}

// headerList keeps all values in one buffer, so that they cost one allocation.
type headerList struct {
	text   []byte
	fields []headerField
	listed []*Outcome
}

type headerField struct {
	name string
	end  int
}

// end closes the value that has been appended to text.
func (h *headerList) end(name string) { h.fields = append(h.fields, headerField{name, len(h.text)}) }

func (h *headerList) number(name string, n int64) {
	h.text = strconv.AppendInt(h.text, n, 10)
	h.end(name)
}

func (d *Decision) headers() *headerList {
	h := &d.work.headers
	if d.work.plan == nil { // A Remote has filled them in.
		return h
	}
	h.text, h.fields = h.text[:0], h.fields[:0]
	if !d.Allowed {
		h.text = append(h.text, d.Rule...)
		h.end("Ratelimit-Name")
	}
	if d.RetryAfter > 0 {
		h.number("Retry-After", roundUp(d.RetryAfter, time.Second))
	}
	o := d.Tightest()
	if o == nil {
		return h
	}
	style := d.work.plan.Headers
	if style&policy.IETF != 0 {
		h.ietf(o, d.Rules)
	}
	if style&policy.GitLab != 0 {
		h.gitLab(o)
	}
	if style&policy.XRateLimit != 0 {
		h.number("X-Ratelimit-Limit", o.Quota.Capacity())
		h.number("X-Ratelimit-Remaining", o.Remaining)
		h.number("X-Ratelimit-Reset", o.reliefUnix())
	}
	return h
}

// ietf lists the tightest limit first, for clients that read only one.
func (h *headerList) ietf(tightest *Outcome, outcomes []Outcome) {
	h.listed = append(h.listed[:0], tightest)
	for i := 0; i < len(outcomes) && len(h.listed) < maxAdvertised; i++ {
		o := &outcomes[i]
		if o == tightest || o.Mode != policy.Enforce {
			continue
		}
		if j := slices.IndexFunc(h.listed, func(other *Outcome) bool { return other.limit.tally == o.limit.tally }); j < 0 {
			h.listed = append(h.listed, o)
		} else if o.Tighter(h.listed[j]) {
			h.listed[j] = o
		}
	}
	for _, o := range h.listed {
		h.item(o, tightest)
		h.text = append(h.text, o.limit.terms...)
	}
	h.end("Ratelimit-Policy")
	for _, o := range h.listed {
		h.item(o, tightest)
		h.text = strconv.AppendInt(append(h.text, ";r="...), o.Remaining, 10)
		if o.Wait != quota.Never {
			h.text = strconv.AppendInt(append(h.text, ";t="...), roundUp(o.relief(), time.Second), 10)
		}
	}
	h.end("Ratelimit")
}

func (h *headerList) item(o, first *Outcome) {
	if o != first {
		h.text = append(h.text, ", "...)
	}
	h.text = append(h.text, o.limit.label...)
}

// advertise writes, for RateLimit-Policy, the name and the terms of q as the rule's limit i.
func (r *rule) advertise(q *quota.Quota, i int) (label, terms string) {
	name, unit, quotas := r.Name, r.plan.Units[r.Unit], r.Limits
	if len(quotas) > 1 {
		_, period, _ := strings.Cut(quota.Quota{Period: q.Period, Months: q.Months}.String(), "/")
		name += "/" + period
		if slices.ContainsFunc(quotas[:i], func(other quota.Quota) bool { return other.Period == q.Period }) {
			name += "/" + strconv.Itoa(i+1)
		}
	}
	terms = fmt.Sprintf(";q=%d", q.Limit)
	if r.Concurrent() {
		return strconv.Quote(name), terms + `;qu="concurrent-requests"`
	}
	if unit != policy.Requests {
		terms += fmt.Sprintf(";qu=%+q", unit)
	}
	if q.Period%time.Second == 0 { // the header has no fractions
		terms += fmt.Sprintf(";w=%d", q.Period/time.Second)
	}
	return strconv.Quote(name), terms
}

func (h *headerList) gitLab(o *Outcome) {
	if !o.Over {
		h.text = append(h.text, o.Rule.Name...)
		h.end("Ratelimit-Name")
	}
	perMinute := math.Ceil(float64(o.Quota.Limit) * float64(time.Minute) / float64(o.Quota.Period))
	h.number("Ratelimit-Limit", int64(min(perMinute, quota.MaxAmount)))
	h.number("Ratelimit-Observed", o.Used)
	h.number("Ratelimit-Remaining", o.Remaining)
	h.number("Ratelimit-Reset", o.reliefUnix())
	if o.Over {
		h.text = time.Unix(o.reliefUnix(), 0).UTC().AppendFormat(h.text, http.TimeFormat)
		h.end("Ratelimit-Resettime")
	}
}

// relief is the wait of a limit that is over, and otherwise the time until its whole allowance is back.
func (o *Outcome) relief() time.Duration {
	if o.Over && o.Wait != quota.Never {
		return o.Wait
	}
	return o.Reset
}

func (o *Outcome) reliefUnix() int64 {
	return (o.Now + o.relief().Microseconds() + 999_999) / 1_000_000
}

func roundUp(d, unit time.Duration) int64 { return int64((d + unit - 1) / unit) }

// Strip names the policy's bypass headers, in canonical form. Remove them
// before passing the request on. The caller must not change the slice.
func (d *Decision) Strip() []string { return d.work.strip }
