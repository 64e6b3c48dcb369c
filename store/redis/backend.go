package redis

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/internal/guard"
)

const (
	beatEvery  = time.Second
	retryEvery = 100 * time.Millisecond
	// nodeLife is how long a heartbeat counts its node as live.
	nodeLife = 3500 * time.Millisecond
	// secretLife outlasts the longest debt that a tally can hold.
	secretLife = 61 * 365 * 24 * time.Hour
	// minPatience is the least silence after which a connection is given up.
	minPatience = 500 * time.Millisecond
)

// backend is the guard.Backend of a Store: lanes, and the upkeep of the connection that they share.
type backend struct {
	target            *target
	prefix, node      string
	timeout, patience time.Duration
	clock             func() quota.Time
	log               *slog.Logger
	epoch             time.Time

	lanes   [tagCount]lane
	session atomic.Pointer[session] // nil until the store first answers
	secret  atomic.Pointer[[32]byte]
	origin  atomic.Int64 // the store's time at epoch
	nodes   atomic.Int64
	// troubled is when a call last failed, and crowded when a shared batch last came back, since epoch.
	troubled, crowded   atomic.Int64
	batches, operations atomic.Int64

	kick, stop chan struct{}
	// upkeep is the goroutines that may open a lane; workers is the rest.
	upkeep, workers sync.WaitGroup
}

var _ guard.Backend = (*backend)(nil)

// session is a client, and what names keys while it is used. It does not change.
type session struct {
	client  valkey.Client
	cluster bool
	prefix  string
	secret  [32]byte
}

func newBackend(t *target, opts Options) *backend {
	b := &backend{
		target: t, prefix: opts.Prefix + version + ":", node: rand.Text(), timeout: opts.Timeout, patience: max(opts.Timeout, minPatience),
		clock: opts.Clock, log: opts.Logger.With("store", t.String()), epoch: time.Now(), kick: make(chan struct{}, 1), stop: make(chan struct{}),
	}
	var secret [32]byte
	rand.Read(secret[:])
	b.secret.Store(&secret)
	b.nodes.Store(1)
	b.origin.Store(b.epoch.UnixMicro())
	b.troubled.Store(int64(-nodeLife))
	for i := range b.lanes {
		l := &b.lanes[i]
		l.backend, l.index, l.wake, l.alarm = b, i, make(chan struct{}, maxSenders), never
	}
	b.lanes[0].shut(errUnconnected)
	return b
}

func (b *backend) elapsed() time.Duration { return time.Since(b.epoch) }

// expected is about what the store's clock shows.
func (b *backend) expected(elapsed time.Duration) quota.Time {
	if b.clock != nil {
		return b.clock()
	}
	return b.origin.Load() + elapsed.Microseconds()
}

func (b *backend) sawTime(now quota.Time) { b.origin.Store(now - b.elapsed().Microseconds()) }

// Nodes implements guard.Backend.
func (b *backend) Nodes() int { return int(b.nodes.Load()) }

// Secret implements guard.Backend.
func (b *backend) Secret() *[32]byte { return b.secret.Load() }

// Parts implements guard.Backend. Without a Cluster every key is in part 0.
func (b *backend) Parts() int { return tagCount }

// Part implements guard.Backend.
func (b *backend) Part(op *store.Op) int {
	s := b.session.Load()
	if s == nil || !s.cluster {
		return 0
	}
	_, lane := s.locate(op)
	return lane
}

// Ping implements guard.Backend.
func (b *backend) Ping(ctx context.Context, part int) error {
	s := b.session.Load()
	if s == nil {
		return b.unconnected()
	}
	if !s.cluster {
		part = 0
	}
	if down := b.lanes[part].down.Load(); down != nil {
		return *down
	}
	return detach(ctx, func() error { return b.probe(s, part) })
}

// detach waits for a command until ctx ends. Given ctx, the client could overrun it
// while dialling, or drop a sound connection to meet it.
func detach(ctx context.Context, command func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	result := make(chan error, 1)
	go func() { result <- command() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// fixedTime is the Clock's, or 0 for a script to take the server's.
func (b *backend) fixedTime() quota.Time {
	if b.clock == nil {
		return 0
	}
	return b.clock()
}

// unconnected is why there was no session a moment ago.
func (b *backend) unconnected() error {
	if down := b.lanes[0].down.Load(); down != nil {
		return *down
	}
	return errUnconnected
}

func (b *backend) close() {
	close(b.stop)
	b.upkeep.Wait()
	s, well := b.session.Load(), true
	for i := range b.lanes {
		well = b.lanes[i].shut(errClosed) && well
		close(b.lanes[i].wake)
	}
	if s != nil {
		if well {
			ctx, cancel := context.WithTimeout(context.Background(), minPatience)
			_, _ = b.announce(ctx, s, 0) // or else the node lapses by itself
			cancel()
		}
		s.client.Close()
	}
	b.workers.Wait()
}
