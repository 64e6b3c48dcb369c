package envoy

import (
	"strconv"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/weir/weir/internal/envoy/rls"
)

// jsonResponse is a RateLimitResponse as protojson writes one, which takes several times as long over it.
type jsonResponse struct {
	Code           string         `json:"overallCode"`
	Statuses       []jsonStatus   `json:"statuses,omitzero"`
	Headers        []jsonHeader   `json:"responseHeadersToAdd,omitzero"`
	RequestHeaders []jsonHeader   `json:"requestHeadersToAdd,omitzero"`
	Metadata       map[string]any `json:"dynamicMetadata,omitzero"`
}

type jsonStatus struct {
	Code      string     `json:"code"`
	Limit     *jsonLimit `json:"currentLimit,omitzero"`
	Remaining uint32     `json:"limitRemaining,omitzero"`
	Reset     string     `json:"durationUntilReset,omitzero"`
}

type jsonLimit struct {
	Name            string `json:"name,omitzero"`
	RequestsPerUnit uint32 `json:"requestsPerUnit,omitzero"`
	Unit            string `json:"unit,omitzero"`
	UnitMultiplier  uint32 `json:"unitMultiplier,omitzero"`
}

type jsonHeader struct {
	Key   string `json:"key,omitzero"`
	Value string `json:"value,omitzero"`
}

func responseJSON(r *rls.Response) ([]byte, error) {
	out := jsonResponse{Code: codeName(r.Code), Headers: jsonHeaders(r.Headers), RequestHeaders: jsonHeaders(r.RequestHeaders)}
	for _, s := range r.Statuses {
		status := jsonStatus{Code: codeName(s.Code), Remaining: s.Remaining}
		if s.HasLimit {
			status.Limit, status.Reset = limitJSON(s.Limit), strconv.FormatInt(s.ResetSeconds, 10)+"s"
		}
		out.Statuses = append(out.Statuses, status)
	}
	if len(r.Metadata)+len(r.MoreMetadata) > 0 {
		var more structpb.Struct
		if err := proto.Unmarshal(r.MoreMetadata, &more); err != nil {
			return nil, err
		}
		out.Metadata = more.AsMap()
		for _, m := range r.Metadata {
			out.Metadata[m.Key] = m.Value
		}
	}
	return json.Marshal(&out, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}

func codeName(c rls.Code) string { return rlsv3.RateLimitResponse_Code_name[int32(c)] }

func limitJSON(l rls.Limit) *jsonLimit {
	out := &jsonLimit{Name: l.Name, RequestsPerUnit: l.RequestsPerUnit}
	if l.Unit != 0 {
		out.Unit = rlsv3.RateLimitResponse_RateLimit_Unit_name[int32(l.Unit)]
	}
	if l.UnitMultiplier > 1 {
		out.UnitMultiplier = l.UnitMultiplier
	}
	return out
}

func jsonHeaders(headers []rls.Entry) (out []jsonHeader) {
	for _, h := range headers {
		out = append(out, jsonHeader(h))
	}
	return out
}
