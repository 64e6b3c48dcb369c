package soak_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
)

// policyText takes the limit and the period of the rules that fresh keys meet. They never reach it.
const policyText = `
attributes: {user: {}}
rules:
  - {name: window, action: window, by: [user], limit: %[1]d/%[2]s}
  - {name: bucket, action: bucket, by: [user], limit: 1/%[2]s, burst: %[1]d}
  - {name: sliding, action: sliding, by: [user], limit: %[1]d/%[2]s, algorithm: sliding_window}
  - {name: log, action: log, by: [user], limit: %[1]d/%[2]s, algorithm: sliding_log}
  - {name: slot, action: slot, by: [user], concurrency: %[1]d, lease: 10s}
  - {name: spent_window, action: spent_window, by: [user], limit: 3/1w}
  - {name: spent_bucket, action: spent_bucket, by: [user], limit: 3/1w, burst: 3}
  - {name: spent_sliding, action: spent_sliding, by: [user], limit: 3/1w, algorithm: sliding_window}
  - {name: spent_log, action: spent_log, by: [user], limit: 3/1w, algorithm: sliding_log}
  - {name: spent_ban, action: spent_ban, by: [user], limit: 3/1w, ban: 1w}
`

// node is a place in the fleet. Callers hold its lock for reading, and so a restart takes it out of rotation.
type node struct {
	sync.RWMutex
	server *testbed.Server
	args   []string
}

type fleet struct {
	t               *testing.T
	veteran, rookie *node
	policy, period  string
	// watched are the limited clients who keep calling.
	watched []request
	// cap bounds the bytes that the store holds.
	cap    int64
	faults []func()
	// cutOff, if the store is shared, runs a function while no node can reach it.
	cutOff func(func())
	// usage returns the CPU seconds of the store, if it is a process of its own, and its bytes.
	usage func() (cpu, bytes float64)
	// strain is a counter of the veteran that shows that the soak had an effect.
	strain string
}

func newFleet(t *testing.T, period string, args func() []string) *fleet {
	f := &fleet{t: t, policy: filepath.Join(t.TempDir(), "weir.yaml"), period: period}
	f.publish(fmt.Sprintf(policyText, 100, period))
	f.veteran, f.rookie = &node{args: args()}, &node{args: args()}
	for _, n := range f.nodes() {
		n.args = append(n.args, "--policy", f.policy, "--resp", "127.0.0.1:0", "--drain-delay", "2s")
		n.server = testbed.Serve(t, n.args...)
	}
	return f
}

// memoryFleet has room for a tenth of the fresh keys, which do not expire. Each node counts alone.
func memoryFleet(t *testing.T) *fleet {
	room, states := max(*keys*5, 1<<20), []string{}
	f := newFleet(t, "1h", func() []string {
		states = append(states, t.TempDir())
		return []string{"--state", states[len(states)-1], "--max-memory", fmt.Sprintf("%dKiB", room>>10)}
	})
	f.cap, f.strain = room, "weir_store_evictions_total"
	f.usage = func() (float64, float64) { return 0, f.veteran.server.Metric("weir_store_bytes") }
	f.faults = []func(){
		func() {
			file := filepath.Join(states[0], "state")
			if err := os.Remove(file); err != nil {
				t.Fatal(err)
			}
			testbed.Eventually(t, "the state file to be written again", func() bool {
				_, err := os.Stat(file)
				return err == nil
			})
		},
		func() { f.replace(f.rookie, f.rookie.server.Kill) },
	}
	return f
}

// redisFleet lets fresh keys expire, since a server that evicts would pardon, and one that is full is down.
func redisFleet(t *testing.T) *fleet {
	const room = 128 << 20
	store := redistest.Single(t, redistest.Options{Config: []string{fmt.Sprint("maxmemory ", room), "maxmemory-policy noeviction"}})
	f := newFleet(t, "2s", func() []string { return []string{"--store", store.URL()} })
	f.cap, f.strain = room, "weir_store_outages_total"
	var earlier time.Duration
	f.usage = func() (float64, float64) {
		bytes, err := strconv.ParseFloat(store.Info("used_memory"), 64)
		if err != nil {
			t.Fatal(err)
		}
		return (earlier + store.CPU()).Seconds(), bytes
	}
	outage := func(begin, end func()) func() {
		return func() {
			begin()
			time.Sleep(time.Second)
			end()
			for _, n := range f.nodes() {
				testbed.Eventually(t, "the store to be back", func() bool { return n.server.Metric("weir_store_up") == 1 })
			}
		}
	}
	f.cutOff = func(meanwhile func()) {
		store.Freeze()
		defer store.Thaw()
		meanwhile()
	}
	setCap := func(bytes int) func() { return func() { store.Do("CONFIG", "SET", "maxmemory", strconv.Itoa(bytes)) } }
	f.faults = []func(){
		outage(store.Freeze, store.Thaw),
		outage(setCap(1), setCap(room)),
		outage(func() { store.Do("CLIENT", "KILL", "TYPE", "normal") }, func() { store.Do("SCRIPT", "FLUSH") }),
		outage(func() {
			store.Do("SAVE")
			earlier += store.CPU()
			store.Kill()
		}, store.Restart),
	}
	return f
}

func (f *fleet) nodes() []*node { return []*node{f.veteran, f.rookie} }

func (f *fleet) publish(text string) {
	if err := os.Rename(testbed.WriteFile(f.t, f.policy+".new", text), f.policy); err != nil {
		f.t.Fatal(err)
	}
}

// reload gives every node a bad policy, and then a new one.
func (f *fleet) reload(lap int) {
	for good, text := range []string{"rules: [", fmt.Sprintf(policyText, 101+lap, f.period)} {
		f.publish(text)
		for _, n := range f.nodes() {
			n.server.Signal(syscall.SIGHUP)
			testbed.Eventually(f.t, "a reload", func() bool {
				return n.server.Metric("weir_policy_last_reload_successful") == float64(good)
			})
		}
	}
}

// restart does as a load balancer would: it sends requests until the health check fails.
func (f *fleet) restart(n *node) {
	old := n.server
	old.Signal(syscall.SIGTERM)
	testbed.Eventually(f.t, "the health check to fail", func() bool {
		return testbed.Fetch(f.t, http.MethodGet, "http://"+old.HTTP+"/healthcheck", "").Status != http.StatusOK
	})
	f.replace(n, func() {
		if status := old.Wait(); status != 0 {
			f.t.Errorf("exit status %d after SIGTERM", status)
		}
	})
}

func (f *fleet) replace(n *node, end func()) {
	n.Lock()
	defer n.Unlock()
	end()
	n.server = testbed.Serve(f.t, n.args...)
}

func (f *fleet) checkStrain() {
	value := f.veteran.server.Metric(f.strain)
	if f.t.Logf("%s is %.0f", f.strain, value); value == 0 {
		f.t.Error("the store was never under strain")
	}
}
