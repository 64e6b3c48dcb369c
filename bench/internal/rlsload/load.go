// Package rlsload measures servers of Envoy's rate limit service side by side.
//
// Its client writes HTTP/2 frames from prebuilt bytes, so that it leaves most of
// a small machine to the server.
package rlsload

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/proto"
)

// Domain is that of every request.
const Domain = "bench"

// DescriptorKeys has the key of each descriptor's one entry.
var DescriptorKeys = []string{"user", "tenant", "project"}

// Load is a stream of calls. It is the same for every server.
type Load struct {
	Descriptors int
	// Keys is the number of values that each descriptor takes, evenly or by Zipf's law.
	Keys int
	Zipf bool

	Connections int
	// InFlight is the number of calls that each connection keeps open.
	InFlight int
	// Rate, if set, is the calls offered each second, whether or not replies keep up.
	Rate int
	// Timeout, if set, is sent as each call's deadline, as Envoy does.
	Timeout time.Duration
	// Refused is the least share of calls that a server must refuse. With 0 it may refuse none.
	Refused float64
}

// script is a load's requests, framed as gRPC messages, and their order.
type script struct {
	requests [][]byte
	order    []int32
}

func (l Load) script(tb testing.TB) *script {
	s := &script{requests: make([][]byte, l.Keys), order: make([]int32, 1<<20)}
	for key := range s.requests {
		request := &rlsv3.RateLimitRequest{Domain: Domain}
		for _, name := range DescriptorKeys[:l.Descriptors] {
			request.Descriptors = append(request.Descriptors, &commonv3.RateLimitDescriptor{
				Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: name, Value: fmt.Sprintf("%s-%d", name, key)}},
			})
		}
		message, err := proto.Marshal(request)
		if err != nil {
			tb.Fatal(err)
		}
		s.requests[key] = append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	}
	random := rand.New(rand.NewPCG(1, 2))
	zipf := rand.NewZipf(random, 1.1, 1, uint64(l.Keys-1))
	for i := range s.order {
		if l.Zipf {
			s.order[i] = int32(zipf.Uint64())
		} else {
			s.order[i] = int32(random.IntN(l.Keys))
		}
	}
	return s
}

// client is a load's connections to one server.
type client struct {
	load  Load
	conns []*conn
}

func (l Load) dial(tb testing.TB, addr string, s *script) *client {
	c := &client{load: l}
	for i := range l.Connections {
		conn, err := dial(addr, l.Timeout, s, i*len(s.order)/l.Connections)
		if err != nil {
			tb.Fatal(err)
		}
		tb.Cleanup(func() { _ = conn.socket.Close() })
		c.conns = append(c.conns, conn)
	}
	return c
}

// run offers the load for a time. It returns the latency of every call, sorted,
// and how many were over a limit. A call without a verdict is an error.
func (c *client) run(d time.Duration) (latencies []time.Duration, refused int, err error) {
	errs := make([]error, len(c.conns))
	var wg sync.WaitGroup
	for i, conn := range c.conns {
		wg.Go(func() { errs[i] = conn.run(c.load, d) })
	}
	wg.Wait()
	for _, conn := range c.conns {
		latencies, refused = append(latencies, conn.latencies...), refused+conn.refused
	}
	slices.Sort(latencies)
	return latencies, refused, errors.Join(errs...)
}
