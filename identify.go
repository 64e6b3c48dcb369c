package weir

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/weir/weir/internal/cond"
	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// identity is a request's attributes, in the one spelling that rules see.
type identity struct {
	frame cond.Frame
	// ignored are the given names that the policy does not declare.
	ignored []string
	// otherPaths is how many more ways there are to read the path. Reading picks
	// one of those, counting from 1, or is 0 for the usual one.
	otherPaths, reading int
}

// identify fills the frame from req, with variant laid over its attributes.
func (id *identity) identify(p *plan, req *Request, variant []Attribute) error {
	id.frame.Reset(p.Env)
	id.ignored = id.ignored[:0]
	if err := id.accept(p, req.Attributes); err != nil {
		return err
	}
	if err := id.accept(p, variant); err != nil || req.HTTP == nil {
		return err
	}
	return id.readHTTP(p, req.HTTP)
}

func (id *identity) accept(p *plan, attributes []Attribute) error {
	if len(attributes) > MaxAttributes {
		return fmt.Errorf("%w: %d attributes; the most is %d", ErrInvalid, len(attributes), MaxAttributes)
	}
	for i := range attributes {
		a := &attributes[i]
		slot, declared := p.Slots[a.Name]
		if !declared {
			id.ignored = append(id.ignored, a.Name)
		} else if err := id.set(p, slot, a.Value); err != nil {
			return err
		}
	}
	return nil
}

// set normalises and keeps a value, unless it is empty.
func (id *identity) set(p *plan, slot int, value string) error {
	if value == "" {
		return nil
	}
	if len(value) > MaxAttributeBytes {
		return fmt.Errorf("%w: attribute %s has %d bytes; the most is %d", ErrInvalid, p.Attributes[slot].Name, len(value), MaxAttributeBytes)
	}
	switch slot {
	case policy.SlotMethod:
		value = strings.ToUpper(value)
	case policy.SlotHost:
		value = normal.Host(value)
	case policy.SlotPath:
		var others []string
		value, others = normal.Paths(value, p.Env.Spells)
		id.otherPaths = max(id.otherPaths, len(others))
		if 0 < id.reading && id.reading <= len(others) {
			value = others[id.reading-1]
		}
	case policy.SlotIP:
		addr, text := normal.Address(value)
		if !addr.IsValid() {
			return fmt.Errorf("%w: attribute ip is %.64q, which is not one IP address", ErrInvalid, value)
		}
		id.frame.Addr, value = addr, text
	default:
		a := p.Attributes[slot]
		if a.Trim {
			value = strings.TrimSpace(value)
		}
		if a.Lower {
			value = normal.Lower(value)
		}
	}
	id.frame.Values[slot] = value
	return nil
}

// readHTTP fills in the attributes that the caller left out.
func (id *identity) readHTTP(p *plan, r *HTTPRequest) error {
	values := id.frame.Values
	for slot, value := range [...]string{policy.SlotMethod: r.Method, policy.SlotHost: r.Host, policy.SlotPath: r.URI} {
		if values[slot] != "" {
			continue
		}
		if err := id.set(p, slot, value); err != nil {
			return err
		}
	}
	if values[policy.SlotIP] == "" {
		id.frame.Addr, values[policy.SlotIP] = r.client(p)
	}
	for _, slot := range p.sourced {
		sources := p.Attributes[slot].Sources
		for i := 0; i < len(sources) && values[slot] == ""; i++ {
			if err := id.set(p, slot, r.read(&sources[i])); err != nil {
				return err
			}
		}
	}
	return nil
}

// client is the nearest address that is not a trusted proxy's. Everything to its
// left in X-Forwarded-For is the client's own text.
func (r *HTTPRequest) client(p *plan) (netip.Addr, string) {
	addr, text := normal.Address(r.Peer)
	if !r.ViaProxy && !p.TrustedProxies.Contains(addr) {
		return addr, text
	}
	for _, line := range slices.Backward(r.Header["X-Forwarded-For"]) {
		for line != "" {
			comma := strings.LastIndexByte(line, ',')
			hop, hopText := normal.Address(line[comma+1:])
			if !hop.IsValid() {
				return addr, text
			}
			if addr, text = hop, hopText; !p.TrustedProxies.Contains(addr) {
				return addr, text
			}
			line = line[:max(comma, 0)]
		}
	}
	return addr, text
}

func (r *HTTPRequest) read(s *policy.Source) string {
	switch {
	case s.Query != "":
		return normal.Query(r.URI, s.Query)
	case s.Cookie != "":
		return normal.Cookie(r.Header["Cookie"], s.Cookie)
	case len(r.Header[s.Header]) > 0:
		return r.Header[s.Header][0]
	}
	return ""
}

func (w *workspace) readCosts(costs []Cost) error {
	if len(costs) > MaxAttributes {
		return fmt.Errorf("%w: %d costs; the most is %d", ErrInvalid, len(costs), MaxAttributes)
	}
	w.costs = append(w.costs[:0], 1)
	for range w.plan.Units[1:] {
		w.costs = append(w.costs, 0)
	}
	for _, c := range costs {
		unit := cmp.Or(c.Unit, policy.Requests)
		if c.Amount < 0 || c.Amount > quota.MaxAmount {
			return fmt.Errorf("%w: the cost in %.64q is %d; it must be from 0 to %d", ErrInvalid, unit, c.Amount, int64(quota.MaxAmount))
		}
		i := slices.Index(w.plan.Units, unit)
		if i < 0 { // an unknown unit is free, so a slip of case would turn its limit off
			i = slices.IndexFunc(w.plan.Units, func(known string) bool { return strings.EqualFold(known, unit) })
		}
		if i >= 0 {
			w.costs[i] = c.Amount
		} else {
			w.unknownUnits++
		}
	}
	return nil
}
