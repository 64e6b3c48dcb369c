// Command emptyrls is the floor for any rate limit service on grpc-go: Weir's
// tuning, the generated messages, and a handler that does nothing.
package main

import (
	"context"
	"flag"
	"log"
	"net"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"

	"github.com/weir/weir/internal/envoy"
	"github.com/weir/weir/internal/gctune"
)

type service struct{}

func (service) ShouldRateLimit(context.Context, *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	return &rlsv3.RateLimitResponse{OverallCode: rlsv3.RateLimitResponse_OK}, nil
}

func main() {
	addr := flag.String("grpc", "127.0.0.1:8081", "address to listen on")
	flag.Parse()
	l, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	gctune.Start()
	server := grpc.NewServer(envoy.Tuning()...)
	rlsv3.RegisterRateLimitServiceServer(server, service{})
	log.Fatal(server.Serve(l))
}
