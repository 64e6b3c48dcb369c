package capacity_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"

	"github.com/weir/weir/capacity"
)

func ExampleClient_Limiter() {
	weir := httptest.NewServer(newServer("[{name: orders-db, capacity: 120}]"))
	defer weir.Close()

	client, err := capacity.NewClient(weir.URL, capacity.ClientOptions{})
	if err != nil {
		log.Fatal(err)
	}
	queries, err := client.Limiter(context.Background(), "orders-db", capacity.Options{Wants: 500})
	if err != nil {
		log.Fatal(err)
	}
	defer queries.Close()

	if queries.Wait(context.Background(), 1) == nil {
		fmt.Println("one of", queries.Status().Allowed, "queries a second")
	}
	// Output: one of 120 queries a second
}

func ExampleClient_Semaphore() {
	weir := httptest.NewServer(newServer("[{name: replica-*, capacity: 20}]"))
	defer weir.Close()

	client, err := capacity.NewClient(weir.URL, capacity.ClientOptions{})
	if err != nil {
		log.Fatal(err)
	}
	connections, err := client.Semaphore(context.Background(), "replica-1", capacity.Options{Posture: capacity.Pessimistic})
	if err != nil {
		log.Fatal(err)
	}
	defer connections.Close()

	if release, err := connections.Acquire(context.Background()); err == nil {
		defer release()
		fmt.Println("connected")
	}
	// Output: connected
}
