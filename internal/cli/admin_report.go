package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir/internal/activity"
	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/replay"
)

type keyReport []admin.KeyState

func (r keyReport) print(p *page) {
	var rows [][]string
	for _, s := range r {
		reset := (time.Duration(s.ResetMS) * time.Millisecond).Round(time.Second)
		rows = append(rows, []string{
			s.Rule, s.Mode, cmp.Or(s.Key, "(everybody)"), s.Limit, fmt.Sprint(s.Used), fmt.Sprint(s.Remaining), reset.String(),
			s.State + choose(s.Degraded, " (a guess: the store is away)", ""),
		})
	}
	if p.table("RULE\tMODE\tKEY\tLIMIT\tUSED\tLEFT\tRESETS IN\tSTATE", rows); len(r) == 0 {
		p.line("The rule sets this key no limit, and has not banned it.")
	}
}

type controlsReport []admin.Control

func (r controlsReport) print(p *page) {
	var rows [][]string
	for _, c := range r {
		rows = append(rows, []string{c.ID, c.Expires.Format(time.RFC3339), c.Effect + choose(c.Problem == "", "", " (no effect: "+c.Problem+")"), c.Reason})
	}
	if p.table("ID\tUNTIL\tEFFECT\tREASON", rows); len(r) == 0 {
		p.line("No control is in force.")
	}
}

// addedReport is valid YAML as a whole, so that it can be saved.
type addedReport admin.Control

func (r addedReport) print(p *page) {
	p.line("# In force: %s. To end it early: weir admin remove %s --reason TEXT", r.Effect, r.ID)
	p.WriteString(r.YAML)
}

type yamlReport []admin.Control

func (r yamlReport) print(p *page) {
	var documents []string
	for _, c := range r {
		documents = append(documents, c.YAML)
	}
	p.WriteString(strings.Join(documents, "---\n"))
}

type statusReport struct {
	Nodes      []admin.Node      `json:"nodes"`
	NodesError string            `json:"nodes_error,omitzero"`
	Store      admin.StoreHealth `json:"store"`
}

func (r statusReport) print(p *page) {
	var rows [][]string
	for _, n := range r.Nodes {
		rows = append(rows, []string{
			n.Name, n.Policy, fmt.Sprint(n.Controls), fmt.Sprintf("%.1f", n.Rates.Allowed), fmt.Sprintf("%.1f", n.Rates.Refused), cmp.Or(n.ReloadError, "ok"),
		})
	}
	p.table("NODE\tPOLICY\tCONTROLS\tALLOWED/S\tREFUSED/S\tRELOAD", rows)
	p.gap()
	p.line("Store (%s): %s", r.Store.Kind, cmp.Or(r.Store.Problem, "ok"))
	if r.NodesError != "" {
		p.line("The other nodes are unknown: %s", r.NodesError)
	}
}

type candidateReport activity.Comparison

func (r candidateReport) print(p *page) {
	p.line("%s on this node since %s.", plural(int(r.Summary.Requests), "request"), r.Since.Format(time.RFC3339))
	if r.ReloadError != "" {
		p.line("The candidate's file was not reloaded: %s", r.ReloadError)
	}
	p.section(replay.Comparison(r.Summary))
}
