package weir

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// maxRenumberings bounds what a rule remembers of the numbers that data and callers give it.
const maxRenumberings = 100_000

// renumberings remembers a rule's limits under other numbers, which take some work to prepare.
type renumberings struct {
	known sync.Map // of []limit, by renumbering
	count atomic.Int64
}

// renumbering is other numbers for the limit at an index of a rule.
type renumbering struct {
	index  int
	amount int64
	period time.Duration
}

func checkLimits(limits []Limit) error {
	if len(limits) > MaxAttributes {
		return fmt.Errorf("%w: %d limits; the most is %d", ErrInvalid, len(limits), MaxAttributes)
	}
	for _, l := range limits {
		if err := (&quota.Quota{Limit: l.Amount, Period: l.Period}).Validate(); err != nil {
			return fmt.Errorf("%w: %w", ErrInvalid, err)
		}
	}
	return nil
}

// findLimits takes m's numbers from the caller or from limit_from, unless an override has set them.
func (w *workspace) findLimits(m *match, req *Request) {
	r := m.rule
	if r.renumberings == nil || m.override < len(r.Overrides) {
		return
	}
	var limits []limit
	for i := range r.Limits {
		one, fellBack := w.findLimit(r, i, req)
		if m.fellBack = m.fellBack || fellBack; len(limits) == 0 {
			limits = one
		} else {
			limits = append(limits[:len(limits):len(limits)], one...)
		}
	}
	if own := r.limits[len(r.Overrides)]; len(m.limits) > 0 && (len(own) == 0 || &m.limits[0] != &own[0]) {
		limits = stricter(limits, m.limits) // an override's condition has failed
	}
	m.limits = limits
}

// findLimit returns the rule's limit i for this request, or nothing if that is unlimited.
func (w *workspace) findLimit(r *rule, i int, req *Request) (one []limit, fellBack bool) {
	own := renumbering{i, r.Limits[i].Limit, r.Limits[i].Period}
	v := own
	if len(r.LimitFrom) > 0 && r.LimitFrom[i] != nil {
		if n, ok := r.LimitFrom[i].Limit(w.frame.Values); ok {
			v.amount = n
		} else {
			fellBack = true
		}
	}
	for _, l := range req.Limits {
		if r.CallerLimit && sameUnit(l.Unit, r.terms.unit) && (l.Period == own.period || len(r.Limits) == 1) && l.covers(r) {
			v, fellBack = renumbering{i, l.Amount, l.Period}, false
		}
	}
	one, err := r.limitAs(v)
	if err != nil {
		one, _ = r.limitAs(own) // It has been validated.
	}
	return one, fellBack || err != nil
}

func (l *Limit) covers(r *rule) bool {
	return len(l.By) == 0 || !slices.ContainsFunc(r.By, func(slot int) bool { return !slices.Contains(l.By, r.plan.Attributes[slot].Name) })
}

func (r *rule) limitAs(v renumbering) ([]limit, error) {
	if one, ok := r.renumberings.known.Load(v); ok {
		return one.([]limit), nil
	}
	if v.amount == quota.Unlimited {
		return nil, nil
	}
	q := r.Limits[v.index]
	if v.period != q.Period {
		q.Period, q.Months = v.period, 0
		if q.Align == quota.Calendar && q.Validate() != nil { // The calendar has no such span.
			q.Align, q.Zone = quota.Clock, nil
		}
	}
	q, err := policy.WithLimit(q, v.amount)
	if err != nil {
		return nil, err
	}
	one := []limit{r.newLimit(&q, v.index)}
	if r.renumberings.count.Add(1) <= maxRenumberings {
		r.renumberings.known.Store(v, one)
	}
	return one, nil
}
