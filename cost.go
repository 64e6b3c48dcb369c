package weir

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// amount is a request's cost in one unit.
type amount struct {
	n int64
	// given says that the caller named it.
	given, refund bool
}

func checkCosts(costs []Cost) error {
	if len(costs) > MaxAttributes {
		return fmt.Errorf("%w: %d costs; the most is %d", ErrInvalid, len(costs), MaxAttributes)
	}
	for _, c := range costs {
		if c.Amount < 0 || c.Amount > quota.MaxAmount {
			return fmt.Errorf("%w: the cost in %.64q is %d; it must be from 0 to %d",
				ErrInvalid, cmp.Or(c.Unit, policy.Requests), c.Amount, int64(quota.MaxAmount))
		}
	}
	return nil
}

// sameUnit ignores case: an unknown unit is free, so a slip would turn its limit off.
func sameUnit(given, known string) bool {
	given = cmp.Or(given, policy.Requests)
	return given == known || strings.EqualFold(given, known)
}

func (w *workspace) readCosts(req *Request) error {
	units := w.plan.Units
	w.costs = append(w.costs[:0], amount{n: 1})
	for range len(units) - 1 {
		w.costs = append(w.costs, amount{})
	}
	if len(req.Costs)+len(req.Limits) == 0 {
		return nil
	}
	if err := cmp.Or(checkCosts(req.Costs), checkLimits(req.Limits)); err != nil {
		return err
	}
	for _, c := range req.Costs {
		i := slices.Index(units, c.Unit)
		if i < 0 {
			i = slices.IndexFunc(units, func(known string) bool { return sameUnit(c.Unit, known) })
		}
		if i >= 0 {
			w.costs[i] = amount{c.Amount, true, c.Refund}
		} else {
			w.unknownUnits++
		}
	}
	return nil
}

// findCost works out the rule's own cost, unless the caller has named one.
func (w *workspace) findCost(m *match, req *Request) {
	r := m.rule
	switch {
	case r.Concurrent() || len(r.Distinct) > 0:
		m.cost = 1
	case r.Cost != nil && !w.costs[r.Unit].given && !req.Settle:
		n, err := r.Cost.Int(&w.frame)
		if err == nil && (n < 0 || n > quota.MaxAmount) {
			err = fmt.Errorf("a cost must be from 0 to %d", int64(quota.MaxAmount))
		}
		if m.cost = n; err != nil {
			w.reportFailure(r.Cost, r.counters, err)
			m.cost, m.standing = 0, costless
		}
	}
}
