package soak_test

import (
	"encoding/json"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

// load is the flood of fresh keys, and the probes of the clients who are limited.
type load struct {
	t     *testing.T
	fleet *fleet

	sent, toVeteran, probes atomic.Int64
}

// flood has most keys come in pipelines, which cost the callers least.
var flood = []struct {
	dial           dialer
	callers, batch int
	actions        []string
}{
	{dialRESP, 48, 32, []string{"window", "bucket", "sliding", "log"}},
	{dialGRPC, 2, 4, []string{"window", "bucket", "sliding", "log"}},
	{dialHTTP, 2, 4, []string{"window", "slot"}},
}

// during runs events under load, and goes on until the veteran has had so many keys.
func (l *load) during(keys int64, events func()) {
	var over atomic.Bool
	var group sync.WaitGroup
	defer group.Wait()
	defer over.Store(true)
	goOn := func() bool { return !over.Load() && !l.t.Failed() }
	target := l.toVeteran.Load() + keys
	for _, kind := range flood {
		for range kind.callers {
			group.Go(func() { l.call(kind.dial, kind.batch, kind.actions, goOn) })
		}
	}
	for _, n := range l.fleet.nodes() {
		group.Go(func() {
			for ; goOn(); time.Sleep(50 * time.Millisecond) {
				probe(l.t, n, l.fleet.watched)
				l.probes.Add(int64(len(l.fleet.watched)))
			}
		})
	}
	events()
	for l.toVeteran.Load() < target && goOn() {
		time.Sleep(10 * time.Millisecond)
	}
}

// call is one caller. It never sends a request again, so that none can go missing unseen.
func (l *load) call(dial dialer, batch int, actions []string, goOn func() bool) {
	conns, requests := map[*testbed.Server]*conn{}, make([]request, batch)
	defer func() {
		for _, c := range conns {
			_ = c.close()
		}
	}()
	for turn := 0; goOn(); turn++ {
		n, other := l.fleet.veteran, l.fleet.rookie
		if turn%10 == 9 {
			n, other = other, n
		}
		for !n.TryRLock() {
			n, other = other, n
		}
		if conns[n.server] == nil {
			conns[n.server] = dial(n.server)
		}
		last := l.sent.Add(int64(batch))
		for i := range requests {
			requests[i] = request{actions[i%len(actions)], "fresh-" + strconv.FormatInt(last-int64(i), 10)}
		}
		admitted, err := conns[n.server].ask(requests)
		n.RUnlock()
		if err != nil || admitted < batch {
			l.t.Errorf("%d of %d fresh keys were admitted: %v", admitted, batch, err)
		}
		if n == l.fleet.veteran {
			l.toVeteran.Add(int64(batch))
		}
	}
}

// limit has some clients spend all that they may, under each algorithm and a ban.
// With a shared store only the veteran meets them.
func limit(t *testing.T, f *fleet, name string) (clients []request) {
	for i := range 10 {
		for _, kind := range []string{"window", "bucket", "sliding", "log", "ban"} {
			clients = append(clients, request{"spent_" + kind, name + strconv.Itoa(i)})
		}
	}
	nodes := f.nodes()
	if f.cutOff != nil {
		nodes = []*node{f.veteran}
	}
	for _, n := range nodes {
		for _, r := range clients {
			testbed.Eventually(t, "an exact refusal", func() bool {
				var decision struct{ Allowed, Degraded bool }
				return json.Unmarshal([]byte(n.server.Check(r.json()).Body), &decision) == nil && !decision.Allowed && !decision.Degraded
			})
		}
	}
	return clients
}

func probe(t *testing.T, n *node, clients []request) {
	n.RLock()
	defer n.RUnlock()
	c := dialRESP(n.server)
	defer func() { _ = c.close() }()
	if admitted, err := c.ask(clients); err != nil || admitted > 0 {
		t.Errorf("%d of %d limited clients were pardoned at %s: %v", admitted, len(clients), n.server.RESP, err)
	}
}
