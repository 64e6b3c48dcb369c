package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/seats"
)

// setting is a key of a policy file, and its value with the default filled in.
type setting struct{ key, value string }

// differences describes the settings that both have, and that are not the same.
func differences(old, now []setting) (changed []string) {
	for _, s := range now {
		if i := slices.IndexFunc(old, func(was setting) bool { return was.key == s.key }); i >= 0 && old[i] != s {
			changed = append(changed, fmt.Sprintf("%s changes from %s to %s", s.key, old[i].value, s.value))
		}
	}
	return changed
}

func (s *Seats) settings() []setting {
	mode, a := Enforce, s.Config.Adaptive
	if s.Config.Shadow {
		mode = Shadow
	}
	if s.Config.Total > 0 {
		return []setting{{"mode", mode.String()}, {"total", strconv.Itoa(s.Config.Total)}}
	}
	bound := func(n int) string {
		if n == 0 {
			return "the default"
		}
		return strconv.Itoa(n)
	}
	return []setting{
		{"mode", mode.String()}, {"total", "adaptive"}, {"algorithm", a.Algorithm.String()},
		{"min", bound(a.Min)}, {"initial", bound(a.Initial)}, {"max", bound(a.Max)},
	}
}

func (p *Policy) levelSettings(i int) []setting {
	l, c := p.Seats.Levels[i], p.Seats.Config.Levels[i]
	oneLine := func(source, otherwise string) string {
		return cmp.Or(strings.Join(strings.Fields(source), " "), otherwise)
	}
	settings := []setting{{"when", oneLine(l.When.String(), "none")}, {"exempt", strconv.FormatBool(l.Exempt)}}
	if l.Exempt {
		return settings
	}
	borrowing := "unlimited"
	if c.Borrowing != 0 {
		borrowing = fmt.Sprint(max(c.Borrowing, 0), "%")
	}
	return append(settings, []setting{
		{"shares", strconv.Itoa(cmp.Or(c.Shares, 1))}, {"lendable", fmt.Sprint(c.Lendable, "%")}, {"borrowing", borrowing},
		{"by", version{policy: p}.names(l.By)}, {"width", oneLine(l.Width.String(), "1")},
		{"queue", strconv.Itoa(max(cmp.Or(c.Queue, seats.DefaultQueue), 0))},
		{"max_wait", quota.FormatPeriod(cmp.Or(c.MaxWait, seats.DefaultMaxWait))}, {"status", strconv.Itoa(l.Status)},
	}...)
}

func (s *Seats) level(name string) int {
	return slices.IndexFunc(s.Levels, func(l *Level) bool { return l.Name == name })
}

// sharedWith names, in order, the levels that other has too.
func (s *Seats) sharedWith(other *Seats) (names []string) {
	for _, l := range s.Levels {
		if other.level(l.Name) >= 0 {
			names = append(names, l.Name)
		}
	}
	return names
}

func compareSeats(from, to *Policy) (changes []Change) {
	old, now := from.Seats, to.Seats
	switch {
	case old == nil && now == nil:
		return nil
	case old == nil && now.Config.Shadow:
		return []Change{{"seats", Added, false, "seats are new, in shadow"}}
	case old == nil:
		return []Change{{"seats", Added, false, "seats are new, and can hold back or refuse requests at once; try \"mode: shadow\" first"}}
	case now == nil:
		return []Change{{"seats", Removed, false, "seats are gone, so no request waits for one"}}
	}
	note := func(name string, changed []string) {
		if len(changed) > 0 {
			changes = append(changes, Change{name, Kept, false, strings.Join(changed, ", and ")})
		}
	}
	changed := differences(old.settings(), now.settings())
	if !slices.Equal(old.sharedWith(now), now.sharedWith(old)) {
		changed = append(changed, "the levels are tried in another order")
	}
	note("seats", changed)
	for i, l := range now.Levels {
		if was := old.level(l.Name); was >= 0 {
			note(l.Name, differences(from.levelSettings(was), to.levelSettings(i)))
		} else {
			changes = append(changes, Change{l.Name, Added, false, "the level of seats is new"})
		}
	}
	for _, l := range old.Levels {
		if now.level(l.Name) < 0 {
			changes = append(changes, Change{l.Name, Removed, false, "the level of seats is gone, and its waiters move to the last"})
		}
	}
	return changes
}
