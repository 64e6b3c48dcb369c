// Package weir decides who gets told no. An Engine judges each Request against
// a policy (package policy), keeps the tallies in a store (package store), and
// answers with a Decision.
//
// Exemptions are tried first, then blocks, then limits. Every matching rule
// counts, all or none, so the order of rules changes no verdict and a refused
// request spends nothing. A rule in shadow keeps the tally that it would keep if
// it were enforced, and refuses nothing.
//
// For a keyed limiter with no policy, see package rate.
package weir

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/watch"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// Options configures an Engine. The zero value counts in memory and logs to slog.Default.
type Options struct {
	Store  store.Store
	Logger *slog.Logger
	// Clock tells the time for tokens and until dates, and to the default store. Nil is the system's.
	Clock func() quota.Time
	// Observe, if set, is called with every decision but peeks and settlements, on
	// the caller's goroutine. It must be quick, and keep no reference to d.
	Observe func(d *Decision)
	// Trace, if set, is called before each request is judged, and what it returns afterwards.
	Trace func(ctx context.Context) func(d *Decision, err error)
}

// Engine enforces a policy. It is safe for concurrent use.
type Engine struct {
	store     store.Store
	log       *slog.Logger
	plan      atomic.Pointer[plan]
	totals    totals
	sealer    sealer
	lines     lines
	observe   func(*Decision)
	trace     func(context.Context) func(*Decision, error)
	candidate atomic.Pointer[Engine]

	// path is where Open found the policy, and opened how it looked then.
	path   string
	opened watch.Snapshot
	// mu orders changes of policy, and guards what follows.
	mu      sync.Mutex
	reloads reloads
	// reading orders reads of the controls, which must not hold mu while the store is slow. It is
	// taken before mu, and guards the version of their table. Changing controls takes both.
	reading      sync.Mutex
	controlsSeen uint64
}

// New returns an engine that enforces p. It waits, for a few seconds at most, for
// the signing keys that p names by URL.
func New(p *policy.Policy, o Options) *Engine {
	e := newEngine(p, o, "")
	e.readControls(context.Background())
	return e
}

func newEngine(p *policy.Policy, o Options, space string) *Engine {
	e := &Engine{store: o.Store, log: o.Logger, observe: o.Observe, trace: o.Trace}
	if e.store == nil {
		e.store = memory.New(memory.Options{Clock: o.Clock})
	}
	if e.log == nil {
		e.log = slog.Default()
	}
	if o.Clock == nil {
		o.Clock = func() quota.Time { return time.Now().UnixMicro() }
	}
	e.sealer.open(e.store)
	e.enact(newPlan(p, nil, &plan{space: space, log: e.log, clock: o.Clock}))
	return e
}

// Policy returns the policy in force, with the entries that controls have added.
func (e *Engine) Policy() *policy.Policy { return e.plan.Load().Policy }

// now is the time on the store's clock.
func (e *Engine) now() quota.Time {
	if k, ok := e.store.(store.Keeper); ok {
		return k.Now()
	}
	return e.plan.Load().clock()
}

// Check judges req, and charges it if it is admitted. An error wraps ErrInvalid;
// a failing store is not an error. If the decision Holds something, call its Finish
// when the work is done.
func (e *Engine) Check(ctx context.Context, req Request) (*Decision, error) {
	d := new(Decision)
	if err := e.Decide(ctx, &req, d); err != nil {
		return nil, err
	}
	return d, nil
}

// Decide is Check into d, whose memory it reuses, so that it allocates nothing.
func (e *Engine) Decide(ctx context.Context, req *Request, d *Decision) (err error) {
	if e.trace != nil {
		end := e.trace(ctx)
		defer func() { end(d, err) }()
	}
	if err := e.decide(ctx, e.plan.Load(), req, d); err != nil {
		e.totals.invalid.Add(1)
		return err
	}
	if !req.Peek && !req.Settle {
		e.record(req, d)
		if e.observe != nil {
			e.observe(d)
		}
	}
	return nil
}

func (e *Engine) decide(ctx context.Context, p *plan, req *Request, d *Decision) (err error) {
	w := &d.work
	w.begin(e, req)
	w.rehearsed, w.unasked = false, false
	if err := d.match(p, req); err != nil {
		return err
	}
	if req.Wait > 0 { // The end of a wait must not cut short a call that may take a slot.
		e.count(context.WithoutCancel(ctx), req, d)
	} else if c := e.candidate.Load(); c != nil && !req.Peek {
		e.countWith(ctx, c, req, d)
	} else {
		e.count(ctx, req, d)
	}
	if w.special {
		err = e.followUp(ctx, req, d)
	}
	if w.unasked {
		d.Rules = slices.DeleteFunc(d.Rules, func(o Outcome) bool { return o.unasked })
	}
	return err
}

func (d *Decision) match(p *plan, req *Request) error {
	d.Delay, d.Ticket, d.Lease = 0, "", 0
	d.work.reset(p)
	return d.work.match(req)
}

// count asks the store about the matches, and reaches a verdict.
func (e *Engine) count(ctx context.Context, req *Request, d *Decision) {
	if d.prepare(req); len(d.work.ops) > 0 {
		e.store.Do(ctx, d.work.ops)
	}
	d.conclude(ctx, e.store)
}

// followUp does what only some kinds of rule need after the verdict.
func (e *Engine) followUp(ctx context.Context, req *Request, d *Decision) error {
	if req.Settle {
		e.lines.wakeReleased(d.work.ops)
		return nil
	}
	if !req.Peek {
		if req.Wait > 0 {
			if err := e.await(ctx, req, d); err != nil {
				return err
			}
		}
		e.punish(ctx, d)
		e.takeHolds(ctx, req, d)
	}
	d.soften(!req.Peek)
	d.dropIdleBans()
	return nil
}
