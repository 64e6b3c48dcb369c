package weir_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir"
)

func TestClientAddress(t *testing.T) {
	r := newRig(t, "trusted_proxies: [10.0.0.0/8]\nrules: [{name: r, by: [ip], limit: 99/1m}]")
	for _, c := range []struct {
		name, peer, forwarded string
		viaProxy              bool
		want                  string
	}{
		{"direct", "192.0.2.1:5001", "", false, "ip=192.0.2.1"},
		{"forged by a direct client", "192.0.2.1:5002", "198.51.100.9", false, "ip=192.0.2.1"},
		{"forged behind a proxy", "10.0.0.1:80", "198.51.100.9, 192.0.2.1", false, "ip=192.0.2.1"},
		{"forged on a line of its own", "10.0.0.1:80", "198.51.100.9\n192.0.2.1", false, "ip=192.0.2.1"},
		{"two proxies", "10.0.0.1:80", "198.51.100.9,192.0.2.1\n10.0.0.2", false, "ip=192.0.2.1"},
		{"a port", "10.0.0.1:80", "192.0.2.1:5001", false, "ip=192.0.2.1"},
		{"IPv6 with a port", "10.0.0.1:80", "[2001:DB8:0:1ff::1]:5001", false, "ip=2001:db8:0:100::/56"},
		{"mapped", "[::ffff:10.0.0.1]:80", "::ffff:192.0.2.1", false, "ip=192.0.2.1"},
		{"no header", "10.0.0.1:80", "", false, "ip=10.0.0.1"},
		{"only proxies", "10.0.0.1:80", "10.0.0.3, 10.0.0.2", false, "ip=10.0.0.3"},
		{"junk hides nothing behind it", "10.0.0.1:80", "198.51.100.9, unknown", false, "ip=10.0.0.1"},
		{"an unlisted proxy that calls us", "127.0.0.1:80", "198.51.100.9, 192.0.2.1", true, "ip=192.0.2.1"},
	} {
		h := &weir.HTTPRequest{Peer: c.peer, ViaProxy: c.viaProxy, Header: http.Header{"X-Forwarded-For": strings.Split(c.forwarded, "\n")}}
		equal(t, c.name, r.do(weir.Request{HTTP: h}).Rules[0].Key(), c.want)
	}
}

func TestRotatingWithinAnIPv6PrefixEarnsNothing(t *testing.T) {
	r := newRig(t, "rules: [{name: r, by: [ip], limit: 1/1m}]")
	r.admits(1, 1, "ip=2001:db8:0:1::1")
	r.admits(0, 1, "ip=2001:db8:0:ff::2")
	r.admits(1, 1, "ip=2001:db8:0:100::1")
}

func TestPathSpellingsMeetRulesAndEarnNoExemption(t *testing.T) {
	r := newRig(t, `
exempt: [{name: assets, when: path.startsWith("/assets/")}]
rules: [{name: login, when: 'method == "POST" && host == "example.com" && path.glob("/login{,.*}")', limit: 0/1m}]`)
	for _, path := range []string{
		"/login", "/login/", "//login", "/login.json", "/login?x=1", "/%6cogin", "/assets/../login",
		"/assets/%2e%2E/login", "/assets/..%2flogin", "http://example.com/login",
	} {
		r.admits(0, 1, "method=post host=Example.com.:443 path="+path)
		equal(t, path, r.do(weir.Request{HTTP: &weir.HTTPRequest{Method: "POST", Host: "example.com", URI: path}}).Allowed, false)
	}
}

func TestSources(t *testing.T) {
	r := newRig(t, `
attributes:
  user: {from: [{header: x-user}, {query: user}, {cookie: user}], trim: true, lower: true}
  token: {header: X-Token, secret: true}
rules: [{name: r, by: [user, token], limit: 99/1m}]`)
	key := func(given, uri string, header http.Header) string {
		header.Set("X-Token", "hunter2")
		req := request(given)
		req.HTTP = &weir.HTTPRequest{URI: uri, Header: header}
		return r.do(req).Rules[0].Key()
	}
	equal(t, "caller", key("user=Ann", "/?user=b", http.Header{"X-User": {"c"}}), "user=ann token=***")
	equal(t, "header", key("", "/?user=b", http.Header{"X-User": {" Ann "}}), "user=ann token=***")
	equal(t, "query", key("", "/?a=1&%75ser=A%6En", http.Header{"X-User": {" "}}), "user=ann token=***")
	equal(t, "cookie", key("", "/", http.Header{"Cookie": {"a=1", "b=2; user=ann"}}), "user=ann token=***")
	equal(t, "text stays text", key("", "/?user=a%0Ab+ip=1", http.Header{}), `user="a\nb ip=1" token=***`)
}

func TestRequestLineIsNormalWhoeverReadsIt(t *testing.T) {
	sent := func(uri string) weir.Request {
		return weir.Request{HTTP: &weir.HTTPRequest{Method: "get", Host: "Shop.Test:80", URI: uri, Peer: "192.0.2.1:1"}}
	}
	r := newRig(t, "rules: [{name: r, by: [ip], limit: 99/1m}]")
	d := r.do(sent("/a//b/?c"))
	equal(t, "unused, for logs", d.Attribute("method")+" "+d.Attribute("host")+" "+d.Attribute("path"), "GET shop.test /a/b")
	x, err := r.Explain(t.Context(), sent("/a//b/?c"))
	if err != nil || !slices.Equal(x.Attributes, weir.Attrs("method", "GET", "host", "shop.test", "path", "/a/b", "ip", "192.0.2.1")) {
		t.Errorf("explained %+v, %v", x, err)
	}
	if err := r.Decide(t.Context(), &weir.Request{}, d); err != nil || d.Attribute("path") != "" {
		t.Errorf("the next request has the path %q, %v", d.Attribute("path"), err)
	}
	if _, err := r.Check(t.Context(), sent(strings.Repeat("/", weir.MaxAttributeBytes+1))); !errors.Is(err, weir.ErrInvalid) {
		t.Errorf("an unused path that is too long: %v", err)
	}
	for _, text := range []string{
		"rules: [{name: r, by: [path], limit: 1/1m}]",
		"rules: [{name: r, distinct: [path], limit: 1/1m}]",
		`{facts: {a: path == "/a"}, rules: [{name: r, when: a, limit: 1/1m}]}`,
		`rules: [{name: r, cost: 'path == "/a" ? 1 : 0', limit: 1/1m}]`,
	} {
		r, distinct := newRig(t, text), strings.Contains(text, "distinct")
		equal(t, text+" at first", r.do(sent("/a")).Allowed, true)
		equal(t, text+" respelled", r.do(sent("//a/")).Allowed, distinct)
		if !strings.Contains(text, "cost") {
			equal(t, text+" elsewhere", r.do(sent("/b")).Allowed, !distinct)
		}
	}
}

func TestSourcesAreReadFromWhatEnvoyPassesOn(t *testing.T) {
	r := newRig(t, `
attributes: {user: [{query: user}, {cookie: user}]}
rules: [{name: r, by: [user], limit: 99/1m}]`)
	for given, want := range map[string]string{
		"path=/a?x=1&user=ann": "user=ann", "cookie=a=1;user=bob": "user=bob", "path=/a cookie=user=bob": "user=bob", "path=/user=ann": "ip=192.0.2.1",
	} {
		equal(t, given, r.check("ip=192.0.2.1 " + given).Rules[0].Key(), want)
	}
}
