package envoyconfig

import (
	"strings"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/internal/envoy/rls"
)

// echo adds the request, and the metadata of the rules that it passed, to the dynamic metadata.
func (t *trial) echo(request *rls.Request, to *rls.Response) (err error) {
	descriptors, passed := &structpb.ListValue{}, map[string]*structpb.Value{}
	for i := range request.Descriptors {
		descriptors.Values = append(descriptors.Values, descriptorValue(&request.Descriptors[i]))
		if r := t.hits[i].rule; r != nil && !r.unlimited() && to.Statuses[i].Code == rls.OK {
			fillIn(passed, r.metadata)
		}
	}
	fields := map[string]*structpb.Value{"domain": textValue(request.Domain), "descriptors": structpb.NewListValue(descriptors)}
	if request.HitsAddend != 0 {
		fields["hitsAddend"] = structpb.NewNumberValue(float64(request.HitsAddend))
	}
	if len(passed) > 0 {
		fields["metadata"] = structValue(passed)
	}
	to.MoreMetadata, err = proto.MarshalOptions{}.MarshalAppend(to.MoreMetadata, &structpb.Struct{Fields: fields})
	return err
}

func descriptorValue(d *rls.Descriptor) *structpb.Value {
	entries := &structpb.ListValue{}
	for _, e := range d.Entries {
		entries.Values = append(entries.Values, textValue(e.Key+"="+e.Value))
	}
	fields := map[string]*structpb.Value{"entries": structpb.NewListValue(entries)}
	if d.HasLimit {
		limit := &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: d.Limit.RequestsPerUnit, Unit: typev3.RateLimitUnit(d.Limit.Unit)}
		if d.Limit.HasUnitMultiplier {
			limit.UnitMultiplier = wrapperspb.UInt32(d.Limit.UnitMultiplier)
		}
		// The library varies its spacing from build to build.
		fields["limit"] = textValue(strings.Join(strings.Fields(limit.String()), " "))
	}
	if d.HasHitsAddend {
		fields["hitsAddend"] = structpb.NewNumberValue(float64(d.HitsAddend))
	}
	return structValue(fields)
}

// fillIn copies what into lacks from a rule's metadata, at any depth.
func fillIn(into map[string]*structpb.Value, from *structpb.Struct) {
	for key, value := range from.GetFields() {
		inner := value.GetStructValue()
		if into[key] == nil {
			if into[key] = value; inner != nil {
				into[key] = structValue(map[string]*structpb.Value{})
			}
		}
		if nested := into[key].GetStructValue(); nested != nil {
			fillIn(nested.Fields, inner)
		}
	}
}

func structValue(fields map[string]*structpb.Value) *structpb.Value {
	return structpb.NewStructValue(&structpb.Struct{Fields: fields})
}

// textValue mends what is not UTF-8, over which Envoy would discard the whole response.
func textValue(s string) *structpb.Value {
	return structpb.NewStringValue(strings.ToValidUTF8(s, "\ufffd"))
}
