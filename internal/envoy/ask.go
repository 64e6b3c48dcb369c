package envoy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

const ipName = "ip"

// ask turns Envoy's request into the engine's.
func (t *trial) ask(from *rls.Request, p *policy.Policy) error {
	r := &t.request
	r.Action, r.Costs, r.Also = "", r.Costs[:0], r.Also[:0]
	r.Attributes = append(r.Attributes[:0], weir.Attribute{Name: "domain", Value: from.Domain})
	t.given, t.ends = t.given[:0], t.ends[:0]
	for i := range from.Descriptors {
		start := len(t.given)
		if err := t.readDescriptor(from, &from.Descriptors[i]); err != nil {
			return fmt.Errorf("%w: descriptor %d: %w", weir.ErrInvalid, i+1, err)
		}
		t.ends = append(t.ends, len(t.given))
		t.merge(t.given[start:], p)
	}
	return nil
}

// readDescriptor adds d's attributes to given, and its action and cost to the request.
func (t *trial) readDescriptor(from *rls.Request, d *rls.Descriptor) (err error) {
	unit := ""
	for _, e := range d.Entries {
		switch e.Key {
		case "remote_address", ipName:
			// The engine refuses what is not an address, and then Envoy would skip every rule.
			if addr, _ := normal.Address(e.Value); addr.IsValid() {
				t.given = append(t.given, weir.Attribute{Name: ipName, Value: e.Value})
			}
		case "weir.unit":
			err = setOnce(&unit, e)
		case "weir.action":
			err = setOnce(&t.request.Action, e)
		default:
			if strings.HasPrefix(e.Key, "weir.") {
				err = fmt.Errorf("unknown entry %.64q; Weir's own are weir.action and weir.unit", e.Key)
			} else if e.Value != "" {
				t.given = append(t.given, weir.Attribute{Name: e.Key, Value: e.Value})
			}
		}
		if err != nil {
			return err
		}
	}
	hits := from.Hits(d)
	switch {
	case d.IsNegativeHits:
		return fmt.Errorf("is_negative_hits is set; a cost must be from 0 to %d", int64(quota.MaxAmount))
	case hits > quota.MaxAmount:
		return fmt.Errorf("hits_addend is %d; the most is %d", hits, int64(quota.MaxAmount))
	}
	t.charge(cmp.Or(unit, policy.Requests), int64(hits))
	return nil
}

func setOnce(to *string, e rls.Entry) error {
	if *to != "" && e.Value != "" && *to != e.Value {
		return fmt.Errorf("%s is both %.64q and %.64q", e.Key, *to, e.Value)
	}
	*to = cmp.Or(*to, e.Value)
	return nil
}

// charge keeps the largest amount of each unit: descriptors describe one request, not several.
func (t *trial) charge(unit string, amount int64) {
	costs := t.request.Costs
	for i := range costs {
		if costs[i].Unit == unit {
			costs[i].Amount = max(costs[i].Amount, amount)
			return
		}
	}
	t.request.Costs = append(costs, weir.Cost{Unit: unit, Amount: amount})
}

// merge adds a descriptor's attributes to the request. If it gives some of them
// other values than earlier descriptors did, those together make a variant; and
// each value that it repeats within itself makes one more.
func (t *trial) merge(descriptor []weir.Attribute, p *policy.Policy) {
	r := &t.request
	var variant, repeats []weir.Attribute
	for i, a := range descriptor {
		known := valueOf(r.Attributes, a.Name)
		if known == "" {
			r.Attributes = append(r.Attributes, a)
			continue
		}
		if _, declared := p.Slots[a.Name]; !declared {
			continue
		}
		switch own := valueOf(descriptor[:i], a.Name); {
		case own == "" && a.Value != known:
			variant = append(variant, a)
		case own != "" && a.Value != own:
			repeats = append(repeats, a)
		}
	}
	if variant != nil {
		r.Also = append(r.Also, variant)
	}
	for _, a := range repeats {
		others := slices.DeleteFunc(slices.Clone(variant), func(other weir.Attribute) bool { return other.Name == a.Name })
		r.Also = append(r.Also, append(others, a))
	}
}

func valueOf(attributes []weir.Attribute, name string) string {
	for i := range attributes {
		if attributes[i].Name == name {
			return attributes[i].Value
		}
	}
	return ""
}
