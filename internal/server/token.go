package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/internal/api"
)

const (
	// tokenHeader serves callers whose Authorization header is their own client's.
	tokenHeader = "Weir-Token"
	tokenAdvice = "this server needs its token, as Authorization: Bearer TOKEN or " + tokenHeader + ": TOKEN"
)

// token is the digest of what callers must present, so that a comparison hides its length too.
type token [sha256.Size]byte

func newToken(text string) *token { return new(token(sha256.Sum256([]byte(text)))) }

func (t *token) is(text string) bool {
	given := sha256.Sum256([]byte(text))
	return subtle.ConstantTimeCompare(t[:], given[:]) == 1
}

func (t *token) isBearer(authorization string) bool {
	scheme, text, _ := strings.Cut(authorization, " ")
	return strings.EqualFold(scheme, "Bearer") && t.is(strings.TrimSpace(text))
}

// guardHTTP leaves only the health check open.
func (t *token) guardHTTP(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if slices.ContainsFunc(r.Header[tokenHeader], t.is) || t.isBearer(r.Header.Get("Authorization")) || r.URL.Path == "/healthcheck" {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Bearer realm="weir"`)
		api.Fail(w, http.StatusUnauthorized, tokenAdvice)
	})
}

// guardGRPC leaves only the health service open. Every method that decides is handled as a stream.
func (t *token) guardGRPC(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	ctx := stream.Context()
	if slices.ContainsFunc(metadata.ValueFromIncomingContext(ctx, "authorization"), t.isBearer) ||
		slices.ContainsFunc(metadata.ValueFromIncomingContext(ctx, tokenHeader), t.is) ||
		strings.HasPrefix(info.FullMethod, "/grpc.health.") {
		return next(server, stream)
	}
	return status.Error(codes.Unauthenticated, tokenAdvice)
}
