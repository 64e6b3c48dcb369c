package envoy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/policy"
)

const ipName = "ip"

// ask turns Envoy's request into the engine's.
func (t *trial) ask(from *rls.Request, p *policy.Policy) error {
	r := &t.request
	r.Costs, r.Also, r.Limits = r.Costs[:0], r.Also[:0], r.Limits[:0]
	r.Attributes = append(r.Attributes[:0], weir.Attribute{Name: "domain", Value: from.Domain})
	t.given, t.ends, t.units, t.marks = t.given[:0], t.ends[:0], t.units[:0], marks{}
	for i := range from.Descriptors {
		start := len(t.given)
		if err := t.readDescriptor(&from.Descriptors[i]); err != nil {
			return fmt.Errorf("%w: descriptor %d: %w", weir.ErrInvalid, i+1, err)
		}
		t.ends = append(t.ends, len(t.given))
		t.merge(t.given[start:], p)
	}
	if err := t.marks.apply(r); err != nil {
		return fmt.Errorf("%w: %w", weir.ErrInvalid, err)
	}
	return t.readCosts(from)
}

// readDescriptor sorts d's entries into given, units and marks, and notes its limit.
func (t *trial) readDescriptor(d *rls.Descriptor) (err error) {
	unit, start := "", len(t.given)
	for _, e := range d.Entries {
		switch {
		case e.Key == "remote_address" || e.Key == ipName:
			// The engine refuses what is not an address, and then Envoy would skip every rule.
			if addr, _ := normal.Address(e.Value); addr.IsValid() {
				t.given = append(t.given, weir.Attribute{Name: ipName, Value: e.Value})
			}
		case e.Key == "weir.unit":
			err = setOnce(&unit, e)
		case strings.HasPrefix(e.Key, "weir."):
			err = t.marks.read(e)
		case e.Value != "":
			t.given = append(t.given, weir.Attribute{Name: e.Key, Value: e.Value})
		}
		if err != nil {
			return err
		}
	}
	t.units = append(t.units, unit)
	if d.HasLimit {
		t.addLimit(d.Limit, unit, t.given[start:])
	}
	return nil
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
