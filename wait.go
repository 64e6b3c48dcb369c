package weir

import (
	"bytes"
	"container/list"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// The store keeps the order of the whole fleet's waiters. Of those on one node only
// the first asks it often; the others ask just enough to keep their places.
const (
	firstAsksEvery = 20 * time.Millisecond
	othersAskEvery = store.Patience / 3
	// pausePerLine slows the first waiters of many lines to a thousand calls a second between them.
	pausePerLine = time.Millisecond
)

// lines are this node's waiters, by the set that they wait for.
type lines struct {
	lastArrival, waiting atomic.Int64
	mu                   sync.Mutex
	bySet                map[setName]*list.List // of *waiter, in order of arrival
}

type setName struct {
	tally store.Tally
	key   string
}

type waiter struct {
	arrival quota.Time
	woken   chan struct{}
	set     setName
	place   *list.Element
	// entered holds a Release for each set that the request has asked to enter, under any policy.
	entered []store.Op
}

// arrive is now, but never the same twice.
func (e *Engine) arrive() quota.Time {
	for now := e.now(); ; {
		last := e.lines.lastArrival.Load()
		if next := max(now, last+1); e.lines.lastArrival.CompareAndSwap(last, next) {
			return next
		}
	}
}

func (w *workspace) standInLine(op *store.Op, m *match) {
	if m.rule.Dedupe != 0 {
		op.Unless = banned // it keeps duplicates away while it waits
	} else if m.enforcing {
		op.Kind, op.At = store.Queue, w.arrival
	}
}

// blocker is the smallest full set that the request waits for, or nil if waiting is no use.
func (d *Decision) blocker() (full *store.Op) {
	for i := range d.Rules {
		o, op := &d.Rules[i], &d.work.ops[i]
		switch {
		case !o.Over || op.Veto&refused == 0:
		case op.Kind != store.Queue || o.Reason == NeverFits:
			return nil
		case full == nil || op.Quota.Limit < full.Quota.Limit:
			full = op
		}
	}
	return full
}

// await asks again until only something else than a slot decides, or the wait is over.
func (e *Engine) await(ctx context.Context, req *Request, d *Decision) error {
	w := &d.work
	if d.Allowed {
		return nil
	}
	me := &waiter{arrival: w.arrival, woken: make(chan struct{}, 1)}
	defer func() {
		e.apply(ctx, me.leftOver(d))
		e.lines.leave(me)
	}()
	me.enter(req, d)
	patience, cancel := context.WithTimeout(ctx, req.Wait)
	defer cancel()
	for full := d.blocker(); full != nil && patience.Err() == nil; full = d.blocker() {
		e.apply(ctx, w.widerThan(full))
		pause := e.lines.join(me, setName{full.Tally, string(full.Key)})
		for i := range w.ops {
			if op := &w.ops[i]; op.Applied && op.Quota.Algorithm == quota.Leases {
				pause = min(pause, op.Quota.Period/3) // to renew a dedupe key
			}
		}
		select {
		case <-patience.Done():
			continue
		case <-me.woken:
		case <-time.After(pause):
		}
		p := e.plan.Load()
		reloaded := p != w.plan
		if reloaded {
			if err := d.match(p, req); err != nil {
				w.ops = w.ops[:0]
				return err
			}
		}
		if e.count(context.WithoutCancel(ctx), req, d); reloaded {
			me.enter(req, d)
		}
	}
	return nil
}

// widerThan gives up the places in the lines of larger sets than full. Otherwise those
// who wait for one user's slots would keep everybody else from the fleet's. The request
// comes back to such a line as of its arrival.
func (w *workspace) widerThan(full *store.Op) (releases []store.Op) {
	for i := range w.ops {
		if op := &w.ops[i]; op.Kind == store.Queue && op.Quota.Limit > full.Quota.Limit {
			releases = append(releases, releaseOf(op))
		}
	}
	return releases
}

func releaseOf(op *store.Op) store.Op {
	release := *op
	release.Kind, release.Unless, release.Veto, release.At, release.Key = store.Release, 0, 0, 0, slices.Clone(op.Key)
	return release
}

func sameSet(a, b *store.Op) bool { return a.Tally == b.Tally && bytes.Equal(a.Key, b.Key) }

// enter notes the places and dedupe keys that d has asked for. A Holder's key is its job's, and stays.
func (me *waiter) enter(req *Request, d *Decision) {
	for i := range d.Rules {
		op := &d.work.ops[i]
		if (op.Kind == store.Queue || d.Rules[i].Rule.Dedupe != 0 && op.Kind == store.Acquire && req.Holder == "") &&
			!slices.ContainsFunc(me.entered, func(known store.Op) bool { return sameSet(&known, op) }) {
			me.entered = append(me.entered, releaseOf(op))
		}
	}
}

// leftOver releases what the request has entered, and d does not account for.
func (me *waiter) leftOver(d *Decision) []store.Op {
	return slices.DeleteFunc(me.entered, func(release store.Op) bool {
		return slices.ContainsFunc(d.work.ops, func(op store.Op) bool { return op.Applied && sameSet(&op, &release) })
	})
}

// join puts me in the line for set, and says how soon to ask again.
func (l *lines) join(me *waiter, set setName) time.Duration {
	if me.set != set {
		l.leave(me)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	line := l.bySet[set]
	if line == nil {
		if l.bySet == nil {
			l.bySet = map[setName]*list.List{}
		}
		line = list.New()
		l.bySet[set] = line
	}
	if me.place == nil {
		me.set, me.place = set, line.PushBack(me)
		for ahead := me.place.Prev(); ahead != nil && ahead.Value.(*waiter).arrival > me.arrival; ahead = me.place.Prev() {
			line.MoveBefore(me.place, ahead)
		}
		l.waiting.Add(1)
	}
	if line.Front() != me.place {
		return othersAskEvery
	}
	return min(max(firstAsksEvery, time.Duration(len(l.bySet))*pausePerLine), othersAskEvery)
}

func (l *lines) leave(me *waiter) {
	if me.place == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	line := l.bySet[me.set]
	if line.Remove(me.place); line.Len() == 0 {
		delete(l.bySet, me.set)
	}
	me.place = nil
	l.waiting.Add(-1)
	l.wakeFirst(me.set)
}

// wakeReleased wakes the first waiter for each set that ops have made room in.
func (l *lines) wakeReleased(ops []store.Op) {
	if l.waiting.Load() == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range ops {
		if op := &ops[i]; op.Kind == store.Release {
			l.wakeFirst(setName{op.Tally, string(op.Key)})
		}
	}
}

func (l *lines) wakeFirst(set setName) {
	if line := l.bySet[set]; line != nil {
		select {
		case line.Front().Value.(*waiter).woken <- struct{}{}:
		default:
		}
	}
}
