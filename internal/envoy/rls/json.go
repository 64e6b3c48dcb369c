package rls

import (
	"maps"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

var codeNames = [...]string{"UNKNOWN", OK: "OK", OverLimit: "OVER_LIMIT"}

// UnitNames has each unit's name at its number.
var UnitNames = []string{"UNKNOWN", Second: "SECOND", Minute: "MINUTE", Hour: "HOUR", Day: "DAY", Month: "MONTH", Year: "YEAR", Week: "WEEK"}

// AppendJSON adds r to b as protojson would write it, in a fraction of the time.
func (r *Response) AppendJSON(b []byte) ([]byte, error) {
	w := append(jsonText(b), '{').text("overallCode", codeNames[r.Code]).open("statuses", '[')
	for i := range r.Statuses {
		w = w.status(&r.Statuses[i])
	}
	w = append(w, ']').headers("responseHeadersToAdd", r.Headers).headers("requestHeadersToAdd", r.RequestHeaders)
	if len(r.Metadata)+len(r.MoreMetadata) == 0 {
		return append(w, '}'), nil
	}
	w = w.open("dynamicMetadata", '{')
	for _, m := range r.Metadata {
		w = append(w.next().quote(m.Key), ':').quote(m.Value)
	}
	if len(r.MoreMetadata) == 0 {
		return append(w, "}}"...), nil
	}
	var more structpb.Struct
	if err := proto.Unmarshal(r.MoreMetadata, &more); err != nil {
		return nil, err
	}
	for _, m := range r.Metadata {
		delete(more.Fields, m.Key)
	}
	for _, key := range slices.Sorted(maps.Keys(more.Fields)) {
		value, err := json.Marshal(more.Fields[key].AsInterface(), json.Deterministic(true))
		if err != nil {
			return nil, err
		}
		w = append(append(w.next().quote(key), ':'), value...)
	}
	return append(w, "}}"...), nil
}

// jsonText is an object under way. As in protobuf, a field with its zero value is left out.
type jsonText []byte

func (w jsonText) status(s *Status) jsonText {
	w = append(w.next(), '{').text("code", codeNames[s.Code]).number("limitRemaining", s.Remaining)
	if l := &s.Limit; s.HasLimit {
		w = w.open("currentLimit", '{').text("name", l.Name).number("requestsPerUnit", l.RequestsPerUnit)
		if l.Unit != 0 {
			w = w.text("unit", UnitNames[l.Unit])
		}
		if l.UnitMultiplier > 1 {
			w = w.number("unitMultiplier", l.UnitMultiplier)
		}
		w = append(strconv.AppendInt(append(w, '}').open("durationUntilReset", '"'), s.ResetSeconds, 10), `s"`...)
	}
	return append(w, '}')
}

func (w jsonText) headers(name string, headers []Entry) jsonText {
	if len(headers) == 0 {
		return w
	}
	w = w.open(name, '[')
	for _, h := range headers {
		w = append(append(w.next(), '{').text("key", h.Key).text("value", h.Value), '}')
	}
	return append(w, ']')
}

// next adds a comma, unless an object or a list has just been opened.
func (w jsonText) next() jsonText {
	if last := w[len(w)-1]; last == '{' || last == '[' {
		return w
	}
	return append(w, ',')
}

func (w jsonText) field(name string) jsonText {
	return append(append(append(w.next(), '"'), name...), `":`...)
}

func (w jsonText) open(name string, first byte) jsonText { return append(w.field(name), first) }

func (w jsonText) text(name, value string) jsonText {
	if value == "" {
		return w
	}
	return w.field(name).quote(value)
}

func (w jsonText) number(name string, n uint32) jsonText {
	if n == 0 {
		return w
	}
	return strconv.AppendUint(w.field(name), uint64(n), 10)
}

func (w jsonText) quote(text string) jsonText {
	w, _ = jsontext.AppendQuote(w, text) // The only error is for invalid UTF-8, which is replaced.
	return w
}
