package normal

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Forms spell text with its accents composed, as keyboards do, and decomposed, as macOS may.
//
// A policy's text is tried in both. A request's is left alone, as normalising
// it would make one user of two that the application tells apart.
var Forms = [...]func(string) string{norm.NFC.String, norm.NFD.String}

// Lower lower-cases text. Bytes that are not UTF-8 stay as they are, where
// strings.ToLower would make them all the same.
func Lower(text string) string {
	if utf8.ValidString(text) {
		return strings.ToLower(text)
	}
	return string(AppendLower(nil, text))
}

// AppendLower appends Lower(text).
func AppendLower(to []byte, text string) []byte {
	start := len(to)
	to = append(to, text...)
	for i, added := 0, to[start:]; i < len(added); i++ {
		if c := added[i]; c-'A' < 26 {
			added[i] = c + 'a' - 'A'
		} else if c >= utf8.RuneSelf {
			return appendLowerRunes(to[:start+i], text[i:])
		}
	}
	return to
}

func appendLowerRunes(to []byte, text string) []byte {
	for i, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[i:], "\uFFFD") {
			to = append(to, text[i])
		} else {
			to = utf8.AppendRune(to, unicode.ToLower(r))
		}
	}
	return to
}
