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
	for i, value := range h.values() {
		set(h.fields[i].name, value)
	}
}

// SetHeaders puts the headers of EachHeader in header.
func (d *Decision) SetHeaders(header http.Header) {
	h := d.headers()
	values := h.values()
	for i := range values {
		header[h.fields[i].name] = values[i : i+1 : i+1]
	}
}

func (d *Decision) headers() *headerList {
	h := &d.work.headers
	if d.work.plan == nil { // A Remote has filled them in.
		return h
	}
	h.text, h.fields = h.text[:0], h.fields[:0]
	if !d.Allowed {
		h.add("Ratelimit-Name", d.Rule)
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
	text := h.text
	for i, o := range h.listed {
		text = append(appendSeparator(text, i, ", "), o.limit.advert.policy...)
	}
	h.put("Ratelimit-Policy", text)
	for i, o := range h.listed {
		text = strconv.AppendInt(append(appendSeparator(text, i, ", "), o.limit.advert.remaining...), o.Remaining, 10)
		if o.Wait != quota.Never {
			text = strconv.AppendInt(append(text, ";t="...), roundUp(o.relief(), time.Second), 10)
		}
	}
	h.put("Ratelimit", text)
}

// advert is what never changes of a limit in the IETF headers: its item in
// RateLimit-Policy, and the start of its item in RateLimit.
type advert struct{ policy, remaining string }

func newAdvert(name, parameters string) advert {
	return advert{strconv.Quote(name) + parameters, strconv.Quote(name) + ";r="}
}

// advertise describes q as the rule's limit i.
func (r *rule) advertise(q *quota.Quota, i int) advert {
	name, unit, quotas := r.Name, r.plan.Units[r.Unit], r.Limits
	if len(quotas) > 1 {
		_, period, _ := strings.Cut(quota.Quota{Period: q.Period, Months: q.Months}.String(), "/")
		name += "/" + period
		if slices.ContainsFunc(quotas[:i], func(other quota.Quota) bool { return other.Period == q.Period }) {
			name += "/" + strconv.Itoa(i+1)
		}
	}
	parameters := fmt.Sprintf(";q=%d", q.Limit)
	if r.Concurrent() {
		return newAdvert(name, parameters+`;qu="concurrent-requests"`)
	}
	if unit != policy.Requests {
		parameters += fmt.Sprintf(";qu=%+q", unit)
	}
	if q.Period%time.Second == 0 { // the header has no fractions
		parameters += fmt.Sprintf(";w=%d", q.Period/time.Second)
	}
	return newAdvert(name, parameters)
}

func (h *headerList) gitLab(o *Outcome) {
	if !o.Over {
		h.add("Ratelimit-Name", o.Rule.Name)
	}
	perMinute := math.Ceil(float64(o.Quota.Limit) * float64(time.Minute) / float64(o.Quota.Period))
	h.number("Ratelimit-Limit", int64(min(perMinute, quota.MaxAmount)))
	h.number("Ratelimit-Observed", o.Used)
	h.number("Ratelimit-Remaining", o.Remaining)
	h.number("Ratelimit-Reset", o.reliefUnix())
	if o.Over {
		h.put("Ratelimit-Resettime", time.Unix(o.reliefUnix(), 0).UTC().AppendFormat(h.text, http.TimeFormat))
	}
}

// relief is the wait of a limit that has no room for the same cost again, and otherwise the time until its whole allowance is back.
func (o *Outcome) relief() time.Duration {
	if o.Wait > 0 && o.Wait != quota.Never {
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
