// Package cidr parses IP address ranges and tests addresses against sets of them.
package cidr

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// mappedBits is the length of ::ffff:0:0/96, under which IPv6 spells IPv4 addresses.
const mappedBits = 96

// Parse reads an address or a range. An address is the range that holds it alone.
// IPv4 written as IPv6 becomes IPv4, and bits past the prefix length are cleared.
func Parse(text string) (netip.Prefix, error) {
	trimmed := strings.TrimSpace(text)
	p, err := netip.ParsePrefix(trimmed)
	if !strings.Contains(trimmed, "/") {
		var addr netip.Addr
		addr, err = netip.ParseAddr(trimmed)
		p = netip.PrefixFrom(addr, addr.BitLen())
	}
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%q is not an IP address or range; write one such as 192.0.2.1, 10.0.0.0/8 or 2001:db8::/32", text)
	}
	if p.Addr().Is4In6() && p.Bits() < mappedBits {
		return netip.Prefix{}, fmt.Errorf("%q has an IPv4 address but a length that reaches outside IPv4; write the range as IPv4, such as 10.0.0.0/8", text)
	}
	return canonical(p), nil
}

func canonical(p netip.Prefix) netip.Prefix {
	if p = p.Masked(); p.Addr().Is4In6() {
		return netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
	}
	return p
}

// Set is an immutable set of ranges. A nil Set is empty.
type Set struct {
	ranges []netip.Prefix // ascending and disjoint
}

// NewSet returns the union of ranges.
func NewSet(ranges []netip.Prefix) *Set {
	sorted := make([]netip.Prefix, 0, len(ranges))
	for _, p := range ranges {
		if p.IsValid() {
			sorted = append(sorted, canonical(p))
		}
	}
	slices.SortFunc(sorted, netip.Prefix.Compare)
	// Two prefixes are disjoint or nested, and the outer one sorts first.
	outer := sorted[:0]
	for _, p := range sorted {
		if len(outer) == 0 || !outer[len(outer)-1].Contains(p.Addr()) {
			outer = append(outer, p)
		}
	}
	return &Set{ranges: outer}
}

// Contains reports, by binary search, whether a range holds addr. The zero Addr is in no range.
func (s *Set) Contains(addr netip.Addr) bool {
	if s == nil {
		return false
	}
	addr = addr.Unmap().WithZone("")
	i, starts := slices.BinarySearchFunc(s.ranges, addr, func(p netip.Prefix, a netip.Addr) int { return p.Addr().Compare(a) })
	return starts || i > 0 && s.ranges[i-1].Contains(addr)
}
