// Package metrics reports the counters of an engine and its store to Prometheus.
// They are read when scraped, so a decision pays nothing for them. Every label's
// value comes from the policy, never from a request.
package metrics

import (
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/activity"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/redis"
)

// Sources are what a registry reports on. Any function may be nil.
type Sources struct {
	// Version is that of the program.
	Version string
	// Engine's rules of one name are added up.
	Engine func() weir.Stats
	// Malformed counts the requests that a door refused before the engine saw them.
	Malformed func() uint64
	Memory    func() memory.Stats
	Redis     func() redis.Stats

	Activity  *activity.Tracker
	Controls  func() []weir.Control
	Candidate func() weir.Stats
}

// NewRegistry returns a registry of Weir's metrics, the Go runtime's and the process's.
func NewRegistry(sources Sources) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{sources}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func counter(name, help string, labels ...string) family {
	return family{prometheus.NewDesc("weir_"+name+"_total", help, labels, nil), prometheus.CounterValue}
}

func gauge(name, help string, labels ...string) family {
	return family{prometheus.NewDesc("weir_"+name, help, labels, nil), prometheus.GaugeValue}
}

var (
	buildInfo = gauge("build_info", "The version of the program; always 1.", "version", "go_version")

	decisions = counter("decisions", "Requests judged, by the reason for the verdict.", "reason")
	uncovered = counter("uncovered_requests", "Requests admitted with no enforcing rule to judge them.")
	degraded  = counter("degraded_decisions", "Verdicts that did not rest on the true tally.")
	invalid   = counter("invalid_requests", "Requests that could not be judged.")
	unknown   = counter("unknown_names", "Attributes, actions and units in requests that the policy does not know.", "kind")

	disagreements    = counter("identity_disagreements", "Requests on which the application authenticated somebody else than the limiter saw.", "attribute")
	rejectedTokens   = counter("rejected_tokens", "Requests with tokens of which none verified.")
	keyFetchFailures = counter("key_fetch_failures", "Failures to fetch an issuer's signing keys.")

	ruleInfo       = gauge("rule_info", "Each rule's mode; always 1.", "rule", "mode")
	ruleRequests   = counter("rule_requests", "Requests that matched a rule, by what the rule made of them.", "rule", "result")
	ruleByIP       = counter("rule_ip_fallbacks", "Requests that a rule counted by address for lack of its key.", "rule")
	ruleDegraded   = counter("rule_degraded", "Verdicts of a rule that did not rest on the true tally.", "rule")
	ruleWarned     = counter("rule_warned", "Requests that a rule admitted past its warn.", "rule")
	ruleDelayed    = counter("rule_delayed", "Requests that a rule admitted past its soft limit.", "rule")
	ruleBans       = counter("rule_bans", "Keys that a rule has banned.", "rule")
	ruleFallbacks  = counter("rule_limit_fallbacks", "Requests for which limit_from gave no valid number.", "rule")
	ruleUnfinished = counter("rule_unfinished", "Requests through a door that cannot tell a rule how they end.", "rule")

	unknownTickets = counter("unknown_tickets", "Tickets that were forged, had expired or had been settled.")
	leasesLost     = counter("leases_lost", "Leases that had lapsed when they were renewed.")
	waiting        = gauge("waiting_requests", "Requests that stand in line for a slot.")

	exempted        = counter("exempt_requests", "Requests admitted by an entry of exempt.", "name")
	blocked         = counter("blocked_requests", "Requests refused by an entry of block.", "name")
	conditionErrors = counter("condition_errors", "Conditions that failed at run time.", "kind", "name")

	policyInfo    = gauge("policy_info", "The version of the policy in force; always 1.", "version")
	policyLoaded  = gauge("policy_loaded_timestamp_seconds", "When the policy in force was loaded.")
	policyReloads = counter("policy_reloads", "Attempts to reload the policy.", "result")
	policyHealthy = gauge("policy_last_reload_successful", "0 while the policy on disk is refused and an older one is in force, else 1.")
)

type collector struct{ Sources }

