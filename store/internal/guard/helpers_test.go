package guard

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

type health = int32

const (
	well   health = iota
	dead          // turns calls away
	frozen        // never answers
	mute          // counts, and never answers
)

// faulty is a memory store that can fail, in two parts: keys that begin with "far" are in part 1.
type faulty struct {
	*memory.Store
	health  [2]atomic.Int32
	nodes   int
	latency time.Duration // each way
	calls   atomic.Int64

	mu     sync.Mutex
	board  []Notice
	latest map[name]quota.Time
	// barred makes the board alone fail.
	barred atomic.Bool
}

func (f *faulty) Nodes() int { return f.nodes }
func (f *faulty) Parts() int { return len(f.health) }

func (f *faulty) Part(op *store.Op) int {
	if len(op.Key) >= 3 && string(op.Key[:3]) == "far" {
		return 1
	}
	return 0
}

func (f *faulty) Secret() *[32]byte { return &fleetSecret }

var fleetSecret = [32]byte{1}

// Post never drops a notice. The board is in part 0.
func (f *faulty) Post(ctx context.Context, notices []Notice, cursor quota.Time) (Reading, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if err := f.Ping(ctx, 0); err != nil {
		return Reading{}, err
	}
	if f.barred.Load() {
		return Reading{}, errors.New("NOPERM")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.latest == nil {
		f.latest = map[name]quota.Time{}
	}
	for _, n := range notices {
		if n.At >= f.latest[n.Name] {
			f.board, f.latest[n.Name] = append(f.board, n), n.At
		}
	}
	end := min(cursor+NoticeBatch, int64(len(f.board)))
	return Reading{Notices: f.board[cursor:end], Cursor: end, Now: f.Now()}, nil
}

func (f *faulty) Ping(ctx context.Context, part int) error {
	switch f.health[part].Load() {
	case well:
		return nil
	case dead:
		return ErrNotSent
	}
	<-ctx.Done()
	return ctx.Err()
}

func (f *faulty) Try(ctx context.Context, ops []store.Op) (err error) {
	f.calls.Add(1)
	if f.latency == 0 && f.health[0].Load() == well && f.health[1].Load() == well {
		f.Do(ctx, ops)
		return nil
	}
	var counted []store.Op
	var places []int
	for i, op := range ops {
		h := f.health[f.Part(&op)].Load()
		ops[i].Result = store.Result{Degraded: true}
		switch {
		case h == dead || Patience(ctx, defaultTimeout) < 2*f.latency:
			err = ErrNotSent
		case h == well:
			counted, places = append(counted, op), append(places, i)
		case h == mute:
			f.One(&op)
			fallthrough
		default:
			err = context.DeadlineExceeded
		}
	}
	if err == context.DeadlineExceeded { //nolint:errorlint // set just above
		defer time.Sleep(Patience(ctx, defaultTimeout))
	}
	if len(counted) > 0 {
		time.Sleep(f.latency)
		f.Do(ctx, counted)
		time.Sleep(f.latency)
	}
	for j, i := range places {
		ops[i].Result = counted[j].Result
	}
	return err
}

// skew is how far the backend's clock is ahead of the guard's.
const skew = 7*time.Hour + 17*time.Second

func backendTime() quota.Time { return time.Now().Add(skew).UnixMicro() }

// rig is a guard in virtual time, on one of three nodes.
type rig struct {
	*Store
	t       *testing.T
	backend *faulty
	log     lines
}

type lines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lines) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lines) count(part string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), part)
}

// simulate starts at a whole hour on the backend's clock, which the guard has seen.
func simulate(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour - skew%time.Hour)
		r := &rig{t: t, backend: &faulty{Store: memory.New(memory.Options{Clock: backendTime}), nodes: 3}}
		r.Store = New(r.backend, Options{Logger: slog.New(slog.NewTextHandler(&r.log, nil))})
		defer r.Close()
		r.do(as(store.Peek, charge(minutely, "first")))
		test(r)
	})
}

// join starts another node.
func (r *rig) join() *rig {
	other := &rig{t: r.t, backend: r.backend}
	other.Store = New(r.backend, Options{Logger: slog.New(slog.NewTextHandler(&other.log, nil))})
	r.t.Cleanup(other.Close)
	return other
}

var minutely = quota.MustParse("30/1m")

// eachWay runs a simulation for every way of counting 30 a minute.
func eachWay(t *testing.T, test func(*rig, quota.Quota)) {
	for _, q := range everyWay(30, time.Minute) {
		t.Run(q.Algorithm.String()+"_"+q.Align.String(), func(t *testing.T) { simulate(t, func(r *rig) { test(r, q) }) })
	}
}

func everyWay(limit int64, period time.Duration) (all []quota.Quota) {
	for algorithm := range quota.SlidingLog + 1 {
		all = append(all, quota.Quota{Limit: limit, Period: period, Algorithm: algorithm})
		if algorithm == quota.FixedWindow || algorithm == quota.SlidingWindow {
			all = append(all, quota.Quota{Limit: limit, Period: period, Algorithm: algorithm, Align: quota.Clock})
		}
	}
	return all
}

// charge is an enforcing charge of 1.
func charge(q quota.Quota, key string) store.Op {
	return store.Op{Quota: &q, Tally: store.NewTally(&q, "rule"), Key: []byte(key), Cost: 1, Veto: 1, Unless: 1}
}

func costing(cost int64, op store.Op) store.Op {
	op.Cost = cost
	return op
}

func as(kind store.Kind, op store.Op) store.Op {
	op.Kind, op.Unless = kind, 0
	return op
}

func shadow(op store.Op) store.Op {
	op.Veto = 0
	return op
}

func waitOf(op store.Op) time.Duration { return op.Quota.Wait(op.State, op.Now, op.Cost) }

func (r *rig) call(ops ...store.Op) []store.Op {
	ops = append([]store.Op(nil), ops...)
	r.Do(context.Background(), ops)
	return ops
}

func (r *rig) do(op store.Op) store.Op { return r.call(op)[0] }

// admitted makes a call so many times, and counts how often nothing vetoed it.
func (r *rig) admitted(times int, ops ...store.Op) (n int) {
	for range times {
		if store.Raised(r.call(ops...)) == 0 {
			n++
		}
	}
	return n
}

// elsewhere carries out op as another node would.
func (r *rig) elsewhere(op store.Op) store.Op {
	r.backend.One(&op)
	return op
}

// tally is what the backend holds for op's key.
func (r *rig) tally(op store.Op) int64 {
	op = r.elsewhere(as(store.Peek, op))
	return op.Quota.Used(op.State, op.Now)
}

func (r *rig) set(h health) {
	for part := range r.backend.health {
		r.backend.health[part].Store(h)
	}
}

// heal ends an outage, and gives the guard a second to notice.
func (r *rig) heal() {
	r.set(well)
	pass(time.Second)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func want[T comparable](r *rig, what string, got, want T) {
	r.t.Helper()
	if got != want {
		r.t.Errorf("%s = %v, want %v", what, got, want)
	}
}
