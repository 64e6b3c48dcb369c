package seats_test

import (
	"context"
	"fmt"
	"log"

	"github.com/weir/weir/seats"
)

// With no settings, the limiter finds the total by itself.
func Example() {
	limiter, err := seats.New(seats.Config{})
	if err != nil {
		log.Fatal(err)
	}
	seat, err := limiter.Acquire(context.Background(), seats.Request{Flow: "ann"})
	if err != nil {
		log.Fatal(err) // A server would answer 503.
	}
	defer seat.Release(seats.Ignored) // In case the work panics.
	fmt.Println("in flight:", limiter.Stats().InFlight)
	seat.Release(seats.Success)
	// Output: in flight: 1
}

// Batch work borrows the seats that live traffic lends, and no more.
func ExampleLevel() {
	limiter, err := seats.New(seats.Config{Total: 10, Levels: []seats.Level{
		{Name: "live", Shares: 8, Lendable: 50},
		{Name: "batch", Shares: 2, Queue: seats.None},
	}})
	if err != nil {
		log.Fatal(err)
	}
	for err == nil {
		_, err = limiter.Acquire(context.Background(), seats.Request{Level: "batch"})
	}
	fmt.Println(limiter.Stats().InFlight, "running, then:", err)
	// Output: 6 running, then: no seat in level "batch": queue_full
}
