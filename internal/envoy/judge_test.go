package envoy

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
)

const perUser = "rules: [{name: u, by: [user], limit: 2/1m}]"

func TestTimelines(t *testing.T) {
	for name, c := range map[string]struct{ policy, steps string }{
		"a wait is rounded up, and works": {perUser, `
			user=ann -> OK: OK u 2/MINUTE left=1 reset=60
			19.9s
			user=ann -> OK: OK u 2/MINUTE left=0 reset=41
			user=ann -> OVER_LIMIT: OVER_LIMIT u 2/MINUTE left=0 reset=41
			user=bob -> OK: OK u 2/MINUTE left=1 reset=60
			41s
			user=ann -> OK: OK u 2/MINUTE left=1 reset=60`},
		"a bucket names the wait for this cost": {"rules: [{name: u, by: [user], limit: 6/1m, burst: 3}]", `
			user=ann +3 -> OK: OK u 6/MINUTE left=0 reset=30
			user=ann -> OVER_LIMIT: OVER_LIMIT u 6/MINUTE left=0 reset=10`},
		"each descriptor hears of the rules that read it": {`rules:
  - {name: u, by: [user], limit: 9/1m}
  - {name: free, when: plan == "free" && domain == "shop", by: [user], limit: 5/1h}
  - {name: i, by: [ip], limit: 7/1s}
  - {name: trial, by: [tag], limit: 0/1s, mode: shadow}`, `
			remote_address=192.0.2.1|user=ann|plan=free|tag=x|other=y| -> OK: OK i 7/SECOND left=6 reset=1 | OK free 5/HOUR left=4 reset=3600 | OK free 5/HOUR left=4 reset=3600 | OK | OK | OK`},
		"the address stands in for a missing key": {perUser, `
			remote_address=192.0.2.1|user= -> OK: OK u 2/MINUTE left=1 reset=60 | OK
			remote_address=192.0.2.1|user=ann -> OK: OK | OK u 2/MINUTE left=1 reset=60`},
		"a refusal by a rule that reads nothing still shows": {"rules: [{name: all, limit: 1/1h}, {name: u, by: [user], limit: 2/1m}]", `
			user=ann|tag=x -> OK: OK u 2/MINUTE left=1 reset=60 | OK
			user=ann|tag=x -> OVER_LIMIT: OK u 2/MINUTE left=1 reset=60 | OVER_LIMIT all 1/HOUR left=0 reset=3600
			user=ann -> OVER_LIMIT: OVER_LIMIT all 1/HOUR left=0 reset=3600`},
		"the wait covers a rule that counts refusals": {"rules: [{name: u, by: [user], limit: 1/1s}, {name: t, by: [tag], limit: 2/1h, count_refused: true}]", `
			user=ann|tag=x -> OK: OK u 1/SECOND left=0 reset=1 | OK t 2/HOUR left=1 reset=3600
			user=ann|tag=x -> OVER_LIMIT: OVER_LIMIT u 1/SECOND left=0 reset=3600 | OK t 2/HOUR left=0 reset=3600`},
		"block and exempt": {"exempt: [{name: e, when: path == '/up'}]\nblock: [{name: b, when: user == 'eve'}]\n" + perUser, `
			user=eve|path=/x -> OVER_LIMIT: OVER_LIMIT | OK
			user=eve|path=/x/../up?a=1 -> OK: OK | OK`},
		"a repeated key is judged for each value, and charged once": {perUser, `
			user=ann|user=ann -> OK: OK u 2/MINUTE left=1 reset=60 | OK u 2/MINUTE left=1 reset=60
			user=bob|user=ann|user=ann -> OK: OK u 2/MINUTE left=1 reset=60 | OK u 2/MINUTE left=0 reset=60 | OK u 2/MINUTE left=0 reset=60
			user=bob|user=ann -> OVER_LIMIT: OK u 2/MINUTE left=1 reset=60 | OVER_LIMIT u 2/MINUTE left=0 reset=60
			user=cy user=di user=ann -> OVER_LIMIT: OVER_LIMIT u 2/MINUTE left=0 reset=60`},
		"a descriptor's values stay together": {"rules: [{name: r, by: [user, tag], limit: 9/1m}]", `
			user=ann tag=x|user=bob tag=y tag=z -> OK: OK r 9/MINUTE left=8 reset=60 | OK r 9/MINUTE left=8 reset=60
			user=bob tag=y -> OK: OK r 9/MINUTE left=7 reset=60
			user=bob tag=z -> OK: OK r 9/MINUTE left=7 reset=60
			user=ann tag=z -> OK: OK r 9/MINUTE left=8 reset=60`},
		"secret values cannot be told apart": {"rules: [{name: s, by: [token], limit: 1/1m}]", `
			token=a -> OK: OK s 1/MINUTE left=0 reset=60
			token=b|token=a -> OVER_LIMIT: OVER_LIMIT s 1/MINUTE left=0 reset=60 | OVER_LIMIT s 1/MINUTE left=0 reset=60`},
		"costs": {"rules: [{name: u, by: [user], limit: 10/1m}, {name: t, by: [tag], unit: tokens, limit: 100/1m}]", `
			user=ann +2|plan=x +3|plan=x weir.unit=requests +1 -> OK: OK u 10/MINUTE left=7 reset=60 | OK | OK
			user=ann +0 -> OK: OK u 10/MINUTE left=7 reset=60
			user=ann|tag=x weir.unit=tokens +40 -> OK: OK u 10/MINUTE left=6 reset=60 | OK t 100/MINUTE left=60 reset=60
			user=ann +11 -> OVER_LIMIT: OVER_LIMIT u 10/MINUTE left=6 reset=60`},
		"actions": {"rules: [{name: u, by: [user], limit: 2/1m}, {name: a, action: export, by: [user], limit: 5/1m}]", `
			user=ann|weir.action=export -> OK: OK a 5/MINUTE left=4 reset=60 | OK
			user=ann -> OK: OK u 2/MINUTE left=1 reset=60`},
		"what is not an address skips no other rule": {perUser, `
			remote_address=unknown|ip=1.2.3|user=ann -> OK: OK | OK | OK u 2/MINUTE left=1 reset=60`},
	} {
		t.Run(name, func(t *testing.T) { play(t, c.policy, c.steps) })
	}
}

