package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/activity"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

const (
	keysShown = 10
	// maxPlots bounds the entries that get a plot: the busiest.
	maxPlots = 60
)

// State is all that the dashboard shows. Nodes and Controls are the fleet's, and the rest this node's.
type State struct {
	Now time.Time `json:"now"`
	// Times are those of the plots' points, in Unix seconds.
	Times []int64 `json:"times"`
	// Plot has a line each for allowed, refused, would refuse and exempt.
	Plot          [][]float32          `json:"plot"`
	Entries       []Entry              `json:"entries"`
	Top           activity.Top         `json:"top"`
	Store         StoreHealth          `json:"store"`
	Disagreements map[string]uint64    `json:"disagreements"`
	Nodes         []Node               `json:"nodes"`
	NodesError    string               `json:"nodes_error,omitzero"`
	Controls      []Control            `json:"controls"`
	Candidate     *activity.Comparison `json:"candidate,omitzero"`
	Tables        []*Table             `json:"tables"`
}

// Entry is a rule, exemption or block.
type Entry struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	Mode string `json:"mode,omitzero"`
	// Foreign says that it is not the policy's, so it takes no lookup and no control of its own.
	Foreign bool        `json:"foreign,omitzero"`
	Limit   string      `json:"limit,omitzero"`
	By      []string    `json:"by"`
	When    string      `json:"when,omitzero"`
	Rates   Rates       `json:"rates"`
	Plot    [][]float32 `json:"plot,omitempty"`
}

// StoreHealth describes the store. Problem is empty while it is well.
type StoreHealth struct {
	Kind    string      `json:"kind"`
	Shared  bool        `json:"shared"`
	Problem string      `json:"problem,omitzero"`
	Facts   [][2]string `json:"facts"`
}

// Table is a section of the dashboard that needs no code of its own. Its cells are shown as text.
type Table struct {
	Title string `json:"title"`
	Note  string `json:"note"`
	// Fleet says that the figures are not this node's alone.
	Fleet   bool       `json:"fleet"`
	Columns []string   `json:"columns"`
	Rows    [][]string `json:"rows"`
}

func (a *Admin) state(ctx context.Context) *State {
	stats := a.Stats()
	s := &State{
		Now: time.Now(), Entries: a.entries(stats), Top: a.Activity.Top(keysShown), Store: a.Store(),
		Disagreements: stats.Disagreements, Controls: a.controls(), Candidate: a.Activity.Comparison(keysShown),
		Tables: []*Table{seatsTable(stats.Seats)},
	}
	s.Store.Facts = append(s.Store.Facts, [2]string{"Degraded decisions", strconv.FormatUint(stats.Degraded, 10)})
	var err error
	if s.Nodes, err = a.nodes(ctx, stats); err != nil {
		s.NodesError = err.Error()
	}
	for _, table := range a.Tables {
		s.Tables = append(s.Tables, table())
	}
	s.Tables = slices.DeleteFunc(s.Tables, func(t *Table) bool { return t == nil })
	a.addHistory(s)
	return s
}

func (a *Admin) addHistory(s *State) {
	h := &a.history
	h.mu.Lock()
	defer h.mu.Unlock()
	s.Times, s.Plot = slices.Clone(h.times), h.plot(entry{})
	busiest := make([]*Entry, len(s.Entries))
	for i := range s.Entries {
		e := &s.Entries[i]
		e.Rates, busiest[i] = h.rates(entry{e.Kind, e.Name}), e
	}
	slices.SortStableFunc(busiest, func(a, b *Entry) int { return cmp.Compare(b.Rates.sum(), a.Rates.sum()) })
	for _, e := range busiest[:min(len(busiest), maxPlots)] {
		e.Plot = h.plot(entry{e.Kind, e.Name})
	}
}

func (a *Admin) entries(stats weir.Stats) (entries []Entry) {
	p, rules := a.Engine.Policy(), map[string]*policy.Rule{}
	for _, r := range p.Rules {
		rules[r.Name] = r
	}
	for _, counted := range stats.Rules {
		e := Entry{Kind: "rule", Name: counted.Name, Mode: counted.Mode.String(), Foreign: true}
		if r := rules[e.Name]; r != nil {
			e.describe(p, r)
		}
		entries = append(entries, e)
	}
	for i, filters := range [][]*policy.Filter{p.Exempt.List, p.Block.List} {
		for _, f := range filters {
			e := Entry{Kind: [...]string{"exempt", "block"}[i], Name: f.Name}
			if f.When != nil {
				e.When = f.When.String()
			}
			entries = append(entries, e)
		}
	}
	return entries
}

func (e *Entry) describe(p *policy.Policy, r *policy.Rule) {
	var limits []string
	for _, q := range r.Limits {
		limits = append(limits, limitText(q))
	}
	e.Foreign, e.Limit = false, strings.Join(limits, ", ")
	if unit := p.Units[r.Unit]; unit != policy.Requests {
		e.Limit = strings.ReplaceAll(e.Limit, "/", " "+unit+"/")
	}
	if r.EnforcePercent > 0 {
		e.Limit += fmt.Sprintf(" (enforce_percent %g)", r.EnforcePercent)
	}
	if r.EnforceWhen != nil {
		e.Limit += " (enforce_when set)"
	}
	for _, slot := range r.By {
		e.By = append(e.By, p.Attributes[slot].Name)
	}
	if r.When != nil {
		e.When = r.When.String()
	}
}

func limitText(q quota.Quota) string {
	if q.Burst > 0 && q.Limit != quota.Unlimited {
		return fmt.Sprintf("%s (burst %d)", q, q.Burst)
	}
	return q.Describe()
}

func (a *Admin) candidate(context.Context) (*activity.Comparison, error) {
	if c := a.Activity.Comparison(keysShown); c != nil {
		return c, nil
	}
	return nil, invalid("this server has no candidate; start it with --candidate FILE")
}

func seatsTable(s *weir.SeatStats) *Table {
	if s == nil {
		return nil
	}
	t := &Table{
		Title: "Seats", Note: fmt.Sprintf("%d of %d in use", s.InFlight, s.Total),
		Columns: []string{"Level", "Own seats", "In flight", "Queued", "Flows", "Admitted", "Refused", "Mean wait"},
	}
	if s.Adaptive {
		t.Note += "; the total is adaptive"
	}
	if s.Shadow {
		t.Note, t.Columns[6] = t.Note+"; in shadow, so this is what would be happening", "Would refuse"
	}
	for _, l := range s.Levels {
		var refused uint64
		causes := l.Refused
		if s.Shadow {
			causes = l.WouldRefuse
		}
		for _, n := range causes {
			refused += n
		}
		name, own := l.Name, strconv.Itoa(l.Limit)
		if l.Exempt {
			own = "exempt"
		}
		if l.Overloaded {
			name += " (overloaded)"
		}
		wait := (l.Waited / time.Duration(max(l.Admitted, 1))).Round(100 * time.Microsecond)
		t.Rows = append(t.Rows, append([]string{name, own}, strings.Fields(fmt.Sprintln(l.InFlight, l.Queued, l.Flows, l.Admitted, refused, wait))...))
	}
	return t
}
