package retry_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/retry"
)

// Any protocol can use a Caller, by saying how each attempt ended.
func ExampleCaller_Start() {
	caller := retry.MustNew(retry.Options{Backoff: time.Millisecond})
	ctx := context.Background()

	call, err := caller.Start(ctx, "orders-db", "")
	if err != nil {
		log.Fatal(err)
	}
	for again := true; again; {
		fmt.Println("attempt", call.Attempt())
		again = call.Again(ctx, retry.Outcome{Result: retry.Failed, Safe: true})
	}
	// Output:
	// attempt 1
	// attempt 2
	// attempt 3
}
