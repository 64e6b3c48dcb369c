package server

import (
	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy"
	"github.com/weir/weir/internal/envoyconfig"
	"github.com/weir/weir/policy"
)

// openRules loads the policy, the Envoy configuration or both, and the candidate.
func (s *Server) openRules(options weir.Options) (err error) {
	var first []envoy.Judge
	if s.config.Envoy != nil {
		settings := *s.config.Envoy
		settings.Alone = s.config.Policy == ""
		settings.Hooks = envoyconfig.Hooks{Observe: s.activity.ObserveHit, Muted: func() bool { return s.engine.AllInShadow() }}
		if s.envoy, err = envoyconfig.Open(settings, options.Store, s.log); err != nil {
			return err
		}
		first = append(first, s.envoy)
	}
	if s.envoy != nil && s.config.Policy == "" {
		none, err := policy.Parse("", []byte("rules: []"))
		if err != nil {
			return err
		}
		s.engine = weir.New(none, options)
	} else if s.engine, err = weir.Open(s.config.Policy, options); err != nil {
		return err
	}
	s.judges = envoy.NewJudges(s.engine, first...)
	if s.config.Candidate != "" {
		if s.candidate, err = s.engine.OpenCandidate(s.config.Candidate); err != nil {
			return err
		}
		s.activity.Rehearse(s.engine, s.candidate)
	}
	return nil
}

// stats counts all that judges requests: the engine, the Envoy configuration and CL.THROTTLE.
func (s *Server) stats() weir.Stats {
	stats := s.engine.Stats()
	if s.envoy != nil {
		s.envoy.AddStats(&stats)
	}
	if s.resp != nil {
		stats.Rules = append(stats.Rules, s.resp.Stats()...)
	}
	return stats
}
