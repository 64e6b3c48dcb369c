// Package seatsim offers seeded traffic to a limiter in front of a modelled
// server, in virtual time. The same scenario always gives the same result.
package seatsim

import (
	"cmp"
	"container/heap"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/seats"
)

// Gate is a limiter under test.
type Gate struct {
	// Acquire returns nil for a refusal.
	Acquire func(seats.Request) (release func(seats.Outcome))
	Limit   func() int
	// Blocks says that Acquire may, so that each request needs a goroutine.
	Blocks bool
}

// Open is the control: no limiter.
func Open() Gate {
	return Gate{func(seats.Request) func(seats.Outcome) { return func(seats.Outcome) {} }, func() int { return 0 }, false}
}

// Seats makes gates of package seats.
func Seats(c seats.Config) func() Gate {
	return func() Gate {
		l, err := seats.New(c)
		if err != nil {
			panic(err)
		}
		acquire := func(r seats.Request) func(seats.Outcome) {
			if seat, err := l.Acquire(context.Background(), r); err == nil {
				return seat.Release
			}
			return nil
		}
		blocks := len(c.Levels) != 1 || c.Levels[0].Queue != seats.None
		return Gate{acquire, func() int { return l.Stats().Total }, blocks}
	}
}

// Work is a distribution of service times with a mean of 1.
type Work func(*rand.Rand) float64

// Exponential has a 99th percentile of 4.6.
func Exponential(r *rand.Rand) float64 { return r.ExpFloat64() }

// Lognormal is constant for a sigma of 0, and has a long tail for 1.
func Lognormal(sigma float64) Work {
	return func(r *rand.Rand) float64 { return math.Exp(sigma*r.NormFloat64() - sigma*sigma/2) }
}

// Mixed is two endpoints: one request in ten takes 20 times as long as the others.
func Mixed(r *rand.Rand) float64 {
	work := Lognormal(0.5)(r) / 2.9
	if r.IntN(10) == 0 {
		return 20 * work
	}
	return work
}

// Tenant sends requests at random moments, whatever became of the earlier ones.
type Tenant struct {
	seats.Request
	// Load is a multiple of the server's first capacity. Size, if set, scales the service time.
	Load, Size float64
	From       time.Duration
}

// Change alters the server. Slowdown, if set, scales every service time.
type Change struct {
	At       time.Duration
	Workers  int
	Slowdown float64
}

// Scenario is a server with an unbounded queue, and its traffic.
type Scenario struct {
	Server
	Seed uint64
	// Rejects takes the server's queue away: it answers "overloaded" instead.
	Rejects bool
	// Patience, if set, is when a client leaves. The server still does its work.
	Patience time.Duration
	Changes  []Change
	Tenants  []Tenant
	// The tenants' results are of the requests that arrive from Warmup to Until, or to the end.
	Warmup, Until, Length time.Duration
}

type request struct {
	id, tenant    int
	arrived, work time.Duration
	release       func(seats.Outcome)
}

// event is a tenant's next arrival, the end of a request's service, or its client's leaving.
type event struct {
	at           time.Duration
	tenant       int
	ends, leaves *request
}

type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

type run struct {
	Scenario
	*Result
	gate     Gate
	random   *rand.Rand
	now      time.Duration
	events   events
	sent     int
	server   Change
	busy     int
	backlog  []*request
	mu       sync.Mutex
	answered []*request
}

// Run plays s against a new gate.
func Run(t *testing.T, s Scenario, gate func() Gate) *Result {
	s.Until = cmp.Or(s.Until, s.Length)
	r := &run{Scenario: s, Result: newResult(s), random: rand.New(rand.NewPCG(s.Seed, 7)), server: Change{Workers: s.Workers}}
	synctest.Test(t, func(*testing.T) {
		r.gate = gate()
		for i, tenant := range s.Tenants {
			r.schedule(i, tenant.From)
		}
		for r.events[0].at < s.Length {
			r.step(heap.Pop(&r.events).(event))
		}
		time.Sleep(time.Hour) // The last waiters give up.
	})
	for i := range r.Result.Tenants {
		slices.Sort(r.Result.Tenants[i].latencies)
	}
	return r.Result
}

func (r *run) schedule(i int, after time.Duration) {
	tenant := r.Scenario.Tenants[i]
	gap := float64(r.Mean) * cmp.Or(tenant.Size, 1) / (tenant.Load * float64(r.Workers))
	heap.Push(&r.events, event{at: after + 1 + time.Duration(gap*r.random.ExpFloat64()), tenant: i})
}

func (r *run) step(e event) {
	r.account(e.at)
	time.Sleep(e.at - r.now)
	r.now = e.at
	if len(r.Changes) > 0 && r.Changes[0].At <= r.now {
		r.server, r.Changes = r.Changes[0], r.Changes[1:]
	}
	if q := e.ends; q != nil {
		r.busy--
		q.release(seats.Success)
		r.served(q)
	} else if q := e.leaves; q != nil {
		q.release(seats.Abandoned) // Only the first release counts.
	} else {
		r.send(e.tenant)
	}
	for r.collect() {
	}
	for ; r.busy < r.server.Workers && len(r.backlog) > 0; r.backlog = r.backlog[1:] {
		q := r.backlog[0]
		q.work = time.Duration(float64(q.work) * cmp.Or(r.server.Slowdown, 1))
		r.busy++
		heap.Push(&r.events, event{at: r.now + q.work, ends: q})
	}
}

func (r *run) send(i int) {
	tenant := &r.Scenario.Tenants[i]
	r.sent++
	q := &request{id: r.sent, tenant: i, arrived: r.now, work: time.Duration(float64(r.Mean) * cmp.Or(tenant.Size, 1) * r.Work(r.random))}
	r.schedule(i, r.now)
	if r.gate.Blocks {
		go r.ask(q)
	} else {
		r.ask(q)
	}
}

func (r *run) ask(q *request) {
	q.release = r.gate.Acquire(r.Scenario.Tenants[q.tenant].Request)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answered = append(r.answered, q)
}

// collect takes the gate's answers, in an order that owes nothing to the scheduler. It reports whether there may be more.
func (r *run) collect() (again bool) {
	if r.gate.Blocks {
		synctest.Wait()
	}
	r.mu.Lock()
	answered := r.answered
	r.answered = nil
	r.mu.Unlock()
	slices.SortFunc(answered, func(a, b *request) int { return a.id - b.id })
	for _, q := range answered {
		switch {
		case q.release == nil:
			r.lost(q)
		case r.Rejects && r.busy+len(r.backlog) >= r.server.Workers:
			q.release(seats.Overload)
			r.lost(q)
			again = true
		default:
			if r.backlog = append(r.backlog, q); r.Patience > 0 {
				heap.Push(&r.events, event{at: max(q.arrived+r.Patience, r.now), leaves: q})
			}
		}
	}
	return again
}
