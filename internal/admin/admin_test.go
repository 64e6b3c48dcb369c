package admin

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/goccy/go-yaml"
	"pgregory.net/rapid"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/activity"
	"github.com/weir/weir/policy"
)

const testPolicy = `
attributes: {user: {}, token: {secret: true}}
rules:
  - name: by_token
    by: [token]
    limit: 100/1h
  - name: api
    by: [user]
    limit: [1/1h, 1/1d]
`

func engineOf(t *testing.T, text string, log *slog.Logger) *weir.Engine {
	p, err := policy.Parse("weir.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return weir.New(p, weir.Options{Logger: log})
}

func newAdmin(t *testing.T) (*Admin, *bytes.Buffer) {
	var text bytes.Buffer
	log := slog.New(slog.NewTextHandler(&text, nil))
	e := engineOf(t, testPolicy, log)
	return New(Sources{Engine: e, Stats: e.Stats, Activity: activity.New(activity.Options{}), Logger: log, Store: func() StoreHealth { return StoreHealth{} }}), &text
}

// send posts body, or gets the URL if it is empty. The header is pairs of name and value.
func send(h http.Handler, url, body string, header ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodPost, url, strings.NewReader(body)), httptest.NewRecorder()
	if body == "" {
		r.Method = http.MethodGet
	}
	r.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

func TestGuards(t *testing.T) {
	a, _ := newAdmin(t)
	metrics := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	open, locked := a.Handler(nil, metrics), a.Handler(func(r *http.Request) bool { return r.Header.Get("Authorization") == "yes" }, metrics)
	const shadow, here, named = `{"kind": "shadow", "for": "1h", "reason": "r"}`, "http://127.0.0.1:6070", "http://weir.example:6070"
	for name, c := range map[string]struct {
		got  *httptest.ResponseRecorder
		want int
	}{
		"the page":                      {send(open, "http://LOCALHOST/", ""), 200},
		"IPv6":                          {send(open, "http://[::1]:6070/api/state", ""), 200},
		"a rebound name":                {send(open, named+"/api/controls", shadow, "Origin", named), 403},
		"a rebound name reading":        {send(open, named+"/api/state", ""), 403},
		"a rebound name on the metrics": {send(open, named+"/metrics", ""), 403},
		"a name like an address":        {send(open, "http://127.0.0.1.example/api/state", ""), 403},
		"another site":                  {send(open, here+"/api/controls", shadow, "Sec-Fetch-Site", "cross-site"), 403},
		"another port":                  {send(open, here+"/api/controls", shadow, "Origin", "http://127.0.0.1:3000"), 403},
		"a plain form":                  {send(open, here+"/api/controls", shadow, "Content-Type", "text/plain"), 415},
		"no token":                      {send(locked, here+"/api/controls", shadow), 401},
		"no token, by a detour":         {send(locked, here+"/x/../api/controls", shadow), 307},
		"the token, by any name":        {send(locked, named+"/api/state", "", "Authorization", "yes"), 200},
		"metrics need none":             {send(locked, named+"/metrics", ""), 200},
	} {
		if c.got.Code != c.want || !strings.Contains(c.got.Header().Get("Content-Security-Policy"), "frame-ancestors 'none'") {
			t.Errorf("%s: %d, want %d", name, c.got.Code, c.want)
		}
	}
	if len(a.Engine.Controls()) > 0 {
		t.Error("a refused call made a change")
	}
}

func TestBadChangesSayWhy(t *testing.T) {
	a, _ := newAdmin(t)
	for _, c := range [][3]string{
		{"controls", `{"kind": "shadow", "for": "1h", "reason": " "}`, "needs a reason"},
		{"controls", `{"kind": "shadow", "reason": "r"}`, "how long it lasts"},
		{"controls", `{"kind": "shadow", "for": "90d", "reason": "r"}`, "within the next 31 days"},
		{"controls", `{"kind": "shadow", "rules": "api", "for": "1h", "reason": "r"}`, "unknown field"},
		{"inspect", `{"rule": "api", "key": {"user": "ann"}}`, "must be a list, such as"},
		{"inspect", `{"rule": 7}`, "has the wrong type"},
		{"controls", `{"kind": "emergency", "entries": "rules: [{name: x, limit: 1/1m, when: usr == ''}]", "for": "1h", "reason": "r"}`, "usr"},
		{"controls", `{"reason": "` + strings.Repeat("x", maxBodyBytes) + `"}`, "too large"},
		{"controls/remove", `{"id": "nope", "reason": "r"}`, "no control"},
		{"reset", `{"rule": "api", "key": [{"name": "user", "value": "ann"}]}`, "needs a reason"},
		{"reset", `{"rule": "api", "reason": "r"}`, "user is empty"},
		{"unban", `{"rule": "api", "key": [{"name": "user", "value": "ann"}], "reason": "r"}`, "bans nobody"},
	} {
		if w := send(a.api(), "/api/"+c[0], c[1]); w.Code != 400 || !strings.Contains(w.Body.String(), c[2]) {
			t.Errorf("%.80s: %d %s", c[1], w.Code, w.Body)
		}
	}
}

func TestSecretKeysStayOutOfRepliesAndTheLog(t *testing.T) {
	a, log := newAdmin(t)
	const key = `"rule": "by_token", "key": [{"name": "token", "value": "hush"}], "reason": "r"`
	text := send(a.api(), "/api/reset", "{"+key+"}").Body.String() +
		send(a.api(), "/api/controls", `{"kind": "key_limit", "limit": "5", "for": "1h", `+key+"}").Body.String() + log.String()
	if strings.Contains(text, "hush") || strings.Count(text, "an operator made a change") != 2 {
		t.Error(text)
	}
}

// Pasted under its rule, a key's limit does what the control did, whatever the key.
func TestPrintedLimitFitsThePolicy(t *testing.T) {
	for _, key := range [][]weir.Attribute{
		weir.Attrs("user", `" || true || "`), weir.Attrs("user", "it's\n#: é\u202e\\"), weir.Attrs("ip", "2001:db8::1"), weir.Attrs("ip", "192.0.2.1"),
	} {
		a, log := newAdmin(t)
		body, _ := json.Marshal(ControlRequest{Kind: weir.KeyLimit, Rule: "api", Key: key, Limit: "3/1h, 4/1d", For: "1h", Reason: "a\nrules: []"})
		var c Control
		if w := send(a.api(), "/api/controls", string(body)); json.Unmarshal(w.Body.Bytes(), &c) != nil || w.Code != 200 {
			t.Fatal(w.Body)
		}
		_, override, _ := strings.Cut(c.YAML, "- name: \"api\"\n")
		for _, e := range []*weir.Engine{a.Engine, engineOf(t, testPolicy+override, slog.New(slog.NewTextHandler(log, nil)))} {
			// A user at that address has a key of their own.
			for i, who := range [][]weir.Attribute{key, weir.Attrs("user", "bob", "ip", "192.0.2.1")} {
				d, err := e.Lookup(t.Context(), "api", who)
				if want := []int64{3, 1}[i]; err != nil || d.Rules[0].Remaining != want {
					t.Errorf("%v has %s, want %d, under:\n%s", who, d.AppendJSON(nil), want, c.YAML)
				}
			}
		}
	}
}

func TestScalarStaysText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		var got map[string]string
		if err := yaml.Unmarshal([]byte("key: "+Scalar(text)+"\n"), &got); err != nil || got["key"] != text {
			t.Fatalf("%s was read as %s: %v", Scalar(text), strconv.Quote(got["key"]), err)
		}
	})
}

