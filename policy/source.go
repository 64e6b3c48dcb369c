package policy

import (
	"strings"

	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/quota"
)

// LimitSource gives a limit its number from an attribute, or from the row of a table that an attribute picks.
type LimitSource struct {
	name string
	slot int
	// rows, which is nil for an attribute, gives each key's place in cells.
	// anyCase does so for paths in lower case.
	rows, anyCase map[string]int
	cells         []int64
	// own is the rule's number, and most the largest that it can count.
	own, most int64
}

// noNumber stands for a value that is missing or invalid.
const noNumber = -1

// Limit returns the number for a request, given its attributes by slot. It may be
// quota.Unlimited. If it is missing or invalid, ok is false. Limit does not allocate.
func (s *LimitSource) Limit(values []string) (n int64, ok bool) {
	if s.rows == nil {
		n = plainNumber(values[s.slot])
	} else if row, found := s.rows[values[s.slot]]; found {
		n = s.cells[row]
	} else if row, found := s.rowInAnyCase(values[s.slot]); found {
		n = min(s.cells[row], s.own) // Another spelling earns nothing.
	} else {
		return 0, false
	}
	if n == noNumber || n > s.most && n != quota.Unlimited {
		return 0, false
	}
	return n, true
}

func (s *LimitSource) rowInAnyCase(path string) (row int, found bool) {
	if s.anyCase != nil {
		var buffer [256]byte
		row, found = s.anyCase[string(normal.AppendLower(buffer[:0], path))]
	}
	return row, found
}

// String returns the attribute's name, or TABLE.COLUMN. It is "" for nil.
func (s *LimitSource) String() string {
	if s == nil {
		return ""
	}
	return s.name
}

// plainNumber reads what a program writes: 1000, 1000.0 or unlimited. Three zeros after the point could be thousands.
func plainNumber(text string) int64 {
	if text = strings.TrimSpace(text); strings.EqualFold(text, "unlimited") {
		return quota.Unlimited
	}
	digits, fraction, _ := strings.Cut(text, ".")
	if digits == "" || strings.Trim(fraction, "0") != "" || len(fraction) == 3 && len(digits) <= 3 && digits[0] != '0' {
		return noNumber
	}
	var n int64
	for i := range len(digits) {
		digit := digits[i] - '0'
		if n = n*10 + int64(digit); digit > 9 || n > quota.MaxAmount {
			return noNumber
		}
	}
	return n
}
