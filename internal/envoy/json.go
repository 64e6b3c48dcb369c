package envoy

import (
	"io"
	"net/http"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/weir/weir/internal/envoy/rls"
)

// ServeHTTP is ShouldRateLimit in protobuf's JSON, as envoyproxy/ratelimit serves
// it at /json: under any method, with 429 for a refusal and 400 for a bad request.
func (js Judges) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var c call
	err := c.readJSON(http.MaxBytesReader(w, r.Body, rls.MaxBytes))
	if err == nil {
		err = js.ShouldRateLimit(r.Context(), &c.request, &c.response)
	}
	if err != nil {
		http.Error(w, status.Convert(err).Message(), http.StatusBadRequest)
		return
	}
	body, err := responseJSON(&c.response)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if c.response.Code == rls.OverLimit {
		w.WriteHeader(http.StatusTooManyRequests)
	}
	_, _ = w.Write(body) // A client that has gone cannot be told.
}

// readJSON goes by way of the wire format, so that the two doors cannot read a request differently.
func (c *call) readJSON(body io.Reader) error {
	text, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	var message rlsv3.RateLimitRequest
	if err := protojson.Unmarshal(text, &message); err != nil {
		return err
	}
	if c.wire, err = proto.Marshal(&message); err != nil {
		return err
	}
	return c.request.Unmarshal(c.wire)
}
