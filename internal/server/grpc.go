package server

import (
	"context"
	"net"
	"time"

	rlqsv3 "github.com/envoyproxy/go-control-plane/envoy/service/rate_limit_quota/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/weir/weir/internal/envoy"
	"github.com/weir/weir/internal/rlqs"
)

// grpcService bounds the shutdown of a gRPC server, which by itself waits out
// every handshake under way even when told to stop.
type grpcService struct {
	*envoy.Server
	quota *rlqs.Service
	// handshake is the longest that one can take.
	handshake time.Duration
	// overdue ends when the shutdown has run out of time.
	overdue context.Context
	expire  context.CancelFunc
}

func (s *Server) grpcService() service {
	g := &grpcService{quota: s.quota, handshake: s.config.ClientTimeout}
	options := []grpc.ServerOption{grpc.ConnectionTimeout(g.handshake)}
	if config := s.tlsFor("grpc", "h2"); config != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	if s.config.Token != "" {
		options = append(options, grpc.ChainStreamInterceptor(newToken(s.config.Token).guardGRPC))
	}
	g.Server = envoy.NewServer(s.judges, options...)
	rlqsv3.RegisterRateLimitQuotaServiceServer(g.Server, g.quota)
	g.overdue, g.expire = context.WithCancel(context.Background())
	return g
}

func (g *grpcService) Serve(l net.Listener) error { return g.Server.Serve(grpcListener{l, g}) }

func (g *grpcService) Shutdown(ctx context.Context) error {
	context.AfterFunc(ctx, g.expire)
	g.quota.Close()
	return g.Server.Shutdown(ctx)
}

type grpcListener struct {
	net.Listener
	service *grpcService
}

func (l grpcListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		forget := context.AfterFunc(l.service.overdue, func() { _ = conn.Close() })
		time.AfterFunc(l.service.handshake, func() { forget() })
	}
	return conn, err
}
