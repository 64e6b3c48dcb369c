package wide_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
	"github.com/weir/weir/seats"
	"github.com/weir/weir/weirgrpc"
	"github.com/weir/weir/weirhttp"
)

// These callers reuse their requests, since their own CPU time cannot be told from Weir's.

func goCaller(s *stage) caller {
	ctx, d := context.Background(), new(weir.Decision)
	request := &weir.Request{Attributes: weir.Attrs(s.traffic.pairs(new(call))...)}
	result := weir.Result{Status: http.StatusOK, Costs: []weir.Cost{{Unit: "tokens", Amount: tokenCost}}}
	return func(c *call) (bool, error) {
		request.Attributes[0].Value, request.Attributes[1].Value, request.Attributes[3].Value = c.who, c.path, c.item
		if err := s.engine.Decide(ctx, request, d); err != nil || !d.Allowed {
			return false, err
		}
		if s.row.seats {
			seat, err := d.TakeSeat(ctx)
			if err != nil {
				return false, err
			}
			seat.Release(seats.Success)
		}
		if d.Holds() != s.row.finishes {
			return false, errors.New("the call does not hold what its row says")
		} else if s.row.finishes {
			return true, d.Finish(ctx, result)
		}
		return true, nil
	}
}

type discard http.Header

func (d discard) Header() http.Header       { return http.Header(d) }
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(int)             {}

func middlewareCaller(s *stage) caller {
	var reached bool
	var err error
	handler := weirhttp.Middleware(s.engine, weirhttp.Options{})(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if reached = true; s.row.finishes {
			err = weirhttp.SetCost(r, "tokens", tokenCost)
		}
	}))
	w, r, who, item := discard{}, httptest.NewRequest(http.MethodGet, "/", nil), []string{""}, []string{""}
	r.Header = http.Header{s.traffic.header: who, "X-Plan": {plan}, "X-Item": item}
	return func(c *call) (bool, error) {
		clear(w)
		reached, who[0], item[0], r.RequestURI, r.URL.Path = false, c.who, c.item, c.path, c.path
		handler.ServeHTTP(w, r)
		return reached, err
	}
}

// trailerSink stands for the transport, without which setting a trailer makes an error.
type trailerSink struct{ grpc.ServerTransportStream }

func (trailerSink) SetTrailer(metadata.MD) error { return nil }

func interceptorCaller(s *stage) caller {
	intercept, info := weirgrpc.Unary(s.engine, weirgrpc.Options{}), new(grpc.UnaryServerInfo)
	incoming := metadata.Pairs(s.traffic.header, "", "x-plan", plan, "x-item", "")
	who, item := incoming.Get(s.traffic.header), incoming.Get("x-item")
	ctx := peer.NewContext(context.Background(), &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1234}})
	ctx = grpc.NewContextWithServerTransportStream(metadata.NewIncomingContext(ctx, incoming), trailerSink{})
	handler := func(ctx context.Context, _ any) (any, error) {
		if s.row.finishes {
			return nil, weirgrpc.SetCost(ctx, "tokens", tokenCost)
		}
		return nil, nil
	}
	return func(c *call) (bool, error) {
		who[0], item[0], info.FullMethod = c.who, c.item, c.path
		_, err := intercept(ctx, nil, info, handler)
		if code := status.Code(err); code == codes.ResourceExhausted || code == codes.PermissionDenied {
			return false, nil
		}
		return err == nil, err
	}
}
