package weir

import (
	"container/list"
	"context"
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
}

// now is the time on the store's clock.
func (e *Engine) now() quota.Time {
	if k, ok := e.store.(store.Keeper); ok {
		return k.Now()
	}
	return e.plan.Load().clock()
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

func (w *workspace) standInLine(op *store.Op, r *rule) {
	if r.Dedupe != 0 {
		op.Unless = banned // it keeps duplicates away while it waits
	} else {
		op.Kind, op.At = store.Queue, w.arrival
	}
}

// blocker is a full set that the request waits for, or nil if waiting is no use.
func (d *Decision) blocker() (full *store.Op) {
	for i := range d.Rules {
		o, op := &d.Rules[i], &d.work.ops[i]
		switch {
		case !o.Over || op.Veto&refused == 0:
		case op.Kind != store.Queue || o.Reason == NeverFits:
			return nil
		case full == nil:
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
	defer e.lines.leave(me)
	patience, cancel := context.WithTimeout(ctx, req.Wait)
	defer cancel()
	for full := d.blocker(); full != nil && patience.Err() == nil; full = d.blocker() {
		pause := othersAskEvery
		if e.lines.join(me, setName{full.Tally, string(full.Key)}) {
			pause = firstAsksEvery
		}
		select {
		case <-patience.Done():
			continue
		case <-me.woken:
		case <-time.After(pause):
		}
		if p := e.plan.Load(); p != w.plan {
			if err := d.match(p, req); err != nil {
				return err
			}
		}
		e.count(context.WithoutCancel(ctx), req, d)
	}
	var leaving []store.Op
	for _, op := range w.ops {
		if op.Kind == store.Queue && !op.Applied {
			op.Kind, op.Unless, op.Veto, op.At = store.Release, 0, 0, 0
			leaving = append(leaving, op)
		}
	}
	e.apply(ctx, leaving)
	return nil
}

// join puts me in the line for set, and reports whether it is the first there.
func (l *lines) join(me *waiter, set setName) bool {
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
	return line.Front() == me.place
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
