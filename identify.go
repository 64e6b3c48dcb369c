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
)

// identity is a request's attributes, in the one spelling that rules see.
type identity struct {
	frame cond.Frame
	credentials
	disagreements []disagreement
	// ignored are the given names that the policy does not declare.
	ignored []string
	reading reading
	pathState
	// raw holds, by slot, the parts of the request line that the policy does not use, as they were sent.
	raw [policy.SlotPath + 1]string
}

// value is an attribute in its one spelling, whether or not the policy uses it.
func (id *identity) value(p *plan, slot int) string {
	if slot < len(id.raw) && id.raw[slot] != "" {
		return p.Attributes[slot].Normal(id.raw[slot])
	}
	return id.frame.Values[slot]
}

// identify fills the frame with one reading of req.
func (id *identity) identify(p *plan, req *Request, r reading) error {
	id.reading, id.disagreements = r, id.disagreements[:0]
	if err := id.observe(p, req); err != nil || len(req.Authenticated) == 0 {
		return err
	}
	return id.believe(p, req.Authenticated, false)
}

// observe is identify without the application's word.
func (id *identity) observe(p *plan, req *Request) error {
	id.frame.Reset(p.Env)
	clear(id.raw[:])
	id.ignored, id.lent = id.ignored[:0], id.lent[:0]
	id.http, id.target, id.otherPaths, id.otherCase = req.HTTP, "", 0, false
	if err := id.accept(p, req.Attributes); err != nil {
		return err
	}
	if id.reading.variant > 0 {
		if err := id.accept(p, req.Also[id.reading.variant-1]); err != nil {
			return err
		}
	}
	// Only now, so that a path which a variant hides is not taken apart.
	if id.target != "" {
		if err := id.set(p, policy.SlotPath, id.target); err != nil {
			return err
		}
	}
	if req.HTTP == nil && len(id.lent) == 0 && !p.readsQuery {
		return nil
	}
	if req.HTTP != nil {
		if err := id.readHTTP(p, req.HTTP); err != nil {
			return err
		}
	}
	return id.readSources(p)
}

func checkCount(attributes []Attribute) error {
	if len(attributes) > MaxAttributes {
		return fmt.Errorf("%w: %d attributes; the most is %d", ErrInvalid, len(attributes), MaxAttributes)
	}
	return nil
}

func (id *identity) accept(p *plan, attributes []Attribute) error {
	if err := checkCount(attributes); err != nil {
		return err
	}
	for i := range attributes {
		a := &attributes[i]
		if slot, declared := p.slotOf(a.Name); declared && slot == policy.SlotPath {
			id.target = cmp.Or(a.Value, id.target)
		} else if declared {
			if err := id.offer(p, slot, a.Value); err != nil {
				return err
			}
		} else if header := p.headerNames[a.Name]; header != "" {
			id.lent = append(id.lent, Attribute{header, a.Value})
		} else {
			id.ignored = append(id.ignored, a.Name)
		}
	}
	return nil
}

// slotOf finds most names without hashing them.
func (p *plan) slotOf(name string) (slot int, declared bool) {
	if likely := &p.likelySlots[sketch(name)]; likely.name == name && name != "" {
		return likely.slot, true
	}
	slot, declared = p.Slots[name]
	return slot, declared
}

// likelySlots has one attribute for each sketch of a name.
type likelySlots [64]struct {
	name string
	slot int
}

func sketch(name string) uint {
	if name == "" {
		return 0
	}
	return (uint(name[0]) + 3*uint(name[len(name)-1]) + 7*uint(len(name))) % uint(len(likelySlots{}))
}

// offer is set for a value that has to be among those that count.
func (id *identity) offer(p *plan, slot int, value string) error {
	if a := p.Attributes[slot]; a.OneOf != nil {
		value = a.OneOf[a.Normal(value)]
	}
	return id.set(p, slot, value)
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
	case policy.SlotIP:
		addr, text := normal.Address(value)
		if !addr.IsValid() {
			return fmt.Errorf("%w: attribute ip is %.64q, which is not one IP address", ErrInvalid, value)
		}
		id.frame.Addr, id.frame.Values[slot] = addr, text
	case policy.SlotPath:
		id.setPath(p, value)
	default:
		id.frame.Values[slot] = p.Attributes[slot].Normal(value)
	}
	return nil
}

// readHTTP fills in the built-in attributes that the caller left out.
func (id *identity) readHTTP(p *plan, r *HTTPRequest) error {
	values := id.frame.Values
	for slot, value := range [...]string{policy.SlotMethod: r.Method, policy.SlotHost: r.Host, policy.SlotPath: r.URI} {
		if values[slot] != "" {
			continue
		}
		if !p.Attributes[slot].Used && len(value) <= MaxAttributeBytes {
			id.raw[slot] = value
		} else if err := id.set(p, slot, value); err != nil {
			return err
		}
	}
	if values[policy.SlotIP] == "" {
		addr, text := normal.Address(r.Peer)
		if text == "" && r.Peer != "" {
			if !normal.IsSocket(r.Peer) {
				return fmt.Errorf("%w: the peer is %.64q, which is not one IP address", ErrInvalid, r.Peer)
			}
			addr, text = normal.Address(normal.SocketPeer)
		}
		id.frame.Addr, values[policy.SlotIP] = r.client(p, addr, text)
	}
	return nil
}

// readSources gives each attribute that is still empty the first value of its sources that counts.
func (id *identity) readSources(p *plan) (err error) {
	values := id.frame.Values
	for _, slot := range p.sourced {
		sources := p.Attributes[slot].Sources
		for i := 0; i < len(sources) && values[slot] == "" && err == nil; i++ {
			if s := &sources[i]; s.JWT != "" {
				err = id.offer(p, slot, id.claim(p, s.Claim))
				continue
			}
			for _, value := range id.read(&sources[i]) {
				if values[slot] == "" && err == nil {
					err = id.offer(p, slot, value)
				}
			}
		}
	}
	return err
}

// client is the nearest address, from the peer's on, that is not a trusted proxy's. Everything
// to its left in X-Forwarded-For is the client's own text.
func (r *HTTPRequest) client(p *plan, addr netip.Addr, text string) (netip.Addr, string) {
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
