package weirgrpc_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirgrpc"
)

func Example() {
	p, err := policy.Parse("weir.yaml", []byte("rules: [{name: everyone, by: [ip], limit: 1/1m}]"))
	if err != nil {
		log.Fatal(err)
	}
	engine := weir.New(p, weir.Options{})
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(weirgrpc.Unary(engine, weirgrpc.Options{})),
		grpc.ChainStreamInterceptor(weirgrpc.Stream(engine, weirgrpc.Options{})),
	)
	healthpb.RegisterHealthServer(server, health.NewServer())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	for range 2 {
		_, err := healthpb.NewHealthClient(conn).Check(context.Background(), &healthpb.HealthCheckRequest{})
		fmt.Println(status.Code(err))
	}
	// Output:
	// OK
	// ResourceExhausted
}
