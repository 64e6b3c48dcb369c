package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
)

// Every metric and label that the alerts and the Grafana dashboard name is one that a server gives.
func TestShippedQueriesNameRealMetrics(t *testing.T) {
	t.Parallel()
	policy := testbed.Policy(t, perUser(1)+`
exempt: [{name: health, when: path == "/health"}]
block: [{name: scanners, when: path == "/wp-admin"}]
seats: {total: 7, levels: [{name: all_work}]}`)
	served := testbed.Serve(t, "--policy", policy, "--candidate", policy).Metrics() +
		servePatiently(t, redistest.Single(t, redistest.Options{}).URL(), "--policy", policy).Metrics()

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	panels, alerts := must(os.ReadFile("../deploy/grafana/weir.json")), must(os.ReadFile("../deploy/prometheus/alerts.yaml"))
	if err := json.Unmarshal(panels, &dashboard); err != nil {
		t.Fatal(err)
	}
	names := regexp.MustCompile(`weir_\w+`)
	for _, name := range names.FindAllString(string(panels)+string(alerts), -1) {
		if !strings.Contains(served, "# TYPE "+name+" ") {
			t.Errorf("no server gives %s", name)
		}
	}
	var rules []map[string]string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			for _, label := range regexp.MustCompile(`by \((\w+)\)|result="\w+"`).FindAllStringSubmatch(target.Expr, -1) {
				if want := strings.TrimSuffix(strings.TrimPrefix(label[0], "by ("), ")"); !regexp.MustCompile(names.FindString(target.Expr) + `\{.*` + want).MatchString(served) {
					t.Errorf("%s: the metric has no label %s", target.Expr, want)
				}
			}
			rules = append(rules, map[string]string{"record": "panel", "expr": strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")})
		}
	}
	file := must(json.Marshal(map[string]any{"groups": []any{map[string]any{"name": "panels", "rules": rules}}}))
	path := testbed.WriteFile(t, filepath.Join(t.TempDir(), "panels.yaml"), string(file))
	wantExit(t, testbed.Run(t, nil, testbed.Need(t, "promtool"), "check", "rules", "--lint=none", path), 0, fmt.Sprintf("SUCCESS: %d rules", max(len(rules), 1)))
}
