package redis

import (
	"context"
	"crypto/rand"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	loadCallers = 16
	// loadKeys is enough to reach nearly every hash tag.
	loadKeys     = 192
	envoyTimeout = 20 * time.Millisecond
	// outage is long enough for connections to be given up and dialled again.
	outage = 1500 * time.Millisecond
)

var ample = quota.MustParse("1b/1d")

// load is steady traffic through a store with the default timeout. Half of the
// callers have Envoy's deadline, and each call charges two keys.
type load struct {
	t     *testing.T
	url   string
	store *Store
	stop  func()

	calls, exact, refused atomic.Int64
	// The peaks. A stall is how late this process woke from a sleep, and widens the bounds on time.
	patient, hurried, stall, goroutines atomic.Int64

	firstGoroutines int
	firstHeap       int64
}

func raise(peak *atomic.Int64, n int64) {
	for old := peak.Load(); n > old && !peak.CompareAndSwap(old, n); {
		old = peak.Load()
	}
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func startLoad(t *testing.T, url string) *load {
	t.Helper()
	l := &load{t: t, url: url, store: openGuarded(t, url, Options{Timeout: DefaultTimeout})}
	ctx, cancel := context.WithTimeout(t.Context(), 2*testbed.Patience)
	var wg sync.WaitGroup
	l.stop = func() {
		cancel()
		wg.Wait()
	}
	t.Cleanup(l.stop)
	for caller := range loadCallers {
		wg.Go(func() {
			for n := caller; ctx.Err() == nil; n += 7 {
				l.call(n, caller%2 == 0)
				time.Sleep(4 * time.Millisecond)
			}
		})
	}
	wg.Go(func() {
		for ctx.Err() == nil {
			start := time.Now()
			time.Sleep(time.Millisecond)
			raise(&l.stall, int64(time.Since(start)-time.Millisecond))
			raise(&l.goroutines, int64(runtime.NumGoroutine()))
		}
	})
	testbed.Eventually(t, "the load to warm up", func() bool { return l.calls.Load() > 3*loadKeys })
	l.firstGoroutines, l.firstHeap = runtime.NumGoroutine(), liveHeap()
	return l
}

func loadOp(n int) store.Op { return chargeOf(ample, strconv.Itoa(n%loadKeys)) }

func (l *load) call(n int, hurried bool) {
	ops := []store.Op{loadOp(n), loadOp(n + 1)}
	ctx, worst, start := context.Background(), &l.patient, time.Now()
	if hurried {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, envoyTimeout)
		defer cancel()
		worst = &l.hurried
	}
	l.store.Do(ctx, ops)
	raise(worst, int64(time.Since(start)))
	l.calls.Add(1)
	switch {
	case store.Raised(ops) != 0:
		l.refused.Add(1)
	case !ops[0].Degraded && !ops[1].Degraded:
		l.exact.Add(1)
	}
}

// total is the sum of the keys' tallies, as a new connection sees them.
func total(witness bare, ops []store.Op) (sum int64) {
	for i := range ops {
		ops[i].Kind = store.Peek
	}
	witness.Do(context.Background(), ops)
	for i := range ops {
		sum += ops[i].State.Used
	}
	return sum
}

// recovers is called when the servers are well again. It measures how long the
// store takes to count new keys, on every shard, where a new connection finds them.
func (l *load) recovers(after string) {
	l.t.Helper()
	start := time.Now()
	var took time.Duration
	var witness bare
	// Each key has to be counted once: on a loaded machine some call of every round may time out.
	ops := make([]store.Op, loadKeys)
	for i := range ops {
		ops[i] = loadOp(i)
	}
	testbed.Eventually(l.t, "exact counting after "+after, func() bool {
		tally := store.NewTally(&ample, rand.Text())
		for i := range ops {
			ops[i].Tally, ops[i].Posture, ops[i].Unless = tally, store.Allow, 0
		}
		l.store.Do(context.Background(), ops)
		took = time.Since(start)
		exact := slices.DeleteFunc(slices.Clone(ops), func(op store.Op) bool { return op.Degraded })
		if len(exact) > 0 && witness.backend == nil {
			witness = openBare(l.t, l.url, Options{})
		}
		if len(exact) > 0 && total(witness, exact) == int64(len(exact)) {
			ops = slices.DeleteFunc(ops, func(op store.Op) bool { return !op.Degraded })
		}
		return len(ops) == 0
	})
	l.t.Logf("exact again %s after %s", took.Round(time.Millisecond), after)
	if took > 3*time.Second+20*time.Duration(l.stall.Load()) {
		l.t.Errorf("that is far more than 2 s")
	}
}

// staysFlat compares the process with how it began. Call it late in an outage.
func (l *load) staysFlat() {
	l.t.Helper()
	heap, goroutines := liveHeap()-l.firstHeap, int(l.goroutines.Load())-l.firstGoroutines
	l.t.Logf("heap %+d KiB, goroutines %+d at their peak", heap>>10, goroutines)
	most := 200
	if s := l.store.backend.session.Load(); s != nil && s.cluster {
		most = 30 * tagCount // each hash tag that is down has a second's probes out
	}
	if heap > 32<<20 || goroutines > most {
		l.t.Errorf("the process has grown")
	}
}

// finish checks that every call was admitted in time and that none counted twice.
// If the servers kept their data, no exact charge may be missing either.
func (l *load) finish(dataKept bool) {
	l.t.Helper()
	l.stop()
	patient, hurried, stall := time.Duration(l.patient.Load()), time.Duration(l.hurried.Load()), time.Duration(l.stall.Load())
	l.t.Logf("%d calls, %d exact; slowest %s, or %s with a deadline of %s; longest stall %s",
		l.calls.Load(), l.exact.Load(), patient, hurried, envoyTimeout, stall)
	if slack := 200*time.Millisecond + 5*stall; patient > DefaultTimeout+slack || hurried > envoyTimeout+slack {
		l.t.Errorf("a verdict came late")
	}
	if l.refused.Load() > 0 {
		l.t.Errorf("%d calls were refused", l.refused.Load())
	}

	testbed.Eventually(l.t, "repayment", func() bool { return l.store.Stats().Owed == 0 })
	ops := make([]store.Op, loadKeys)
	for n := range ops {
		ops[n] = loadOp(n)
	}
	sum := total(openBare(l.t, l.url, Options{}), ops)
	l.t.Logf("the tallies hold %d of %d charges", sum, 2*l.calls.Load())
	if sum > 2*l.calls.Load() || dataKept && sum < 2*l.exact.Load() {
		l.t.Errorf("want no more than were made, and at least the %d exact ones", 2*l.exact.Load())
	}
}
