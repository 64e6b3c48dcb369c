package metrics

import "github.com/weir/weir"

var (
	newlyRefused = counter("rule_keys_newly_refused", "Keys that a rule refused after ten minutes of not refusing them.", "rule")
	logOmitted   = counter("decision_log_omitted", "Lines that the decision log had no room for.")
	controls     = gauge("controls", "Operators' controls in force.", "kind")

	candidateInfo     = gauge("candidate_info", "The version of the candidate policy; always 1.", "version")
	candidateHealthy  = gauge("candidate_last_reload_successful", "0 while the candidate on disk is refused, else 1.")
	candidateRequests = counter("candidate_rule_requests", "Requests that matched a rule of the candidate, by what it would have made of them.", "rule", "result")
)

func (s scrape) rollout(sources Sources, rules []weir.RuleStats) {
	if a := sources.Activity; a != nil {
		s.count(logOmitted, a.Omitted())
		seen := map[string]bool{}
		for _, r := range rules {
			if !seen[r.Name] {
				seen[r.Name] = true
				s.count(newlyRefused, a.NewlyRefused(r.Name), r.Name)
			}
		}
	}
	if sources.Controls != nil {
		byKind := map[weir.ControlKind]uint64{}
		for _, c := range sources.Controls() {
			byKind[c.Kind]++
		}
		for _, kind := range []weir.ControlKind{weir.Shadow, weir.KeyLimit, weir.Emergency} {
			s.count(controls, byKind[kind], string(kind))
		}
	}
	if sources.Candidate != nil {
		stats := sources.Candidate()
		s.add(candidateInfo, 1, stats.Version)
		s.flag(candidateHealthy, stats.ReloadError == nil)
		for _, r := range stats.Rules {
			s.count(candidateRequests, r.Allowed, r.Name, "allowed")
			s.count(candidateRequests, r.Refused, r.Name, "refused")
			s.count(candidateRequests, r.WouldRefuse, r.Name, "would_refuse")
		}
	}
}
