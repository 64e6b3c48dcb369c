package soak_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	goredis "github.com/redis/go-redis/v9"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/weir/weir/internal/testbed"
)

type request struct{ action, user string }

func (r request) json() string {
	return fmt.Sprintf(`{"action":%q,"attributes":{"user":%q}}`, r.action, r.user)
}

// conn is a connection to one door. A request without a verdict is an error.
type conn struct {
	ask   func([]request) (admitted int, err error)
	close func() error
}

type dialer func(*testbed.Server) *conn

func oneByOne(ask func(request) (bool, error)) func([]request) (int, error) {
	return func(requests []request) (admitted int, err error) {
		for _, r := range requests {
			if ok, err := ask(r); err != nil {
				return admitted, err
			} else if ok {
				admitted++
			}
		}
		return admitted, nil
	}
}

func dialRESP(s *testbed.Server) *conn {
	client := goredis.NewClient(&goredis.Options{Addr: s.RESP, Protocol: 2, PoolSize: 1, MaxRetries: -1, ReadTimeout: testbed.Patience})
	return &conn{close: client.Close, ask: func(requests []request) (admitted int, err error) {
		ctx, pipe := context.Background(), client.Pipeline()
		for _, r := range requests {
			pipe.Do(ctx, "WEIR.CHECK", "ACTION", r.action, "user", r.user)
		}
		replies, err := pipe.Exec(ctx)
		for _, reply := range replies {
			if items, err := reply.(*goredis.Cmd).Slice(); err == nil && items[0] == int64(0) {
				admitted++
			}
		}
		return admitted, err
	}}
}

func dialGRPC(s *testbed.Server) *conn {
	channel, err := grpc.NewClient(s.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		panic(err) // Only an option can be wrong, since nothing is dialled yet.
	}
	client := rlsv3.NewRateLimitServiceClient(channel)
	return &conn{close: channel.Close, ask: oneByOne(func(r request) (bool, error) {
		ctx, cancel := context.WithTimeout(context.Background(), testbed.Patience)
		defer cancel()
		reply, err := client.ShouldRateLimit(ctx, &rlsv3.RateLimitRequest{Domain: "soak", Descriptors: []*commonv3.RateLimitDescriptor{{
			Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "weir.action", Value: r.action}, {Key: "user", Value: r.user}},
		}}})
		return reply.GetOverallCode() == rlsv3.RateLimitResponse_OK, err
	})}
}

// dialHTTP also finishes tickets. Under a fault, one may be gone or have to wait.
func dialHTTP(s *testbed.Server) *conn {
	client := &http.Client{Transport: new(http.Transport), Timeout: testbed.Patience}
	post := func(path, body string, statuses ...int) ([]byte, error) {
		reply, err := client.Post("http://"+s.HTTP+path, "application/json", strings.NewReader(body))
		if err != nil {
			return nil, err
		}
		defer reply.Body.Close()
		text, err := io.ReadAll(reply.Body)
		if err == nil && !slices.Contains(statuses, reply.StatusCode) {
			err = fmt.Errorf("%s: %s: %s", path, reply.Status, text)
		}
		return text, err
	}
	return &conn{
		close: func() error {
			client.CloseIdleConnections()
			return nil
		},
		ask: oneByOne(func(r request) (bool, error) {
			var decision struct{ Ticket string }
			body, err := post("/v1/check", r.json(), http.StatusOK)
			if err == nil {
				err = json.Unmarshal(body, &decision)
			}
			if decision.Ticket != "" {
				_, err = post("/v1/finish", fmt.Sprintf(`{"ticket":%q}`, decision.Ticket), http.StatusNoContent, http.StatusGone, http.StatusServiceUnavailable)
			}
			return err == nil, err
		}),
	}
}
