package seats

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// The application has workers that take 100 ms on average, so it serves 80 requests a second.
const workers, service, capacity = 8, 100 * ms, 80

func application(t *testing.T) string {
	free := make(chan struct{}, workers)
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		select {
		case free <- struct{}{}:
			time.Sleep(service/2 + rand.N(service))
			<-free
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(app.Close)
	return app.URL
}

// caller sends requests at a steady rate, and gives each a second.
type caller struct {
	tenant, path string
	rate         int

	mu       sync.Mutex
	lost     int
	answered []time.Duration
}

func (c *caller) run(url string, warmup, length time.Duration) {
	client := &http.Client{Timeout: sec, Transport: &http.Transport{MaxIdleConnsPerHost: 2000}}
	defer client.CloseIdleConnections()
	var requests sync.WaitGroup
	defer requests.Wait()
	for start, at := time.Now(), time.Duration(0); at < warmup+length+sec; at += sec / time.Duration(c.rate) {
		time.Sleep(at - time.Since(start))
		measured := at >= warmup && at < warmup+length // The queue is served in full once the flood stops.
		requests.Go(func() {
			r, _ := http.NewRequest(http.MethodGet, url+c.path, nil)
			r.Header.Set("X-Tenant", c.tenant)
			sent := time.Now()
			reply, err := client.Do(r)
			if err == nil {
				_, _ = io.Copy(io.Discard, reply.Body)
				_ = reply.Body.Close()
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			if measured && err == nil && reply.StatusCode == http.StatusOK {
				c.answered = append(c.answered, time.Since(sent))
			} else if measured {
				c.lost++
			}
		})
	}
}

func (c *caller) p99() time.Duration {
	if len(c.answered) == 0 {
		return 0
	}
	slices.Sort(c.answered)
	return c.answered[len(c.answered)*99/100].Round(ms)
}

// TestProxy floods weir proxy over loopback. It takes real time, so it wants a quiet machine.
func TestProxy(t *testing.T) {
	t.Chdir("../..") // The program is built from its own module.
	const warmup, length, unloadedP99 = 10 * sec, 30 * sec, service * 3 / 2
	const levels = `, by: [tenant], levels: [{name: heartbeats, when: path == "/beat", lendable: 50%}, {name: rest, shares: 3}]}`
	for _, c := range []struct{ name, policy string }{
		{"fixed", "seats: {total: 10" + levels}, {"adaptive", "seats: {total: adaptive, initial: 20" + levels}, {"no seats", "rules: []"},
	} {
		t.Run(c.name, func(t *testing.T) {
			proxy := testbed.Serving(testbed.Start(t, nil, "proxy", "--upstream", application(t), "--listen", "127.0.0.1:0",
				"--policy", testbed.Policy(t, "attributes: {tenant: {header: X-Tenant, trusted: true}}\n"+c.policy)))
			var bound struct{ Listen string }
			if err := json.Unmarshal([]byte(proxy.Await(`"msg":"serving"`)), &bound); err != nil {
				t.Fatal(err)
			}
			callers := []*caller{{tenant: "node", path: "/beat", rate: 4}, {tenant: "light", rate: 5}, {tenant: "heavy", rate: 10 * capacity}}
			var all sync.WaitGroup
			for _, caller := range callers {
				all.Go(func() { caller.run("http://"+bound.Listen, warmup, length) })
			}
			all.Wait()
			answered, spared := 0, true
			for i, caller := range callers {
				t.Logf("%s: %d answered, %d not, p99 %v", caller.tenant, len(caller.answered), caller.lost, caller.p99())
				answered += len(caller.answered)
				spared = spared && (i == 2 || caller.lost == 0 && caller.p99() <= 2*unloadedP99)
			}
			goodput := float64(answered) / (capacity * length.Seconds())
			if t.Logf("goodput %.0f%%", 100*goodput); (spared && goodput >= 0.9) != (c.name != "no seats") {
				t.Error("not as promised")
			}
		})
	}
}
