// Package weirgrpc puts a Weir policy in front of a gRPC server's methods.
//
// The policy sees a call as the HTTP/2 request that it is: the method is POST,
// the path is the full method, the host is the authority, and metadata are
// headers. A stream is judged once, when it opens.
//
// A refusal is trailers-only, which is what lets a client retry it. It has the
// code RESOURCE_EXHAUSTED (PERMISSION_DENIED for a block or a ban, ALREADY_EXISTS
// for a duplicate, UNAVAILABLE for want of a seat), and gives the wait in RetryInfo
// and in grpc-retry-pushback-ms, which is -1 if waiting will not help.
//
// A call keeps its slots until its handler returns, and is then settled with the
// HTTP status of its code (or SetStatus) and its real costs (SetCost). If a slot is
// lost, its context ends with the cause weir.ErrLeaseLost.
//
// A call that has already passed an interceptor over the same decider is not judged again.
package weirgrpc

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/ending"
	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/internal/problem"
)

const pushback = "grpc-retry-pushback-ms"

// Options configures an interceptor. With the zero value, the policy alone identifies the caller.
type Options struct {
	// Authenticate says who is calling, as in weir.Attrs("user", name). Its
	// attributes win over those that the policy reads from metadata. It names an
	// anonymous caller by an empty value.
	Authenticate func(ctx context.Context) []weir.Attribute
}

// Unary judges each unary call.
func Unary(decider weir.Decider, o Options) grpc.UnaryServerInterceptor {
	i := newInterceptor(decider, o)
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (reply any, err error) {
		err = i.guard(ctx, info.FullMethod, func(ctx context.Context) (err error) {
			reply, err = next(ctx, request)
			return err
		})
		return reply, err
	}
}

// Stream judges each stream as it opens.
func Stream(decider weir.Decider, o Options) grpc.StreamServerInterceptor {
	i := newInterceptor(decider, o)
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		return i.guard(stream.Context(), info.FullMethod, func(ctx context.Context) error {
			ending.Stream(ctx)
			return next(server, admitted{stream, ctx})
		})
	}
}

type interceptor struct {
	Options
	decider weir.Decider
	// key marks the context of a call that decider has judged.
	key any
}

func newInterceptor(decider weir.Decider, o Options) *interceptor {
	return &interceptor{Options: o, decider: decider, key: ending.JudgedBy(decider)}
}

type admitted struct {
	grpc.ServerStream
	ctx context.Context
}

func (a admitted) Context() context.Context { return a.ctx }

// call is the memory of one decision, reused by the next.
type call struct {
	request  weir.Request
	raw      weir.HTTPRequest
	decision weir.Decision
}

var calls = sync.Pool{New: func() any { return &call{raw: weir.HTTPRequest{Header: http.Header{}}} }}

// guard runs handle if the call is admitted.
func (i *interceptor) guard(ctx context.Context, method string, handle func(context.Context) error) error {
	if ctx.Value(i.key) != nil {
		return handle(ctx)
	}
	c := calls.Get().(*call)
	defer calls.Put(c)
	incoming, _ := metadata.FromIncomingContext(ctx)
	c.read(ctx, method, incoming)
	if i.Authenticate != nil {
		c.request.Authenticated = i.Authenticate(ctx)
	}
	// A short deadline must not be a way to go uncounted.
	d := &c.decision
	if err := i.decider.Decide(context.WithoutCancel(ctx), &c.request, d); errors.Is(err, weir.ErrInvalid) {
		return status.Error(codes.InvalidArgument, "the rate limiter cannot judge this call")
	} else if err != nil {
		return status.Error(codes.Internal, "the rate limiter failed")
	}

	if !d.Allowed {
		return tell(ctx, d)
	}
	if names := d.Strip(); slices.ContainsFunc(names, func(name string) bool { return incoming.Get(name) != nil }) {
		for _, name := range names {
			incoming.Delete(name)
		}
		ctx = metadata.NewIncomingContext(ctx, incoming)
	}
	return run(context.WithValue(ctx, i.key, true), d, handle)
}

// run carries out an admitted call, and settles it however it ends.
func run(ctx context.Context, d *weir.Decision, handle func(context.Context) error) error {
	var e *ending.Ending
	if d.Holds() || d.NeedsSeat() {
		e = ending.Begin(ctx)
		defer e.End()
		e.Hold(d)
		ctx = e
	}
	err := d.Pause(ctx)
	if err == nil {
		err = e.Sit(d)
	}
	switch refused := tell(ctx, d); {
	case refused != nil:
		err = refused
	case err == nil:
		err = handle(ctx)
	case errors.Is(err, weir.ErrLeaseLost):
		err = status.Error(codes.Unavailable, problem.Interrupted().Detail)
	default:
		err = status.FromContextError(ctx.Err()).Err()
	}
	if e != nil {
		e.Saw(httpStatus(err))
	}
	return err
}

func (c *call) read(ctx context.Context, method string, incoming metadata.MD) {
	clear(c.raw.Header)
	c.raw = weir.HTTPRequest{Method: http.MethodPost, URI: method, Header: c.raw.Header}
	for name, values := range incoming {
		if name != ":authority" {
			c.raw.Header[http.CanonicalHeaderKey(name)] = values
		} else if len(values) > 0 {
			c.raw.Host = values[0]
		}
	}
	if p, ok := peer.FromContext(ctx); ok && p.Addr != nil {
		c.raw.Peer = p.Addr.String()
	}
	c.raw.Peer = normal.Peer(c.raw.Peer)
	c.request = weir.Request{HTTP: &c.raw}
}

// refusal returns the status of d, and adds its pushback to trailer.
func refusal(d *weir.Decision, trailer metadata.MD) error {
	code, message := codes.ResourceExhausted, problem.Detail(d)
	switch d.Status() {
	case http.StatusForbidden:
		code = codes.PermissionDenied
	case http.StatusConflict:
		code = codes.AlreadyExists
	case http.StatusServiceUnavailable:
		code = codes.Unavailable
	}
	if d.Rule != "" {
		message = "Refused by " + d.Rule + ". " + message
	}
	s := status.New(code, message)
	if d.RetryAfter == 0 {
		trailer.Set(pushback, "-1")
		return s.Err()
	}
	wait := (d.RetryAfter + time.Millisecond - 1).Truncate(time.Millisecond)
	// The header is a 32-bit integer, and some clients take a larger one for "never".
	trailer.Set(pushback, strconv.FormatInt(min(wait.Milliseconds(), 1<<31-1), 10))
	if detailed, err := s.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)}); err == nil {
		s = detailed
	}
	return s.Err()
}
