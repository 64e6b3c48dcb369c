package replay_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/api"
	"github.com/weir/weir/internal/replay"
)

const everyKind = `
trusted_proxies: [10.0.0.0/8]
attributes: {user: {}, agent: {header: User-Agent}}
exempt: [{name: health, when: path == "/health"}]
block: [{name: bots, when: agent == "bot"}]
rules:
- {name: everyone, by: ip, limit: [3/10s, 20/2m]}
- {name: users, when: user != "", replaces: everyone, by: user, limit: 12/1m, burst: 6, overrides: [{when: user == "u1", limit: 60}]}
- {name: search, when: path == "/search", limit: 10/1m, algorithm: sliding_window, align: clock, soft: 5, count_refused: true}
- {name: trial, by: user, limit: 8/1m, algorithm: sliding_log, enforce_percent: 30}
- {name: login, when: path == "/login", by: ip, limit: 2/1m, count_on: 401, ban: 90s}
- {name: chat, when: path == "/chat", by: user, unit: tokens, limit: 1500/1m}
- {name: exports, when: path == "/export", concurrency: 1, lease: 1m}
- {name: paths, by: ip, distinct: path, limit: 4/1m, mode: shadow}`

// visit is a request as the HTTP API takes it, and how it ends.
type visit struct {
	at, takes time.Duration
	check     string
	status    int
}

func visits(n int) []visit {
	random := rand.New(rand.NewPCG(7, 0))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	list, at := make([]visit, n), time.Duration(0)
	for i := range list {
		at += time.Duration(1+random.IntN(900)) * time.Millisecond
		list[i] = visit{at, time.Duration(random.IntN(9000)) * time.Millisecond, fmt.Sprintf(
			`"attributes":{"user":%q},"cost":{"tokens":%d},"request":{"method":"GET","uri":%q,"peer":%q,"headers":{"User-Agent":%q,"X-Forwarded-For":%q}}`,
			pick("", "", "u1", "u2", "u3"), random.IntN(1600), pick("/health", "/search?q=1", "/login", "/x/../login", "/chat", "/export", "/"),
			pick("10.0.0.1:80", "10.0.0.1:80", "192.0.2.1"), pick(append(slices.Repeat([]string{"curl"}, 20), "bot")...), pick("198.51.100.1", "2001:db8::1", "2001:db8::2"),
		), []int{200, 401}[random.IntN(2)]}
	}
	return list
}

// live plays a client against the HTTP API, moving the server's clock, and returns the replies less their tickets.
func live(t *testing.T, list []visit) (replies []string) {
	var now atomic.Int64
	engine := weir.New(parse(t, everyKind), weir.Options{Clock: now.Load, Logger: slog.New(slog.DiscardHandler)})
	server := httptest.NewServer(api.New(engine, func() bool { return true }))
	defer server.Close()
	post := func(at time.Duration, path, body string) string {
		now.Store(midnight.Add(at).UnixMicro())
		reply, err := server.Client().Post(server.URL+path, "application/json", strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		text, _ := io.ReadAll(reply.Body)
		return strings.TrimSpace(string(text))
	}
	var ends traffic
	ticket := regexp.MustCompile(`,"ticket":"[^"]*"`)
	for _, v := range list {
		for ; len(ends) > 0 && ends[0].at <= v.at; ends = ends[1:] {
			post(ends[0].at, "/v1/finish", ends[0].fields)
		}
		text := post(v.at, "/v1/check", "{"+v.check+"}")
		var reply struct {
			Ticket string
			Delay  time.Duration `json:"delay_ms"`
		}
		if err := json.Unmarshal([]byte(text), &reply); err != nil {
			t.Fatal(err)
		}
		if reply.Ticket != "" {
			ends.add(1, v.at+reply.Delay*time.Millisecond+v.takes, 0, `{"ticket":%q,"status":%d}`, reply.Ticket, v.status)
			ends = ends.sorted()
		}
		replies = append(replies, ticket.ReplaceAllString(text, ""))
	}
	return replies
}

func TestReplayGivesTheRepliesOfALiveServer(t *testing.T) {
	list := visits(600)
	replies := live(t, list)
	for _, reason := range []string{"within_limits", "exempt", "blocked", "over_limit", "never_fits", "banned", `"rule":"exports"`, "delay_ms"} {
		if !slices.ContainsFunc(replies, func(reply string) bool { return strings.Contains(reply, reason) }) {
			t.Errorf("no reply has %s, so the traffic proves too little", reason)
		}
	}

	// Three nodes each write a log, in the order in which their requests end.
	order := make([]int, len(list))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(cmp.Compare(a%3, b%3), cmp.Compare(list[a].at+list[a].takes, list[b].at+list[b].takes))
	})
	logs := make([]traffic, 3)
	for _, i := range order {
		v := list[i]
		logs[i%3].add(1, v.at, 0, `%s,"status":%d,"duration_ms":%d`, v.check, v.status, v.takes.Milliseconds())
	}
	var out strings.Builder
	run(t, replay.Options{Policy: parse(t, everyKind), Decisions: &out}, logs...)
	decisions := strings.Split(strings.TrimSpace(out.String()), "\n")
	if len(decisions) != len(list) {
		t.Fatalf("%d decisions for %d requests", len(decisions), len(list))
	}
	for line, i := range order {
		if decisions[line] != replies[i] {
			t.Fatalf("request %d\n  live %s\nreplay %s", i, replies[i], decisions[line])
		}
	}
}
