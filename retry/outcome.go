package retry

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"
)

// Result is the kind of end that an attempt came to.
type Result uint8

const (
	// Final is an error that another attempt would not mend. It leaves the budget alone.
	Final Result = iota
	// Succeeded adds to the budget.
	Succeeded
	// Failed is a fault that may pass, such as a lost connection. It takes from the budget.
	Failed
	// Refused is a rate limit's no. It takes from the budget, and slows the calls that follow.
	Refused
)

// An Outcome describes one attempt. The zero value is never retried.
type Outcome struct {
	Result Result
	// Safe says that sending the request again can do no harm.
	Safe bool
	// Stop is the server's "do not retry".
	Stop bool
	// Wait is the pause that the server asked for, if HasWait.
	Wait    time.Duration
	HasWait bool
	// Allowance is zero if the server reported none.
	Allowance Allowance
}

// An Allowance is what remains of a rate limit, and the time until there is more.
type Allowance struct {
	Remaining int64
	Reset     time.Duration
}

// maxField bounds a RateLimit header. Weir's longest lists 8 limits.
const maxField = 8 << 10

// ReadHeaders fills in the wait from Retry-After, and the allowance from
// RateLimit, or else from RateLimit-Remaining and -Reset, with or without an X-.
// What is malformed is ignored. It asks values for names in net/http's canonical
// form; http.Header.Values and gRPC's metadata.MD.Get both fit.
func (o *Outcome) ReadHeaders(values func(name string) []string) {
	h := headers(values)
	if text := h.get("Retry-After"); text != "" {
		if n, ok := number(text); ok {
			o.Wait, o.HasWait = seconds(n), true
		} else if date, err := http.ParseTime(text); err == nil {
			o.Wait, o.HasWait = h.until(date), true
		}
	}
	if age, _ := number(h.get("Age")); age > 0 { // A cache repeats an old allowance.
		return
	}
	if o.Allowance = h.structured(); o.Allowance.Reset == 0 {
		o.Allowance = h.pair("Ratelimit-Remaining", "Ratelimit-Reset")
	}
	if o.Allowance.Reset == 0 {
		o.Allowance = h.pair("X-Ratelimit-Remaining", "X-Ratelimit-Reset")
	}
}

type headers func(name string) []string

func (h headers) get(name string) string {
	if values := h(name); len(values) > 0 {
		return strings.TrimSpace(values[0])
	}
	return ""
}

// field joins the lines of a list. One that is too long counts as empty.
func (h headers) field(name string) string {
	if field := strings.Join(h(name), ","); len(field) <= maxField {
		return field
	}
	return ""
}

// until goes by the server's clock if it can, because ours may differ.
func (h headers) until(t time.Time) time.Duration {
	now, err := http.ParseTime(h.get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(t.Sub(now), 0)
}

// structured reads the limit with the least left from the IETF's RateLimit header.
func (h headers) structured() (tightest Allowance) {
	field := h.field("Ratelimit")
	if field == "" {
		return tightest
	}
	list, err := httpsfv.UnmarshalList([]string{field})
	if err != nil { // Draft 7, which servers still send, has a dictionary.
		dictionary, err := httpsfv.UnmarshalDictionary([]string{field})
		if err != nil {
			return tightest
		}
		return allowance(func(name string) (any, bool) {
			member, _ := dictionary.Get(name)
			item, ok := member.(httpsfv.Item)
			return item.Value, ok
		}, "remaining", "reset")
	}
	var name any
	for _, member := range list {
		item, ok := member.(httpsfv.Item)
		if !ok {
			continue
		}
		a := allowance(item.Params.Get, "r", "t")
		if a.Reset > 0 && (tightest.Reset == 0 || a.Remaining < tightest.Remaining || a.Remaining == tightest.Remaining && a.Reset > tightest.Reset) {
			tightest, name = a, item.Value
		}
	}
	// A sliding window takes up to two to come back in full, but what remains need last only one.
	if name, ok := name.(string); ok && tightest.Remaining > 0 && tightest.Reset > time.Second {
		tightest.Reset = min(tightest.Reset, cmp.Or(h.window(name), tightest.Reset))
	}
	return tightest
}

// window reads the named limit's period from RateLimit-Policy, or returns 0.
func (h headers) window(name string) time.Duration {
	list, _ := httpsfv.UnmarshalList([]string{h.field("Ratelimit-Policy")})
	for _, member := range list {
		if item, ok := member.(httpsfv.Item); ok && item.Value == name {
			w, _ := item.Params.Get("w")
			n, _ := w.(int64)
			return seconds(float64(max(n, 0)))
		}
	}
	return 0
}

func allowance(get func(string) (any, bool), remainingName, resetName string) Allowance {
	r, _ := get(remainingName)
	t, _ := get(resetName)
	remaining, ok := r.(int64)
	reset, _ := t.(int64)
	if !ok || remaining < 0 || reset <= 0 {
		return Allowance{}
	}
	return Allowance{remaining, seconds(float64(reset))}
}

// pair reads the older headers, whose reset is a delay for some servers and a Unix time for others.
func (h headers) pair(remainingName, resetName string) Allowance {
	remaining, ok := number(h.get(remainingName))
	if !ok {
		return Allowance{}
	}
	reset, _ := number(h.get(resetName))
	a := Allowance{int64(remaining), seconds(reset)}
	if reset >= 1e12 {
		a.Reset = h.until(time.UnixMilli(int64(reset)))
	} else if reset >= 1e9 {
		a.Reset = h.until(time.UnixMilli(int64(reset * 1000)))
	}
	if a.Reset == 0 {
		return Allowance{}
	}
	return a
}

// number reads a plain decimal, and stops at 1e15.
func number(text string) (float64, bool) {
	if text == "" || strings.Trim(text, "0123456789.") != "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(text, 64)
	return min(n, 1e15), err == nil || errors.Is(err, strconv.ErrRange)
}
