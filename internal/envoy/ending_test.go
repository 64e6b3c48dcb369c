package envoy

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/internal/envoy/rls"
)

const (
	tokens = "rules: [{name: t, by: [user], unit: tokens, limit: 100/1m}, {name: r, by: [tag], limit: 9/1m}]"
	slot   = "rules: [{name: c, by: [user], concurrency: 1}]"
	login  = "rules: [{name: l, by: [user], limit: 2/1m, count_on: 401, ban: 1h}]"
)

func TestEndings(t *testing.T) {
	for name, c := range map[string]struct{ policy, steps string }{
		"a ticket corrects its estimate either way, once": {tokens, `
			user=ann weir.finish=ticket weir.unit=tokens +60 -> OK: OK t 100/MINUTE left=40 reset=60
			TICKET|TICKET weir.unit=tokens +10 -> OK: OK | OK
			TICKET weir.unit=tokens +90 -> error
			user=ann weir.finish=ticket weir.unit=tokens +5 -> OK: OK t 100/MINUTE left=85 reset=60
			TICKET weir.unit=tokens +500 -> OK: OK
			user=ann -> OVER_LIMIT: OVER_LIMIT t 100/MINUTE left=0 reset=60`},
		"a ticket with no cost keeps its estimate": {tokens, `
			user=ann weir.finish=ticket weir.unit=tokens +60 -> OK: OK t 100/MINUTE left=40 reset=60
			TICKET weir.unit=tokens -> OK: OK
			user=ann -> OK: OK t 100/MINUTE left=40 reset=60`},
		"a settlement lands past the limit, and touches no other unit": {tokens, `
			user=ann|tag=x|weir.finish=settle -> OK: OK t 100/MINUTE left=100 reset=60 | OK r 9/MINUTE left=8 reset=60 | OK
			user=ann|tag=x|weir.settle=true weir.unit=tokens +150 -> OK: OK t 100/MINUTE left=0 reset=60 | OK | OK
			user=ann|tag=x -> OVER_LIMIT: OVER_LIMIT t 100/MINUTE left=0 reset=60 | OK r 9/MINUTE left=8 reset=60
			user=ann weir.settle= weir.unit=tokens +1 -> OK: OK t 100/MINUTE left=0 reset=60
			user=ann weir.settle=false -> OVER_LIMIT: OVER_LIMIT t 100/MINUTE left=0 reset=60`},
		"a slot is freed by its own request's id": {slot, `
			user=ann weir.request_id=a -> OK: OK c 1/UNKNOWN left=0 reset=30
			user=ann weir.request_id=b -> OVER_LIMIT: OVER_LIMIT c 1/UNKNOWN left=0 reset=1
			user=ann weir.request_id=b weir.settle=true -> OK: OK c 1/UNKNOWN left=0 reset=30
			user=ann weir.request_id=c -> OVER_LIMIT: OVER_LIMIT c 1/UNKNOWN left=0 reset=1
			user=ann weir.request_id=a weir.settle=true -> OK: OK c 1/UNKNOWN left=1 reset=0
			user=ann weir.request_id=c -> OK: OK c 1/UNKNOWN left=0 reset=30`},
		"an id may be of any length": {slot, strings.ReplaceAll(`
			user=ann weir.request_id=LONGa -> OK: OK c 1/UNKNOWN left=0 reset=30
			user=ann weir.request_id=LONGb -> OVER_LIMIT: OVER_LIMIT c 1/UNKNOWN left=0 reset=1
			user=ann weir.request_id=LONGa weir.settle=true -> OK: OK c 1/UNKNOWN left=1 reset=0`, "LONG", strings.Repeat("x", 60<<10))},
		"a call that promises no ending takes no slot": {slot, `
			user=ann -> OK: OK c 1/UNKNOWN left=1 reset=0
			user=ann weir.finish=ticket -> OK: OK c 1/UNKNOWN left=0 reset=30
			user=ann -> OVER_LIMIT: OVER_LIMIT c 1/UNKNOWN left=0 reset=1
			TICKET weir.status=- -> OK: OK
			user=ann -> OK: OK c 1/UNKNOWN left=1 reset=0`},
		"failures alone count, and bring a ban": {login, `
			user=ann weir.finish=ticket -> OK: OK l 2/MINUTE left=1 reset=60
			TICKET weir.status=200 -> OK: OK
			user=ann weir.finish=ticket -> OK: OK l 2/MINUTE left=1 reset=60
			TICKET weir.status=401 -> OK: OK
			user=ann weir.finish=ticket -> OK: OK l 2/MINUTE left=0 reset=60
			TICKET weir.status=401 -> OK: OK
			59m
			user=ann weir.finish=ticket -> OVER_LIMIT: OVER_LIMIT l 0/HOUR left=0 reset=60
			1m
			user=ann weir.finish=ticket -> OK: OK l 2/MINUTE left=1 reset=60`},
		"a rule's own cost holds unless Envoy names one": {"rules: [{name: u, by: [user], limit: 20/1m, cost: 5}]", `
			user=ann -> OK: OK u 20/MINUTE left=15 reset=60
			user=ann +2 -> OK: OK u 20/MINUTE left=13 reset=60
			user=ann +0|tag=x -> OK: OK u 20/MINUTE left=12 reset=60 | OK`},
		"refunds go to the rules that take them": {"rules: [{name: u, by: [user], limit: 9/1m, refunds: true}, {name: t, by: [tag], limit: 9/1m}]", `
			user=ann +5|tag=x -> OK: OK u 9/MINUTE left=4 reset=60 | OK t 9/MINUTE left=4 reset=60
			user=ann -3|tag=x -> OK: OK u 9/MINUTE left=7 reset=60 | OK
			user=ann -1|tag=x|weir.settle=true -> OK: OK u 9/MINUTE left=8 reset=60 | OK | OK
			user=ann|tag=x -> OK: OK u 9/MINUTE left=7 reset=60 | OK t 9/MINUTE left=3 reset=60`},
		"a descriptor's limit goes to the rules that count by it": {`rules:
  - {name: u, by: [user], limit: 9/1m, caller_limit: true}
  - {name: t, by: [tag], limit: 9/1m, caller_limit: true}
  - {name: p, by: [plan], limit: 9/1m}`, `
			user=ann @5/1m|tag=x|plan=y @99/1m -> OK: OK u 5/MINUTE left=4 reset=60 | OK t 9/MINUTE left=8 reset=60 | OK p 9/MINUTE left=8 reset=60
			user=ann @50/1m|tag=x @7/2m -> OK: OK u 50/MINUTE left=48 reset=60 | OK t 7/2MINUTE left=6 reset=120
			user=ann @50/1m|user=ann plan=y @3/1m|@4/1m -> OK: OK u 50/MINUTE left=47 reset=60 | OK p 9/MINUTE left=7 reset=60 | OK
			user=ann|@30/1m|@40/1m -> OK: OK u 30/MINUTE left=26 reset=60 | OK | OK
			user=ann @99/9999999m -> OK: OK u 9/MINUTE left=4 reset=60`},
	} {
		t.Run(name, func(t *testing.T) { play(t, c.policy, c.steps) })
	}
}

