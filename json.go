package weir

import (
	"strconv"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// MarshalJSON writes d as AppendJSON does.
func (d *Decision) MarshalJSON() ([]byte, error) { return d.AppendJSON(nil), nil }

// AppendJSON appends d as the HTTP API replies it. Times are rounded up to milliseconds.
func (d *Decision) AppendJSON(b []byte) []byte {
	b = strconv.AppendBool(append(b, `{"allowed":`...), d.Allowed)
	b = appendName(b, `,"reason":"`, d.Reason.String())
	if d.Rule != "" {
		b = appendName(b, `,"rule":"`, d.Rule)
	}
	if d.RetryAfter > 0 {
		b = appendNumber(b, `,"retry_after_ms":`, roundUp(d.RetryAfter, time.Millisecond))
	}
	if d.Delay > 0 {
		b = appendNumber(b, `,"delay_ms":`, roundUp(d.Delay, time.Millisecond))
	}
	if d.Ticket != "" {
		b = appendName(b, `,"ticket":"`, d.Ticket)
	}
	if d.Lease > 0 {
		b = appendNumber(b, `,"lease_ms":`, d.Lease.Milliseconds())
	}
	b = strconv.AppendBool(append(b, `,"degraded":`...), d.Degraded)
	b = append(b, `,"rules":[`...)
	for i := range d.Rules {
		b = d.Rules[i].appendJSON(appendSeparator(b, i, ","))
	}
	if len(d.Skipped) > 0 {
		b = append(b, `],"skipped":[`...)
		for i, r := range d.Skipped {
			b = appendName(appendSeparator(b, i, ","), `"`, r.Name)
		}
	}
	if strip := d.Strip(); len(strip) > 0 {
		b = append(b, `],"strip":[`...)
		for i, name := range strip {
			b = appendName(appendSeparator(b, i, ","), `"`, name)
		}
	}
	return append(b, "]}"...)
}

func (o *Outcome) appendJSON(b []byte) []byte {
	b = appendName(b, `{"name":"`, o.Rule.Name)
	b = appendName(b, `,"mode":"`, o.Mode.String())
	b = strconv.AppendBool(append(b, `,"over":`...), o.Over)
	b = appendNumber(b, `,"limit":`, o.Quota.Limit)
	b = appendNumber(b, `,"period_ms":`, roundUp(o.Quota.Period, time.Millisecond))
	if o.Quota.Burst > 0 {
		b = appendNumber(b, `,"burst":`, o.Quota.Burst)
	}
	if o.Unit != policy.Requests {
		b = appendName(b, `,"unit":"`, o.Unit)
	}
	b = appendNumber(b, `,"used":`, o.Used)
	b = appendNumber(b, `,"remaining":`, o.Remaining)
	b = appendNumber(b, `,"reset_ms":`, roundUp(o.Reset, time.Millisecond))
	if o.Wait > 0 && o.Wait != quota.Never {
		b = appendNumber(b, `,"wait_ms":`, roundUp(o.Wait, time.Millisecond))
	}
	if o.Quota.Algorithm == quota.Leases {
		b = append(b, `,"concurrent":true`...)
	}
	if o.Delay > 0 {
		b = appendNumber(b, `,"delay_ms":`, roundUp(o.Delay, time.Millisecond))
	}
	if o.Warned {
		b = append(b, `,"warned":true`...)
	}
	if o.Degraded {
		b = append(b, `,"degraded":true`...)
	}
	if o.Over {
		b = appendName(b, `,"reason":"`, o.Reason.String())
		// A key is printable, and for such text Go's quoting is JSON's.
		b = strconv.AppendQuote(append(b, `,"key":`...), o.Key())
	}
	return append(b, '}')
}

// appendName writes a string that needs no escaping, as the policy's names do not.
func appendName(b []byte, prefix, name string) []byte {
	return append(append(append(b, prefix...), name...), '"')
}

func appendNumber(b []byte, prefix string, n int64) []byte {
	return strconv.AppendInt(append(b, prefix...), n, 10)
}

// appendSeparator comes before item i of a list.
func appendSeparator(b []byte, i int, separator string) []byte {
	if i > 0 {
		return append(b, separator...)
	}
	return b
}
