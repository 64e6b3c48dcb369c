package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
)

const llmKeys = 50_000

// llmPlans has the tokens a minute and microdollars a month of key number n at n%3.
var llmPlans = [3]struct{ tokens, spend int64 }{{2_000_000, 10_000_000_000}, {10_000, 1_000_000}, {200_000, 100_000_000}}

var llmPrices = map[string]int64{"small": 2, "large": 500}

// llmCall is a request's body. Uses is what the model will really take; with Hang it waits for a word.
type llmCall struct {
	Model     string `json:"model"`
	MaxTokens int64  `json:"max_tokens"`
	Uses      int64  `json:"uses"`
	Hang      bool   `json:"hang"`
}

// llm is the example: a model behind some gateway that asks Weir.
type llm struct {
	t                *testing.T
	weir             *testbed.Server
	url              string
	arrived, release chan struct{}
}

func (l *llm) generate(r *http.Request) (call llmCall, run func() (tokens, spend int64)) {
	if err := json.NewDecoder(r.Body).Decode(&call); err != nil {
		l.t.Error(err)
	}
	_, _ = io.Copy(io.Discard, r.Body) // Only then does the server watch for a hang-up.
	return call, func() (int64, int64) {
		if call.Hang {
			l.arrived <- struct{}{}
			select {
			case <-l.release:
			case <-r.Context().Done():
			}
		}
		return call.Uses, call.Uses * llmPrices[call.Model]
	}
}

// model is the application behind Envoy.
func (l *llm) model(w http.ResponseWriter, r *http.Request) {
	_, run := l.generate(r)
	tokens, spend := run()
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(w, `{"usage": {"total_tokens": %d, "microdollars": %d}}`, tokens, spend)
}

// gateway is an application that calls the HTTP API itself.
func (l *llm) gateway(w http.ResponseWriter, r *http.Request) {
	call, run := l.generate(r)
	verdict := l.weir.Check(fmt.Sprintf(`{"attributes": {"api_key": %q, "model": %q, "max_tokens": "%d"}}`, r.Header.Get("X-Api-Key"), call.Model, call.MaxTokens))
	w.Header().Set("Ratelimit-Name", verdict.Header.Get("Ratelimit-Name"))
	w.WriteHeader(verdict.Status)
	var held struct{ Ticket string }
	if json.Unmarshal([]byte(verdict.Body), &held) != nil || held.Ticket == "" {
		return
	}
	tokens, spend := run()
	end := fmt.Sprintf(`{"ticket": %q, "cost": {"tokens": %d, "microdollars": %d}}`, held.Ticket, tokens, spend)
	if reply := testbed.Fetch(l.t, http.MethodPost, "http://"+l.weir.HTTP+"/v1/finish", end); reply.Status/100 != 2 {
		l.t.Errorf("finishing got %+v", reply)
	}
}

// ask returns the rule that refused, or "".
func (l *llm) ask(key int, call llmCall) string {
	reply := testbed.Fetch(l.t, http.MethodPost, l.url, string(must(json.Marshal(call))), "X-Api-Key", fmt.Sprint("demo-", key), "Content-Type", "application/json")
	rule := reply.Header.Get("Ratelimit-Name")
	if reply.Status != http.StatusOK && reply.Status != http.StatusTooManyRequests || (reply.Status == http.StatusOK) != (rule == "") {
		l.t.Fatalf("key %d got %+v", key, reply)
	}
	return rule
}

func (l *llm) want(key int, call llmCall, rule string) {
	l.t.Helper()
	if got := l.ask(key, call); got != rule {
		l.t.Errorf("key %d with %+v: refused by %q, want %q", key, call, got, rule)
	}
}

// settled waits until the key has no request in flight, since Envoy settles after it has answered. It returns what remains of each rule.
func (l *llm) settled(key int, slots int64) map[string]int64 {
	l.t.Helper()
	remaining := map[string]int64{}
	testbed.Eventually(l.t, "the settling call", func() bool {
		var verdict struct {
			Rules []struct {
				Name      string
				Remaining int64
			}
		}
		_ = json.Unmarshal([]byte(l.weir.Check(fmt.Sprintf(`{"attributes": {"api_key": "demo-%d"}, "peek": true}`, key)).Body), &verdict)
		for _, r := range verdict.Rules {
			remaining[r.Name] = r.Remaining
		}
		return remaining["in_flight"] == slots
	})
	return remaining
}