func TestSettlementTakesTheCallsOwnHits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, call := start(t, tokens), request("user=ann", "tag=x", "weir.settle=true weir.unit=tokens")
		call.HitsAddend = 30
		r.expect(call, "OK: OK t 100/MINUTE left=70 reset=60 | OK | OK")
		r.expect(request("tag=x"), "OK: OK r 9/MINUTE left=8 reset=60")
	})
}

func TestATicketThatEnvoyCannotGetFreesItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, slot)
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		call := &rls.Request{Domain: "shop", Descriptors: []rls.Descriptor{{Entries: []rls.Entry{{Key: "user", Value: "ann"}, {Key: "weir.finish", Value: "ticket"}}}}}
		if err := r.server.ShouldRateLimit(gone, call, new(rls.Response)); err == nil {
			t.Error("a cancelled call was answered")
		}
		r.expect(request("user=ann"), "OK: OK c 1/UNKNOWN left=1 reset=0")
	})
}

func TestDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "rules: [{name: u, by: [user], limit: 3/1s, soft: 1}]")
		if first := r.expect(request("user=ann"), "OK: OK u 3/SECOND left=2 reset=1"); first.DynamicMetadata != nil || first.RequestHeadersToAdd != nil {
			t.Errorf("a request within soft got %v", first)
		}
		held := r.expect(request("user=ann"), "OK: OK u 3/SECOND left=1 reset=1")
		if h := held.RequestHeadersToAdd; held.DynamicMetadata.AsMap()["delay_ms"] != "334" || len(h) != 1 || h[0].Key != delayHeader || h[0].Value != "334" {
			t.Errorf("a request past soft got %v", held)
		}
	})
}
