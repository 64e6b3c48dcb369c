package e2e

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

func TestClients(t *testing.T) {
	s := serveClients(t)
	apps := startClientApps(t, "http://"+s.HTTP, nil)
	defer stopClientApps(apps)

	for name, steps := range readClientCases(t).Cases {
		eachClientApp(t, apps, name, func(t *testing.T, app clientApp, host string) {
			for _, step := range steps {
				app.play(t, host, step)
			}
		})
		t.Run(name+"/in turn", func(t *testing.T) {
			host := freshHost()
			for i, step := range steps {
				apps[i%len(apps)].play(t, host, step)
			}
		})
	}

	t.Run("a crowd at all four fills one tally", func(t *testing.T) {
		host, statuses := freshHost(), map[int]int{}
		var conns []net.Conn
		for i := range 120 {
			conns = append(conns, apps[i%len(apps)].open(t, host, clientStep{Send: "GET /app/crowd"}))
		}
		for _, conn := range conns {
			statuses[readReply(t, conn).Status]++
		}
		if statuses[200] != 50 || statuses[429] != 70 {
			t.Errorf("statuses %v, want 50 admitted and 70 refused", statuses)
		}
	})

	eachClientApp(t, apps, "a report reaches the server", func(t *testing.T, app clientApp, host string) {
		const series = `weir_identity_disagreements_total{attribute="user"}`
		before := s.Metric(series)
		app.play(t, host, clientStep{Send: "GET /app/action?as=ann", Headers: []string{"X-User: eve"}, Status: 200})
		if grew := s.Metric(series) - before; grew != 2 {
			t.Errorf("%v disagreements, want that of the report and that of the check after it", grew)
		}
	})

	eachClientApp(t, apps, "an error tracker sees no bypass header", func(t *testing.T, app clientApp, host string) {
		app.play(t, host, clientStep{Send: "GET /app/work?crash", Headers: []string{"X-Edge: a secret"}, Status: 500})
		app.play(t, host, clientStep{Send: "GET /app/x", Headers: []string{"X-Edge: a secret", "App-User: crash"}, Status: 500})
		if app.Await("forged user"); !strings.Contains(app.Output(), "tracked: ") || strings.Contains(app.Output(), "tracked: a secret") {
			t.Error("no error was tracked, or one was with the secret")
		}
	})

	// Werkzeug and Starlette decode this to the rule's path. The other two route it nowhere.
	eachClientApp(t, apps[1:3], "an escaped slash", func(t *testing.T, app clientApp, host string) {
		app.play(t, host, clientStep{Send: "GET /app%2Fwp-admin", Status: 403})
	})

	eachClientApp(t, apps[2:], "fork", func(t *testing.T, app clientApp, host string) {
		app.play(t, host, clientStep{Send: "GET /app/fork", Status: 200, JSON: map[string]any{"parent": true, "child": true}})
	})

	eachClientApp(t, apps, "streaming", func(t *testing.T, app clientApp, host string) {
		response := must(http.ReadResponse(bufio.NewReader(app.open(t, host, clientStep{Send: "GET /app/stream"})), nil))
		body := bufio.NewReader(response.Body)
		first, _ := body.ReadString('\n')
		app.play(t, host, clientStep{Send: "GET /app/", Status: 200})
		rest, _ := io.ReadAll(body)
		if first != "first\n" || string(rest) != "second\n" || response.Header.Get("RateLimit") == "" {
			t.Errorf("got %q, then %q, under %v", first, rest, response.Header)
		}
	})

	t.Run("a stream's slot outlasts its lease, and not its client", func(t *testing.T) {
		var hosts []string
		var conns []net.Conn
		for _, app := range apps {
			host := freshHost()
			conn := app.open(t, host, clientStep{Send: "GET /app/work?kind=brief&action=slot&drip"})
			must(http.ReadResponse(bufio.NewReader(conn), nil))
			hosts, conns = append(hosts, host), append(conns, conn)
		}
		time.Sleep(2200 * time.Millisecond)
		for i, app := range apps {
			app.play(t, hosts[i], clientStep{Send: "GET /app/x?kind=brief", Status: 429})
			app.play(t, hosts[i], clientStep{Used: "slot=1"})
			_ = conns[i].Close()
		}
		for i, app := range apps {
			app.play(t, hosts[i], clientStep{Used: "slot=0"})
		}
	})

	eachClientApp(t, apps, "hanging up hides no cost", func(t *testing.T, app clientApp, host string) {
		conn := app.open(t, host, clientStep{Send: "GET /app/work?action=estimate&busy=100&tokens=700"})
		testbed.Eventually(t, "the check", func() bool {
			return !strings.Contains(testbed.Fetch(t, "POST", "http://"+s.HTTP+"/v1/check",
				`{"action": "estimate", "peek": true, "attributes": {"host": "`+host+`"}}`, "Weir-Token", clientToken).Body, `"used":0`)
		})
		_ = conn.Close()
		app.play(t, host, clientStep{Used: "estimate=700"})
	})

	eachClientApp(t, []clientApp{apps[0], apps[1], apps[3]}, "WebSocket", func(t *testing.T, app clientApp, host string) {
		step := clientStep{Send: "GET /app/ws", Headers: []string{
			"Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
		}}
		conn := bufio.NewReader(app.open(t, host, step))
		status := must(http.ReadResponse(conn, nil)).StatusCode
		if frame, _ := conn.Peek(7); status != 101 || string(frame) != "\x81\x05hello" {
			t.Errorf("status %d, frame %q", status, frame)
		}
		step.Headers, step.Status = append(step.Headers, "X-Key: clé"), 403
		app.play(t, host, step)
	})
}

func TestClientsAreLoudAboutAWrongToken(t *testing.T) {
	apps := startClientApps(t, "http://"+serveClients(t).HTTP, map[string]any{"token": "not-the-token"})
	defer stopClientApps(apps)
	eachClientApp(t, apps, "error", func(t *testing.T, app clientApp, host string) {
		app.play(t, host, clientStep{Send: "GET /app/x", Headers: []string{"X-Bypass: a secret"}, Status: 500})
		app.Await("weir: check the token and the URL: 401")
		if app.Await("tracked: "); strings.Contains(app.Output(), "tracked: a secret") {
			t.Error("an error tracker saw the bypass header")
		}
		if strings.Contains(app.Output(), "not-the-token") {
			t.Error("the token is in the log")
		}
	})
}

func TestClientsOverTLSOutliveTheirConnections(t *testing.T) {
	dir := t.TempDir()
	selfSigned(t, dir, "weir")
	args := []string{"--http", testbed.FreeAddress(t), "--tls-cert", dir + "/weir.crt", "--tls-key", dir + "/weir.key"}
	s := serveClients(t, args...)
	apps := startClientApps(t, "https://"+s.HTTP, map[string]any{"ca": dir + "/weir.crt"})
	defer stopClientApps(apps)
	judged := func(target string) func(*testing.T, clientApp, string) {
		return func(t *testing.T, app clientApp, host string) {
			app.play(t, host, clientStep{Send: "GET " + target, Status: 200, JSON: map[string]any{"degraded": false}})
		}
	}
	eachClientApp(t, apps, "at first", judged("/app/x"))
	s.Kill()
	serveClients(t, append(args, "--idle-timeout", "300ms")...)
	eachClientApp(t, apps, "after a crash", judged("/app/x"))
	eachClientApp(t, apps, "closed while the handler was busy", judged("/app/action?busy=700"))
}
