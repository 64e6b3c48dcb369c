package server

import (
	"github.com/weir/weir"
	"github.com/weir/weir/internal/resp"
)

func (s *Server) respService() service {
	options := resp.Options{
		Store: s.store, Engine: s.engine, TLS: s.tlsFor("resp"), Timeout: s.config.ClientTimeout, Version: s.config.Version,
	}
	if s.config.Token != "" {
		options.IsToken = newToken(s.config.Token).is
	}
	return resp.New(options)
}

// respStats counts CL.THROTTLE, if its door is open.
func (s *Server) respStats() []weir.RuleStats {
	for _, d := range s.doors {
		if server, ok := d.service.(*resp.Server); ok {
			return server.Stats()
		}
	}
	return nil
}
