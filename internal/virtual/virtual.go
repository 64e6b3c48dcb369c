// Package virtual runs the real engine on a clock that its caller moves. It
// plays the part of a client too, renewing and settling tickets as they fall due.
package virtual

import (
	"container/heap"
	"context"
	"log/slog"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store/memory"
)

// MaxTakes is the longest that a request is kept running, since each renewal is played.
const MaxTakes = 24 * time.Hour

// Engine is an engine with tallies and a time of its own. It is not safe for concurrent use.
type Engine struct {
	engine   *weir.Engine
	store    *memory.Store
	now      quota.Time
	decision weir.Decision
	running  running
	admitted int64
}

// End is how a request ends if it is admitted.
type End struct {
	weir.Result
	// Takes is how long it runs, after any delay of a soft limit.
	Takes time.Duration
	// Abandoned requests neither renew nor finish, as when their process dies.
	Abandoned bool
}

// New returns an engine that has counted nothing. A maxBytes of 0 is the store's default.
func New(p *policy.Policy, maxBytes int64) *Engine {
	e := &Engine{}
	clock, log := func() quota.Time { return e.now }, slog.New(slog.DiscardHandler)
	e.store = memory.New(memory.Options{MaxBytes: maxBytes, Clock: clock, Logger: log})
	e.engine = weir.New(p, weir.Options{Store: e.store, Clock: clock, Logger: log})
	return e
}

// Stats returns the counts of the engine and of its store.
func (e *Engine) Stats() (weir.Stats, memory.Stats) { return e.engine.Stats(), e.store.Stats() }

// Decide judges a request that arrives at a time, or now if that has passed, after
// ending those that are due by then. A nil end is one that is never learnt. It sets
// req.Finish, and the decision, which has no ticket, is valid until the next call.
func (e *Engine) Decide(ctx context.Context, at quota.Time, req *weir.Request, end *End) (*weir.Decision, error) {
	e.advance(ctx, at)
	if req.Finish = weir.FinishByTicket; end == nil {
		req.Finish = weir.FinishNever
	}
	d := &e.decision
	if err := e.engine.Decide(ctx, req, d); err != nil {
		return nil, err
	}
	if d.Ticket != "" && !end.Abandoned {
		life := e.engine.Policy().TicketLifetime
		if d.Lease > 0 {
			life = min(life, d.Lease)
		}
		e.admitted++
		r := &request{
			ticket: d.Ticket, result: end.Result, number: e.admitted,
			ends: e.now + (d.Delay + min(end.Takes, MaxTakes)).Microseconds(), renewEvery: life.Microseconds() / 2,
		}
		r.schedule(e.now)
		heap.Push(&e.running, r)
	}
	d.Ticket = ""
	return d, nil
}

// Drain ends the requests that are still running.
func (e *Engine) Drain(ctx context.Context) {
	for len(e.running) > 0 {
		e.advance(ctx, e.running[0].due)
	}
}

// advance ignores the engine's errors: only a full store loses a ticket, and Stats tells of that.
func (e *Engine) advance(ctx context.Context, to quota.Time) {
	for len(e.running) > 0 && e.running[0].due <= max(to, e.now) {
		r := e.running[0]
		if e.now = max(e.now, r.due); r.due == r.ends {
			_ = e.engine.Finish(ctx, r.ticket, r.result)
			heap.Pop(&e.running)
			continue
		}
		_ = e.engine.Renew(ctx, r.ticket)
		r.schedule(e.now)
		heap.Fix(&e.running, 0)
	}
	e.now = max(e.now, to)
}

// request is one that holds a ticket.
type request struct {
	ticket                string
	result                weir.Result
	number                int64
	due, ends, renewEvery quota.Time
}

func (r *request) schedule(now quota.Time) { r.due = min(r.ends, now+r.renewEvery) }

// running is a heap with the soonest due first, and of those the first admitted.
type running []*request

func (h running) Len() int      { return len(h) }
func (h running) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *running) Push(x any)   { *h = append(*h, x.(*request)) }

func (h running) Less(i, j int) bool {
	return h[i].due < h[j].due || h[i].due == h[j].due && h[i].number < h[j].number
}

func (h *running) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return r
}
