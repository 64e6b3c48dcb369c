// Package suggest finds the word that a mistyped one was meant to be.
package suggest

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// maxEdits is the furthest that a suggestion may be, however long the word.
const maxEdits = 3

// Nearest returns the entry of among that is closest to word, ignoring case, or "" if none is near.
// Near is one edit in three letters. Ties go to the entry that sorts first, so the order of among does not matter.
func Nearest(word string, among []string) string {
	word = strings.ToLower(word)
	size := utf8.RuneCountInString(word)
	best, least := "", min(size/3, maxEdits)
	for _, entry := range among {
		if gap := utf8.RuneCountInString(entry) - size; gap > least || -gap > least {
			continue
		}
		d := distance(word, strings.ToLower(entry))
		if d < least || d == least && (best == "" || entry < best) {
			best, least = entry, d
		}
	}
	return best
}

// Ask returns "did you mean ...?" about the Nearest entry, or else other advice.
func Ask(word string, among []string, otherwise string) string {
	if near := Nearest(word, among); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	return otherwise
}

// distance counts two swapped neighbours as one edit: it is the commonest slip, and Levenshtein counts two.
func distance(a, b string) int {
	for i := 0; len(a) == len(b) && i+1 < len(a); i++ {
		if a[i] != b[i] {
			if a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:] {
				return 1
			}
			break
		}
	}
	return levenshtein.ComputeDistance(a, b)
}
