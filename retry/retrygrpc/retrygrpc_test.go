package retrygrpc_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/retry"
	"github.com/weir/weir/retry/retrygrpc"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/weirgrpc"
)

const get, create = "/shop.Orders/Get", "/shop.Orders/Create"

func init() {
	var file descriptorpb.FileDescriptorProto
	must(0, prototext.Unmarshal([]byte(`name: "shop.proto" package: "shop" message_type {name: "M"} service {name: "Orders"
		method {name: "Get" input_type: "M" output_type: "M" options {idempotency_level: NO_SIDE_EFFECTS}}
		method {name: "Create" input_type: "M" output_type: "M"}}`), &file))
	must(0, protoregistry.GlobalFiles.RegisterFile(must(protodesc.NewFile(&file, nil))))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// handle echoes "ok", and fails as any other request says.
func handle(_ any, s grpc.ServerStream) error {
	var m wrapperspb.StringValue
	if err := s.RecvMsg(&m); err != nil {
		return err
	}
	verb, pushback, _ := strings.Cut(m.Value, " ")
	s.SetTrailer(metadata.MD{"grpc-retry-pushback-ms": strings.Fields(pushback)})
	switch verb {
	case "ok":
		return s.SendMsg(&m)
	case "invalid":
		return status.Error(codes.InvalidArgument, verb)
	case "full":
		return status.Error(codes.ResourceExhausted, verb)
	case "begun":
		_ = s.SendHeader(nil)
	}
	return status.Error(codes.Unavailable, verb)
}

// A rig is a real gRPC server behind a Weir rule, on virtual time.
type rig struct {
	*grpc.ClientConn
	server *grpc.Server

	mu       sync.Mutex
	times    []time.Duration
	previous []string
}

func newRig(t *testing.T, limit string, dial ...grpc.DialOption) *rig {
	p := must(policy.Parse("weir.yaml", []byte("rules: [{name: all, limit: "+limit+"}]")))
	engine := weir.New(p, weir.Options{Store: memory.New(memory.Options{Clock: func() int64 { return time.Now().UnixMicro() }})})
	r, start, listener := &rig{}, time.Now(), bufconn.Listen(1<<16)
	r.server = grpc.NewServer(grpc.UnknownServiceHandler(handle), grpc.StreamInterceptor(weirgrpc.Stream(engine, weirgrpc.Options{
		Authenticate: func(ctx context.Context) []weir.Attribute {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.times = append(r.times, time.Since(start).Round(time.Millisecond))
			r.previous = append(r.previous, metadata.ValueFromIncomingContext(ctx, "grpc-previous-rpc-attempts")...)
			return nil
		},
	})))
	go func() { _ = r.server.Serve(listener) }()
	r.ClientConn = must(grpc.NewClient("passthrough:shop", append(dial, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))...))
	t.Cleanup(func() { r.Close(); r.server.Stop() })
	return r
}

func ours() []grpc.DialOption {
	caller := retry.MustNew(retry.Options{Rand: func() float64 { return 0.5 }})
	return []grpc.DialOption{
		grpc.WithUnaryInterceptor(retrygrpc.Unary(caller, retrygrpc.Options{})),
		grpc.WithStreamInterceptor(retrygrpc.Stream(caller, retrygrpc.Options{})),
	}
}

var kinds = []string{"unary", "server stream", "server stream, header first", "two-way stream"}

func (r *rig) call(ctx context.Context, kind, method, text string) error {
	request, reply := wrapperspb.String(text), wrapperspb.String("")
	if kind == "unary" {
		return r.Invoke(ctx, method, request, reply)
	}
	s, err := r.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: kind == "two-way stream"}, method)
	if err != nil {
		return err
	}
	_, _ = s.SendMsg(request), s.CloseSend()
	request.Value = "invalid" // A retry must not see this.
	if strings.HasSuffix(kind, "header first") {
		_, _ = s.Header()
	}
	if err := s.RecvMsg(reply); err != nil {
		return err
	}
	if err := s.RecvMsg(reply); !errors.Is(err, io.EOF) || reply.Value != text {
		return errors.New("the stream is not the one reply")
	}
	return nil
}