func TestLLMExample(t *testing.T) {
	t.Parallel()
	if now := time.Now().UTC(); now.Add(5*time.Minute).Month() != now.Month() {
		t.Skip("the month is about to end")
	}
	policy := testbed.Policy(t, readExample(t, "llm/weir.yaml"))
	table := string(must(exec.CommandContext(t.Context(), testbed.Need(t, "sh"), "../examples/llm/keys.sh").Output()))
	if strings.Count(table, "\n") != llmKeys+1 || !strings.HasPrefix(table, readExample(t, "llm/keys.csv")) {
		t.Fatal("keys.sh does not write 50,000 keys that begin with keys.csv")
	}
	testbed.WriteFile(t, filepath.Join(filepath.Dir(policy), "keys.csv"), table)

	for _, name := range []string{"HTTP API in memory", "Envoy on Redis"} {
		t.Run(name, func(t *testing.T) {
			l := &llm{t: t, arrived: make(chan struct{}, 1), release: make(chan struct{})}
			if strings.HasPrefix(name, "Envoy") {
				l.weir = servePatiently(t, redistest.Single(t, redistest.Options{}).URL(), "--policy", policy)
				l.url = startEnvoy(t, patientEnvoy(t, "llm"), l.weir, l.model)
			} else {
				l.weir = testbed.Serve(t, "--policy", policy)
				gateway := httptest.NewServer(http.HandlerFunc(l.gateway))
				t.Cleanup(gateway.Close)
				l.url = gateway.URL
			}
			l.correctsEstimates()
			l.freesSlots()
			l.neverOverspends()
			l.want(llmKeys+1, llmCall{Model: "small", MaxTokens: 1}, "requests")
		})
	}
}

// correctsEstimates uses keys of the free plan.
func (l *llm) correctsEstimates() {
	l.want(1, llmCall{Model: "small", MaxTokens: 9000, Uses: 812}, "")
	if left := l.settled(1, 2); left["tokens"] != 10_000-812 || left["spend"] != 1_000_000-2*812 || left["requests"] != 19 {
		l.t.Errorf("a high estimate left %v", left)
	}
	l.want(1, llmCall{Model: "small", MaxTokens: 10, Uses: 15_000}, "")
	if left := l.settled(1, 2); left["tokens"] != 0 || left["spend"] != 1_000_000-2*15_812 {
		l.t.Errorf("a low estimate left %v", left)
	}
	l.want(1, llmCall{Model: "small", MaxTokens: 1}, "tokens")

	l.want(4, llmCall{Model: "large", MaxTokens: 10, Uses: 2500}, "")
	l.settled(4, 2)
	l.want(4, llmCall{Model: "small", MaxTokens: 1}, "spend")
}

func (l *llm) freesSlots() {
	const key = 7
	var running sync.WaitGroup
	running.Go(func() { l.want(key, llmCall{Model: "small", MaxTokens: 1, Hang: true}, "") })
	<-l.arrived
	const body = `{"model": "small", "max_tokens": 1, "hang": true}`
	leaver := connect(l.t, strings.TrimPrefix(l.url, "http://")).send(
		fmt.Sprintf("POST / HTTP/1.1\r\nHost: llm\r\nX-Api-Key: demo-%d\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", key, len(body), body))
	<-l.arrived
	l.want(key, llmCall{Model: "small", MaxTokens: 1}, "in_flight")

	_ = leaver.conn.Close()
	l.settled(key, 1)
	l.release <- struct{}{}
	running.Wait()
	l.settled(key, 2)
	l.want(key, llmCall{Model: "small", MaxTokens: 1}, "")
}

// neverOverspends has callers race for a key, each request taking exactly three tenths of a limit.
// It tries keys from all over the table, and with WEIR_TEST_LONG=1 every other one too.
func (l *llm) neverOverspends() {
	step := 2003
	if os.Getenv("WEIR_TEST_LONG") == "1" {
		step = 1
	}
	for key := llmKeys; key > 7; key -= step {
		plan := llmPlans[key%3]
		call, limit := llmCall{Model: "small", MaxTokens: plan.tokens * 3 / 10}, "tokens"
		if large := plan.spend * 3 / 10 / llmPrices["large"]; key%2 == 0 && large <= call.MaxTokens {
			call, limit = llmCall{Model: "large", MaxTokens: large}, "spend"
		}
		call.Uses = call.MaxTokens
		var admitted atomic.Int64
		var running sync.WaitGroup
		for range 4 {
			running.Go(func() {
				for rule := ""; rule != limit && admitted.Load() <= 3; {
					switch rule = l.ask(key, call); rule {
					case "":
						admitted.Add(1)
					case "in_flight", limit:
					default:
						l.t.Errorf("key %d was refused by %s", key, rule)
						return
					}
				}
			})
		}
		if running.Wait(); admitted.Load() != 3 {
			l.t.Errorf("key %d was admitted %d times with %+v, want 3", key, admitted.Load(), call)
		}
	}
}
