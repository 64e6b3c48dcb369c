package envoy

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// rig is a server and a client with the generated code, joined in memory so that
// they can run in virtual time.
type rig struct {
	t        *testing.T
	engine   *weir.Engine
	server   *Server
	listener *bufconn.Listener
	conn     *grpc.ClientConn
}

const declared = "attributes: {user: {}, plan: {}, tag: {}, token: {secret: true}}\n"

func parse(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("weir.yaml", []byte(declared+text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func start(t *testing.T, text string, judges ...Judge) *rig {
	t.Helper()
	r := &rig{t: t, listener: bufconn.Listen(1 << 20)}
	r.engine = weir.New(parse(t, text), weir.Options{Logger: slog.New(slog.DiscardHandler)})
	r.server = NewServer(NewJudges(r.engine, judges...))
	served := make(chan error)
	go func() { served <- r.server.Serve(r.listener) }()
	var err error
	r.conn, err = grpc.NewClient("passthrough:///weir", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return r.listener.DialContext(ctx) }))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = r.conn.Close()
		_ = r.server.Shutdown(t.Context())
		if err := <-served; err != nil {
			t.Errorf("Serve: %v", err)
		}
	})
	return r
}

// request reads descriptors such as "user=ann plan=free +5", where +5 is hits_addend.
// With -5 it is negative, and @7/2m is a limit of 7 in two minutes.
func request(descriptors ...string) *rlsv3.RateLimitRequest {
	r := &rlsv3.RateLimitRequest{Domain: "shop"}
	for _, text := range descriptors {
		d := new(commonv3.RateLimitDescriptor)
		for word := range strings.FieldsSeq(text) {
			if hits, err := strconv.ParseUint(word[1:], 10, 64); err == nil {
				d.HitsAddend, d.IsNegativeHits = wrapperspb.UInt64(hits), word[0] == '-'
				continue
			}
			var limit, minutes uint32
			if _, err := fmt.Sscanf(word, "@%d/%dm", &limit, &minutes); err == nil {
				d.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{
					RequestsPerUnit: limit, Unit: typev3.RateLimitUnit_MINUTE, UnitMultiplier: wrapperspb.UInt32(minutes),
				}
				continue
			}
			key, value, _ := strings.Cut(word, "=")
			d.Entries = append(d.Entries, &commonv3.RateLimitDescriptor_Entry{Key: key, Value: value})
		}
		r.Descriptors = append(r.Descriptors, d)
	}
	return r
}

func (r *rig) try(request *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	return rlsv3.NewRateLimitServiceClient(r.conn).ShouldRateLimit(r.t.Context(), request)
}

// expect checks a response, written as "OK: OK name 10/MINUTE left=9 reset=60 | OK".
func (r *rig) expect(request *rlsv3.RateLimitRequest, want string) *rlsv3.RateLimitResponse {
	r.t.Helper()
	response, err := r.try(request)
	if err != nil {
		r.t.Fatal(err)
	}
	var statuses []string
	for _, s := range response.Statuses {
		text := s.Code.String()
		if l := s.CurrentLimit; l != nil {
			text += fmt.Sprintf(" %s %d/", l.Name, l.RequestsPerUnit)
			if l.UnitMultiplier != nil {
				text += fmt.Sprint(l.UnitMultiplier.Value)
			}
			text += fmt.Sprintf("%s left=%d reset=%.10g", l.Unit, s.LimitRemaining, s.DurationUntilReset.AsDuration().Seconds())
		}
		statuses = append(statuses, text)
	}
	if got := response.OverallCode.String() + ": " + strings.Join(statuses, " | "); got != want {
		r.t.Errorf("\n got %s\nwant %s", got, want)
	}
	return response
}

// play runs steps in virtual time, one on a line: a time to wait, or descriptors joined
// by "|" and the response. TICKET stands for a weir.ticket entry with the latest ticket.
func play(t *testing.T, policy, steps string) {
	synctest.Test(t, func(t *testing.T) {
		r, ticket := start(t, policy), ""
		for step := range strings.SplitSeq(strings.TrimSpace(steps), "\n") {
			descriptors, want, _ := strings.Cut(strings.TrimSpace(step), " -> ")
			if wait, err := time.ParseDuration(descriptors); err == nil {
				time.Sleep(wait)
				continue
			}
			call := request(strings.Split(strings.ReplaceAll(descriptors, "TICKET", "weir.ticket="+ticket), "|")...)
			if want == "error" {
				if _, err := r.try(call); err == nil {
					t.Errorf("%s got no error", descriptors)
				}
			} else if issued := r.expect(call, want).DynamicMetadata.GetFields()["ticket"]; issued != nil {
				ticket = issued.GetStringValue()
			}
		}
	})
}
