package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// MaxProblems is the most problems that are listed at once.
const MaxProblems = 100

// Position is a place in a file. Lines and columns count characters from 1.
type Position struct {
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
	Column int    `json:"column,omitempty"`
}

// String returns file:line:column, or the file alone if there is no line.
func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// Problem says what is wrong at a position, and how to fix it.
type Problem struct {
	Position
	Message string `json:"message"`
}

// String returns "file:line:column: message".
func (p Problem) String() string {
	if p.Position == (Position{}) {
		return p.Message
	}
	return p.Position.String() + ": " + p.Message
}

// Problems is a list of problems. As an error it shows one on each line.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Add appends a problem, unless the list is Full.
func (ps *Problems) Add(at Position, format string, args ...any) {
	if !ps.Full() {
		*ps = append(*ps, Problem{at, fmt.Sprintf(format, args...)})
	}
}

// Full reports whether the list has more problems than Sorted will show.
func (ps Problems) Full() bool { return len(ps) > MaxProblems }

// Sorted returns the problems in file order, without repeats, and cut to MaxProblems.
func (ps Problems) Sorted() Problems {
	sorted := slices.Clone(ps[:min(len(ps), MaxProblems)])
	slices.SortStableFunc(sorted, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	seen := map[Problem]bool{}
	sorted = slices.DeleteFunc(sorted, func(p Problem) bool {
		repeat := seen[p]
		seen[p] = true
		return repeat
	})
	if ps.Full() {
		sorted = append(sorted, Problem{Message: "there are more; fix these to see the rest"})
	}
	return sorted
}
