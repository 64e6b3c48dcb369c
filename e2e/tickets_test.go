package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
)

const ticketPolicy = `
attributes: {job: {}}
rules:
  - {name: fleet, action: work, concurrency: 4, lease: 10m}
  - {name: jobs, action: job, concurrency: 20, lease: 10m}
  - {name: once, action: job, by: [job], dedupe: until_end, lease: 10m}
  - {name: tokens, action: chat, unit: tokens, limit: 1000/1h}
  - {name: brief, when: path == "/brief", concurrency: 1, lease: 1s}
`

// patientRemote takes no slow machine for an outage.
func patientRemote(s *testbed.Server) *weir.Remote {
	return must(weir.NewRemote("http://"+s.HTTP, weir.RemoteOptions{Timeout: testbed.Patience, FailClosed: true}))
}

func decideAt(t *testing.T, s *testbed.Server, req weir.Request) *weir.Decision {
	d, remote := new(weir.Decision), patientRemote(s)
	t.Cleanup(remote.Close)
	if err := remote.Decide(t.Context(), &req, d); err != nil {
		t.Error(err)
	}
	return d
}

func usedAt(t *testing.T, s *testbed.Server, action, path string) (used []int64) {
	for _, o := range decideAt(t, s, weir.Request{Action: action, Attributes: weir.Attrs("path", path), Peek: true}).Rules {
		used = append(used, o.Used)
	}
	return used
}

func wantFinish(t *testing.T, s *testbed.Server, ticket string, tokens, status int) {
	t.Helper()
	body := fmt.Sprintf(`{"ticket": %q, "cost": {"tokens": %d}}`, ticket, tokens)
	if reply := testbed.Fetch(t, http.MethodPost, "http://"+s.HTTP+"/v1/finish", body); reply.Status != status {
		t.Errorf("finishing gave %d %s, want %d", reply.Status, reply.Body, status)
	}
}

var chat = weir.Request{Action: "chat", Costs: []weir.Cost{{Unit: "tokens", Amount: 100}}}

func TestAFleetSharesSlotsAndTickets(t *testing.T) {
	t.Parallel()
	redis, file := redistest.Single(t, redistest.Options{}), testbed.Policy(t, ticketPolicy)
	args := []string{"--policy", file, "--store", redis.URL(), "--store-timeout", "20s"}
	nodes := []*testbed.Server{testbed.Serve(t, args...), testbed.Serve(t, args...), testbed.Serve(t, args...)}

	t.Run("three nodes hold no more than the cap", func(t *testing.T) {
		var running atomic.Int64
		var workers sync.WaitGroup
		full := make(chan struct{})
		fill := sync.OnceFunc(func() { close(full) })
		for i := range 12 {
			workers.Go(func() {
				for j := range 5 {
					d := decideAt(t, nodes[i%3], weir.Request{Action: "work", Wait: testbed.Patience})
					switch n := running.Add(1); {
					case n > 4 || !d.Allowed || d.Degraded:
						t.Errorf("%d run at once after %s", n, d.AppendJSON(nil))
						fill()
					case n == 4:
						time.AfterFunc(100*time.Millisecond, fill)
					}
					<-full
					time.Sleep(5 * time.Millisecond)
					running.Add(-1)
					wantFinish(t, nodes[(i+j)%3], d.Ticket, 0, 204)
				}
			})
		}
		workers.Wait()
		if used := usedAt(t, nodes[0], "work", ""); used[0] != 0 {
			t.Errorf("%d slots have leaked", used[0])
		}
	})

	t.Run("a killed holder's slot comes back within its lease", func(t *testing.T) {
		e := startProxy(t, "http://"+startApp(t, streamForEver), args...)
		must(http.ReadResponse(bufio.NewReader(connectAndGet(t, e.address, "/brief")), nil))
		e.weir.Kill()
		time.Sleep(time.Second + 10*time.Millisecond)
		if d := decideAt(t, nodes[0], weir.Request{Attributes: weir.Attrs("path", "/brief")}); !d.Allowed {
			t.Errorf("got %s", d.AppendJSON(nil))
		}
	})

	t.Run("a ticket outlives its policy and its node", func(t *testing.T) {
		first, second := decideAt(t, nodes[0], chat).Ticket, decideAt(t, nodes[0], chat).Ticket
		nodes[0].Kill()
		testbed.WriteFile(t, file, strings.Replace(ticketPolicy, "1000/1h", "2000/1h", 1))
		nodes[1].Signal(syscall.SIGHUP)
		testbed.Eventually(t, "the reload", func() bool {
			return strings.Contains(nodes[1].Check(`{"action": "chat", "peek": true}`).Body, `"limit":2000`)
		})
		wantFinish(t, nodes[1], first, 7, 204)
		wantFinish(t, nodes[2], first, 0, 410)
		wantFinish(t, nodes[2], second[:20]+first[20:], 0, 410)
		wantFinish(t, testbed.Serve(t, args...), second, 30, 204)
		if used := usedAt(t, nodes[2], "chat", ""); used[0] != 37 {
			t.Errorf("%d tokens are used, want 37", used[0])
		}
	})

	t.Run("without the store a ticket is still taken", func(t *testing.T) {
		ticket := decideAt(t, nodes[1], chat).Ticket
		redis.Kill()
		testbed.Eventually(t, "the outage", func() bool { return decideAt(t, nodes[1], chat).Degraded })
		wantFinish(t, nodes[1], ticket, 1, 204)
	})
}

