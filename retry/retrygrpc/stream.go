package retrygrpc

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir/retry"
)

// Stream opens each stream when caller lets it. A stream that fails to open is
// retried. Once open, it is retried only if the client sends a single protobuf
// message, and only until the server's headers or first message arrive.
func Stream(caller *retry.Caller, o Options) grpc.StreamClientInterceptor {
	o = o.withDefaults()
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		call, err := o.start(ctx, caller, cc, method)
		if err != nil {
			return nil, err
		}
		s := &stream{single: !desc.ClientStreams}
		s.again = func(a attempt, repeatable bool) bool {
			outcome := o.judge(method, a)
			outcome.Safe = outcome.Safe && repeatable
			return call.Again(ctx, outcome)
		}
		s.open = func() (grpc.ClientStream, error) {
			for {
				opened, err := open(numbered(ctx, call), desc, cc, method, options...)
				if err == nil || !s.again(attempt{err: err}, true) {
					return opened, err
				}
			}
		}
		if s.current, err = s.open(); err != nil {
			return nil, err
		}
		return s, nil
	}
}

type stream struct {
	single bool // the client sends one message
	open   func() (grpc.ClientStream, error)
	again  func(a attempt, repeatable bool) bool

	settled sync.Once
	ended   error // if the last attempt ended with no headers

	mu      sync.Mutex
	current grpc.ClientStream
	request proto.Message
}

func (s *stream) latest() grpc.ClientStream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *stream) Context() context.Context { return s.latest().Context() }
func (s *stream) Trailer() metadata.MD     { return s.latest().Trailer() }
func (s *stream) CloseSend() error         { return s.latest().CloseSend() }

func (s *stream) SendMsg(m any) error {
	s.mu.Lock()
	current := s.current
	if message, ok := m.(proto.Message); ok && s.single && s.request == nil {
		s.request = proto.Clone(message) // The caller may reuse it.
	}
	s.mu.Unlock()
	return current.SendMsg(m)
}

func (s *stream) Header() (metadata.MD, error) {
	s.settled.Do(s.settle)
	return s.latest().Header()
}

func (s *stream) RecvMsg(m any) error {
	if s.settled.Do(s.settle); s.ended != nil {
		return s.ended
	}
	return s.latest().RecvMsg(m)
}

// settle retries until an attempt gets headers, or is the last.
func (s *stream) settle() {
	for current := s.latest(); ; {
		a := attempt{connected: true}
		if a.header, a.err = current.Header(); a.header == nil && a.err == nil {
			// Without headers there is no message, so this reads only the status.
			a.err, a.trailer = current.RecvMsg(&emptypb.Empty{}), current.Trailer()
		}
		s.mu.Lock()
		request := s.request
		s.mu.Unlock()
		if s.ended = a.err; !s.again(a, request != nil) {
			return
		}
		if current, s.ended = s.open(); s.ended != nil {
			return
		}
		// EOF means that the server has answered already, and the next round reads how.
		if err := current.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
			s.ended = err
			return
		}
		_ = current.CloseSend() // It always returns nil.
		s.mu.Lock()
		s.current = current
		s.mu.Unlock()
	}
}