// Describe sends nothing, which lets the metrics depend on the sources.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := scrape(out)
	s.add(buildInfo, 1, c.Version, runtime.Version())
	var rules []weir.RuleStats
	if c.Engine != nil {
		stats := c.Engine()
		if c.Malformed != nil {
			stats.Invalid += c.Malformed()
		}
		s.engine(&stats)
		s.policy(&stats)
		s.seats(stats.Seats)
		rules = stats.Rules
	}
	s.rules(rules)
	s.rollout(c.Sources, rules)
	if c.Memory != nil {
		s.memory(c.Memory())
	}
	if c.Redis != nil {
		s.redis(c.Redis())
	}
}

type scrape chan<- prometheus.Metric

func (s scrape) add(f family, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(f.desc, f.kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(f.desc, err)
	}
	s <- metric
}

func (s scrape) count(f family, n uint64, labels ...string) { s.add(f, float64(n), labels...) }

func (s scrape) flag(f family, up bool, labels ...string) {
	if up {
		s.add(f, 1, labels...)
	} else {
		s.add(f, 0, labels...)
	}
}

func (s scrape) engine(stats *weir.Stats) {
	for reason, n := range stats.Decisions {
		s.count(decisions, n, reason.String())
	}
	s.count(uncovered, stats.Uncovered)
	s.count(degraded, stats.Degraded)
	s.count(invalid, stats.Invalid)
	s.count(unknown, stats.UnknownAttributes, "attribute")
	s.count(unknown, stats.UnknownActions, "action")
	s.count(unknown, stats.UnknownUnits, "unit")
	for attribute, n := range stats.Disagreements {
		s.count(disagreements, n, attribute)
	}
	s.count(unknownTickets, stats.UnknownTickets)
	s.count(leasesLost, stats.LeasesLost)
	s.add(waiting, float64(stats.Waiting))
	s.count(rejectedTokens, stats.RejectedTokens)
	s.count(keyFetchFailures, stats.KeyFetchFailures)
	s.filters(exempted, "exempt", stats.Exempt)
	s.filters(blocked, "block", stats.Block)
}

func (s scrape) filters(matches family, kind string, filters []weir.FilterStats) {
	for _, f := range filters {
		s.count(matches, f.Matched, f.Name)
		s.count(conditionErrors, f.Errors, kind, f.Name)
	}
}

func (s scrape) policy(stats *weir.Stats) {
	s.add(policyInfo, 1, stats.Version)
	s.add(policyLoaded, float64(stats.Loaded.UnixMilli())/1000)
	s.count(policyReloads, stats.Reloads, "success")
	s.count(policyReloads, stats.ReloadFailures, "failure")
	s.flag(policyHealthy, stats.ReloadError == nil)
}

func (s scrape) rules(rules []weir.RuleStats) {
	// A series that appeared twice would fail the whole scrape.
	sums := make(map[string]weir.RuleStats, len(rules))
	for _, r := range rules {
		if other, ok := sums[r.Name]; ok {
			r.Mode = min(r.Mode, other.Mode)
			r.Allowed += other.Allowed
			r.Refused += other.Refused
			r.WouldRefuse += other.WouldRefuse
			r.Skipped += other.Skipped
			r.Replaced += other.Replaced
			r.ByIP += other.ByIP
			r.Degraded += other.Degraded
			r.Errors += other.Errors
			r.Warned += other.Warned
			r.Delayed += other.Delayed
			r.Bans += other.Bans
			r.LimitFallbacks += other.LimitFallbacks
			r.Unfinished += other.Unfinished
		}
		sums[r.Name] = r
	}
	for name, r := range sums {
		s.add(ruleInfo, 1, name, r.Mode.String())
		s.count(ruleRequests, r.Allowed, name, "allowed")
		s.count(ruleRequests, r.Refused, name, "refused")
		s.count(ruleRequests, r.WouldRefuse, name, "would_refuse")
		s.count(ruleRequests, r.Skipped, name, "skipped")
		s.count(ruleRequests, r.Replaced, name, "replaced")
		s.count(ruleWarned, r.Warned, name)
		s.count(ruleDelayed, r.Delayed, name)
		s.count(ruleBans, r.Bans, name)
		s.count(ruleFallbacks, r.LimitFallbacks, name)
		s.count(ruleUnfinished, r.Unfinished, name)
		s.count(ruleByIP, r.ByIP, name)
		s.count(ruleDegraded, r.Degraded, name)
		s.count(conditionErrors, r.Errors, "rule", name)
	}
}
