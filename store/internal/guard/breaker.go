package guard

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/store"
)

const (
	// logEvery is the least time between two warnings.
	logEvery = 10 * time.Second
	// dialTimeouts is how many of the store's timeouts a probe gets to reconnect in.
	dialTimeouts = 10
)

// breaker keeps calls from the parts of a backend that are down.
//
// A failed call only starts a probe, and only a failed probe opens a circuit. So
// no caller's cancellation or short deadline can open one, and yet a frozen
// backend is found out when every caller has a short deadline.
type breaker struct {
	ctx      context.Context // ends the probes
	stop     context.CancelFunc
	probes   workers
	backend  Backend
	timeout  time.Duration
	circuits []circuit
	// closed is signalled when a circuit closes.
	closed chan struct{}
	// open and probing count circuits.
	open, probing atomic.Int32
	outages       atomic.Int64
	// stray is the latest failure of a call since the last report.
	stray atomic.Pointer[error]

	mu    sync.Mutex // guards what follows, and the opening and closing of circuits
	log   *slog.Logger
	cause error
	// began is when the outage did; announced, whether the log's last word is of one.
	began, warned time.Time
	announced     bool
}

type circuit struct {
	open, probing atomic.Bool
	// failing says that the latest call failed.
	failing atomic.Bool
}

func newBreaker(backend Backend, timeout time.Duration, log *slog.Logger) *breaker {
	ctx, stop := context.WithCancel(context.Background())
	return &breaker{
		ctx: ctx, stop: stop, backend: backend, timeout: timeout, log: log,
		circuits: make([]circuit, backend.Parts()), closed: make(chan struct{}, 1),
	}
}

func (b *breaker) isOpen(op *store.Op) bool {
	return b.open.Load() > 0 && b.circuits[b.backend.Part(op)].open.Load()
}

// bars reports whether the circuit of any of ops is open.
func (b *breaker) bars(ops []store.Op) bool {
	for i := range ops {
		if b.isOpen(&ops[i]) {
			return true
		}
	}
	return false
}

// note takes in the outcome of a call.
func (b *breaker) note(ops []store.Op, err error) {
	if err == nil && b.probing.Load() == 0 || errors.Is(err, context.Canceled) {
		return
	}
	if err != nil {
		failure := err // so that only this branch allocates
		b.stray.Store(&failure)
	}
	for i := range ops {
		part, failed := b.backend.Part(&ops[i]), err != nil && ops[i].Degraded
		if b.circuits[part].failing.Store(failed); failed {
			b.watch(part)
		}
	}
}

func (b *breaker) openAll(cause error) {
	for part := range b.circuits {
		b.set(part, cause)
	}
	for part := range b.circuits {
		b.watch(part)
	}
}

// watch starts the part's probe, unless it runs.
func (b *breaker) watch(part int) {
	c := &b.circuits[part]
	if c.probing.Load() || c.probing.Swap(true) {
		return
	}
	b.probing.Add(1)
	b.probes.spawn(func() {
		b.probe(part)
		b.probing.Add(-1)
		c.probing.Store(false)
	})
}

// probe pings a part once a tick, until it is up and no call has failed since.
func (b *breaker) probe(part int) {
	c := &b.circuits[part]
	for c.open.Load() || c.failing.Load() {
		if c.open.Load() {
			// The second ping keeps out a backend that is up, but too slow to use.
			if b.ping(part, dialTimeouts*b.timeout) == nil && b.ping(part, b.timeout) == nil {
				c.failing.Store(false)
				b.set(part, nil)
			}
		} else if err := b.ping(part, b.timeout); c.failing.Swap(false) && err != nil && b.ctx.Err() == nil {
			b.set(part, err)
		}
		select {
		case <-b.ctx.Done():
			return
		case <-time.After(tick):
		}
	}
}

func (b *breaker) ping(part int, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(b.ctx, timeout)
	defer cancel()
	return b.backend.Ping(ctx, part)
}

// set opens a closed circuit for a cause, or closes an open one for nil.
func (b *breaker) set(part int, cause error) {
	b.mu.Lock()
	b.circuits[part].open.Store(cause != nil)
	if cause == nil {
		b.open.Add(-1)
		b.stray.Store(nil)
		signal(b.closed)
	} else if b.open.Add(1) == 1 {
		b.outages.Add(1)
		b.cause, b.began = cause, time.Now()
	}
	b.mu.Unlock()
	b.report()
}

// report brings the log up to date, as far as its rate allows.
func (b *breaker) report() {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch down := b.open.Load() > 0; {
	case down && !b.announced && time.Since(b.warned) >= logEvery:
		b.announced, b.warned = true, time.Now()
		b.log.Warn("the store is down; decisions are degraded", "error", b.cause, "outages", b.outages.Load())
	case !down && b.announced:
		b.announced = false
		b.log.Info("the store is back; counting is exact", "after", time.Since(b.began).Round(time.Millisecond))
	}
}

// grumble logs the latest failure of a call, if no outage accounts for it.
func (b *breaker) grumble() {
	if err := b.stray.Swap(nil); err != nil && b.open.Load() == 0 {
		b.log.Warn("the store is up, but some decisions were degraded", "error", *err)
	}
}

// close ends the probes.
func (b *breaker) close() {
	b.stop()
	b.probes.wait()
}
