package weir

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/seats"
)

// explainSeats says which level takes the request.
func (w *explainer) explainSeats() (steps []Step) {
	if len(w.plan.levels) == 0 {
		return nil
	}
	taken, shadow := w.findLevel(), w.plan.limiter.Stats().Shadow
	earlier := true
	for _, l := range w.plan.levels {
		step := Step{Kind: l.counters.kind, Name: l.Name, Position: l.Position.String(), Matched: l == taken && w.filter == nil}
		switch {
		case w.filter != nil:
			step.Why = w.explainFilter()
		case step.Matched:
			earlier, step.Why = false, w.explainSeat(l, shadow)
		case earlier:
			step.Why = w.explainPassing(l)
		default:
			step.Why = "level " + taken.Name + " comes first"
		}
		steps = append(steps, step)
	}
	return steps
}

func (w *explainer) explainPassing(l level) string {
	holds, err := l.When.Eval(&w.frame)
	switch {
	case err != nil:
		return fmt.Sprintf("its condition fails (%q)", w.plan.showFailure(l.When, err))
	case holds:
		return l.When.Why(&w.frame) + ", but the path can be read in several ways"
	}
	return l.When.Why(&w.frame)
}

func (w *explainer) explainSeat(l level, shadow bool) string {
	why := "it takes all other requests"
	if l.When != nil {
		why = l.When.Why(&w.frame)
	}
	if l.Exempt {
		return why + "; it starts at once, outside the total"
	}
	switch width := w.findWidth(l); width {
	case 1:
		why += "; it needs 1 seat"
	case seats.MaxSeats:
		why += "; it needs all the level's seats"
	default:
		why += fmt.Sprintf("; it needs %d seats", width)
	}
	var names []string
	for _, slot := range l.By {
		if w.frame.Values[slot] == "" {
			slot = policy.SlotIP
		}
		names = append(names, w.plan.Attributes[slot].Name)
	}
	if len(names) > 0 {
		why += ", in the flow of its " + strings.Join(slices.Compact(names), " and ")
	}
	if shadow {
		why += "; in shadow, so it never waits"
	}
	return why
}
