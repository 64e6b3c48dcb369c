package redis

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/policy"
)

// node is an engine on a connection of its own.
type node struct {
	*weir.Engine
	store *Store
	t     *testing.T
}

func openNode(t *testing.T, url, rules string) node {
	p, err := policy.Parse("weir.yaml", []byte("attributes: {user: {}}\nrules:\n"+rules))
	if err != nil {
		t.Fatal(err)
	}
	s := openGuarded(t, url, Options{})
	return node{weir.New(p, weir.Options{Store: s}), s, t}
}

func (n node) check(req weir.Request) *weir.Decision {
	d, err := n.Check(n.t.Context(), req)
	if err != nil || d.Degraded {
		n.t.Errorf("error %v, decision %+v", err, d)
	}
	return d
}

func (n node) used(rule string) int64 {
	d, err := n.Lookup(n.t.Context(), rule, nil)
	if err != nil {
		n.t.Fatal(err)
	}
	return d.Rules[0].Used
}

func TestLeasedRuleChargesWhatItAdmits(t *testing.T) {
	t.Parallel()
	urls := map[string]string{"single": redistest.Single(t, redistest.Options{}).URL(), "cluster": redistest.Cluster(t, redistest.Options{}).URL()}
	for name, url := range urls {
		for _, algorithm := range []string{"fixed_window", "sliding_window", "token_bucket"} {
			t.Run(name+"/"+algorithm, func(t *testing.T) {
				rule := "  - {name: all, limit: 2000/1000d, algorithm: " + algorithm
				var admitted, answered atomic.Int64
				var nodes sync.WaitGroup
				for range 4 {
					n := openNode(t, url, rule+", counting: leased}")
					nodes.Go(func() {
						var callers sync.WaitGroup
						for range 4 {
							callers.Go(func() {
								for range 150 {
									if n.check(weir.Request{}).Allowed {
										admitted.Add(1)
									}
								}
							})
						}
						callers.Wait()
						answered.Add(n.store.Stats().Leases.Answered)
						_ = n.store.Close()
					})
				}
				nodes.Wait()
				used := openNode(t, url, rule+"}").used("all")
				if admitted.Load() > 2000 || used != admitted.Load() || answered.Load() == 0 {
					t.Errorf("admitted %d, the store counts %d, answered by the nodes %d", admitted.Load(), used, answered.Load())
				}
			})
		}
	}
}

func TestPerNodeRuleStandsInFront(t *testing.T) {
	t.Parallel()
	const rules = `
  - {name: node, limit: 5/1h, counting: per_node}
  - {name: fleet, limit: 8/1h}`
	url := redistest.Single(t, redistest.Options{}).URL()
	first, second := openNode(t, url, rules), openNode(t, url, rules)
	verdicts := func(n node, times int) string {
		var all []string
		for range times {
			d := n.check(weir.Request{})
			all = append(all, d.Rule+strconv.Itoa(len(d.Rules)))
		}
		return strings.Join(all, " ")
	}
	want := func(what string, got, want any) {
		t.Helper()
		if got != want {
			t.Errorf("%s = %v, want %v", what, got, want)
		}
	}
	want("the first node", verdicts(first, 5), "2 2 2 2 2")
	sent := first.store.Stats().Operations
	want("past its limit", verdicts(first, 2), "node1 node1")
	want("operations sent for those", first.store.Stats().Operations, sent)
	want("the second node", verdicts(second, 5), "2 2 2 fleet2 fleet2")
	want("its own tally", second.used("node"), int64(3))
	if err := first.ResetKey(t.Context(), "node", nil); err != nil {
		t.Fatal(err)
	}
	want("the first node's, after a reset", first.used("node"), int64(0))
}

func TestTicketsSettleLeasedRulesAndSlots(t *testing.T) {
	t.Parallel()
	const rules = `
  - {name: slots, concurrency: 1}
  - {name: tokens, unit: tokens, limit: 1M/1h, counting: `
	url := redistest.Single(t, redistest.Options{}).URL()
	n := openNode(t, url, rules+"leased}")
	for range 100 {
		req := weir.Request{Finish: weir.FinishByTicket, Costs: []weir.Cost{{Unit: "tokens", Amount: 100}}}
		d := n.check(req)
		if !d.Allowed || n.check(req).Allowed {
			t.Fatal("the slot was taken, or was given twice")
		}
		if err := n.Finish(t.Context(), d.Ticket, weir.Result{Costs: []weir.Cost{{Unit: "tokens", Amount: 30}}}); err != nil {
			t.Fatal(err)
		}
	}
	_ = n.store.Close()
	if used := openNode(t, url, rules+"exact}").used("tokens"); used != 3000 {
		t.Errorf("used %d, want 3000", used)
	}
}
