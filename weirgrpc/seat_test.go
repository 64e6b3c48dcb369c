package weirgrpc_test

import (
	"context"
	"errors"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirgrpc"
)

func TestACallWithNoSeat(t *testing.T) {
	for setting, want := range map[string]codes.Code{"503": codes.Unavailable, "429": codes.ResourceExhausted} {
		p, err := policy.Parse("weir.yaml", []byte("seats: {total: 1, levels: [{name: all, queue: 0, status: "+setting+"}]}"))
		if err != nil {
			t.Fatal(err)
		}
		engine := weir.New(p, weir.Options{})
		call := func(work func() error) error {
			_, err := weirgrpc.Unary(engine, weirgrpc.Options{})(t.Context(), nil, &grpc.UnaryServerInfo{FullMethod: "/shop.Cart/Add"},
				func(context.Context, any) (any, error) { return nil, work() })
			return err
		}
		// The inner call finds the outer one in the only seat.
		s := status.Convert(call(func() error { return call(func() error { return errors.New("it ran") }) }))
		if s.Code() != want || len(s.Details()) != 1 {
			t.Errorf("got %v with %v, want %v with a RetryInfo", s, s.Details(), want)
		}
		if left := engine.Stats().Seats.InFlight; left != 0 {
			t.Errorf("%d seats are left in use", left)
		}
	}
}
