package weir

import (
	"context"
	"errors"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/seats"
)

// seating is a plan's part in seats.
type seating struct {
	// limiter is handed on even through policies that have no seats, since work may outlast those.
	limiter *seats.Limiter
	// levels is empty if the policy has no seats.
	levels []level
}

type level struct {
	*policy.Level
	counters *counters
}

func (p *plan) prepareSeats(old *plan, countersOf func(kind, name string) *counters) {
	if p.limiter = old.limiter; p.Seats == nil {
		return
	}
	for _, l := range p.Seats.Levels {
		p.levels = append(p.levels, level{l, countersOf("level", l.Name)})
	}
}

// configureSeats changes the limiter that all plans share, so it is not for one that is only tried.
func (p *plan) configureSeats() {
	if p.Seats == nil {
		return
	}
	config := p.Seats.Config
	config.Shadow = config.Shadow || p.allInShadow()
	var err error
	if p.limiter == nil {
		p.limiter, err = seats.New(config)
	} else {
		err = p.limiter.Configure(config)
	}
	if err != nil { // Package policy has checked all that seats does.
		p.levels = nil
		p.log.Error("seats are off", "error", err)
	}
}

// NeedsSeat reports whether TakeSeat has anything to do: the policy has seats, and
// an engine in this process has admitted the request without exempting it.
func (d *Decision) NeedsSeat() bool {
	p := d.work.plan
	return p != nil && len(p.levels) > 0 && d.Allowed && d.Reason != Exempt
}

// TakeSeat waits for a seat in the level that the policy gives d's request, whose
// strings must still be intact. The caller must release it. The middleware and the
// interceptors do all this by themselves.
//
// If there is no seat to be had, the error is a *seats.Refusal, d gives back what
// it was charged, as by Cancel, and becomes a refusal for the reason Overloaded.
// Any other error is ctx's. Seats in shadow neither wait nor refuse.
func (d *Decision) TakeSeat(ctx context.Context) (seats.Seat, error) {
	if !d.NeedsSeat() {
		return seats.Seat{}, nil
	}
	w := &d.work
	l, e, uncovered := w.findLevel(), w.decider.(*Engine), d.Uncovered()
	e.totals.withhold(1, uncovered)
	seat, err := w.plan.limiter.Acquire(ctx, seats.Request{Level: l.Name, Flow: w.findFlow(l), Width: w.findWidth(l)})
	if refusal, ok := errors.AsType[*seats.Refusal](err); ok {
		_ = d.Cancel(ctx) // Only a ticket can fail, and its leases run out.
		d.Allowed, d.Reason, d.Rule, d.RetryAfter, w.shedStatus = false, Overloaded, l.Name, refusal.RetryAfter, l.Status
		d.Delay, d.Lease, d.Rules, w.matches = 0, 0, d.Rules[:0], w.matches[:0]
		if e.totals.decisions[Overloaded].Add(1); e.observe != nil {
			e.observe(d)
		}
	} else {
		e.totals.withhold(-1, uncovered)
	}
	return seat, err
}

// findLevel passes over a level whose condition fails, and over an exempt one that only some readings of the path meet.
func (w *workspace) findLevel() level {
	if w.otherCase { // or /REPORTS would slip out of the level for /reports
		w.frame.IgnoreCase(w.pathKey)
	}
	last := len(w.plan.levels) - 1
	for _, l := range w.plan.levels[:last] {
		if holds, _ := w.eval(l.When, l.counters); holds && (!l.Exempt || w.holdsOnEveryPath(w.plan, l.When)) {
			return l
		}
	}
	return w.plan.levels[last]
}

// findFlow writes a key as a rule does, but skips nobody.
func (w *workspace) findFlow(l level) string {
	start := len(w.keys)
	for _, slot := range l.By {
		if value := w.keyValue(slot); (value == "" || slot == policy.SlotIP) && w.frame.Addr.IsValid() {
			w.keys = appendAddress(w.keys, w.frame.Addr, w.plan.IPv6Prefix)
		} else {
			w.keys = appendValue(w.keys, value)
		}
	}
	return string(w.keys[start:])
}

func (w *workspace) findWidth(l level) int {
	if l.Width == nil {
		return 1
	}
	n, err := l.Width.Int(&w.frame)
	if err != nil {
		w.reportFailure(l.Width, l.counters, err)
		return seats.MaxSeats
	}
	return int(min(max(n, 1), seats.MaxSeats))
}

// SeatStats is the state of a policy's seats.
type SeatStats struct {
	seats.Stats
	// Errors counts the failures of each level's when and width.
	Errors map[string]uint64
}

func (p *plan) seatStats() *SeatStats {
	if p.Seats == nil || p.limiter == nil {
		return nil
	}
	s := &SeatStats{p.limiter.Stats(), map[string]uint64{}}
	for _, l := range p.levels {
		s.Errors[l.Name] = l.counters.errors.Load()
	}
	return s
}
