package normal

import (
	"path"
	"strconv"
	"strings"
)

// Path returns the path of a request target as a router would see it: without
// scheme, host and query, percent-decoded, with dot segments resolved, slashes
// folded and no slash at the end.
//
// An escaped slash stays escaped, since routers take it for part of a segment,
// unless it hides a dot segment, which only an attempt to climb out has.
func Path(target string) string {
	if isPlain(target) {
		return target
	}
	if i := strings.IndexAny(target, "?#"); i >= 0 {
		target = target[:i]
	}
	if !strings.HasPrefix(target, "/") {
		if scheme, rest, ok := strings.Cut(target, "://"); ok && !strings.Contains(scheme, "/") {
			_, target, _ = strings.Cut(rest, "/")
		}
		target = "/" + target
	}
	if strings.IndexByte(target, '%') < 0 {
		return path.Clean(target)
	}
	target = path.Clean(decode(target))
	if split := strings.ReplaceAll(target, "%2F", "/"); strings.Contains(split+"/", "/../") {
		return path.Clean(split)
	}
	return target
}

// isPlain is a quick test that passes most paths that are already normal.
func isPlain(target string) bool {
	if target == "" || target[0] != '/' {
		return false
	}
	for i := 1; i < len(target); i++ {
		if c := target[i]; c <= '?' && (c == '%' || c == '?' || c == '#' || target[i-1] == '/' && (c == '/' || c == '.')) {
			return false
		}
	}
	return target[len(target)-1] != '/'
}

// decode undoes escapes once. Those that would change the path's structure stay,
// in upper case, and a stray percent sign becomes one, so that decode is idempotent.
func decode(text string) string {
	const hex = "0123456789ABCDEF"
	out := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c != '%' {
			out = append(out, c)
			continue
		}
		if i+2 < len(text) {
			if n, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				c, i = byte(n), i+2
			}
		}
		if c < ' ' || c == 0x7f || strings.IndexByte("/%?#", c) >= 0 {
			out = append(out, '%', hex[c>>4], hex[c&15])
		} else {
			out = append(out, c)
		}
	}
	return string(out)
}
