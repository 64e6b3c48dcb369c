// Package normal reduces the many spellings of a path, host or address to one,
// so that a client gains nothing by choosing another. Text that is already
// normal is returned as it is, with no allocation.
package normal

import (
	"net/netip"
	"net/textproto"
	"net/url"
	"strings"
)

// Host lower-cases a host and drops its port and its final dot.
func Host(host string) string {
	if isPlainHost(host) {
		return host
	}
	if i := strings.LastIndexByte(host, ':'); i >= 0 && (strings.IndexByte(host, ':') == i || host[i-1] == ']') {
		host = host[:i]
	}
	return Lower(strings.TrimSuffix(host, "."))
}

// isPlainHost is a quick test that passes most hosts that are already normal.
func isPlainHost(host string) bool {
	for i := range len(host) {
		if c := host[i]; c > 'z' || c > '9' && c < 'a' {
			return false
		}
	}
	return !strings.HasSuffix(host, ".")
}

// Address parses an IP address, with or without brackets, zone and port, and
// returns it with its canonical text. It returns zero values for anything else.
func Address(text string) (netip.Addr, string) {
	if octets, n := leadingIPv4(text); n > 0 {
		return netip.AddrFrom4(octets), text[:n]
	}
	text = strings.TrimSpace(text)
	if rest, ok := strings.CutPrefix(text, "["); ok {
		text, _, _ = strings.Cut(rest, "]")
	} else if host, port, ok := strings.Cut(text, ":"); ok && strings.IndexByte(port, ':') < 0 {
		text = host
	}
	if text == "" {
		return netip.Addr{}, ""
	}
	addr, err := netip.ParseAddr(text)
	switch {
	case err != nil:
		return netip.Addr{}, ""
	case addr.Is4():
		return addr, text // netip accepts only the canonical spelling
	}
	addr = addr.Unmap().WithZone("")
	var buf [48]byte
	if canonical := addr.AppendTo(buf[:0]); string(canonical) != text {
		text = string(canonical)
	}
	return addr, text
}

// AppendQuery appends the values of a parameter in a request target, but no empty one.
func AppendQuery(values []string, uri, name string) []string {
	_, query, _ := strings.Cut(uri, "?")
	if len(query) <= len(name) || !strings.Contains(query, name) && strings.IndexByte(query, '%') < 0 && strings.IndexByte(query, '+') < 0 {
		return values
	}
	// url.ParseQuery would drop every parameter of a query that has too many.
	for pair := range strings.SplitSeq(query, "&") {
		if key, value, _ := strings.Cut(pair, "="); unescapeQuery(key) == name && value != "" {
			values = append(values, unescapeQuery(value))
		}
	}
	return values
}

func unescapeQuery(text string) string {
	if plain, err := url.QueryUnescape(text); err == nil {
		return plain
	}
	return text
}

// AppendCookie appends the values of a cookie in the lines of a Cookie header,
// but no empty one. A browser sends one for each path and domain that it was set for.
func AppendCookie(values, lines []string, name string) []string {
	// net/http would drop a value with a quote, a backslash or a byte that is not
	// ASCII, and every cookie of a header that has too many. Other servers read them.
	for _, line := range lines {
		for pair := range strings.SplitSeq(line, ";") {
			key, value, _ := strings.Cut(pair, "=")
			if textproto.TrimString(key) != name {
				continue
			}
			if value = textproto.TrimString(value); len(value) > 1 && value[0] == '"' && value[len(value)-1] == '"' {
				value = value[1 : len(value)-1]
			}
			if value != "" {
				values = append(values, value)
			}
		}
	}
	return values
}
