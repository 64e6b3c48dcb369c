package normal

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Path returns the path of a request target as most routers see it: without
// scheme, host and query, percent-decoded, with dot segments resolved, slashes
// folded and no slash at the end. An escaped slash stays escaped.
func Path(target string) string {
	first, _, _ := Paths(target, func(string) int { return 0 })
	return first
}

// Paths returns Path, and any other paths that some servers take the target for:
// those that drop ;parameters, and those that take %2F or a backslash for a slash.
//
// An escaped slash is usually part of a name, so it is read as a slash only where
// it hides a dot segment, or lies in the leading bytes of a path that spelled counts.
//
// Lower is set if it was seen in passing that Lower would change none of the paths.
func Paths(target string, spelled func(path string) int) (first string, others []string, lower bool) {
	if plain, lower := plainPath(target); plain != "" {
		return plain, nil, lower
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
	if strings.IndexByte(target, '%') >= 0 {
		target = decode(target)
	}
	first = path.Clean(target)
	if !strings.ContainsAny(target, `;\`) && !strings.Contains(target, "%2F") {
		return first, nil, false
	}
	add := func(reading string) {
		if reading = path.Clean(reading); reading != first && !slices.Contains(others, reading) {
			others = append(others, reading)
		}
	}
	bare := withoutParameters(target)
	add(bare)
	for _, pair := range [...][2]string{
		{target, slashes.Replace(target)}, {bare, slashes.Replace(bare)}, {bare, withoutParameters(slashes.Replace(target))},
	} {
		whole, split := path.Clean(pair[0]), path.Clean(pair[1])
		if n := spelled(split); strings.Contains(pair[1]+"/", "/../") || !strings.HasPrefix(whole, split[:n]) || n == len(split) {
			add(split)
		}
	}
	return first, others, false
}

var slashes = strings.NewReplacer("%2F", "/", `\`, "/")

func withoutParameters(text string) string {
	if strings.IndexByte(text, ';') < 0 {
		return text
	}
	segments := strings.Split(text, "/")
	for i, segment := range segments {
		segments[i], _, _ = strings.Cut(segment, ";")
	}
	return strings.Join(segments, "/")
}

// The bytes that plainPath has to look at.
const (
	structural = 1 + iota
	maybeCapital
)

var special = func() [256]uint8 {
	kinds := [256]uint8{'\\': structural, '%': structural, ';': structural, '#': structural, '?': structural, '/': structural}
	for c := range kinds {
		if 'A' <= c && c <= 'Z' || c >= utf8.RuneSelf {
			kinds[c] = maybeCapital
		}
	}
	return kinds
}()

// plainPath is a quick way to most paths that are already normal. It gives "" for the rest.
func plainPath(target string) (plain string, lower bool) {
	if target == "" || target[0] != '/' {
		return "", false
	}
	lower = true
	for i := range len(target) {
		switch c := target[i]; {
		case special[c] == 0:
		case special[c] == maybeCapital:
			lower = false
		case c == '?':
			return target[:i], lower
		case c != '/', i+1 == len(target), target[i+1] == '/', target[i+1] == '.', target[i+1] == '?':
			return "", false
		}
	}
	return target, lower
}

var escape = regexp.MustCompile(`%[[:xdigit:]]{2}`)

// PathText decodes a part of a path that was copied from a URL. What would
// become a dot or a sign of a glob stays, as that would match far more.
func PathText(text string) string {
	if strings.IndexByte(text, '%') < 0 {
		return text
	}
	return escape.ReplaceAllStringFunc(text, func(escaped string) string {
		if plain := decode(escaped); !strings.ContainsAny(plain, `.*[]{},\`) {
			return plain
		}
		return escaped
	})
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
