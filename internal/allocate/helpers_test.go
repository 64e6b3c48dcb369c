package allocate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// fleet is nodes on one store and a virtual clock, with a resource named db.
type fleet struct {
	// Keeper can be replaced, as by a store that has lost its data.
	store.Keeper
	t      testing.TB
	clock  atomic.Int64
	away   bool
	policy *policy.Policy
	nodes  []*Allocator
}

func newFleet(t testing.TB, nodes int, resource string) *fleet {
	f := &fleet{t: t, nodes: make([]*Allocator, nodes)}
	f.clock.Store(time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro())
	f.load(resource)
	f.loseData()
	for i := range f.nodes {
		f.restart(i)
	}
	return f
}

func (f *fleet) load(resource string) {
	var err error
	if f.policy, err = policy.Parse("weir.yaml", []byte("resources: [{name: db*, "+resource+"}]")); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fleet) Now() quota.Time         { return f.clock.Load() }
func (f *fleet) pass(d time.Duration)    { f.clock.Add(d.Microseconds()) }
func (f *fleet) loseData()               { f.Keeper = memory.New(memory.Options{Clock: f.Now}) }
func (f *fleet) current() *policy.Policy { return f.policy }

func (f *fleet) restart(node int) {
	f.nodes[node] = New(f, f.current)
	f.watch(node)
}

// watch is one round of a node's Watch.
func (f *fleet) watch(node int) { _, _ = f.nodes[node].witness.lastLoss(f.t.Context()) }

func (f *fleet) Do(ctx context.Context, ops []store.Op) {
	if !f.away {
		f.Keeper.Do(ctx, ops)
		return
	}
	for i := range ops {
		ops[i].Result = store.Result{Fits: true, Degraded: true}
	}
}

func (f *fleet) List(ctx context.Context, table string, since uint64) ([]store.Record, uint64, error) {
	if f.away {
		return nil, 0, errors.New("away")
	}
	return f.Keeper.List(ctx, table, since)
}

func (f *fleet) pool() Pool {
	p, err := f.nodes[0].Resource("db")
	if err != nil {
		f.t.Fatal(err)
	}
	return p
}

// client keeps a lease as the protocol asks.
type client struct {
	Request
	gets         Amount
	expires, due quota.Time
}

func clients(wants ...float64) (all []*client) {
	for i, w := range wants {
		all = append(all, &client{Request: Request{Client: fmt.Sprintf("c%04d", i), Wants: Of(w)}})
	}
	return all
}

func (f *fleet) holds(c *client) Amount {
	if f.Now() < c.expires {
		return c.gets
	}
	return 0
}

func (f *fleet) held(all []*client) (sum Amount) {
	for _, c := range all {
		sum += f.holds(c)
	}
	return sum
}

func (f *fleet) ask(node int, c *client) (Lease, error) {
	c.Has = f.holds(c)
	return f.nodes[node].Lease(f.t.Context(), f.pool(), c.Request)
}

// refresh keeps the old lease if there is no new one.
func (f *fleet) refresh(node int, c *client) {
	l, err := f.ask(node, c)
	if c.due = f.Now() + f.pool().Refresh.Microseconds(); err == nil {
		c.gets, c.expires, c.due = l.Gets, f.Now()+l.Length.Microseconds(), f.Now()+l.Refresh.Microseconds()
	} else if !errors.Is(err, ErrUnavailable) {
		f.t.Error(err)
	}
}

// rounds refreshes every client n times, each time on another node.
func (f *fleet) rounds(n int, all []*client) {
	for round := range n {
		for i, c := range all {
			f.refresh((round+i)%len(f.nodes), c)
		}
		f.pass(f.pool().Refresh)
	}
}

func (f *fleet) expect(all []*client, want ...float64) {
	f.t.Helper()
	var got []float64
	for _, c := range all {
		got = append(got, f.holds(c).Units())
	}
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 2e-6 }) {
		f.t.Errorf("the clients hold %v, want %v", got, want)
	}
}

// ideal divides capacity straight from the definitions, with no regard for speed.
func ideal(sharing policy.Sharing, capacity float64, all []*client) map[*client]float64 {
	gets := map[*client]float64{}
	weight := func(c *client) float64 { return float64(max(c.Weight, 1)) }
	for rest := slices.Clone(all); len(rest) > 0; {
		top := slices.MaxFunc(rest, func(a, b *client) int { return int(a.Priority - b.Priority) }).Priority
		band := slices.DeleteFunc(slices.Clone(rest), func(c *client) bool { return c.Priority != top })
		rest = slices.DeleteFunc(rest, func(c *client) bool { return c.Priority == top })
		for len(band) > 0 && capacity > 1e-9 {
			var weights, need float64
			for _, c := range band {
				weights += weight(c)
			}
			level := capacity / weights
			for _, c := range band {
				more := min(c.Wants.Units()-gets[c], level*weight(c))
				gets[c], capacity = gets[c]+more, capacity-more
				need += c.Wants.Units() - gets[c]
			}
			band = slices.DeleteFunc(band, func(c *client) bool { return c.Wants.Units()-gets[c] < 1e-9 })
			if sharing == policy.Proportional && len(band) > 0 {
				for _, c := range band {
					gets[c] += (c.Wants.Units() - gets[c]) * min(capacity/need, 1)
				}
				band, capacity = nil, max(capacity-need, 0)
			}
		}
	}
	return gets
}
