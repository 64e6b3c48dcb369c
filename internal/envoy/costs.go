package envoy

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// readCosts names only the costs that Envoy does, so that a rule's own cost, or an estimate, holds otherwise.
func (t *trial) readCosts(from *rls.Request) error {
	plain := false
	for i := range from.Descriptors {
		d, unit := &from.Descriptors[i], t.units[i]
		named := from.HitsAddend > 0 || unit != "" || d.IsNegativeHits
		if t.marks.ending() {
			named = from.HitsAddend > 0 && unit != ""
		}
		if !named && !d.HasHitsAddend {
			plain = true
		} else if err := t.addCost(cmp.Or(unit, policy.Requests), from.Hits(d), d.IsNegativeHits); err != nil {
			return fmt.Errorf("%w: descriptor %d: %w", weir.ErrInvalid, i+1, err)
		}
	}
	// A descriptor with no cost stands for one request, which another's 0 does not waive.
	if c := t.cost(policy.Requests); plain && c != nil && !c.Refund && !t.marks.ending() {
		c.Amount = max(c.Amount, 1)
	}
	return nil
}

// addCost keeps the largest amount of each unit: descriptors describe one request, not several.
func (t *trial) addCost(unit string, hits uint64, refund bool) error {
	switch c := t.cost(unit); {
	case hits > quota.MaxAmount:
		return fmt.Errorf("hits_addend is %d; the most is %d", hits, int64(quota.MaxAmount))
	case c == nil:
		t.request.Costs = append(t.request.Costs, weir.Cost{Unit: unit, Amount: int64(hits), Refund: refund})
	case c.Refund != refund:
		return fmt.Errorf("%.64q is both charged and, with is_negative_hits, refunded", unit)
	default:
		c.Amount = max(c.Amount, int64(hits))
	}
	return nil
}

func (t *trial) cost(unit string) *weir.Cost {
	for i := range t.request.Costs {
		if c := &t.request.Costs[i]; strings.EqualFold(c.Unit, unit) {
			return c
		}
	}
	return nil
}

// addLimit offers a descriptor's limit to the rules that count by its attributes.
func (t *trial) addLimit(o rls.Override, unit string, attributes []weir.Attribute) {
	// With an error Envoy would skip every rule. This way the rule's own limit applies.
	if o.Seconds() == 0 || o.Seconds() > int64(quota.MaxPeriod/time.Second) {
		return
	}
	l := weir.Limit{Unit: unit, Amount: int64(o.RequestsPerUnit), Period: time.Duration(o.Seconds()) * time.Second}
	for _, a := range attributes {
		l.By = append(l.By, a.Name)
	}
	if l.By != nil {
		l.By = append(l.By, "domain")
	}
	// The last limit that covers a rule wins: that of the fewest attributes, and then the lowest.
	t.request.Limits = append(t.request.Limits, l)
	slices.SortStableFunc(t.request.Limits, func(a, b weir.Limit) int {
		return cmp.Or(cmp.Compare(cmp.Or(len(b.By), math.MaxInt), cmp.Or(len(a.By), math.MaxInt)), cmp.Compare(rate(b), rate(a)))
	})
}

func rate(l weir.Limit) float64 { return float64(l.Amount) / l.Period.Seconds() }
