// Package ending follows an admitted request to its end, for the doors that run
// its handler: it keeps its leases, gathers its status and costs, and finishes
// its decisions.
package ending

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/weir/weir"
	"github.com/weir/weir/seats"
)

// Ending is the context of one request's handler. It is safe for concurrent use.
type Ending struct {
	context.Context
	cancel context.CancelCauseFunc
	// client ends when the client leaves, and not when a lease is lost.
	client context.Context

	mu     sync.Mutex
	held   []held
	seat   seats.Seat
	stream bool
	result weir.Result
	// known says that the status has been seen or stated.
	known, over bool
}

type held struct {
	*weir.Decision
	// unwatch is nil for a decision with no lease.
	unwatch func() bool
}

type nearestKey struct{}

// Begin follows the request whose context is ctx. End must be called.
func Begin(ctx context.Context) *Ending {
	e := &Ending{client: ctx}
	e.Context, e.cancel = context.WithCancelCause(ctx)
	return e
}

// Value implements context.Context.
func (e *Ending) Value(key any) any {
	if key == (nearestKey{}) {
		return e
	}
	return e.Context.Value(key)
}

// Hold keeps d's leases, and finishes d at the End. After that, d is left to the caller.
func (e *Ending) Hold(d *weir.Decision) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.over || !d.Holds() {
		return
	}
	h := held{Decision: d}
	// The slot is in use until the handler returns, even if the client has left.
	if kept := d.Keep(context.Background()); kept.Done() != nil {
		h.unwatch = context.AfterFunc(kept, func() {
			if cause := context.Cause(kept); errors.Is(cause, weir.ErrLeaseLost) {
				e.cancel(cause)
			}
		})
	}
	e.held = append(e.held, h)
}

// Saw notes the response's status, unless one is known.
func (e *Ending) Saw(status int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.known {
		e.setStatus(status)
	}
}

// setStatus distrusts a status that may be only the handler's answer to a cancelled context.
func (e *Ending) setStatus(status int) {
	e.known, e.result.Status, e.result.Aborted = true, status, e.Err() != nil || e.client.Err() != nil
	if status == http.StatusSwitchingProtocols { // What follows is a connection, not a request.
		e.seat.Release(seats.Ignored)
	}
}

// End finishes the decisions. With no status known, the handler has panicked.
func (e *Ending) End() {
	e.mu.Lock()
	if !e.known {
		e.result.Status, e.result.Aborted = 500, true
	}
	e.over = true
	e.seat.Release(e.outcome())
	all, result := e.held, e.result
	e.mu.Unlock()
	for _, h := range all {
		if h.unwatch != nil {
			h.unwatch()
		}
		// The decider reports its own outages, and a lease that is not released runs out.
		_ = h.Finish(e.client, result)
	}
	e.cancel(nil)
}

// SetStatus states the status of ctx's request, in place of the response's.
func SetStatus(ctx context.Context, status int) error {
	return amend(ctx, weir.Result{Status: status}, func(e *Ending) { e.setStatus(status) })
}

// SetCost states what ctx's request cost in one unit.
func SetCost(ctx context.Context, unit string, amount int64) error {
	cost := weir.Cost{Unit: unit, Amount: amount}
	return amend(ctx, weir.Result{Costs: []weir.Cost{cost}}, func(e *Ending) {
		others := slices.DeleteFunc(e.result.Costs, func(c weir.Cost) bool { return strings.EqualFold(c.Unit, unit) })
		// Too many would void the whole result.
		e.result.Costs = append(others[:min(len(others), weir.MaxAttributes-1)], cost)
	})
}

// amend changes every Ending that ctx lies in, if part is valid.
func amend(ctx context.Context, part weir.Result, change func(*Ending)) error {
	if err := part.Validate(); err != nil {
		return err
	}
	for e, _ := ctx.Value(nearestKey{}).(*Ending); e != nil; e, _ = e.client.Value(nearestKey{}).(*Ending) {
		e.mu.Lock()
		if !e.over {
			change(e)
		}
		e.mu.Unlock()
	}
	return nil
}

type deciderKey struct{ weir.Decider }

// JudgedBy is the context key that marks a request as judged by decider, so that no door charges it twice.
func JudgedBy(decider weir.Decider) any {
	if reflect.ValueOf(decider).Comparable() {
		return deciderKey{decider}
	}
	return &deciderKey{decider}
}
