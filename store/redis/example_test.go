package redis_test

import (
	"fmt"

	"github.com/weir/weir/store/redis"
)

// A mistake in the URL is named before anything is dialled. A server that is
// merely away is no error: the store starts degraded and connects later.
func ExampleOpen() {
	tallies, err := redis.Open("redis+sentinel://sentinel1,sentinel2", redis.Options{Prefix: "checkout:"})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer tallies.Close()
	// Output: the store's URL: it must name the primary, as in redis+sentinel://host1,host2/mymaster
}
