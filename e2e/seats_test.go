package e2e

import (
	"net/http"
	"testing"

	"github.com/coder/websocket"

	"github.com/weir/weir/internal/testbed"
)

func TestProxySeats(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	app := startApp(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/slow":
			_ = http.NewResponseController(w).Flush()
			select {
			case <-release:
			case <-r.Context().Done():
			}
		case "/socket":
			if conn, err := websocket.Accept(w, r, nil); err == nil {
				_, _, _ = conn.Read(t.Context())
				_ = conn.CloseNow()
			}
		}
	})
	e := startProxy(t, "http://"+app, "--policy", testbed.Policy(t,
		`seats: {total: 2, levels: [{name: heartbeats, when: path == "/beat"}, {name: rest, queue: 0}]}`))
	url := "http://" + e.address
	get := func(path string) testbed.Reply { return testbed.Fetch(t, http.MethodGet, url+path, "") }

	// An open WebSocket holds no seat, and a reply that is still streaming does.
	socket, _, err := websocket.Dial(t.Context(), url+"/socket", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.CloseNow() }()
	slow, err := http.Get(url + "/slow")
	if err != nil || slow.StatusCode != http.StatusOK {
		t.Fatal(slow, err)
	}
	defer func() { _ = slow.Body.Close() }()
	if reply := get("/"); reply.Status != http.StatusServiceUnavailable || reply.Header.Get("Retry-After") == "" || reply.Header.Get("RateLimit-Name") != "rest" {
		t.Errorf("with its level full: %+v", reply)
	}
	if reply := get("/beat"); reply.Status != http.StatusOK {
		t.Errorf("in another level: %+v", reply)
	}
	if n := e.weir.Metric(`weir_seats_refused_total{cause="queue_full",level="rest"}`); n != 1 {
		t.Errorf("%v refusals are counted", n)
	}
	close(release)
	testbed.Eventually(t, "the seat is back", func() bool { return get("/").Status == http.StatusOK })
}

func TestSeatsExample(t *testing.T) {
	t.Parallel()
	e := startProxy(t, "http://"+startApp(t, echoRequest), "--policy", "../examples/seats/weir.yaml")
	for path, level := range map[string]string{"/healthz": "probes", "/heartbeat": "heartbeats", "/reports/1": "reports", "/": "live"} {
		testbed.Fetch(t, http.MethodGet, "http://"+e.address+path, "")
		if n := e.weir.Metric(`weir_seats_wait_seconds_count{level="` + level + `"}`); n != 1 {
			t.Errorf("%s: %v requests in level %s", path, n, level)
		}
	}
}
