// Package redis keeps tallies in Redis 6.2 or later or in Valkey, so that a fleet
// shares them. It works with a single server, Sentinel and Cluster, and needs no modules.
//
// A decision is one atomic script call on the server's clock, and the decisions
// that are waiting share a call. On Cluster a decision whose keys have different
// hash tags is judged for each tag, and a refusal is then undone: for that moment
// others may be refused too early, but nobody is admitted past a limit.
//
// The server sees only keyed hashes of keys. A write whose outcome is unknown is
// never sent again. While the server is away, operations are Degraded and judged
// by their Posture, and the store reconnects by itself.
package redis

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/internal/guard"
)

const (
	// DefaultTimeout is the Timeout of the zero Options.
	DefaultTimeout = 50 * time.Millisecond
	// DefaultPrefix is the Prefix of the zero Options.
	DefaultPrefix = "weir:"
)

// Options configures a Store. The zero value is ready to use.
type Options struct {
	// Username and Password, where set, replace those in the URL.
	Username, Password string
	// SentinelUsername and SentinelPassword are for the sentinels themselves.
	SentinelUsername, SentinelPassword string
	// TLS turns TLS on, whatever the URL's scheme. Nil with rediss:// trusts the system's roots.
	TLS *tls.Config
	// Prefix begins every key. Stores with different prefixes share nothing. Empty means DefaultPrefix.
	Prefix string
	// Timeout is the longest that a decision waits for the server. Zero means DefaultTimeout.
	Timeout time.Duration
	// Logger is told of outages and of risky server settings. Nil means slog.Default.
	Logger *slog.Logger
	// Clock, for tests, replaces the server's clock. It must not be behind that
	// clock, by which keys still expire.
	Clock func() quota.Time
}

// Store is a store.Keeper in Redis or Valkey. It is safe for concurrent use.
type Store struct {
	guard   *guard.Store
	backend *backend
	closing sync.Once
}

var _ store.Keeper = (*Store)(nil)

// Open connects to the store at a URL such as these. A Cluster is recognised by itself.
//
//	redis://user:password@host:6379/0
//	rediss://node1,node2,node3
//	redis+sentinel://sentinel1,sentinel2/mymaster
//	unix:///run/redis.sock
//
// It fails on bad configuration, which includes a password or certificate that
// is turned down. If the server is away, the Store starts degraded and keeps trying.
func Open(url string, opts Options) (*Store, error) {
	b, down, err := openBackend(url, opts)
	if err != nil {
		return nil, err
	}
	return &Store{backend: b, guard: guard.New(b, guard.Options{Logger: b.log, Clock: b.clock, Timeout: b.timeout, Down: down})}, nil
}

// openBackend waits a short while for the first attempt to connect; down says why that has not succeeded.
func openBackend(url string, opts Options) (b *backend, down, err error) {
	t, err := parseTarget(url, opts)
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("the store's URL: %w", err)
	case opts.Timeout < 0:
		return nil, nil, errors.New("the store's timeout is negative; write one such as 50ms")
	case strings.ContainsAny(opts.Prefix, "{}"):
		return nil, nil, errors.New("the store's key prefix has a brace, which would put every key on one shard; remove it")
	}
	opts.Prefix, opts.Timeout = cmp.Or(opts.Prefix, DefaultPrefix), cmp.Or(opts.Timeout, DefaultTimeout)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())

	b, first := newBackend(t, opts), make(chan error, 1)
	b.upkeep.Go(func() { b.tend(first) })
	select {
	case down = <-first:
	case <-time.After(2 * b.patience):
		down = errNoAnswer
	}
	if misconfigured(down) {
		b.close()
		return nil, nil, fmt.Errorf("the store at %s: %w", t, down)
	}
	return b, down, nil
}

// Do implements store.Store.
func (s *Store) Do(ctx context.Context, ops []store.Op) { s.guard.Do(ctx, ops) }

// Secret returns 32 random bytes on which all nodes of the fleet agree. Derive a
// key from them for each purpose. They can change when the server is first
// reached or has lost its data, so ask each time.
func (s *Store) Secret() [32]byte { return *s.backend.secret.Load() }

// Now is the time on the server's clock, as its latest replies showed it.
func (s *Store) Now() quota.Time { return s.backend.expected(s.backend.elapsed()) }

// Close returns what it has leased, leaves the fleet and disconnects. Later operations are Degraded.
func (s *Store) Close() error {
	s.closing.Do(func() {
		s.guard.Close()
		s.backend.close()
	})
	return nil
}

// Health is the part of Stats that tells how failures and floods were met.
type Health = guard.Stats

// LeaseStats is the part of Health that tells of store.Leased operations.
type LeaseStats = guard.LeaseStats

// Stats describes a store's traffic and health.
type Stats struct {
	Health
	// Nodes is the number of live nodes last seen.
	Nodes int
	// Batches is how many script calls have been sent, and Operations how much they carried.
	Batches, Operations int64
}

// Stats reads the counters.
func (s *Store) Stats() Stats {
	b := s.backend
	return Stats{s.guard.Stats(), b.Nodes(), b.batches.Load(), b.operations.Load()}
}
