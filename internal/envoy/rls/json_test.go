package rls

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

// FuzzResponseJSON holds /json to what protojson makes of the gRPC door's bytes.
func FuzzResponseJSON(f *testing.F) {
	f.Add("", uint8(0), uint8(0), uint32(0), uint32(0))
	f.Add("", uint8(1), uint8(0), uint32(0), uint32(1))
	f.Add("rule", uint8(3), uint8(2), uint32(10), uint32(5))
	f.Add("é\"\n<", uint8(7), uint8(7), uint32(1<<32-1), uint32(2))
	f.Fuzz(func(t *testing.T, text string, parts, unit uint8, n, multiplier uint32) {
		text = strings.ToValidUTF8(text, "?")
		var r Response
		if r.Reset(2); parts&1 != 0 {
			limit := Limit{Name: text, RequestsPerUnit: n, Unit: Unit(unit % 8), UnitMultiplier: multiplier}
			r.Code, r.Statuses[1] = OverLimit, Status{Code: OverLimit, HasLimit: true, Limit: limit, Remaining: n / 2, ResetSeconds: int64(n)}
			r.Headers, r.RequestHeaders = []Entry{{Key: text, Value: "1"}}, []Entry{{Key: "delay", Value: text}}
		}
		if parts&2 != 0 {
			r.Metadata = []Entry{{Key: "rule", Value: text}, {Key: "reason"}}
		}
		if parts&4 != 0 {
			more, _ := structpb.NewStruct(map[string]any{"rule": "other", "list": []any{n, nil, true, map[string]any{text: text}}})
			r.MoreMetadata, _ = proto.Marshal(more)
		}
		var message rlsv3.RateLimitResponse
		if err := proto.Unmarshal(r.Append(nil), &message); err != nil {
			t.Fatal(err)
		}
		reference, _ := protojson.Marshal(&message)
		body, err := r.AppendJSON(nil)
		var got, want any
		if err != nil || json.Unmarshal(body, &got) != nil || json.Unmarshal(reference, &want) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %s (error %v), want %s", body, err, reference)
		}
	})
}
