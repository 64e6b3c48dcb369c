package weirgrpc

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/weir/weir"
)

// tell sets the trailers of d, and returns its status if it is a refusal. It runs
// once for a call, since trailers add up, and so only when a seat is settled too.
func tell(ctx context.Context, d *weir.Decision) (err error) {
	// As headers, these would keep a client from retrying the handler's own errors.
	trailer := metadata.MD{}
	d.EachHeader(func(name, value string) { trailer.Set(name, value) })
	if !d.Allowed {
		err = refusal(d, trailer)
	}
	_ = grpc.SetTrailer(ctx, trailer) // It fails only once the call is over.
	return err
}
