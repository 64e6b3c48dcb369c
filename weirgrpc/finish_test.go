package weirgrpc_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirgrpc"
)

type openStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s openStream) Context() context.Context { return s.ctx }

// caller runs a handler behind the interceptors.
type caller func(ctx context.Context, handle func(context.Context) error) error

// mountedTwice runs a test in virtual time for unary calls and for streams. used reads each rule's tally.
func mountedTwice(t *testing.T, rules string, test func(t *testing.T, call caller, used func() string)) {
	p, err := policy.Parse("weir.yaml", []byte("rules: "+rules))
	if err != nil {
		t.Fatal(err)
	}
	for _, streaming := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			engine := weir.New(p, weir.Options{})
			once := func(ctx context.Context, handle func(context.Context) error) error {
				if streaming {
					return weirgrpc.Stream(engine, weirgrpc.Options{})(nil, openStream{ctx: ctx}, &grpc.StreamServerInfo{FullMethod: "/a/B"},
						func(_ any, s grpc.ServerStream) error { return handle(s.Context()) })
				}
				_, err := weirgrpc.Unary(engine, weirgrpc.Options{})(ctx, nil, &grpc.UnaryServerInfo{FullMethod: "/a/B"},
					func(ctx context.Context, _ any) (any, error) { return nil, handle(ctx) })
				return err
			}
			test(t, func(ctx context.Context, handle func(context.Context) error) error {
				return once(ctx, func(ctx context.Context) error { return once(ctx, handle) })
			}, func() string {
				d, _ := engine.Check(t.Context(), weir.Request{Peek: true})
				var used []int64
				for _, o := range d.Rules {
					used = append(used, o.Used)
				}
				return fmt.Sprint(used)
			})
		})
	}
}

func TestEveryCallIsSettledOnce(t *testing.T) {
	const rules = `[{name: calls, limit: 99/1h}, {name: failures, limit: 99/1h, count_on: 401}, {name: slots, concurrency: 1, lease: 1s},
  {name: tokens, unit: tokens, cost: 10, limit: 999/1h}]`
	mountedTwice(t, rules, func(t *testing.T, call caller, used func() string) {
		var hangUp func()
		for _, c := range []struct {
			handle func(context.Context) error
			used   string
		}{
			{func(ctx context.Context) error { return weirgrpc.SetCost(ctx, "tokens", 3) }, "[1 0 0 3]"},
			{func(context.Context) error { return status.Error(codes.Unauthenticated, "") }, "[2 1 0 13]"},
			{func(context.Context) error { return errors.New("a 500") }, "[3 1 0 23]"},
			{func(ctx context.Context) error { return weirgrpc.SetStatus(ctx, 401) }, "[4 2 0 33]"},
			{func(ctx context.Context) error { hangUp(); return ctx.Err() }, "[5 3 0 43]"},
			{func(context.Context) error { panic("crash") }, "[6 4 0 53]"},
			{func(context.Context) error {
				time.Sleep(time.Minute)
				if got := used(); got != "[7 5 1 63]" {
					t.Errorf("in a long call, %s is used", got)
				}
				return nil
			}, "[7 4 0 63]"},
		} {
			func() {
				defer func() { _ = recover() }()
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				hangUp = cancel
				_ = call(ctx, c.handle)
			}()
			if got := used(); got != c.used {
				t.Errorf("%s is used, want %s", got, c.used)
			}
		}
	})
}

func TestCodesAndDelays(t *testing.T) {
	for rule, want := range map[string]string{
		"by: [ip], count_on: 404, limit: 1/1h, ban: 1h": "PermissionDenied 0s",
		"limit: 1/1s, burst: 9, soft: 1":                "NotFound 1s",
	} {
		mountedTwice(t, "[{name: r, "+rule+"}]", func(t *testing.T, call caller, _ func() string) {
			missing := func(context.Context) error { return status.Error(codes.NotFound, "") }
			began := time.Now()
			_ = call(t.Context(), missing)
			if got := fmt.Sprint(status.Code(call(t.Context(), missing)), time.Since(began)); got != want {
				t.Errorf("%s: got %s, want %s", rule, got, want)
			}
		})
	}
}
