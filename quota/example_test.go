package quota_test

import (
	"fmt"
	"time"

	"github.com/weir/weir/quota"
)

func Example() {
	q := quota.MustParse("5/s").WithBurst(2)
	now := time.Now().UnixMicro()
	var s quota.State
	for range 3 {
		if s = q.Advance(s, now); q.Fits(s, now, 1) {
			s = s.Spend(1)
			fmt.Println("admitted,", q.Remaining(s, now), "left")
		} else {
			fmt.Println("retry in", q.Wait(s, now, 1))
		}
	}
	// Output:
	// admitted, 1 left
	// admitted, 0 left
	// retry in 200ms
}

func ExampleParse() {
	q, _ := quota.Parse("1.5k per minute")
	fmt.Println(q)
	_, err := quota.Parse("100/1M")
	fmt.Println(err)
	// Output:
	// 1500/1m
	// "1M" is ambiguous: minute or month? Write 1min or 1mo
}

func ExampleQuota_WorstCase() {
	q := quota.MustParse("100/1m")
	fmt.Println(q.Algorithm, q.WorstCase())
	q.Algorithm = quota.SlidingLog
	fmt.Println(q.Algorithm, q.WorstCase())
	// Output:
	// fixed_window 199
	// sliding_log 100
}
