package api

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store/memory"
)

const testPolicy = `
trusted_proxies: [10.0.0.0/8]
attributes:
  user: {}
  team: {header: X-Team}
block:
  - {name: scrapers, when: 'path == "/wp-admin"'}
rules:
  - {name: per_user, by: [user], limit: 2/1m}
  - {name: per_team, when: 'team != "" && host == "example.com" && method == "PUT"', by: [team], limit: 1/1m}
  - {name: tokens, action: chat, unit: tokens, by: [user], limit: 1000/1m}
`

func newHandler(t testing.TB, text string) *Handler {
	t.Helper()
	p, err := policy.Parse("weir.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	frozen := memory.New(memory.Options{Clock: func() quota.Time { return 1_800_000_000_000_000 }})
	return New(weir.New(p, weir.Options{Store: frozen}), func() bool { return true })
}

func serve(h http.Handler, method, target string, body io.Reader, header ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, target, body), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

func post(h http.Handler, body string, header ...string) *httptest.ResponseRecorder {
	return serve(h, http.MethodPost, "/v1/check", strings.NewReader(body), header...)
}

type step struct {
	body   string
	status int
	reply  string
}

func TestTimelines(t *testing.T) {
	const ann = `{"attributes": {"user": "ann"}}`
	raw := func(peer, headers string) string {
		return fmt.Sprintf(`{"request": {"method": "PUT", "uri": "/x?y=1", "peer": %q, "headers": %s}}`, peer, headers)
	}
	for name, steps := range map[string][]step{
		"each key has a limit": {
			{ann, 200, `"remaining":1`}, {ann, 200, `"remaining":0`},
			{ann, 429, `"rule":"per_user","retry_after_ms":60000`},
			{`{"attributes": {"user": "bob"}}`, 200, `"remaining":1`},
		},
		"the application's word wins": {
			{`{"attributes": {"user": "bob"}, "authenticated": {"user": "ann"}}`, 200, `"used":1`}, {ann, 200, `"used":2`},
		},
		"bytes sent as latin1 are the same key": {
			{raw("192.0.2.1", `{"Host": "example.com", "X-Team": "é"}`), 200, `"per_team"`},
			{raw("192.0.2.2", `{"Host": "example.com", "X-Team": "Ã©"}, "encoding": "latin1"`), 429, `"rule":"per_team"`},
			{raw("192.0.2.2", `{"X-Team": "€"}, "encoding": "latin1"`), 400, `past U+00FF`},
		},
		"a peer is an address or a Unix socket": {
			{raw("junk", `{}`), 400, `the peer is \"junk\"`},
			{raw("unix:/run/app.sock", `{}`), 200, `"used":1`}, {raw("<local>", `{}`), 200, `"used":2`}, {raw("127.0.0.1", `{}`), 429, `ip=127.0.0.1`},
		},
		"every spelling is one key": {
			{"\ufeff\r\n" + ann + "\r\n", 200, `"used":1`},
			{`{"attributes": {"us\u0065r": "\u0061nn", "other": "x"}}`, 200, `"used":2`},
		},
		"a peek spends nothing": {
			{`{"attributes": {"user": "ann"}, "peek": true}`, 200, `"used":0`},
			{`{"attributes": {"user": "ann"}, "peek": false}`, 200, `"used":1`},
		},
		"null is absent": {
			{`{"attributes": {"user": null, "ip": "192.0.2.1"}, "cost": null, "action": null, "request": null, "peek": null}`, 200, `"used":1`},
			{`{"attributes": {"ip": "192.0.2.1"}, "cost": {"requests": null}}`, 200, `"used":2`},
			{`{}`, 200, `"skipped":["per_user"]`},
		},
		"costs": {
			{`{"attributes": {"user": "ann"}, "cost": 0}`, 200, `"used":0`},
			{`{"attributes": {"user": "ann"}, "cost": 999999999999999}`, 429, `"reason":"never_fits"`},
			{`{"attributes": {"user": "ann"}, "cost": 2.0}`, 200, `"used":2`},
			{`{"attributes": {"user": "ann"}, "action": "chat", "cost": {"tokens": 9e2}}`, 200, `"remaining":100`},
			{`{"attributes": {"user": "ann"}, "action": "chat", "cost": {"tokens": 101}}`, 429, `"rule":"tokens"`},
		},
		"a raw request is identified": {
			{raw("192.0.2.1:5001", `{"x-forwarded-for": "198.51.100.1"}`), 200, `"used":1`},
			{raw("10.0.0.1:80", `{"X-Forwarded-For": ["198.51.100.2", "192.0.2.1"], "x-forwarded-for": "10.0.0.2"}`), 200, `"used":2`},
			{raw("192.0.2.1:5002", `{}`), 429, `"key":"ip=192.0.2.1"`},
			{raw("192.0.2.2", `{"host": "example.com", "x-team": "red"}`), 200, `"name":"per_team"`},
			{raw("192.0.2.3", `{"host": "example.com", "x-team": ["red"]}`), 429, `"rule":"per_team"`},
			{raw("192.0.2.3", `{}`), 200, `"used":1`},
			{`{"request": {"uri": "/a/../wp-admin?x"}}`, 403, `"rule":"scrapers"`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHandler(t, testPolicy)
			for _, s := range steps {
				if w := post(h, s.body); w.Code != s.status || !strings.Contains(w.Body.String(), s.reply) || !json.Valid(w.Body.Bytes()) {
					t.Fatalf("%s\ngot %d %swant %d with %s", s.body, w.Code, w.Body, s.status, s.reply)
				}
			}
		})
	}
}

func TestRefusalHeaders(t *testing.T) {
	h := newHandler(t, testPolicy)
	post(h, `{"attributes": {"user": "ann"}, "cost": 2}`)
	w := post(h, `{"attributes": {"user": "ann"}}`, "Content-Type", "application/x-www-form-urlencoded")
	for name, want := range map[string]string{
		"Content-Type": "application/json", "Retry-After": "60", "RateLimit-Name": "per_user",
		"RateLimit": `"per_user";r=0;t=60`, "RateLimit-Policy": `"per_user";q=2;w=60`,
	} {
		if got := w.Header().Get(name); got != want {
			t.Errorf("%s: %q, want %q", name, got, want)
		}
	}
}

// members writes n members of an object, each with the same value.
func members(n int, value string) string {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprintf(`"k%d":%s`, i, value)
	}
	return strings.Join(list, ",")
}

