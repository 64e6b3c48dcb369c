package wide_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// table keeps rows and columns in the order in which they were first set.
type table struct {
	title         string
	rows, columns []string
	cells         map[[2]string]float64
}

func (t *table) set(row, column string, value float64) {
	if t.cells == nil {
		t.cells = map[[2]string]float64{}
	}
	if !slices.Contains(t.rows, row) {
		t.rows = append(t.rows, row)
	}
	if !slices.Contains(t.columns, column) {
		t.columns = append(t.columns, column)
	}
	t.cells[[2]string{row, column}] = value
}

func (t *table) print() {
	if len(t.rows) == 0 {
		return
	}
	fmt.Printf("\n## %s\n\n| | %s |\n|---|%s\n", t.title, strings.Join(t.columns, " | "), strings.Repeat("--:|", len(t.columns)))
	for _, row := range t.rows {
		fmt.Printf("| %s |", row)
		for _, column := range t.columns {
			switch value, ok := t.cells[[2]string{row, column}]; {
			case !ok:
				fmt.Print(" |")
			case value >= 100:
				fmt.Printf(" %.0f |", value)
			default:
				fmt.Printf(" %.3g |", value)
			}
		}
		fmt.Println()
	}
}

// gap compares a figure with its neighbour: it takes so many times the CPU, for so many times the work.
type gap struct {
	name, neighbour string
	cpu, work       float64
}

func (g gap) excess() float64 { return g.cpu / g.work }

func printGaps(gaps []gap) {
	const notable, most = 1.5, 20
	if len(gaps) == 0 {
		return
	}
	gaps = slices.DeleteFunc(gaps, func(g gap) bool { return g.excess() < notable })
	slices.SortFunc(gaps, func(a, b gap) int { return cmp.Compare(b.excess(), a.excess()) })
	fmt.Printf("\n## The worst gaps: %d figures take at least %g times the CPU that their work explains\n\n", len(gaps), notable)
	fmt.Print("| Figure | Beside | Times the CPU | Times the work |\n|---|---|--:|--:|\n")
	for _, g := range gaps[:min(len(gaps), most)] {
		fmt.Printf("| %s | %s | %.1f | %g |\n", g.name, g.neighbour, g.cpu, g.work)
	}
	fmt.Println()
}
