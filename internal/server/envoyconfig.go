package server

import (
	"io"
	"net/http"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy"
	"github.com/weir/weir/internal/envoyconfig"
	"github.com/weir/weir/policy"
)

// openRules loads the policy, the Envoy configuration, or both.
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
	return nil
}

func (s *Server) stats() weir.Stats {
	stats := s.engine.Stats()
	if s.envoy != nil {
		s.envoy.AddStats(&stats)
	}
	return stats
}

// envoyHealth answers /healthcheck as envoyproxy/ratelimit does, whose probes may use any method.
func (s *Server) envoyHealth(w http.ResponseWriter, _ *http.Request) {
	if !s.ready() {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	_, _ = io.WriteString(w, "OK")
}