const prefix = `{"attributes": {"user": "ann"}, `

var badBodies = map[string]string{
	"":                                     "the body is empty",
	" \n":                                  "the body is empty",
	"user=ann":                             "malformed JSON at byte 0",
	"[]":                                   "the body must be an object, not a list",
	"null":                                 "the body must be an object, not null",
	prefix:                                 "unexpected EOF",
	prefix + `}`:                           "malformed JSON",
	prefix + `"cost": 1} {}`:               "trailing data",
	prefix + `"cost": 1}]`:                 "trailing data",
	prefix + `"cots": 1}`:                  `unknown field "cots"; did you mean "cost"?`,
	prefix + `"cots": null}`:               `unknown field "cots"`,
	prefix + `"user": "ann"}`:              `unknown field "user"; the fields are attributes,`,
	prefix + `"attributes": {}}`:           `duplicate key "attributes"`,
	prefix + `"cost": -1}`:                 `"cost" must not be negative`,
	prefix + `"cost": 1.5}`:                `"cost" must be a whole number`,
	prefix + `"cost": 1e15}`:               `"cost" is too large`,
	prefix + `"cost": 1e999}`:              `"cost" is too large`,
	prefix + `"cost": "1"}`:                `"cost" must be a number, not a string`,
	prefix + `"cost": {"tokens": -1}}`:     `"cost.tokens" must not be negative`,
	prefix + `"cost": {"": 0}}`:            `needs the name of a unit`,
	prefix + `"action": 1}`:                `"action" must be a string, not a number`,
	prefix + `"peek": "yes"}`:              `"peek" must be true or false, not a string`,
	prefix + `"request": {"url": "/"}}`:    `unknown field "request.url"; did you mean "uri"?`,
	`{"attributes": {"user": 7}}`:          `"attributes.user" must be a string, not a number`,
	`{"attributes": {"ip": "me"}}`:         "not one IP address",
	`{"attributes": {"user": "\ud800"}}`:   "surrogate",
	"{\"attributes\":{\"user\":\"\xff\"}}": "invalid UTF-8",

	prefix + `"cost": 18446744073709551617}`:                          `"cost" is too large`,
	`{"attributes": {"user": "a", "us\u0065r": "b"}}`:                 `duplicate key "attributes.user"`,
	prefix + `"request": {"headers": {"A": 1}}}`:                      "must be a string or a list of strings, not a number",
	prefix + `"request": {"headers": {"A": [null]}}}`:                 `"request.headers.A.0" must be a string, not null`,
	`{"attributes": {"user": ` + strings.Repeat("[", 20000):           "must be a string, not a list",
	`{"attributes": {` + members(257, `"v"`) + `}}`:                   "limit of 256 attributes",
	prefix + `"cost": {` + members(257, "1") + `}}`:                   "limit of 256 units",
	prefix + `"request": {"headers": {` + members(1025, `""`) + `}}}`: "limit of 1024 header lines",
	`{"attributes": {"user": "` + strings.Repeat("a", 65537) + `"}}`:  "the most is 65536",
	`{"` + strings.Repeat("a", 65537) + `": 1}`:                       "unknown field",
}