func TestLimitsInEnvoysUnits(t *testing.T) {
	for limit, want := range map[string]string{
		"5/90s":      "5/90SECOND left=4 reset=90",
		"5/15m":      "5/15MINUTE left=4 reset=900",
		"5/2d":       "5/2DAY left=4 reset=172800",
		"5/14d":      "5/2WEEK left=4 reset=1209600",
		"5/1mo":      "5/MONTH left=4 reset=2592000",
		"5/1y":       "5/YEAR left=4 reset=31536000",
		"5/100ms":    "50/SECOND left=4 reset=1",
		"3/1500ms":   "4/2SECOND left=2 reset=2",
		"10B/1 hour": "4294967295/HOUR left=4294967295 reset=3600",
	} {
		synctest.Test(t, func(t *testing.T) {
			start(t, "rules: [{name: u, by: [user], limit: "+limit+"}]").expect(request("user=ann"), "OK: OK u "+want)
		})
	}
}

func TestRequestCostHeadersAndMetadata(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, perUser)
		call := request("user=ann")
		call.HitsAddend = 2
		call.Descriptors[0].Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 1000, Unit: 1}
		if m := r.expect(call, "OK: OK u 2/MINUTE left=0 reset=60").DynamicMetadata; m != nil {
			t.Errorf("an admission has metadata %v", m)
		}
		refusal := r.expect(call, "OVER_LIMIT: OVER_LIMIT u 2/MINUTE left=0 reset=60")
		headers := map[string]string{}
		for _, h := range refusal.ResponseHeadersToAdd {
			headers[h.Key] = h.Value
		}
		want := map[string]string{"Ratelimit-Name": "u", "Retry-After": "60", "Ratelimit": `"u";r=0;t=60`, "Ratelimit-Policy": `"u";q=2;w=60`}
		if !maps.Equal(headers, want) {
			t.Errorf("headers are %v, want %v", headers, want)
		}
		if m := refusal.DynamicMetadata.AsMap(); !maps.Equal(m, map[string]any{"rule": "u", "reason": "over_limit"}) {
			t.Errorf("metadata is %v", m)
		}
	})
}

// raw sends bytes that the generated code would not write.
func (r *rig) raw(wire []byte) (*rlsv3.RateLimitResponse, error) {
	message, response := new(emptypb.Empty), new(rlsv3.RateLimitResponse)
	message.ProtoReflect().SetUnknown(wire)
	return response, r.conn.Invoke(r.t.Context(), rlsv3.RateLimitService_ShouldRateLimit_FullMethodName, message, response)
}

func TestBadRequestsChangeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, perUser)
		noDomain := request("user=ann")
		noDomain.Domain = ""
		var tags strings.Builder
		for i := range weir.MaxVariants + 2 {
			fmt.Fprintf(&tags, "tag=%d ", i)
		}
		for want, call := range map[string]*rlsv3.RateLimitRequest{
			"domain must not be empty":          noDomain,
			"descriptor list must not be empty": request(),
			"more than 64 descriptors":          request(slices.Repeat([]string{"user=ann"}, rls.MaxDescriptors+1)...),
			"more than 255 descriptor entries":  request("user=ann", strings.Repeat("x=y ", rls.MaxEntries)),
			"both charged and":                  request("user=ann +1", "-1"),
			"write ticket or settle":            request("user=ann weir.finish=later"),
			"has no weir.ticket":                request("user=ann weir.status=200"),
			"the ticket is unknown":             request("user=ann weir.ticket=w1.AAAA"),
			"descriptor 2: hits_addend is 1844": request("user=ann", "+18446744073709551615"),
			`unknown entry "weir.setle"`:        request("user=ann weir.setle=1"),
			`weir.unit is both "a" and "b"`:     request("user=ann weir.unit=a weir.unit=b"),
			`weir.action is both "a" and "b"`:   request("user=ann weir.action=a", "weir.action=b"),
			"attribute tag has 65537 bytes":     request("user=ann tag=" + strings.Repeat("x", weir.MaxAttributeBytes+1)),
			"65 sets of repeated attributes":    request("user=ann", tags.String()),
		} {
			if _, err := r.try(call); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want INVALID_ARGUMENT with %q", err, want)
			}
		}
		if _, err := r.try(request("user=ann x=" + strings.Repeat("x", rls.MaxBytes))); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("an oversize message got %v", err)
		}
		wire, _ := proto.Marshal(request("user=ann", "tag=x"))
		if _, err := r.raw(wire[:len(wire)-1]); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), "malformed") {
			t.Errorf("a truncated message got %v", err)
		}
		r.expect(request("user=ann"), "OK: OK u 2/MINUTE left=1 reset=60")
	})
}

func TestNothingThatAClientWritesIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, `rules: [{name: u, when: 'tag.matches("^[^a]*$") && tag.size() > 0', by: [user, path, host, method], limit: 1/1m}]`)
		wire, _ := proto.Marshal(request("user=@@@@ path=/%zz@@@@ host=@@@@ method=@@@@ tag=@@@@ ip=@@@@", "user=b@@@@"))
		wire = bytes.ReplaceAll(wire, []byte("@@@@"), []byte("\xff\xc0\x00\n"))
		for _, want := range []rlsv3.RateLimitResponse_Code{rlsv3.RateLimitResponse_OK, rlsv3.RateLimitResponse_OVER_LIMIT} {
			if response, err := r.raw(wire); err != nil || response.OverallCode != want {
				t.Errorf("bytes that are not UTF-8 got %v, %v; want %v", response, err, want)
			}
		}
		// Envoy takes 60 KiB of headers by default, and may copy them into every descriptor.
		largest := slices.Repeat([]string{"tag=a plan=b user=" + strings.Repeat("x", 60<<10)}, rls.MaxDescriptors)
		if _, err := r.try(request(largest...)); err != nil {
			t.Errorf("the largest request got %v", err)
		}
	})
}

func TestConcurrentCallsAcrossReloadsAreExact(t *testing.T) {
	const callers, each, limit = 16, 50, 30
	text := fmt.Sprintf("rules: [{name: u, by: [user], limit: %d/1h}]", limit)
	r := start(t, text)
	other := parse(t, strings.Replace(text, "[{", "[{name: t, by: [tag], limit: 1/1s}, {", 1))
	var admitted atomic.Int32
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			for i := range each {
				if caller == 0 && i == each/4 {
					r.engine.SetPolicy(other)
				}
				response, err := r.try(request(slices.Repeat([]string{fmt.Sprint("user=", caller%4)}, caller+1)...))
				if err != nil || len(response.Statuses) != caller+1 || response.Statuses[caller].GetCurrentLimit().GetName() != "u" {
					t.Errorf("caller %d got %v, %v", caller, response, err)
					return
				}
				if response.OverallCode == rlsv3.RateLimitResponse_OK {
					admitted.Add(1)
				}
			}
		})
	}
	wg.Wait()
	if got := admitted.Load(); got != 4*limit {
		t.Errorf("admitted %d, want %d", got, 4*limit)
	}
}
