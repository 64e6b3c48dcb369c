package rls

import (
	"bytes"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

var codeNames = [...]string{"UNKNOWN", OK: "OK", OverLimit: "OVER_LIMIT"}

// UnitNames has each unit's name at its number.
var UnitNames = []string{"UNKNOWN", Second: "SECOND", Minute: "MINUTE", Hour: "HOUR", Day: "DAY", Month: "MONTH", Year: "YEAR", Week: "WEEK"}

// jsonResponse is a RateLimitResponse as protojson writes one, which takes several times as long over it.
type jsonResponse struct {
	Code           string         `json:"overallCode"`
	Statuses       []jsonStatus   `json:"statuses,omitempty"`
	Headers        []Entry        `json:"responseHeadersToAdd,omitempty"`
	RequestHeaders []Entry        `json:"requestHeadersToAdd,omitempty"`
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

var jsonOptions = json.JoinOptions(json.Deterministic(true), jsontext.AllowInvalidUTF8(true))

// AppendJSON adds r to b in protobuf's JSON.
func (r *Response) AppendJSON(b []byte) ([]byte, error) {
	out := jsonResponse{Code: codeNames[r.Code], Headers: r.Headers, RequestHeaders: r.RequestHeaders}
	for _, s := range r.Statuses {
		status := jsonStatus{Code: codeNames[s.Code], Remaining: s.Remaining}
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
	text := bytes.NewBuffer(b)
	err := json.MarshalWrite(text, &out, jsonOptions)
	return text.Bytes(), err
}

func limitJSON(l Limit) *jsonLimit {
	out := &jsonLimit{Name: l.Name, RequestsPerUnit: l.RequestsPerUnit}
	if l.Unit != 0 {
		out.Unit = UnitNames[l.Unit]
	}
	if l.UnitMultiplier > 1 {
		out.UnitMultiplier = l.UnitMultiplier
	}
	return out
}
