package metrics_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/metrics"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store/memory"
)

func TestEveryCountHasItsSeries(t *testing.T) {
	login := weir.RuleStats{Name: "login", Mode: policy.Shadow, Allowed: 1, Refused: 2, WouldRefuse: 3, Skipped: 4, Replaced: 5, ByIP: 6, Degraded: 7, Errors: 8}
	registry := metrics.NewRegistry(metrics.Sources{
		Engine: func() weir.Stats {
			return weir.Stats{
				Version: "abc", Loaded: time.UnixMilli(1500), Reloads: 11, ReloadFailures: 12, ReloadError: errors.New("bad"),
				Decisions: map[weir.Reason]uint64{weir.OverLimit: 13},
				Uncovered: 14, Degraded: 15, Invalid: 16, UnknownAttributes: 17, UnknownActions: 18, UnknownUnits: 19,
				Rules:  []weir.RuleStats{login, login, {Name: "a\"b\n", Allowed: 9}},
				Exempt: []weir.FilterStats{{Name: "login", Matched: 21, Errors: 22}},
				Block:  []weir.FilterStats{{Name: "login", Matched: 23, Errors: 24}},
			}
		},
		Malformed: func() uint64 { return 100 },
		Memory:    func() memory.Stats { return memory.Stats{Keys: 31, Bytes: 32, Evictions: 33, NoRoom: 34} },
	})
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(&text, family); err != nil {
			t.Fatal(err)
		}
	}
	for line := range strings.Lines(`weir_decisions_total{reason="over_limit"} 13
weir_uncovered_requests_total 14
weir_degraded_decisions_total 15
weir_invalid_requests_total 116
weir_unknown_names_total{kind="attribute"} 17
weir_unknown_names_total{kind="action"} 18
weir_unknown_names_total{kind="unit"} 19
weir_rule_info{mode="shadow",rule="login"} 1
weir_rule_requests_total{result="allowed",rule="a\"b\n"} 9
weir_rule_requests_total{result="allowed",rule="login"} 2
weir_rule_requests_total{result="refused",rule="login"} 4
weir_rule_requests_total{result="would_refuse",rule="login"} 6
weir_rule_requests_total{result="skipped",rule="login"} 8
weir_rule_requests_total{result="replaced",rule="login"} 10
weir_rule_ip_fallbacks_total{rule="login"} 12
weir_rule_degraded_total{rule="login"} 14
weir_condition_errors_total{kind="rule",name="login"} 16
weir_exempt_requests_total{name="login"} 21
weir_condition_errors_total{kind="exempt",name="login"} 22
weir_blocked_requests_total{name="login"} 23
weir_condition_errors_total{kind="block",name="login"} 24
weir_policy_info{version="abc"} 1
weir_policy_loaded_timestamp_seconds 1.5
weir_policy_reloads_total{result="success"} 11
weir_policy_reloads_total{result="failure"} 12
weir_policy_last_reload_successful 0
weir_store_keys 31
weir_store_bytes 32
weir_store_evictions_total 33
weir_store_full_total 34
`) {
		if !strings.Contains(text.String(), "\n"+line) {
			t.Errorf("missing %s", line)
		}
	}
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Errorf("Prometheus's conventions are broken: %v %v", problems, err)
	}
}