func TestWhatIsSentAgain(t *testing.T) {
	for _, c := range []struct {
		method, text string
		code         codes.Code
		attempts     int
	}{
		{create, "ok", codes.OK, 1},
		{get, "down", codes.Unavailable, 3},
		{get, "full", codes.ResourceExhausted, 3},
		{get, "invalid 5", codes.InvalidArgument, 1},
		{get, "begun", codes.Unavailable, 1},
		{get, "down -1", codes.Unavailable, 1},
		{get, "down soon", codes.Unavailable, 1},
		{get, "down 5 5", codes.Unavailable, 1},
		{get, "down 3600000", codes.Unavailable, 1},
		{create, "down", codes.Unavailable, 1},
		{create, "down 5", codes.Unavailable, 1},
		{create, "full", codes.ResourceExhausted, 1},
		{create, "full 5", codes.ResourceExhausted, 3},
		{"/shop.Unknown/Get", "down", codes.Unavailable, 1},
	} {
		for _, kind := range kinds {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, "100/1m", ours()...)
				if kind == "two-way stream" {
					c.attempts = 1
				}
				err := r.call(t.Context(), kind, c.method, c.text)
				if status.Code(err) != c.code || len(r.times) != c.attempts || !slices.Equal(r.previous, []string{"1", "2"}[:c.attempts-1]) {
					t.Errorf("%s %+v: %v, sent at %v, numbered %v", kind, c, err, r.times, r.previous)
				}
			})
		}
	}
}

func TestACallThatNeverLeftIsRetried(t *testing.T) {
	for _, kind := range kinds {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, "100/1m", ours()...)
			r.server.Stop()
			start := time.Now()
			if err := r.call(t.Context(), kind, create, "ok"); status.Code(err) != codes.Unavailable || time.Since(start) != 300*time.Millisecond {
				t.Errorf("%s: %v after %v, want two backoffs", kind, err, time.Since(start))
			}
		})
	}
}

func TestAnOversizedMessageSlowsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "100/1m", ours()...)
		start := time.Now()
		err := r.Invoke(t.Context(), get, wrapperspb.String("ok"), wrapperspb.String(""), grpc.MaxCallSendMsgSize(1))
		if status.Code(err) != codes.ResourceExhausted || r.call(t.Context(), "unary", get, "ok") != nil || time.Since(start) != 0 {
			t.Errorf("%v after %v", err, time.Since(start))
		}
	})
}

// Another method spends the limit, so that the client learns of it by a refusal.
func TestWeirsPushbackIsObeyed(t *testing.T) {
	stock := grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.001s",
		"maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`)
	const refusedAt, reset = 1234 * time.Millisecond, 10 * time.Second
	for _, kind := range kinds[:3] {
		for i, client := range []struct {
			dial   func() []grpc.DialOption
			jitter time.Duration
		}{{func() []grpc.DialOption { return []grpc.DialOption{stock} }, 0}, {ours, (reset - refusedAt) / 4}} {
			t.Run(kind+strconv.Itoa(i), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := newRig(t, "1/10s", client.dial()...)
					must(0, r.call(t.Context(), kind, get, "ok"))
					time.Sleep(refusedAt)
					err := r.call(t.Context(), kind, create, "ok")
					if err != nil || len(r.times) != 3 || r.times[2] < reset || r.times[2] > reset+client.jitter {
						t.Errorf("%v, sent at %v", err, r.times)
					}

					r = newRig(t, "0/10s", client.dial()...)
					if err := r.call(t.Context(), kind, get, "ok"); status.Code(err) != codes.ResourceExhausted || len(r.times) != 1 {
						t.Errorf("told not to retry: %v, sent at %v", err, r.times)
					}
				})
			})
		}
	}
}

func TestAHeldCallIsNotSent(t *testing.T) {
	for _, kind := range kinds {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, "1/10s", ours()...)
			must(0, r.call(t.Context(), kind, get, "ok"))
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_ = r.call(ctx, kind, get, "ok") // A stream learns only from a refusal.
			sent := len(r.times)
			if err := r.call(ctx, kind, get, "ok"); !errors.Is(err, retry.ErrHeld) || status.Code(err) != codes.ResourceExhausted || len(r.times) != sent {
				t.Errorf("%s: %v, sent at %v", kind, err, r.times)
			}
		})
	}
}
