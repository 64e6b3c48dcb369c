package weir

import (
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"

	"github.com/weir/weir/policy"
)

// A key is its values in order, each behind a uvarint of twice its length, plus
// one if it is an address in binary. So no two lists of values make the same key,
// and a user named like an address does not share that address's tally.

const (
	masked = "***"
	// maxShown bounds the bytes of one value in replies and logs.
	maxShown = 200
)

// findKey sets m's key, or its standing if it has none.
func (w *workspace) findKey(m *match) {
	start := len(w.keys)
	for _, slot := range m.rule.By {
		value := w.frame.Values[slot]
		switch {
		case value != "" && slot != policy.SlotIP:
			w.keys = appendValue(w.keys, w.keyValue(slot))
		case value != "" || m.rule.IfMissing == policy.UseIP && w.frame.Addr.IsValid():
			w.keys = appendAddress(w.keys, w.frame.Addr, w.plan.IPv6Prefix)
			m.byIP = m.byIP || value == ""
		case m.rule.IfMissing == policy.Refuse:
			m.standing = keyless
			return
		default:
			m.standing = skipped
			return
		}
	}
	m.key = w.keys[start:]
}

// findMember sets the value that a distinct rule counts. An absent one is a value too.
func (w *workspace) findMember(m *match) {
	start := len(w.keys)
	for _, slot := range m.rule.Distinct {
		if slot == policy.SlotIP && w.frame.Addr.IsValid() {
			w.keys = appendAddress(w.keys, w.frame.Addr, w.plan.IPv6Prefix)
		} else {
			w.keys = appendValue(w.keys, w.frame.Values[slot])
		}
	}
	m.member = w.keys[start:]
}

func appendValue(key []byte, value string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(value))<<1), value...)
}

func appendAddress(key []byte, addr netip.Addr, ipv6Prefix int) []byte {
	if addr.Is4() {
		b := addr.As4()
		return append(key, 4<<1|1, b[0], b[1], b[2], b[3])
	}
	prefix, _ := addr.Prefix(ipv6Prefix)
	b := prefix.Addr().As16()
	return append(append(key, 16<<1|1), b[:]...)
}

func (r *rule) describeKey(key []byte) string {
	var text []byte
	for i := 0; len(key) > 0; i++ {
		head, n := binary.Uvarint(key)
		value := key[n : n+int(head>>1)]
		key = key[n+len(value):]
		if i > 0 {
			text = append(text, ' ')
		}
		if head&1 == 0 {
			a := r.plan.Attributes[r.By[i]]
			text = appendShown(append(append(text, a.Name...), '='), a, string(value))
			continue
		}
		addr, _ := netip.AddrFromSlice(value)
		text = addr.AppendTo(append(text, "ip="...))
		if addr.Is6() {
			text = strconv.AppendInt(append(text, '/'), int64(r.plan.IPv6Prefix), 10)
		}
	}
	return string(text)
}

// appendShown writes a value so that it is printable and cannot pass for two.
func appendShown(text []byte, a *policy.Attribute, value string) []byte {
	switch {
	case a.Secret:
		return append(text, masked...)
	case len(value) > maxShown:
		return append(strconv.AppendQuote(text, value[:maxShown]), "..."...)
	case strings.ContainsFunc(value, func(c rune) bool { return c <= ' ' || c > '~' || c == '"' || c == '=' }):
		return strconv.AppendQuote(text, value)
	}
	return append(text, value...)
}