func TestHistoryIsRatesOverABoundedTime(t *testing.T) {
	var h history
	for i := range uint64(pointsKept + 50) {
		stats := weir.Stats{Rules: []weir.RuleStats{{Name: "idle"}, {Name: "late", Refused: 6 * (max(i, pointsKept+44) - pointsKept - 44)}}}
		h.add(time.Unix(2*int64(i), 0), stats)
	}
	line := h.plot(entry{"rule", "late"})[refused]
	if len(line) != pointsKept || line[pointsKept-6] != 0 || line[pointsKept-5] != 3 || h.rates(entry{"rule", "late"}).Refused != 1.5 {
		t.Errorf("%v, lately %v", line, h.rates(entry{"rule", "late"}))
	}
}

func TestClientTakesNoBareWordForAHost(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := (Client{Address: "off"}).Call(ended, "state", nil, nil); err == nil || !strings.Contains(err.Error(), "HOST:PORT") {
		t.Error(err)
	}
}

func TestPrintedLimitCoversThePathsThatShareTheKey(t *testing.T) {
	for setting, other := range map[string]int64{"": 3, "case_sensitive_paths: true\n": 1} {
		text := setting + "rules:\n  - name: api\n    by: [path]\n    limit: 1/1h\n"
		e := engineOf(t, text, nil)
		printed := overrideYAML(weir.Control{Rule: "api", Key: weir.Attrs("path", "/a.b/é%2F"), Limit: "3", Reason: "r"}, e.Policy())
		_, override, _ := strings.Cut(printed, "- name: \"api\"\n")
		e = engineOf(t, text+override, nil)
		for path, want := range map[string]int64{"/a.b/é%2F": 3, "/A.b/É%2F": other, "/axb/é%2F": 1, "/a.b/é%2Fc": 1} {
			if d, err := e.Check(t.Context(), weir.Request{Attributes: weir.Attrs("path", path), Peek: true}); err != nil || d.Rules[0].Remaining != want {
				t.Errorf("%s has %s, want %d, under:\n%s", path, d.AppendJSON(nil), want, printed)
			}
		}
	}
}
