package envoy

import (
	"testing"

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
