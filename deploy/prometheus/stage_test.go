package prometheus

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/activity"
	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/metrics"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/redis"
)

const (
	scrapeEvery = 30 * time.Second
	// calm is the ordinary traffic before an incident, which alerts take as usual.
	calm = 25 * time.Minute
)

// stage is two nodes on one store, in virtual time, of which the first is scraped.
type stage struct {
	*testing.T
	policy       string
	engine, peer *weir.Engine
	admin        http.Handler
	registry     *prometheus.Registry
	storeDown    bool

	elapsed time.Duration
	series  map[string][]string
	checks  []map[string]any
}

// play runs a script, and then has promtool check the alerts that it expected.
func play(t *testing.T, policy string, script func(*stage)) {
	t.Parallel()
	s := &stage{policy: testbed.Policy(t, policy), series: map[string][]string{}}
	synctest.Test(t, func(t *testing.T) {
		s.T = t
		s.open()
		s.scrape()
		script(s)
	})
	var input []map[string]string
	for name, values := range s.series {
		input = append(input, map[string]string{"series": name, "values": strings.Join(values, " ")})
	}
	rules, err := filepath.Abs("alerts.yaml")
	if err != nil || len(s.checks) == 0 {
		t.Fatal("nothing to check", err)
	}
	file, _ := json.Marshal(map[string]any{
		"rule_files": []string{rules}, "evaluation_interval": "30s",
		"tests": []any{map[string]any{"interval": "30s", "input_series": input, "promql_expr_test": s.checks}},
	})
	path := testbed.WriteFile(t, filepath.Join(t.TempDir(), "test.yaml"), string(file))
	if output, err := exec.CommandContext(t.Context(), testbed.Need(t, "promtool"), "test", "rules", path).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func (s *stage) open() {
	quiet, clock := slog.New(slog.DiscardHandler), func() quota.Time { return time.Now().UnixMicro() }
	tracker, shared := activity.New(activity.Options{}), memory.New(memory.Options{Clock: clock})
	s.Cleanup(func() { _ = shared.Close() })
	var err error
	if s.engine, err = weir.Open(s.policy, weir.Options{Store: shared, Logger: quiet, Observe: tracker.Observe}); err != nil {
		s.Fatal(err)
	}
	s.peer = weir.New(s.engine.Policy(), weir.Options{Store: shared, Logger: quiet})
	go tracker.Run(s.Context())
	go s.peer.Watch(s.Context())
	s.admin = admin.New(admin.Sources{
		Engine: s.engine, Stats: s.engine.Stats, Activity: tracker, Logger: quiet, Store: func() admin.StoreHealth { return admin.StoreHealth{} },
	}).Handler(nil, http.NotFoundHandler())
	s.registry = metrics.NewRegistry(metrics.Sources{
		Engine: s.engine.Stats, Activity: tracker, Redis: func() redis.Stats { return redis.Stats{Health: redis.Health{Down: s.storeDown}} },
	})
}

// run calls traffic once a second.
func (s *stage) run(d time.Duration, traffic func(second int)) {
	for end := s.elapsed + d; s.elapsed < end; {
		traffic(int(s.elapsed.Seconds()))
		time.Sleep(time.Second)
		if s.elapsed += time.Second; s.elapsed%scrapeEvery == 0 {
			s.scrape()
		}
	}
}

func (s *stage) scrape() {
	families, err := s.registry.Gather()
	if err != nil {
		s.Fatal(err)
	}
	for _, f := range families {
		if !strings.HasPrefix(f.GetName(), "weir_") {
			continue
		}
		for _, m := range f.Metric {
			name := f.GetName() + `{job="weir",instance="a"`
			for _, l := range m.Label {
				name += fmt.Sprintf(",%s=%q", l.GetName(), l.GetValue())
			}
			name += "}"
			for len(s.series[name]) < int(s.elapsed/scrapeEvery) {
				s.series[name] = append(s.series[name], "_")
			}
			s.series[name] = append(s.series[name], fmt.Sprintf("%.0f", m.GetCounter().GetValue()+m.GetGauge().GetValue()))
		}
	}
}

// firing expects these alerts, and no other, to be firing now.
func (s *stage) firing(alerts ...string) {
	samples := []map[string]any{}
	for _, name := range alerts {
		samples = append(samples, map[string]any{"labels": fmt.Sprintf("{alertname=%q}", name), "value": 1})
	}
	s.checks = append(s.checks, map[string]any{
		"expr": `group by (alertname) (ALERTS{alertstate="firing"})`, "eval_time": fmt.Sprintf("%.0fs", s.elapsed.Seconds()), "exp_samples": samples,
	})
}

// admits sends a request n times, and returns how many were admitted.
func (s *stage) admits(e *weir.Engine, n int, req weir.Request) (admitted int) {
	var d weir.Decision
	for range n {
		if err := e.Decide(context.Background(), &req, &d); err != nil {
			s.Fatal(err)
		}
		if d.Allowed {
			admitted++
		}
	}
	return admitted
}

// operate calls the admin API, as weir admin does.
func (s *stage) operate(method, path, body string, reply any) {
	request, recorder := httptest.NewRequest(method, "http://localhost/api/"+path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Content-Type", "application/json")
	s.admin.ServeHTTP(recorder, request)
	if err := json.Unmarshal(recorder.Body.Bytes(), reply); err != nil || recorder.Code != http.StatusOK {
		s.Fatal(err, recorder.Body)
	}
}

func (s *stage) want(what string, got, want any) {
	s.Helper()
	if got != want {
		s.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func with(pairs ...string) weir.Request { return weir.Request{Attributes: weir.Attrs(pairs...)} }

// raw is a request for the engine to identify.
func raw(peer string, header http.Header) weir.Request {
	return weir.Request{HTTP: &weir.HTTPRequest{Method: "GET", URI: "/", Peer: peer, Header: header}}
}
