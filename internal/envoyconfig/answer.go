package envoyconfig

import (
	"math"
	"strconv"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
)

// answer fills in the response from the counted hits, and records it.
func (j *Judge) answer(t *trial, to *rls.Response) {
	var (
		// One ordinary descriptor that is over refuses the request; those in quota mode must all be.
		refuser, spent = -1, -1
		quotaLeft      bool
		// shown is the status that the headers describe.
		shown             *rls.Status
		covered, degraded bool
	)
	shadow := j.allInShadow()
	longer := func(old, i int) int {
		if old >= 0 && to.Statuses[old].ResetSeconds >= to.Statuses[i].ResetSeconds {
			return old
		}
		return i
	}
	for i := range t.hits {
		h, s := &t.hits[i], &to.Statuses[i]
		if h.rule == nil {
			quotaLeft = quotaLeft || j.options.QuotaMode
			continue
		}
		covered = covered || !h.rule.Shadow
		if h.rule.unlimited() {
			s.Remaining = math.MaxUint32
			h.rule.counters.allowed.Add(1)
			continue
		}
		j.describe(t, h, s, shadow)
		degraded = degraded || t.ops[h.op].Degraded
		if s.Remaining < math.MaxUint32 && (shown == nil || s.Remaining < shown.Remaining) {
			shown = s
		}
		switch inQuota := j.options.QuotaMode || h.rule.quotaMode; {
		case s.Code == rls.OK:
			quotaLeft = quotaLeft || inQuota
		case inQuota:
			spent = longer(spent, i)
		default:
			refuser, shown = longer(refuser, i), s
		}
	}
	if refuser < 0 && !quotaLeft {
		refuser = spent
	}

	if names := j.options.Headers; names != nil && shown != nil {
		to.Headers = append(to.Headers,
			rls.Entry{Key: names.Limit, Value: strconv.FormatUint(uint64(shown.Limit.RequestsPerUnit), 10)},
			rls.Entry{Key: names.Remaining, Value: strconv.FormatUint(uint64(shown.Remaining), 10)},
			rls.Entry{Key: names.Reset, Value: strconv.FormatInt(shown.ResetSeconds, 10)})
	}
	if refuser >= 0 && !shadow {
		to.Code = rls.OverLimit
		to.Metadata = append(to.Metadata,
			rls.Entry{Key: "rule", Value: t.hits[refuser].rule.Name}, rls.Entry{Key: "reason", Value: weir.OverLimit.String()})
	}
	j.totals.record(to.Code == rls.OK, covered && !shadow, degraded)
}

// describe fills in the status of a hit that went to the store.
func (j *Judge) describe(t *trial, h *hit, s *rls.Status, shadow bool) {
	const second = 1_000_000
	r, op := h.rule, &t.ops[h.op]
	over, remaining, wait := h.standing(op)
	s.HasLimit, s.Limit, s.ResetSeconds = true, r.shown, (wait+second-1)/second
	switch {
	case !over:
		s.Remaining = uint32(remaining)
		r.counters.allowed.Add(1)
	case r.Shadow || shadow:
		r.counters.wouldRefuse.Add(1)
	default:
		r.counters.refused.Add(1)
	}
	if over && !r.Shadow {
		s.Code = rls.OverLimit
	}
	if observe := j.options.Observe; observe != nil {
		observe(r.Name, h.key, over, !r.Shadow && !shadow, r.show)
	}
	if op.Degraded {
		r.counters.degraded.Add(1)
	}
}
