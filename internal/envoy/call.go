package envoy

import (
	"bytes"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
)

// call is the reusable memory of one ShouldRateLimit.
type call struct {
	request rls.Request
	// malformed is kept from grpc-go, which would report it as INTERNAL.
	malformed error
	response  rls.Response
	wire      []byte

	watchdog watchdog
}

func (s *Server) handle(_ any, stream grpc.ServerStream) error {
	c := s.calls.Get().(*call)
	defer s.calls.Put(c)
	if err := c.watchdog.receive(stream, c); err != nil {
		return err
	}
	if c.malformed != nil {
		return status.Error(codes.InvalidArgument, c.malformed.Error())
	}
	switch err := s.ShouldRateLimit(stream.Context(), &c.request, &c.response); {
	case err == nil:
		return stream.SendMsg(c)
	case errors.Is(err, weir.ErrInvalid):
		return status.Error(codes.InvalidArgument, err.Error())
	default:
		return status.FromContextError(err).Err()
	}
}

// codec reads and writes calls, and leaves other messages to the stock codec.
type codec struct{ encoding.CodecV2 }

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	into, ok := v.(*call)
	if !ok {
		return c.CodecV2.Unmarshal(data, v)
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	into.malformed = into.request.Unmarshal(buffer.ReadOnlyData())
	buffer.Free()
	return nil
}

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	switch v := v.(type) {
	case *call:
		v.wire = v.response.Append(v.wire[:0])
		// The transport writes the bytes after the call has been reused.
		return mem.BufferSlice{mem.SliceBuffer(bytes.Clone(v.wire))}, nil
	case error:
		return nil, v
	}
	return c.CodecV2.Marshal(v)
}
