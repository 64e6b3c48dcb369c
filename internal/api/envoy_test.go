package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/weir/weir/internal/envoy/rls"
)

func descriptorOf(fields string) string { return `{"domain": "d", "descriptors": [{` + fields + `}]}` }

// FuzzEnvoyRequest holds /json to what the gRPC door makes of a message that protojson has read.
func FuzzEnvoyRequest(f *testing.F) {
	var d envoyDecoder
	for _, body := range []string{
		`{}`, `{"domain": null, "descriptors": null, "hits_addend": "7"}`, `{"hitsAddend": 4294967295, "descriptors": [{}, {"entries": [{}]}]}`,
		`{"descriptors": [{"entries": [{"key": "a", "value": "\u00e9\n"}, {"value": "b"}]}, {"entries": [{"key": "c"}]}]}`,
		descriptorOf(`"hitsAddend": "18446744073709551615", "isNegativeHits": true`), descriptorOf(`"hits_addend": 0, "is_negative_hits": false`),
		descriptorOf(`"hitsAddend": 9e2, "limit": {}`), descriptorOf(`"hitsAddend": null, "limit": null`),
		descriptorOf(`"limit": {"requests_per_unit": "5", "unit": "YEAR", "unit_multiplier": 0}`),
		descriptorOf(`"limit": {"requestsPerUnit": 5.0, "unit": 7, "unitMultiplier": "15"}`),
	} {
		if err := errors.Join(protojson.Unmarshal([]byte(body), new(rlsv3.RateLimitRequest)), d.decode(bytes.NewBufferString(body))); err != nil {
			f.Fatal(body, err)
		}
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		var message rlsv3.RateLimitRequest
		var want rls.Request
		err := d.decode(bytes.NewBufferString(body))
		if protojson.Unmarshal([]byte(body), &message) != nil {
			return
		}
		if wire, _ := proto.Marshal(&message); want.Unmarshal(wire) != nil {
			return
		}
		show := func(r *rls.Request) string { return fmt.Sprintf("%q %+v %d", r.Domain, r.Descriptors, r.HitsAddend) }
		// protojson lets some malformed numbers by, and negative units, which mean nothing.
		if err != nil && !strings.Contains(err.Error(), "malformed") && !strings.Contains(err.Error(), "must not be negative") || err == nil && show(&d.request) != show(&want) {
			t.Errorf("got %s (error %v), want %s", show(&d.request), err, show(&want))
		}
	})
}

func TestEnvoyJSON(t *testing.T) {
	h := newHandler(t, testPolicy)
	h.HandleEnvoy(func(_ context.Context, request *rls.Request, response *rls.Response) error {
		if response.Reset(1); request.HitsAddend > 1 {
			response.Code = rls.OverLimit
		}
		if request.Domain == "unknown" {
			return errors.New("no such domain")
		}
		return nil
	})
	for _, s := range []step{
		{`{}`, 200, `{"overallCode":"OK","statuses":[{"code":"OK"}]}`},
		{`{"hits_addend": "2"}`, 429, `"OVER_LIMIT"`},
		{descriptorOf(`"hitsAddend": "9e2", "limit": {"unit": "DAY", "requestsPerUnit": 1.0}`), 200, `"OK"`},
		{`{"domain": "unknown"}`, 400, "no such domain"},
		{`{"domian": "d"}`, 400, `did you mean "domain"`},
		{`{"hits_addend": 1, "hitsAddend": 2}`, 400, "given twice"},
		{`{"hitsAddend": 4294967296}`, 400, "from 0 to 4294967295"},
		{`{"hitsAddend": "NaN"}`, 400, "whole number"},
		{`{"descriptors": {}}`, 400, "must be a list"},
		{descriptorOf(`"hitsAddend": -1`), 400, "whole number"},
		{descriptorOf(`"limit": {"unit": "FORTNIGHT"}`), 400, `"descriptors.0.limit.unit" must be a unit`},
		{descriptorOf(strings.Repeat("},{", rls.MaxDescriptors)), 400, "more than 64 descriptors"},
		{descriptorOf(`"entries": [{` + strings.Repeat("},{", rls.MaxEntries) + "}]"), 400, "more than 255"},
		{strings.Repeat(" ", rls.MaxBytes) + "{}", 400, "larger than"},
	} {
		if w := serve(h, http.MethodPut, "/json", strings.NewReader(s.body)); w.Code != s.status || !strings.Contains(w.Body.String(), s.reply) {
			t.Errorf("%.80s: got %d %s, want %d %s", s.body, w.Code, w.Body, s.status, s.reply)
		}
	}
}
