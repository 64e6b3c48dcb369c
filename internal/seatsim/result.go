package seatsim

import (
	"math/rand/v2"
	"slices"
	"time"
)

// Tick is the step of a Result's timeline.
const Tick = 50 * time.Millisecond

// Result is what a scenario's tenants and server saw.
type Result struct {
	Tenants  []Served
	Timeline []Moment
	// UnloadedP99 is that of the service times alone.
	UnloadedP99 time.Duration
	// Peak is the most requests that were ever in the server.
	Peak int

	measured time.Duration
	workers  int
}

// Served is what became of one tenant's requests.
type Served struct {
	Refused int
	// Work is the service time of the answered requests, and Useful that of those answered within Deadline.
	Work, Useful time.Duration
	latencies    []time.Duration
}

// Moment has the means over one Tick, and the limit at its start.
type Moment struct {
	Limit, Workers, Busy, InFlight float64
}

func newResult(s Scenario) *Result {
	random, times := rand.New(rand.NewPCG(1, 1)), make([]float64, 20_000)
	for i := range times {
		times[i] = s.Work(random)
	}
	slices.Sort(times)
	return &Result{
		Tenants: make([]Served, len(s.Tenants)), UnloadedP99: time.Duration(float64(s.Mean) * times[len(times)*99/100]),
		measured: s.Until - s.Warmup, workers: s.Workers,
	}
}

// Deadline is how long a client cares for its answer.
func (r *Result) Deadline() time.Duration { return 5 * r.UnloadedP99 }

func (r *run) measures(q *request) bool { return q.arrived >= r.Warmup && q.arrived < r.Until }

func (r *run) served(q *request) {
	if !r.measures(q) {
		return
	}
	s, latency := &r.Result.Tenants[q.tenant], r.now-q.arrived
	s.latencies = append(s.latencies, latency)
	if s.Work += q.work; latency <= r.Deadline() {
		s.Useful += q.work
	}
}

func (r *run) lost(q *request) {
	if r.measures(q) {
		r.Result.Tenants[q.tenant].Refused++
	}
}

// account adds the time from now until then to the timeline.
func (r *run) account(then time.Duration) {
	inFlight := r.busy + len(r.backlog)
	r.Peak = max(r.Peak, inFlight)
	for at := r.now; at < then; {
		i := int(at / Tick)
		if i == len(r.Timeline) {
			r.Timeline = append(r.Timeline, Moment{Limit: float64(r.gate.Limit())})
		}
		end := min(then, time.Duration(i+1)*Tick)
		m, part := &r.Timeline[i], float64(end-at)/float64(Tick)
		m.Workers += part * float64(r.server.Workers)
		m.Busy += part * float64(r.busy)
		m.InFlight += part * float64(inFlight)
		at = end
	}
}

// Slowdown is a tenant's 99th percentile of latency, waiting included, over the
// unloaded one. It is 0 if nothing that the tenant sent after the warm-up was answered.
func (r *Result) Slowdown(tenant int) float64 {
	l := r.Tenants[tenant].latencies
	if len(l) == 0 {
		return 0
	}
	return float64(l[len(l)*99/100]) / float64(r.UnloadedP99)
}

// Goodput is the part of the server's first capacity that went to a tenant's answers within Deadline.
func (r *Result) Goodput(tenant int) float64 {
	return float64(r.Tenants[tenant].Useful) / float64(r.measured) / float64(r.workers)
}

// Between averages the timeline between two times.
func (r *Result) Between(from, to time.Duration) (mean Moment) {
	span := r.Timeline[from/Tick : min(int(to/Tick), len(r.Timeline))]
	n := float64(len(span))
	for _, m := range span {
		mean = Moment{mean.Limit + m.Limit/n, mean.Workers + m.Workers/n, mean.Busy + m.Busy/n, mean.InFlight + m.InFlight/n}
	}
	return mean
}

// Recovery is the time from a change until a second begins in each quarter of which
// the server is at least 90% busy, and holds at most twice its workers: by
// Little's law, mean latency is then within about twice the unloaded one.
func (r *Result) Recovery(change, until time.Duration) (took time.Duration, ok bool) {
	const quarter = time.Second / 4
	for at := change; at+time.Second <= until; at += Tick {
		ok = true
		for from := at; ok && from < at+time.Second; from += quarter {
			m := r.Between(from, from+quarter)
			ok = m.Busy >= 0.9*m.Workers && m.InFlight <= 2*m.Workers
		}
		if ok {
			return at - change, true
		}
	}
	return 0, false
}