func wantError(t *testing.T, w *httptest.ResponseRecorder, status int, cause string) {
	t.Helper()
	var reply struct{ Error string }
	err := json.Unmarshal(w.Body.Bytes(), &reply)
	if err != nil || w.Code != status || !strings.Contains(reply.Error, cause) || w.Body.Len() > 300 {
		t.Errorf("got %d %.400s, want %d with %s", w.Code, w.Body, status, cause)
	}
}

func wantUnspent(t *testing.T, h http.Handler) {
	t.Helper()
	if w := post(h, prefix+`"peek": true}`); !strings.Contains(w.Body.String(), `"used":0`) {
		t.Errorf("the tally changed: %s", w.Body)
	}
}

func TestBadBodies(t *testing.T) {
	h := newHandler(t, testPolicy)
	for body, cause := range badBodies {
		wantError(t, post(h, body), http.StatusBadRequest, cause)
	}
	wantUnspent(t, h)
	if got := h.Malformed() + h.engine.Stats().Invalid; got != uint64(len(badBodies)) {
		t.Errorf("%d of %d were counted", got, len(badBodies))
	}
}

func TestBodyLimit(t *testing.T) {
	h := newHandler(t, testPolicy)
	body := prefix + `"cost": 1}`
	body += strings.Repeat(" ", weir.MaxCallBytes-len(body))
	wantError(t, post(h, body+" "), http.StatusRequestEntityTooLarge, "larger than 1048576 bytes")
	chunked := io.MultiReader(strings.NewReader(body + " "))
	wantError(t, serve(h, http.MethodPost, "/v1/check", chunked), http.StatusRequestEntityTooLarge, "larger than")
	wantUnspent(t, h)
	if w := post(h, body); w.Code != http.StatusOK {
		t.Errorf("a body at the limit got %d", w.Code)
	}
}

func TestRoutes(t *testing.T) {
	h := newHandler(t, testPolicy)
	w := serve(h, http.MethodGet, "/v1/check", strings.NewReader(prefix+`"cost": 1}`))
	wantError(t, w, http.StatusMethodNotAllowed, "use POST")
	if got := w.Header().Get("Allow"); got != "POST" {
		t.Errorf("Allow: %q", got)
	}
	wantError(t, serve(h, http.MethodPost, "/check", nil), http.StatusNotFound, "/v1/check")
	wantUnspent(t, h)
	if w := serve(h, http.MethodGet, "/healthcheck", nil); w.Code != http.StatusOK || w.Body.String() != "OK" {
		t.Errorf("health: %d %s", w.Code, w.Body)
	}
}

func TestWebPagesSpendNothing(t *testing.T) {
	h := newHandler(t, testPolicy)
	body := prefix + `"cost": 1}`
	for _, header := range [][]string{
		{"Sec-Fetch-Site", "cross-site", "Origin", "https://other.example"},
		{"Sec-Fetch-Site", "same-site"},
		{"Origin", "null"},
		{"Origin", "http://example.com"}, // equal to the Host
	} {
		wantError(t, post(h, body, header...), http.StatusForbidden, "cross-origin")
	}
	wantUnspent(t, h)
	if w := post(h, body, "Sec-Fetch-Mode", "cors"); w.Code != http.StatusOK {
		t.Errorf("Node's fetch got %d", w.Code)
	}
}

func TestConcurrentCallsKeepTheirOwnKeys(t *testing.T) {
	h := newHandler(t, testPolicy)
	var callers sync.WaitGroup
	var admitted atomic.Int64
	for caller := range 16 {
		user := fmt.Sprint("user", caller%8)
		callers.Go(func() {
			for range 50 {
				w := post(h, fmt.Sprintf(`{"attributes": {"user": %q}}`, user))
				if w.Code == http.StatusOK {
					admitted.Add(1)
				} else if !strings.Contains(w.Body.String(), `"user=`+user+`"`) {
					t.Errorf("%s got %s", user, w.Body)
				}
			}
		})
	}
	callers.Wait()
	if admitted.Load() != 16 {
		t.Errorf("8 users with a limit of 2 were admitted %d times", admitted.Load())
	}
}

func TestIdentityReport(t *testing.T) {
	h := newHandler(t, testPolicy)
	body := `{"request": {"headers": {"X-Team": "a"}}, "authenticated": {"team": "a", "user": "ann"}}`
	w, stats := serve(h, http.MethodPost, "/v1/identity", strings.NewReader(body)), h.engine.Stats()
	if w.Code != 204 || stats.Disagreements["user"] != 1 || stats.Disagreements["team"] != 0 || stats.Decisions[weir.WithinLimits] != 0 {
		t.Errorf("status %d, %+v", w.Code, stats)
	}
}
