package weir_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/api"
)

func apiOf(r *rig) http.Handler { return api.New(r.Engine, func() bool { return true }) }

func remoteOf(t *testing.T, h http.Handler, o weir.RemoteOptions) *weir.Remote {
	t.Helper()
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return dialRemote(t, server.URL, o)
}

func dialRemote(t *testing.T, url string, o weir.RemoteOptions) *weir.Remote {
	t.Helper()
	if o.Timeout == 0 {
		o.Timeout = time.Minute
	}
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	remote, err := weir.NewRemote(url, o)
	equal(t, "error", err, nil)
	t.Cleanup(remote.Close)
	return remote
}

func everythingIn(d *weir.Decision) string {
	header := http.Header{}
	d.SetHeaders(header)
	// Only a remote decision needs a ticket for what it holds.
	body := strings.Replace(string(d.AppendJSON(nil)), `,"ticket":"`+d.Ticket+`"`, "", 1)
	text := fmt.Sprintln(d.Status(), header, body, d.Strip(), d.Holds())
	for _, o := range d.Rules {
		text += fmt.Sprintln(o.Reason, o.Cost, o.Wait, o.Quota.Capacity())
	}
	if o := d.Tightest(); o != nil {
		text += o.Rule.Name
	}
	return text
}

func TestARemoteDecisionIsALocalOne(t *testing.T) {
	const text = `
headers: [ietf, gitlab, x-ratelimit]
attributes: {user: {header: X-User}, team: {}}
exempt: [{name: health, when: path == "/health"}]
block: [{name: probes, when: path == "/é"}]
rules:
  - {name: users, by: [user], limit: [2/1s, 3/1h]}
  - {name: tokens, unit: tokens, limit: 100/10s, burst: 50}
  - {name: trial, mode: shadow, limit: 1/1m}
  - {name: teams, by: [team], if_missing: skip, limit: 9/1m}
  - {name: export, action: export, by: [team], if_missing: refuse, limit: 1/1m}`
	local, served := newRig(t, text), newRig(t, text)
	remote := remoteOf(t, apiOf(served), weir.RemoteOptions{})
	raw := func(uri, user string) weir.Request {
		header := http.Header{"X-User": {user, "second"}, "X-Forwarded-For": {"192.0.2.7"}}
		return weir.Request{HTTP: &weir.HTTPRequest{Method: "GET", URI: uri, Peer: "192.0.2.1:80", ViaProxy: true, Header: header}}
	}
	known := raw("/", "stray")
	known.Authenticated = weir.Attrs("user", "ann")
	var got weir.Decision
	reasons := map[weir.Reason]bool{}
	for range 5 {
		for _, req := range []weir.Request{
			known, raw("/", "\xff\"é"), raw("/", ""), raw("/é", "ann"), raw("/health", "ann"), request("action=export"), request("action=export team=a"),
			request("user=x user=bob user=", weir.Cost{Unit: "tokens", Amount: 20}), request("user=eve", weir.Cost{Unit: "tokens", Amount: 51}),
			{Attributes: weir.Attrs("user", "bob"), Costs: []weir.Cost{{Amount: 2}}, Peek: true},
		} {
			equal(t, "error", remote.Decide(t.Context(), &req, &got), nil)
			equal(t, "decision", everythingIn(&got), everythingIn(local.do(req)))
			reasons[got.Reason] = true
		}
		local.advance(400 * time.Millisecond)
		served.advance(400 * time.Millisecond)
	}
	equal(t, "reasons seen", len(reasons), 6)
	equal(t, "reporting", remote.ReportIdentity(t.Context(), &known), nil)

	// A decision may be reused by an engine.
	equal(t, "error", served.Decide(t.Context(), &known, &got), nil)
	equal(t, "reused decision", everythingIn(&got), everythingIn(local.do(known)))
}

func TestNoRequestPassesForAnOutage(t *testing.T) {
	remote := remoteOf(t, apiOf(newRig(t, "rules: [{name: closed, limit: 0/1m}]")), weir.RemoteOptions{})
	withHeader := func(lines ...string) weir.Request {
		return weir.Request{HTTP: &weir.HTTPRequest{Header: http.Header{"X-Pad": lines}}}
	}
	var d weir.Decision
	for name, req := range map[string]weir.Request{
		"huge":       withHeader(strings.Repeat("\xff", 8<<20)),
		"many lines": withHeader(make([]string, 2000)...),
		"long value": request("path=" + strings.Repeat("x", weir.MaxAttributeBytes+1)),
		"not UTF-8":  request("user=\xff"),
		"no address": request("ip=junk"),
		"negative":   request("", weir.Cost{Amount: -1}),
		"repeated":   {Also: [][]weir.Attribute{weir.Attrs("user", "bob")}},
	} {
		equal(t, name, errors.Is(remote.Decide(t.Context(), &req, &d), weir.ErrInvalid), true)
	}
	gone, hangUp := context.WithCancel(t.Context())
	hangUp()
	equal(t, "error", remote.Decide(gone, &weir.Request{}, &d), nil)
	equal(t, "the verdict on a client that hung up", d.Rule, "closed")

	for _, status := range []int{301, 308, 401, 403, 404} {
		guard := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		equal(t, fmt.Sprint(status), errors.Is(remoteOf(t, guard, weir.RemoteOptions{}).Decide(t.Context(), &weir.Request{}, &d), weir.ErrInvalid), true)
	}
}

