package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

var (
	admittedDegraded = clientStep{
		Send: "GET /app/x", Headers: []string{"X-Bypass: a secret"}, Status: 200,
		JSON: map[string]any{"degraded": true, "bypass": false}, Sets: map[string]string{"RateLimit": ""},
	}
	deniedDegraded = clientStep{Send: "GET /app/x", Status: 503, JSON: map[string]any{"title": "Temporary Reduced Capacity"}}
)

func TestClientsInAnOutage(t *testing.T) {
	for posture, step := range map[string]clientStep{"allow": admittedDegraded, "deny": deniedDegraded} {
		t.Run(posture, func(t *testing.T) {
			s := serveClients(t)
			apps := startClientApps(t, "http://"+s.HTTP, map[string]any{"timeout": 0.3, "on_error": posture})
			defer stopClientApps(apps)
			start := time.Now()
			s.Signal(syscall.SIGSTOP)
			eachClientApp(t, apps, "frozen", func(t *testing.T, app clientApp, host string) { app.play(t, host, step) })
			s.Signal(syscall.SIGCONT)
			eachClientApp(t, apps, "thawed", func(t *testing.T, app clientApp, host string) {
				testbed.Eventually(t, "a verdict", func() bool {
					return readReply(t, app.open(t, host, clientStep{Send: "GET /app/wp-admin"})).Status == 403
				})
			})
			s.Kill()
			step.Headers = []string{"X-Edge: known only from the last verdict"}
			eachClientApp(t, apps, "dead", func(t *testing.T, app clientApp, host string) {
				for range 20 {
					app.play(t, host, step)
				}
				app.Await("weir: unavailable")
				if lines := strings.Count(app.Output(), "weir: "); lines > 1+int(time.Since(start)/(10*time.Second)) {
					t.Errorf("%d log lines, want one in ten seconds", lines)
				}
			})
		})
	}
}

// faultyLink stands between the clients and a real server, and spoils the next call when told to.
type faultyLink struct {
	server http.Handler
	faults chan http.HandlerFunc
	mu     sync.Mutex
	peers  []string
}

func (l *faultyLink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	l.peers = append(l.peers, r.RemoteAddr)
	l.mu.Unlock()
	select {
	case fault := <-l.faults:
		fault(w, r)
	default:
		l.server.ServeHTTP(w, r)
	}
}

// calls returns the peer of each call since it was last asked.
func (l *faultyLink) calls() (peers []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	peers, l.peers = l.peers, nil
	return peers
}

func TestClientsOnAFaultyLink(t *testing.T) {
	server := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: serveClients(t).HTTP})
	link := &faultyLink{server: server, faults: make(chan http.HandlerFunc, 1)}
	front := httptest.NewServer(link)
	t.Cleanup(front.Close)
	apps := startClientApps(t, front.URL, nil)
	defer stopClientApps(apps)
	login := func(remaining string) clientStep {
		return clientStep{Send: "GET /app/login", Status: 200, Sets: map[string]string{"X-RateLimit-Remaining": remaining}}
	}

	eachClientApp(t, apps, "a call whose reply is lost is not sent again", func(t *testing.T, app clientApp, host string) {
		app.play(t, host, login("3"))
		link.faults <- func(_ http.ResponseWriter, r *http.Request) {
			link.server.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		app.play(t, host, login(""))
		app.play(t, host, login("1"))
		if peers := link.calls(); len(peers) != 3 || peers[0] != peers[1] {
			t.Errorf("calls came from %v; want three, the first two on one connection", peers)
		}
	})

	eachClientApp(t, apps, "a reply that is no verdict", func(t *testing.T, app clientApp, host string) {
		for status, want := range map[int]clientStep{
			200: admittedDegraded, 408: admittedDegraded, 502: admittedDegraded,
			431: {Send: "GET /app/x", Status: 431}, 307: {Send: "GET /app/x", Status: 500}, 404: {Send: "GET /app/x", Status: 500},
		} {
			link.faults <- func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<html>\xff", status) }
			app.play(t, host, want)
		}
	})

	eachClientApp(t, apps, "a slow call holds up no other", func(t *testing.T, app clientApp, host string) {
		arrived, release := make(chan bool, 1), make(chan bool)
		link.faults <- func(w http.ResponseWriter, r *http.Request) {
			arrived <- true
			<-release
			link.server.ServeHTTP(w, r)
		}
		defer close(release)
		app.open(t, host, login(""))
		testbed.Eventually(t, "the slow call", func() bool { return len(arrived) > 0 })
		app.play(t, host, login("3"))
	})
}

func TestClientsTimeOutAReplyThatDrips(t *testing.T) {
	drip := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for end := time.Now().Add(2 * testbed.Patience); time.Now().Before(end) && r.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
			_, _ = io.WriteString(w, " ")
			_ = http.NewResponseController(w).Flush()
		}
	}))
	t.Cleanup(drip.Close)
	apps := startClientApps(t, drip.URL, map[string]any{"timeout": 0.3})
	defer stopClientApps(apps)
	eachClientApp(t, apps, "admitted", func(t *testing.T, app clientApp, host string) { app.play(t, host, admittedDegraded) })
}
