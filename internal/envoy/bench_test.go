package envoy

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/weir/weir"
)

// BenchmarkDoor is a call of three descriptors, from bytes to bytes, without the transport.
func BenchmarkDoor(b *testing.B) {
	s := NewJudges(weir.New(parse(b, `rules:
  - {name: u, by: [user], limit: 1B/1m}
  - {name: p, by: [plan], limit: 1B/1m}
  - {name: t, by: [tag], limit: 1B/1m}`), weir.Options{}))
	wire, _ := proto.Marshal(request("user=ann", "plan=free", "tag=x"))
	var c call
	b.ReportAllocs()
	for b.Loop() {
		if err := c.request.Unmarshal(wire); err != nil {
			b.Fatal(err)
		}
		if err := s.ShouldRateLimit(b.Context(), &c.request, &c.response); err != nil {
			b.Fatal(err)
		}
		c.wire = c.response.Append(c.wire[:0])
	}
}

func BenchmarkJSON(b *testing.B) {
	s := NewJudges(weir.New(parse(b, "rules: [{name: u, by: [user], limit: 1B/1m}]"), weir.Options{}))
	text, _ := protojson.Marshal(request("user=ann plan=free tag=x path=/api/items"))
	body := bytes.NewReader(text)
	r := httptest.NewRequest(http.MethodPost, "/json", body)
	b.ReportAllocs()
	for b.Loop() {
		body.Reset(text)
		w := httptest.NewRecorder()
		if s.ServeHTTP(w, r); w.Code != http.StatusOK {
			b.Fatal(w.Body)
		}
	}
}
