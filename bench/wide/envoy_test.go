package wide_test

import (
	"context"
	"slices"
	"testing"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/bench/internal/child"
)

func descriptor(pairs ...string) *commonv3.RateLimitDescriptor {
	d := new(commonv3.RateLimitDescriptor)
	for pair := range slices.Chunk(pairs, 2) {
		d.Entries = append(d.Entries, &commonv3.RateLimitDescriptor_Entry{Key: pair[0], Value: pair[1]})
	}
	return d
}

func envoyCaller(s *stage, send func(*rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error)) caller {
	ask := func(descriptors ...*commonv3.RateLimitDescriptor) (*rlsv3.RateLimitResponse, error) {
		return send(&rlsv3.RateLimitRequest{Domain: "bench", Descriptors: descriptors})
	}
	return func(c *call) (bool, error) {
		pairs := s.traffic.pairs(c)
		if s.row.finishes {
			pairs = append(pairs, "weir.finish", "ticket")
		}
		reply, err := ask(descriptor(pairs...))
		admitted := reply.GetOverallCode() == rlsv3.RateLimitResponse_OK
		if admitted && s.row.finishes {
			ticket := reply.GetDynamicMetadata().GetFields()["ticket"].GetStringValue()
			end := descriptor("weir.ticket", ticket, "weir.status", "200", "weir.unit", "tokens")
			end.HitsAddend = wrapperspb.UInt64(tokenCost)
			_, err = ask(end)
		}
		return admitted, err
	}
}

// openGRPC has its callers share a connection, as an Envoy worker's requests do.
func openGRPC(t *testing.T, s *stage) session {
	server := s.remote()
	conn, err := grpc.NewClient(server.grpc, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	client := rlsv3.NewRateLimitServiceClient(conn)
	ask := envoyCaller(s, func(request *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
		return client.ShouldRateLimit(context.Background(), request)
	})
	return session{together(inFlight, func() caller { return ask }), []*child.Process{server.Process}}
}

func jsonCaller(t *testing.T, s *stage) caller {
	conn := dialHTTP(t, s.server.http)
	return envoyCaller(s, func(request *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
		text, err := protojson.Marshal(request)
		if err != nil {
			return nil, err
		}
		_, body, err := conn.post("/json", string(text))
		if err != nil {
			return nil, err
		}
		reply := new(rlsv3.RateLimitResponse)
		return reply, protojson.Unmarshal(body, reply)
	})
}
