package weirgrpc

import (
	"context"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/internal/ending"
)

// SetCost says what ctx's call really cost in unit. When the handler returns, that
// takes the place of the estimate. It fails only for an amount that is out of range.
func SetCost(ctx context.Context, unit string, amount int64) error {
	return ending.SetCost(ctx, unit, amount)
}

// SetStatus gives count_on and clear_on an HTTP status in place of the one that the
// call's code maps to. It fails only for a status that is out of range.
func SetStatus(ctx context.Context, status int) error { return ending.SetStatus(ctx, status) }

// httpStatus maps a handler's error as google/rpc/code.proto does.
func httpStatus(err error) int {
	s, ok := status.FromError(err)
	if !ok {
		s = status.FromContextError(err)
	}
	switch s.Code() {
	case codes.OK:
		return http.StatusOK
	case codes.InvalidArgument, codes.FailedPrecondition, codes.OutOfRange:
		return http.StatusBadRequest
	case codes.Unauthenticated:
		return http.StatusUnauthorized
	case codes.PermissionDenied:
		return http.StatusForbidden
	case codes.NotFound:
		return http.StatusNotFound
	case codes.AlreadyExists, codes.Aborted:
		return http.StatusConflict
	case codes.ResourceExhausted:
		return http.StatusTooManyRequests
	case codes.Canceled:
		return 499
	case codes.Unimplemented:
		return http.StatusNotImplemented
	case codes.Unavailable:
		return http.StatusServiceUnavailable
	case codes.DeadlineExceeded:
		return http.StatusGatewayTimeout
	default:
		return http.StatusInternalServerError
	}
}
