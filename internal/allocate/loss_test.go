package allocate

import (
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/store/redis"
)

func TestRelearning(t *testing.T) {
	// In each case only one party knows that there was anything before.
	for name, notice := range map[string]func(f *fleet, all []*client){
		"the node":     func(*fleet, []*client) {},
		"another node": func(f *fleet, _ []*client) { f.watch(1); f.restart(0); f.restart(1) },
		"a client":     func(f *fleet, all []*client) { f.restart(0); f.restart(1); f.refresh(1, all[0]) },
	} {
		t.Run(name, func(t *testing.T) {
			f, all := newFleet(t, 2, "capacity: 120"), clients(80, 30, 100)
			f.rounds(1, all[:2])
			f.loseData()
			notice(f, all)
			f.refresh(0, all[2])
			f.expect(all, 80, 30, 0)

			// The second client stays silent, so only the first one's 80 are known to be there for sharing.
			heard := []*client{all[0], all[2]}
			f.rounds(4, heard)
			if f.expect(all, 60, 30, 20); !f.nodes[0].Stats().Pools[0].Learning {
				t.Error("the stats do not say that it is learning")
			}
			f.rounds(12, heard)
			if f.expect(all, 60, 0, 60); f.nodes[1].Stats().Pools[0].Learning {
				t.Error("it is still learning after a lease")
			}
		})
	}
}

// churn runs clients side by side through changes of mind, lost replies, silences,
// restarts and losses of data, and checks the sum of their leases after every reply.
func churn(t *testing.T, f *fleet, steps int, lose func()) {
	random, all := rand.New(rand.NewPCG(3, 4)), clients(make([]float64, 12)...)
	var mu sync.Mutex // guards the clients
	var peak Amount
	for step := range steps {
		switch step % 40 {
		case 10, 13:
			lose()
		case 9, 25:
			f.restart(random.IntN(len(f.nodes)))
		}
		var group sync.WaitGroup
		for i, c := range all {
			if random.IntN(3) == 0 || (step/15+i)%4 == 0 {
				continue
			}
			node, heard := f.nodes[random.IntN(len(f.nodes))], random.IntN(8) > 0
			c.Wants, c.Has, c.Whole = Of(random.Float64()*40), f.holds(c), i%3 == 0
			group.Go(func() {
				l, err := node.Lease(t.Context(), f.pool(), c.Request)
				mu.Lock()
				defer mu.Unlock()
				if err == nil && heard {
					c.gets, c.expires = l.Gets, f.Now()+l.Length.Microseconds()
				}
				if peak = max(peak, f.held(all)); f.held(all) > 100*One {
					t.Errorf("step %d: %v of 100 are leased", step, f.held(all).Units())
				}
			})
		}
		group.Wait()
		f.pass(time.Second)
	}
	if peak < 95*One {
		t.Errorf("at most %v of 100 were leased, which puts the bound to no test", peak.Units())
	}
}

func TestNeverAboveCapacity(t *testing.T) {
	t.Parallel()
	for _, share := range []string{"fair", "proportional"} {
		f := newFleet(t, 3, "capacity: 100, lease: 8s, share: "+share)
		churn(t, f, 400, f.loseData)
	}
}

func TestNeverAboveCapacityOnRedis(t *testing.T) {
	t.Parallel()
	f, server := newFleet(t, 3, "capacity: 100, lease: 8s"), redistest.Single(t, redistest.Options{})
	shared, err := redis.Open(server.URL(), redis.Options{Clock: f.Now, Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer shared.Close()
	f.Keeper = shared
	for i := range f.nodes {
		f.restart(i)
	}
	churn(t, f, 80, func() { server.Do("FLUSHALL") })
}