func TestATicketSurvivesARestartInMemory(t *testing.T) {
	t.Parallel()
	args := []string{"--policy", testbed.Policy(t, ticketPolicy), "--state", t.TempDir()}
	s := testbed.Serve(t, args...)
	ticket := decideAt(t, s, chat).Ticket
	s.Stop()
	s = testbed.Serve(t, args...)
	wantFinish(t, s, ticket, 7, 204)
	wantFinish(t, s, ticket, 0, 410)
	if used := usedAt(t, s, "chat", ""); used[0] != 7 {
		t.Errorf("%d tokens are used, want 7", used[0])
	}
}

func TestJobsWaitInOrderUnderAHardCap(t *testing.T) {
	t.Parallel()
	s := testbed.Serve(t, "--policy", testbed.Policy(t, ticketPolicy), "--client-timeout", "1s")
	job := func(n int) weir.Request {
		return weir.Request{Action: "job", Attributes: weir.Attrs("job", fmt.Sprint(n)), Wait: time.Hour}
	}
	type answer struct {
		job int
		*weir.Decision
	}
	answers := make(chan answer, 30)
	for n := range 30 {
		go func() { answers <- answer{n, decideAt(t, s, job(n))} }()
		testbed.Eventually(t, "a slot or a place in line", func() bool { return usedAt(t, s, "job", "")[0] == int64(n+1) })
	}
	var running []answer
	for range 20 {
		running = append(running, <-answers)
	}
	for _, n := range []int{3, 25} { // One runs and one waits.
		if d := decideAt(t, s, job(n)); d.Reason != weir.Duplicate {
			t.Errorf("job %d again: %s", n, d.AppendJSON(nil))
		}
	}
	time.Sleep(2100 * time.Millisecond) // The server's write timeout passes.
	for i := range 5 {
		if len(answers) > 0 {
			t.Fatal("more than 20 jobs were answered")
		}
		wantFinish(t, s, running[i].Ticket, 0, 204)
		if next := <-answers; next.job != 20+i || !next.Allowed {
			t.Fatalf("job %d got %s, and it was the turn of %d", next.job, next.AppendJSON(nil), 20+i)
		}
	}
	s.Stop()
	for range 5 {
		if left := <-answers; left.Reason != weir.OverLimit {
			t.Errorf("at shutdown job %d got %s", left.job, left.AppendJSON(nil))
		}
	}
}

func streamForEver(w http.ResponseWriter, r *http.Request) {
	w.(http.Flusher).Flush()
	<-r.Context().Done()
}

func connectAndGet(t *testing.T, address, target string) io.ReadCloser {
	conn := dialFrom(t, "127.0.0.1", address)
	must(fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: shop.test\r\n\r\n", target))
	return conn
}

func TestProxySettlesRequests(t *testing.T) {
	t.Parallel()
	app := startApp(t, func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); r.URL.Path {
		case "/socket":
			echoSocket(w, r)
		case "/stream":
			streamForEver(w, r)
		case "/announced":
			w.Header().Set("Trailer", "Weir-Cost, Checksum")
			w.(http.Flusher).Flush()
			w.Header()["Weir-Cost"], w.Header()["Checksum"] = query["cost"], []string{"1"}
		case "/trailer":
			w.(http.Flusher).Flush()
			w.Header()[http.TrailerPrefix+"Weir-Cost"] = query["cost"]
		default:
			w.Header()["Weir-Cost"], w.Header()["Weir-Outcome"] = append(query["cost"], r.Header["Weir-Cost"]...), query["outcome"]
		}
	})
	e := startProxy(t, "http://"+app, "--policy", testbed.Policy(t, `
rules:
  - {name: slot, concurrency: 9, lease: 10m}
  - {name: tokens, unit: tokens, cost: 100, limit: 9000/1h}
  - {name: failures, limit: 99/1h, count_on: 401}`))
	await := func(want ...int64) {
		t.Helper()
		testbed.Eventually(t, fmt.Sprint("tallies of ", want), func() bool { return slices.Equal(usedAt(t, e.weir, "", "/"), want) })
	}
	for _, c := range []struct {
		target           string
		tokens, failures int64
	}{
		{"/?cost=Tokens%3D812,+cents%3D3", 812, 0}, {"/announced?cost=tokens%3D8", 820, 0}, {"/trailer?cost=tokens%3D30", 850, 0},
		{"/?cost=tokens%3D1.5", 950, 0}, {"/?outcome=401", 1050, 1},
	} {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+e.address+c.target, nil))
		request.Header.Set("Weir-Cost", "tokens=0")
		reply := must(http.DefaultClient.Do(request))
		must(io.ReadAll(reply.Body))
		_ = reply.Body.Close()
		if told := string(must(json.Marshal([]http.Header{reply.Header, reply.Trailer}))); strings.Contains(told, "Weir-") ||
			strings.HasPrefix(c.target, "/announced") != strings.Contains(told, `"Checksum":["1"]`) {
			t.Errorf("%s: the client got %s", c.target, told)
		}
		await(0, c.tokens, c.failures)
	}
	e.weir.Await("write whole numbers")

	stream := connectAndGet(t, e.address, "/stream")
	must(http.ReadResponse(bufio.NewReader(stream), nil))
	socket, _, err := websocket.Dial(t.Context(), "ws://"+e.address+"/socket", nil)
	if err != nil {
		t.Fatal(err)
	}
	await(2, 1250, 3)
	_, _ = stream.Close(), socket.CloseNow()
	await(0, 1250, 1)
}
