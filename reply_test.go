package weir_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
)

const replyPolicy = `
headers: %s
attributes: {user: {}}
rules:
  - {name: wide, limit: [100/1h, 50/500ms]}
  - {name: users, by: [user], limit: 2/1m}
  - {name: llm, unit: tokens, limit: 60/1m, burst: 30}
  - {name: trial, limit: 0/1s, mode: shadow}`

func TestHeaders(t *testing.T) {
	const terms = `Ratelimit-Policy: "users";q=2;w=60, "wide/1h";q=100;w=3600, "wide/500ms";q=50, "llm";q=60;qu="tokens";w=60` + "\n"
	const refusal = "Ratelimit-Name: users\nRetry-After: 40\n"
	reset := start.Unix() + 60
	for style, want := range map[string][2]string{
		"ietf": {
			terms + `Ratelimit: "users";r=1;t=60, "wide/1h";r=99;t=3600, "wide/500ms";r=49;t=1, "llm";r=30;t=0` + "\n",
			refusal + terms + `Ratelimit: "users";r=0;t=40, "wide/1h";r=98;t=3580, "wide/500ms";r=50;t=1, "llm";r=30;t=0` + "\n",
		},
		"gitlab": {
			fmt.Sprintf("Ratelimit-Name: users\nRatelimit-Limit: 2\nRatelimit-Observed: 1\nRatelimit-Remaining: 1\nRatelimit-Reset: %d\n", reset),
			fmt.Sprintf(refusal+"Ratelimit-Limit: 2\nRatelimit-Observed: 2\nRatelimit-Remaining: 0\nRatelimit-Reset: %d\n"+
				"Ratelimit-Resettime: Mon, 04 Jan 2027 12:01:20 GMT\n", reset),
		},
		"x-ratelimit": {
			fmt.Sprintf("X-Ratelimit-Limit: 2\nX-Ratelimit-Remaining: 1\nX-Ratelimit-Reset: %d\n", reset),
			fmt.Sprintf(refusal+"X-Ratelimit-Limit: 2\nX-Ratelimit-Remaining: 0\nX-Ratelimit-Reset: %d\n", reset),
		},
		"none": {"", refusal},
	} {
		r := newRig(t, fmt.Sprintf(replyPolicy, style))
		equal(t, style, headersOf(r.check("user=ann")), want[0])
		r.check("user=ann")
		r.advance(20_100 * time.Millisecond)
		d := r.check("user=ann")
		equal(t, style, headersOf(d), want[1])
		header := http.Header{}
		d.SetHeaders(header)
		equal(t, "headers set", len(header), strings.Count(want[1], "\n"))
		equal(t, "name", header.Get("RateLimit-Name"), "users")
	}
}

func TestJSON(t *testing.T) {
	r := newRig(t, `
attributes: {user: {}, team: {}}
rules:
  - {name: users, by: [user], limit: 1/1m}
  - {name: teams, by: [team], limit: 1/1m}`)
	req := weir.Request{Attributes: weir.Attrs("user", "a\"\n\xff\u2028é")}
	r.do(req)
	r.advance(18_800_500 * time.Microsecond)
	text := r.do(req).AppendJSON(nil)
	equal(t, "valid", json.Valid(text), true)
	equal(t, "reply", string(text), `{"allowed":false,"reason":"over_limit","rule":"users","retry_after_ms":41200,"degraded":false,`+
		`"rules":[{"name":"users","mode":"enforce","over":true,"limit":1,"period_ms":60000,"used":1,"remaining":0,"reset_ms":41200,`+
		`"wait_ms":41200,"reason":"over_limit","key":"user=\"a\\\"\\n\\xff\\u2028é\""}],"skipped":["teams"]}`)
}

func TestExplain(t *testing.T) {
	r := newRig(t, `
attributes: {user: {}, team: {}, token: {secret: true}}
exempt: [{name: health, when: path == "/health"}]
rules:
  - {name: everyone, by: [ip], limit: 9/1m}
  - {name: users, when: user != "", by: [user], limit: 1/1m, replaces: [everyone]}
  - {name: teams, by: [team], if_missing: skip, limit: 9/1m}
  - {name: export, action: export, limit: 9/1m}
  - {name: old, mode: off, limit: 9/1m}
  - {name: trial, mode: shadow, limit: 9/1m}`)
	x, err := r.Explain(t.Context(), request("user=ann token=hunter2 ip=192.0.2.1 path=/a/ usr=x"))
	equal(t, "error", err, nil)
	equal(t, "attributes", fmt.Sprint(x.Attributes, x.Ignored), "[{path /a} {ip 192.0.2.1} {token ***} {user ann}] [usr]")
	var steps strings.Builder
	for _, s := range x.Steps {
		fmt.Fprintln(&steps, s.Name, s.Matched, s.Why)
	}
	equal(t, "steps", steps.String(), `health false path == "/health" is false
everyone false it has no condition, but rule users replaces it
users true user != "" is true; it allows 1/1m to user=ann
teams false it has no condition, but it is skipped: team is empty
export false it judges only the action export
old false it is off
trial true it has no condition; it allows 9/1m to everybody together; in shadow, so it refuses nothing
`)
	r.admits(1, 2, "user=ann")
}

func TestHeadersStayTrueWhileTheirDecisionIsReused(t *testing.T) {
	r := newRig(t, "rules: [{name: all, limit: 1000/1m}]")
	var d weir.Decision
	headers := make([]http.Header, 300)
	for i := range headers {
		equal(t, "error", r.Decide(t.Context(), &weir.Request{}, &d), nil)
		headers[i] = http.Header{}
		d.SetHeaders(headers[i])
		headers[i].Add("Ratelimit", "the application's")
	}
	for i, h := range headers {
		equal(t, "headers", fmt.Sprint(h), fmt.Sprintf(`map[Ratelimit:["all";r=%d;t=60 the application's] Ratelimit-Policy:["all";q=1000;w=60]]`, 999-i))
	}
}
