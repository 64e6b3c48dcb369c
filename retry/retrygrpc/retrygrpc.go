// Package retrygrpc makes a gRPC client keep to a server's rate limit, and retry
// what is safe to send again.
//
// It retries UNAVAILABLE and RESOURCE_EXHAUSTED, unless the server has sent its
// headers or a negative grpc-retry-pushback-ms. A call is safe to send again if
// its method is idempotent, if it never reached a connection, or if the server
// turned it away with RESOURCE_EXHAUSTED and a pushback.
//
// When it stops retrying, the caller gets the last status. A call that was never
// sent fails with RESOURCE_EXHAUSTED, and errors.Is finds retry.ErrHeld in it.
// Use it in place of a retry policy in the service config, or attempts multiply.
package retrygrpc

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/weir/weir/retry"
)

// Options configures an interceptor. The zero value is ready to use.
type Options struct {
	// Key tells apart a server's rate limits: calls with one key are paced
	// together. Nil keys by the method and the context's authorization metadata.
	Key func(ctx context.Context, method string) string
	// Idempotent says whether a method may take effect twice. Nil is the function Idempotent.
	Idempotent func(method string) bool
}

// Idempotent reports whether a method, such as "/shop.Orders/Get", has the option
// idempotency_level in its proto file.
func Idempotent(method string) bool {
	name := strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", ".")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	if found == nil {
		return false
	}
	options, _ := found.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}

func methodAndCredentials(ctx context.Context, method string) string {
	md, _ := metadata.FromOutgoingContext(ctx)
	return method + "\n" + strings.Join(md.Get("authorization"), "\n")
}

func (o Options) withDefaults() Options {
	if o.Key == nil {
		o.Key = methodAndCredentials
	}
	if o.Idempotent == nil {
		o.Idempotent = Idempotent
	}
	return o
}

// Unary sends each unary call when caller lets it.
func Unary(caller *retry.Caller, o Options) grpc.UnaryClientInterceptor {
	o = o.withDefaults()
	return func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		call, err := o.start(ctx, caller, cc, method)
		if err != nil {
			return err
		}
		for {
			var a attempt
			var p peer.Peer
			a.err = invoke(numbered(ctx, call), method, request, reply, cc,
				append([]grpc.CallOption{grpc.Header(&a.header), grpc.Trailer(&a.trailer), grpc.Peer(&p)}, options...)...)
			a.connected = p.Addr != nil
			if !call.Again(ctx, o.judge(method, a)) {
				return a.err
			}
		}
	}
}

// held is retry.ErrHeld with a status.
type held struct{ error }

func (h held) Unwrap() error              { return h.error }
func (h held) GRPCStatus() *status.Status { return status.New(codes.ResourceExhausted, h.Error()) }

func (o Options) start(ctx context.Context, caller *retry.Caller, cc *grpc.ClientConn, method string) (*retry.Call, error) {
	call, err := caller.Start(ctx, cc.Target(), o.Key(ctx, method))
	if errors.Is(err, retry.ErrHeld) {
		return nil, held{err}
	}
	return call, status.FromContextError(err).Err()
}

func numbered(ctx context.Context, call *retry.Call) context.Context {
	if call.Attempt() == 1 {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "grpc-previous-rpc-attempts", strconv.Itoa(call.Attempt()-1))
}

// An attempt is what came back from one try.
type attempt struct {
	err             error
	header, trailer metadata.MD
	connected       bool
}

func (o Options) judge(method string, a attempt) (outcome retry.Outcome) {
	outcome.ReadHeaders(func(name string) []string { return append(a.trailer.Get(name), a.header.Get(name)...) })
	if a.err == nil || errors.Is(a.err, io.EOF) {
		outcome.Result = retry.Succeeded
		return outcome
	}
	s := status.Convert(a.err)
	switch {
	case s.Code() == codes.Unavailable:
		outcome.Result = retry.Failed
	// grpc-go gives the same code to an oversized message, which is no sign of load.
	case s.Code() == codes.ResourceExhausted && !strings.Contains(s.Message(), "larger than max"):
		outcome.Result = retry.Refused
	}
	// A handler may pass on RetryInfo from a call of its own, so it proves nothing about safety.
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok && info.GetRetryDelay() != nil {
			outcome.Wait, outcome.HasWait = max(info.GetRetryDelay().AsDuration(), 0), true
		}
	}
	invited := false
	if pushback := a.trailer.Get("grpc-retry-pushback-ms"); len(pushback) > 0 {
		ms, err := strconv.ParseInt(pushback[0], 10, 32)
		outcome.Stop = err != nil || ms < 0 || len(pushback) > 1
		outcome.Wait, outcome.HasWait = time.Duration(ms)*time.Millisecond, !outcome.Stop
		invited = outcome.Result == retry.Refused
	}
	outcome.Safe = len(a.header) == 0 && (invited || !a.connected || o.Idempotent(method))
	return outcome
}
