package retrygrpc_test

import (
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/weir/weir/retry"
	"github.com/weir/weir/retry/retrygrpc"
)

func Example() {
	caller := retry.MustNew(retry.Options{})
	conn, err := grpc.NewClient("127.0.0.1:50051",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithChainUnaryInterceptor(retrygrpc.Unary(caller, retrygrpc.Options{})),
		grpc.WithChainStreamInterceptor(retrygrpc.Stream(caller, retrygrpc.Options{})))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	fmt.Println(conn.GetState())
	// Output: IDLE
}
