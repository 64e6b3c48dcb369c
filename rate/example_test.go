package rate_test

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/rate"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

func Example() {
	limiter := rate.MustNew("2/hour")
	for _, user := range []string{"ann", "ann", "ann", "bob"} {
		fmt.Println(user, limiter.Allow(user))
	}
	// Output:
	// ann true
	// ann true
	// ann false
	// bob true
}

func ExampleLimiter_Take() {
	tokens := rate.MustNew("1k/day")
	for _, cost := range []int64{900, 200, 5000} {
		switch r := tokens.Take(context.Background(), "ann", cost); {
		case r.Allowed:
			fmt.Println(r.Remaining, "left")
		case r.Never:
			fmt.Println("too large")
		default:
			fmt.Println("retry in", r.RetryAfter.Round(time.Hour))
		}
	}
	// Output:
	// 100 left
	// retry in 24h0m0s
	// too large
}

func ExampleLimiter_Reserve() {
	limiter, err := rate.New(quota.MustParse("24/day").WithBurst(1))
	if err != nil {
		panic(err)
	}
	for range 2 {
		res, err := limiter.Reserve(context.Background(), "ann", 1)
		if err != nil {
			panic(err)
		}
		fmt.Println(res.Delay().Round(time.Hour))
		if res.Delay() > time.Minute {
			res.Cancel()
		}
	}
	// Output:
	// 0s
	// 1h0m0s
}

func ExampleLimiter_Wait() {
	limiter := rate.MustNew("1/hour")
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	fmt.Println(limiter.Wait(ctx, "example.com", 1))
	fmt.Println(limiter.Wait(ctx, "example.com", 1))
	// Output:
	// <nil>
	// rate: the cost would not fit before the deadline
}

func ExampleWithStore() {
	shared := memory.New(memory.Options{MaxBytes: 64 << 20})
	logins := rate.MustNew("1/hour", rate.WithStore(shared, "logins"), rate.WithPosture(store.Deny))
	exports := rate.MustNew("1/hour", rate.WithStore(shared, "exports"))
	fmt.Println(logins.Allow("ann"), exports.Allow("ann"), logins.Allow("ann"))
	// Output: true true false
}