func TestRemoteFailurePosture(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"5xx":      func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"408":      func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestTimeout) },
		"bare 429": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) },
		"not Weir": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") },
		"crash":    func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"stall": func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		},
	} {
		for closed, want := range map[bool]string{false: "200 within_limits true map[]", true: "429 store_error true map[Retry-After:[1]]"} {
			var log bytes.Buffer
			remote := remoteOf(t, fault, weir.RemoteOptions{Timeout: 30 * time.Millisecond, FailClosed: closed, Logger: slog.New(slog.NewTextHandler(&log, nil))})
			for range 3 {
				d, header := weir.Decision{Rule: "stale"}, http.Header{}
				equal(t, "error", remote.Decide(t.Context(), &weir.Request{}, &d), nil)
				d.SetHeaders(header)
				equal(t, name, fmt.Sprintf("%d %s %t %v%s", d.Status(), d.Reason, d.Degraded, header, d.Rule), want)
			}
			equal(t, name+": log lines", strings.Count(log.String(), "\n"), 1)
			equal(t, name+": a report fails", remote.ReportIdentity(t.Context(), &weir.Request{}) != nil, true)
		}
	}
}

func TestRemoteStripsBypassHeadersWhileTheServerIsAway(t *testing.T) {
	served := apiOf(newRig(t, fmt.Sprintf("exempt: [{name: edge, header: x-edge, secret_file: %s}]\nrules: [{name: r, limit: 9/1m}]", tempFile(t, "correct-horse-battery"))))
	var up atomic.Bool
	remote := remoteOf(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if up.Load() {
			served.ServeHTTP(w, r)
		}
	}), weir.RemoteOptions{})
	strip := func(serving bool, req weir.Request) string {
		var d weir.Decision
		up.Store(serving)
		equal(t, "error", remote.Decide(t.Context(), &req, &d), nil)
		equal(t, "degraded", d.Degraded, !serving)
		return fmt.Sprint(d.Strip())
	}
	equal(t, "before any verdict", strip(false, from("Limit-Bypass", "a", "Accept", "b")), "[Limit-Bypass]")
	equal(t, "in a verdict", strip(true, from()), "[X-Edge]")
	equal(t, "remembered", strip(false, from("Limit-Bypass", "a", "X-Edge", "b")), "[X-Edge]")
}

func TestRemoteKeepsOneTLSConnectionAndSendsItsToken(t *testing.T) {
	handler := apiOf(newRig(t, "rules: [{name: all, limit: 2/1m}]"))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer sesame" {
			handler.ServeHTTP(w, r)
		}
	}))
	var connections atomic.Int64
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.StartTLS()
	defer server.Close()
	roots := server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	remote := dialRemote(t, server.URL, weir.RemoteOptions{Token: "sesame\n", TLS: &tls.Config{RootCAs: roots}})
	statuses := map[int]int{}
	for range 5 {
		var d weir.Decision
		equal(t, "error", remote.Decide(t.Context(), &weir.Request{}, &d), nil)
		statuses[d.Status()]++
	}
	equal(t, fmt.Sprint(statuses), maps.Equal(statuses, map[int]int{200: 2, 429: 3}), true)
	equal(t, "connections", connections.Load(), 1)
}

func TestNewRemoteRefusesWhatWouldLookLikeAnOutage(t *testing.T) {
	for address, o := range map[string]weir.RemoteOptions{
		"": {}, "localhost:8080": {}, "unix:": {}, "http://127.0.0.1:99999": {}, "http://127.0.0.1/v1/check": {}, "http://ann:pw@127.0.0.1": {},
		"http://127.0.0.1:1": {TLS: &tls.Config{}}, "http://127.0.0.1:2": {Token: "a\nb"}, "http://127.0.0.1:3": {Timeout: -1},
	} {
		_, err := weir.NewRemote(address, o)
		equal(t, address+" is refused", err != nil, true)
	}
}
