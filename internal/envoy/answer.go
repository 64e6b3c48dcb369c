package envoy

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// delayHeader is the one by which Envoy's fault filter holds a request.
const delayHeader = "x-envoy-fault-delay-request"

// answer turns the decision into Envoy's response.
func (t *trial) answer(to *rls.Response, inputs *ruleInputs) {
	d := &t.decision
	d.EachHeader(func(name, value string) { to.Headers = append(to.Headers, rls.Entry{Key: name, Value: value}) })
	t.keys = t.keys[:0]
	if len(t.request.Also) > 0 {
		for i := range d.Rules {
			t.keys = append(t.keys, " "+d.Rules[i].Key()+" ")
		}
	}
	start := 0
	for i, end := range t.ends {
		var tightest *weir.Outcome
		for _, a := range t.given[start:end] {
			tightest = tighter(tightest, t.outcomeOf(a, inputs))
		}
		if start = end; tightest != nil {
			describe(&to.Statuses[i], tightest)
		}
	}
	if !d.Allowed {
		refuse(to, d)
	}
	if d.Ticket != "" {
		to.Metadata = append(to.Metadata, rls.Entry{Key: "ticket", Value: d.Ticket})
	}
	if d.Delay > 0 {
		ms := strconv.FormatInt((d.Delay + time.Millisecond - 1).Milliseconds(), 10)
		to.Metadata = append(to.Metadata, rls.Entry{Key: "delay_ms", Value: ms})
		to.RequestHeaders = append(to.RequestHeaders, rls.Entry{Key: delayHeader, Value: ms})
	}
}

// outcomeOf is the tightest enforcing outcome of the rules that read a.
func (t *trial) outcomeOf(a weir.Attribute, inputs *ruleInputs) *weir.Outcome {
	// Where an attribute has several values, an outcome keyed by it is a's own only
	// if its key shows a's value. None does if that is secret or was normalised.
	var tightest, others *weir.Outcome
	shown := false
	for i := range t.decision.Rules {
		o := &t.decision.Rules[i]
		in := inputs.of(o.Rule)
		if in == nil || o.Mode != policy.Enforce {
			continue
		}
		keyed := slices.Contains(in.by, a.Name) || a.Name == ipName && t.countsByIP(o.Rule, in)
		switch {
		case keyed && len(t.keys) > 0 && strings.Contains(t.keys[i], " "+a.Name+"="+a.Value+" "):
			tightest, shown = tighter(tightest, o), true
		case keyed:
			others = tighter(others, o)
		case slices.Contains(in.when, a.Name):
			tightest = tighter(tightest, o)
		}
	}
	if shown {
		return tightest
	}
	return tighter(tightest, others)
}

// countsByIP reports whether the address stands in for a part of r's key.
func (t *trial) countsByIP(r *policy.Rule, in *input) bool {
	return r.IfMissing == policy.UseIP &&
		slices.ContainsFunc(in.by, func(name string) bool { return valueOf(t.request.Attributes, name) == "" })
}

func tighter(a, b *weir.Outcome) *weir.Outcome {
	if a == nil || b != nil && b.Tighter(a) {
		return b
	}
	return a
}

// refuse makes the response a refusal, which some status has to show with its whole wait.
func refuse(to *rls.Response, d *weir.Decision) {
	to.Code = rls.OverLimit
	to.Metadata = append(to.Metadata, rls.Entry{Key: "rule", Value: d.Rule}, rls.Entry{Key: "reason", Value: d.Reason.String()})
	i := slices.IndexFunc(to.Statuses, func(s rls.Status) bool { return s.Code == rls.OverLimit && s.Limit.Name == d.Rule })
	if i < 0 {
		i = max(0, slices.IndexFunc(to.Statuses, func(s rls.Status) bool { return !s.HasLimit }))
		if o := d.Tightest(); o != nil {
			describe(&to.Statuses[i], o)
		}
	}
	s := &to.Statuses[i]
	s.Code, s.ResetSeconds = rls.OverLimit, max(s.ResetSeconds, seconds(d.RetryAfter))
}

func describe(s *rls.Status, o *weir.Outcome) {
	s.Code, s.HasLimit, s.Remaining, s.ResetSeconds = rls.OK, true, saturate(o.Remaining), seconds(o.Reset)
	s.Limit = LimitOf(o.Quota)
	switch {
	case o.Reason == weir.Banned:
		s.Limit.RequestsPerUnit = 0
	case o.Quota.Algorithm == quota.Leases:
		s.Limit = rls.Limit{RequestsPerUnit: saturate(o.Quota.Limit)} // Slots are not a rate, so they have no unit.
	}
	s.Limit.Name = o.Rule.Name
	if o.Over {
		s.Code = rls.OverLimit
		if o.Wait != quota.Never {
			s.ResetSeconds = seconds(o.Wait)
		}
	}
}

// LimitOf writes q in the largest unit that divides its period. A period with a
// fraction of a second becomes the same rate over the next whole number of seconds.
func LimitOf(q *quota.Quota) rls.Limit {
	limit, period := q.Limit, seconds(q.Period)
	if whole := time.Duration(period) * time.Second; whole != q.Period {
		limit = int64(float64(limit) * float64(whole) / float64(q.Period))
	}
	unit := rls.Second
	for _, u := range [...]rls.Unit{rls.Minute, rls.Hour, rls.Day, rls.Week, rls.Month, rls.Year} {
		length := u.Seconds()
		if length > period {
			break
		}
		if period%length == 0 {
			unit = u
		}
	}
	return rls.Limit{RequestsPerUnit: saturate(limit), Unit: unit, UnitMultiplier: saturate(period / unit.Seconds())}
}

// seconds rounds up, so that a wait is never too short.
func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

func saturate(n int64) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }
