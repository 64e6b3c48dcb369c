package rls

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

type wireEntry = commonv3.RateLimitDescriptor_Entry

func marshal(t testing.TB, descriptors ...*commonv3.RateLimitDescriptor) []byte {
	b, err := proto.Marshal(&rlsv3.RateLimitRequest{Domain: "shop", HitsAddend: 300, Descriptors: descriptors})
	if err != nil {
		t.Fatal(err)
	}
	return b
}

var fullDescriptor = &commonv3.RateLimitDescriptor{
	Entries:        []*wireEntry{{Key: "user", Value: "ann"}, {Key: "path", Value: strings.Repeat("/x", 70)}, {}},
	Limit:          &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 5, Unit: 2, UnitMultiplier: wrapperspb.UInt32(3)},
	HitsAddend:     wrapperspb.UInt64(1 << 63),
	IsNegativeHits: true,
}

func FuzzUnmarshal(f *testing.F) {
	full := marshal(f, fullDescriptor, &commonv3.RateLimitDescriptor{HitsAddend: wrapperspb.UInt64(0)})
	f.Add(full)
	f.Add(slices.Concat(full, full))
	f.Add(full[:40])
	f.Add([]byte("\x12\x06\x1a\x02\x08\x07\x1a\x00")) // a wrapper given twice is merged
	f.Add([]byte("\x08\x01\x2b\x08\x01\x2c\x1a\x00")) // wrong wire types and a group are skipped
	f.Fuzz(func(t *testing.T, wire []byte) {
		var got Request
		if err := got.Unmarshal(full); err != nil { // Nothing of it may be left.
			t.Fatal(err)
		}
		err := got.Unmarshal(wire)
		var want rlsv3.RateLimitRequest
		switch wantErr := proto.Unmarshal(wire, &want); {
		case errors.Is(err, ErrManyDescriptors), errors.Is(err, ErrManyEntries):
			return
		case wantErr != nil && strings.Contains(wantErr.Error(), "UTF-8"):
			return
		case (err == nil) != (wantErr == nil):
			t.Fatalf("got error %v, the generated code %v", err, wantErr)
		case err != nil:
			return
		}
		if got.Domain != want.Domain || got.HitsAddend != want.HitsAddend || len(got.Descriptors) != len(want.Descriptors) {
			t.Fatalf("got %+v, want %v", got, &want)
		}
		for i, w := range want.Descriptors {
			d := Descriptor{
				Limit: Override{
					w.GetLimit().GetRequestsPerUnit(), Unit(w.GetLimit().GetUnit()),
					w.GetLimit().GetUnitMultiplier().GetValue(), w.GetLimit().GetUnitMultiplier() != nil,
				},
				HitsAddend: w.GetHitsAddend().GetValue(), IsNegativeHits: w.IsNegativeHits,
				HasLimit: w.Limit != nil, HasHitsAddend: w.HitsAddend != nil,
				Entries: []Entry{},
			}
			for _, e := range w.Entries {
				d.Entries = append(d.Entries, Entry{e.Key, e.Value})
			}
			if !reflect.DeepEqual(got.Descriptors[i], d) {
				t.Fatalf("descriptor %d: got %+v, want %+v", i, got.Descriptors[i], d)
			}
		}
	})
}

func FuzzAppend(f *testing.F) {
	f.Add("rule", uint16(1), uint32(10), uint32(1), int64(60))
	f.Add("", uint16(0), uint32(0), uint32(0), int64(0))
	f.Add("x", uint16(120), uint32(1<<32-1), uint32(5), int64(1<<40))
	f.Add("é", uint16(9000), uint32(128), uint32(128), int64(128))
	f.Fuzz(func(t *testing.T, text string, repeat uint16, n, multiplier uint32, seconds int64) {
		text = strings.ToValidUTF8(strings.Repeat(text[:min(len(text), 4)], int(repeat)), "?")
		r := Response{
			Code:     OverLimit,
			Statuses: []Status{{Code: OK}, {OverLimit, true, Limit{text, n, Week, multiplier}, n / 2, seconds}},
			Headers:  []Entry{{"Retry-After", "1"}, {text, text}}, RequestHeaders: []Entry{{"delay", text}},
			Metadata: []Entry{{"rule", text}, {"reason", ""}},
		}
		limit := &rlsv3.RateLimitResponse_RateLimit{Name: text, RequestsPerUnit: n, Unit: rlsv3.RateLimitResponse_RateLimit_WEEK}
		if multiplier > 1 {
			limit.UnitMultiplier = wrapperspb.UInt32(multiplier)
		}
		want := &rlsv3.RateLimitResponse{
			OverallCode: rlsv3.RateLimitResponse_OVER_LIMIT,
			Statuses: []*rlsv3.RateLimitResponse_DescriptorStatus{
				{Code: rlsv3.RateLimitResponse_OK},
				{Code: rlsv3.RateLimitResponse_OVER_LIMIT, CurrentLimit: limit, LimitRemaining: n / 2, DurationUntilReset: &durationpb.Duration{Seconds: seconds}},
			},
			ResponseHeadersToAdd: []*corev3.HeaderValue{{Key: "Retry-After", Value: "1"}, {Key: text, Value: text}},
			RequestHeadersToAdd:  []*corev3.HeaderValue{{Key: "delay", Value: text}},
			DynamicMetadata: &structpb.Struct{Fields: map[string]*structpb.Value{
				"rule": structpb.NewStringValue(text), "reason": structpb.NewStringValue(""),
			}},
		}
		var got rlsv3.RateLimitResponse
		if err := proto.Unmarshal(r.Append(nil), &got); err != nil || !proto.Equal(&got, want) {
			t.Fatalf("got %v (error %v), want %v", &got, err, want)
		}
	})
}

func TestUnitsAreEnvoys(t *testing.T) {
	for unit, name := range map[Unit]string{Second: "SECOND", Minute: "MINUTE", Hour: "HOUR", Day: "DAY", Week: "WEEK", Month: "MONTH", Year: "YEAR"} {
		if got := fmt.Sprint(rlsv3.RateLimitResponse_RateLimit_Unit(unit)); got != name {
			t.Errorf("%s is sent as %s", name, got)
		}
	}
}

func TestReusedMessagesCostOneAllocation(t *testing.T) {
	wire := marshal(t, fullDescriptor, fullDescriptor)
	var request Request
	var response Response
	var out []byte
	got := testing.AllocsPerRun(100, func() {
		if err := request.Unmarshal(wire); err != nil {
			t.Fatal(err)
		}
		response.Reset(len(request.Descriptors))
		response.Headers = append(response.Headers, request.Descriptors[0].Entries...)
		out = response.Append(out[:0])
	})
	if got > 1 {
		t.Errorf("%v allocations, want 1", got)
	}
}
