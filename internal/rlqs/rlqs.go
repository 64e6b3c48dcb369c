// Package rlqs is Envoy's rate limit quota service. Each Envoy decides locally
// and reports its traffic by bucket; the service finds the rules that a bucket's
// requests meet, and sends the Envoy its share of their limits as a token bucket.
// What an Envoy admits is charged to the rules' tallies, so other doors get the rest.
package rlqs

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync/atomic"
	"time"

	rlqsv3 "github.com/envoyproxy/go-control-plane/envoy/service/rate_limit_quota/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/allocate"
	"github.com/weir/weir/store/memory"
)

const (
	// lease is an assignment's life. It outlasts Envoy's tries to reconnect, which come every usualInterval.
	lease         = 15 * time.Second
	usualInterval = 5 * time.Second
	// refresh is how often a bucket's share is worked out, and tick how often while some of it is still with others.
	refresh, tick = 2 * time.Second, 500 * time.Millisecond
	// chargeStep is the least time between two charges of one bucket's requests.
	chargeStep = 100 * time.Millisecond
	// minIdle is the least time without a request after which a bucket is abandoned.
	minIdle = time.Minute

	maxStreamBuckets, maxBuckets = 10_000, 100_000
	// maxIDBytes bounds a bucket id, which is kept for as long as the bucket is.
	maxIDBytes = 4 << 10
	// localBytes has room for a lease to each bucket.
	localBytes = 256 << 20
)

// Service implements RateLimitQuotaService.
type Service struct {
	engine *weir.Engine
	fleet  Fleet
	// local shares out what is this node's alone: per-node limits, and its part of the others while the store is away.
	local  *allocate.Allocator
	closed context.Context
	close  context.CancelFunc

	streams, buckets                    atomic.Int64
	allowed, denied, abandoned, refused atomic.Uint64
}

// Fleet is what a node has in common with the others.
type Fleet struct {
	Allocator *allocate.Allocator
	// Secret is the store's, and keeps keys out of it.
	Secret func() [32]byte
	// Nodes is the number of live nodes last seen.
	Nodes func() int
}

// New returns the service.
func New(engine *weir.Engine, fleet Fleet) *Service {
	local := memory.New(memory.Options{MaxBytes: localBytes})
	s := &Service{engine: engine, fleet: fleet, local: allocate.New(local, engine.Policy)}
	s.closed, s.close = context.WithCancel(context.Background())
	return s
}

// Close ends every stream, now and from now on, so that its Envoy goes to another node.
func (s *Service) Close() { s.close() }

// Stats are this node's.
type Stats struct {
	Streams, Buckets int64
	// Allowed and Denied are the requests that Envoys have reported.
	Allowed, Denied uint64
	// Abandoned counts idle buckets, and Refused the reports of buckets that are malformed or too many.
	Abandoned, Refused uint64
}

// Stats returns the counters.
func (s *Service) Stats() Stats {
	return Stats{s.streams.Load(), s.buckets.Load(), s.allowed.Load(), s.denied.Load(), s.abandoned.Load(), s.refused.Load()}
}

type (
	usage  = rlqsv3.RateLimitQuotaUsageReports_BucketQuotaUsage
	action = rlqsv3.RateLimitQuotaResponse_BucketAction
	stream = rlqsv3.RateLimitQuotaService_StreamRateLimitQuotasServer
)

// report is a message from an Envoy, and when it came.
type report struct {
	rlqsv3.RateLimitQuotaUsageReports
	at time.Time
}

// StreamRateLimitQuotas serves one Envoy.
func (s *Service) StreamRateLimitQuotas(conn stream) error {
	s.streams.Add(1)
	defer s.streams.Add(-1)
	// A stream that breaks must not cut short a call to the store.
	ctx, reports := context.WithoutCancel(conn.Context()), make(chan *report, 8)
	var ended error
	go func() {
		defer close(reports)
		ended = s.receive(conn.Context(), conn, reports)
	}()

	p := &proxy{Service: s, name: rand.Text()[:16], held: map[string]*bucket{}, reported: time.Now(), interval: usualInterval}
	defer p.leave(ctx)
	ticker, charges := time.NewTicker(tick), time.NewTicker(chargeStep)
	defer ticker.Stop()
	defer charges.Stop()
	for {
		var actions []*action
		select {
		case <-s.closed.Done():
			return status.Error(codes.Unavailable, "this node is shutting down")
		case r, open := <-reports:
			if !open {
				return ended
			}
			actions = p.read(ctx, r)
		case <-ticker.C:
			actions = p.assign(ctx, p.due())
		case <-charges.C:
			p.chargeDue(ctx)
		}
		if err := send(conn, actions); err != nil {
			return err
		}
	}
}

// send keeps each message within gRPC's default limit of 4 MiB.
func send(conn stream, actions []*action) error {
	for len(actions) > 0 {
		n := 1
		for size := proto.Size(actions[0]); n < len(actions); n++ {
			if size += proto.Size(actions[n]); size > 3<<20 {
				break
			}
		}
		if err := conn.Send(&rlqsv3.RateLimitQuotaResponse{BucketAction: actions[:n]}); err != nil {
			return err
		}
		actions = actions[n:]
	}
	return nil
}

func (s *Service) receive(ctx context.Context, conn stream, reports chan<- *report) error {
	for {
		var raw emptypb.Empty
		if err := conn.RecvMsg(&raw); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		select {
		case reports <- s.decode(raw.ProtoReflect().GetUnknown()):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// decode reads a message field by field. Envoy copies headers into bucket ids as
// they are, and one that is not UTF-8 must not take the other buckets' limits with it.
func (s *Service) decode(wire []byte) *report {
	r := &report{at: time.Now()}
	for len(wire) > 0 {
		_, _, n := protowire.ConsumeField(wire) // cannot fail: the fields have been skipped once
		var field rlqsv3.RateLimitQuotaUsageReports
		if proto.Unmarshal(wire[:n], &field) == nil {
			proto.Merge(&r.RateLimitQuotaUsageReports, &field)
		} else {
			s.refused.Add(1)
		}
		wire = wire[n:]
	}
	return r
}
