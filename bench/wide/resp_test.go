package wide_test

import (
	"context"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/testbed"
)

func dialRESP(t *testing.T, s *stage) *goredis.Client {
	client := goredis.NewClient(&goredis.Options{Addr: s.server.resp, Protocol: 2, PoolSize: 1, MaxRetries: -1, ReadTimeout: testbed.Patience})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func respCaller(t *testing.T, s *stage) caller {
	client, ctx := dialRESP(t, s), context.Background()
	return func(c *call) (bool, error) {
		command := []any{"WEIR.CHECK"}
		if s.row.finishes {
			command = append(command, "WITHTICKET")
		}
		for _, word := range s.traffic.pairs(c) {
			command = append(command, word)
		}
		reply, err := client.Do(ctx, command...).Slice()
		admitted := err == nil && reply[0] == int64(0)
		if admitted && s.row.finishes {
			err = client.Do(ctx, "WEIR.FINISH", reply[6], "STATUS", 200, "SPEND", "tokens", tokenCost).Err()
		}
		return admitted, err
	}
}

func throttleCaller(t *testing.T, s *stage) caller {
	client := dialRESP(t, s)
	return func(c *call) (bool, error) {
		reply, err := client.Do(context.Background(), "CL.THROTTLE", c.who, 10_000, 1000, 3600).Int64Slice()
		return err == nil && reply[0] == 0, err
	}
}
