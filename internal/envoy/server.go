// Package envoy is the gRPC door: Envoy's rate limit service, with health
// checks and reflection.
package envoy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
)

// slowClient is how long a client may take over a handshake, a request or a ping.
const slowClient = 10 * time.Second

// Judge answers the requests of some domains.
type Judge interface {
	// Judge fills in response, which arrives with an OK for every descriptor. If
	// the domain is not its own, it leaves response alone and returns false. Both
	// messages are reused afterwards. An error that wraps weir.ErrInvalid is the
	// caller's fault.
	Judge(ctx context.Context, request *rls.Request, response *rls.Response) (bool, error)
}

// Judges are asked in order, until one takes the request's domain.
type Judges []Judge

// NewJudges returns first and then the engine, which takes any domain.
func NewJudges(engine *weir.Engine, first ...Judge) Judges {
	return append(slices.Clip(first), &policyJudge{engine: engine})
}

// Server serves judges over gRPC.
type Server struct {
	Judges
	grpc   *grpc.Server
	health *health.Server
	calls  sync.Pool
}

// NewServer returns a server with Tuning and then opts applied. ShouldRateLimit
// passes through stream interceptors, not unary ones.
func NewServer(judges Judges, opts ...grpc.ServerOption) *Server {
	own := append(Tuning(), grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(proto.Name)}))
	s := &Server{
		grpc:   grpc.NewServer(append(own, opts...)...),
		health: health.NewServer(),
		Judges: judges,
		calls:  sync.Pool{New: func() any { return new(call) }},
	}
	// On the wire a unary call is a stream of one message each way. Handling it
	// as a stream lets the handler time the request out, and reuse the response.
	service := rlsv3.RateLimitService_ServiceDesc
	service.Streams = []grpc.StreamDesc{{StreamName: service.Methods[0].MethodName, Handler: s.handle, ServerStreams: true}}
	service.Methods = nil
	s.grpc.RegisterService(&service, nil)
	for _, name := range []string{"", "ratelimit", service.ServiceName} {
		s.health.SetServingStatus(name, healthpb.HealthCheckResponse_SERVING)
	}
	healthpb.RegisterHealthServer(s.grpc, s.health)
	reflection.Register(s.grpc)
	return s
}

// Tuning is how the transport is set up, for speed and against slow clients.
func Tuning() []grpc.ServerOption {
	return []grpc.ServerOption{
		// A call that finds every worker waiting on the store has to grow a new stack.
		grpc.NumStreamWorkers(256),
		// Fixed windows turn off the pings that estimate bandwidth.
		grpc.StaticStreamWindowSize(1 << 20),
		grpc.StaticConnWindowSize(8 << 20),
		// Each connection keeps one, and this holds dozens of calls.
		grpc.ReadBufferSize(8 << 10),

		grpc.MaxRecvMsgSize(rls.MaxBytes),
		grpc.MaxHeaderListSize(256 << 10),
		grpc.MaxConcurrentStreams(1024),
		grpc.ConnectionTimeout(slowClient),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: slowClient, MaxConnectionIdle: time.Hour}),
		// Envoy may ping an idle connection as often as every millisecond.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Nanosecond, PermitWithoutStream: true}),
	}
}

// ShouldRateLimit has the domain's judge overwrite response. An error that wraps weir.ErrInvalid is the caller's fault.
func (js Judges) ShouldRateLimit(ctx context.Context, request *rls.Request, response *rls.Response) error {
	if err := request.Validate(); err != nil {
		return fmt.Errorf("%w: %w", weir.ErrInvalid, err)
	}
	response.Reset(len(request.Descriptors))
	for _, j := range js {
		if judged, err := j.Judge(ctx, request, response); judged || err != nil {
			return err
		}
	}
	return nil
}

// RegisterService adds a service, before Serve.
func (s *Server) RegisterService(desc *grpc.ServiceDesc, impl any) {
	s.grpc.RegisterService(desc, impl)
}

// Serve answers calls on l. It returns nil once Shutdown has been called.
func (s *Server) Serve(l net.Listener) error {
	if err := s.grpc.Serve(l); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Drain makes health checks answer NOT_SERVING. Calls are still judged.
func (s *Server) Drain() { s.health.Shutdown() }

// Shutdown drains, takes no more calls, and waits for those under way. When ctx
// ends first, it closes their connections and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.Drain()
	spare := context.AfterFunc(ctx, s.grpc.Stop)
	s.grpc.GracefulStop()
	if !spare() {
		return ctx.Err()
	}
	return nil
}
