package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir"
)

const (
	nodesTable = "status/1"
	// A node tells of itself every announceEvery seconds, and is taken to be gone after nodeLife.
	announceEvery = 2
	nodeLife      = 10 * time.Second
	maxErrorBytes = 2000
)

// fleet is this node's place among the others.
type fleet struct {
	// id tells apart the nodes that have one name.
	id      string
	started time.Time
}

func newFleet() fleet { return fleet{rand.Text(), time.Now()} }

// Node is what one server says of itself.
type Node struct {
	Name        string    `json:"name"`
	Self        bool      `json:"self"`
	Version     string    `json:"version"`
	Started     time.Time `json:"started"`
	Policy      string    `json:"policy"`
	Loaded      time.Time `json:"loaded"`
	ReloadError string    `json:"reload_error,omitzero"`
	Controls    int       `json:"controls"`
	Rates       Rates     `json:"rates"`
}

func (a *Admin) self(s weir.Stats) Node {
	n := Node{Name: a.Node, Version: a.Version, Started: a.fleet.started, Policy: s.Version, Loaded: s.Loaded, Controls: len(a.Engine.Controls())}
	if s.ReloadError != nil {
		text := s.ReloadError.Error()
		n.ReloadError = strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "")
	}
	a.history.mu.Lock()
	defer a.history.mu.Unlock()
	n.Rates = a.history.rates(entry{})
	return n
}

func (a *Admin) announce(ctx context.Context) {
	if a.Fleet == nil {
		return
	}
	if value, err := json.Marshal(a.self(a.Stats())); err == nil {
		_ = a.Fleet.Put(ctx, nodesTable, a.fleet.id, value, nodeLife) // The store reports its own outage.
	}
}

func (a *Admin) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if a.Fleet != nil {
		_ = a.Fleet.Delete(ctx, nodesTable, a.fleet.id) // Failing that, the record expires.
	}
}

// nodes lists this node first. An error means that the others are unknown.
func (a *Admin) nodes(ctx context.Context, s weir.Stats) ([]Node, error) {
	nodes := []Node{a.self(s)}
	if nodes[0].Self = true; a.Fleet == nil {
		return nodes, nil
	}
	records, _, err := a.Fleet.List(ctx, nodesTable, 0)
	for _, r := range records {
		var n Node
		if r.Name != a.fleet.id && json.Unmarshal(r.Value, &n) == nil {
			nodes = append(nodes, n)
		}
	}
	slices.SortStableFunc(nodes[1:], func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes, err
}
