package server

import (
	"github.com/weir/weir/internal/resp"
	"github.com/weir/weir/store"
)

// tallies is the store as the engine has it, which the Redis door may need to keep its pipelines in order.
func (s *Server) tallies() store.Store {
	if s.config.RESP != Off && s.config.Shared.URL != "" {
		return resp.Remote{Keeper: s.store}
	}
	return s.store
}

func (s *Server) respService() service {
	options := resp.Options{
		Store: s.tallies(), Engine: s.engine, TLS: s.tlsFor("resp"), Timeout: s.config.ClientTimeout, Version: s.config.Version,
	}
	if s.config.Token != "" {
		options.IsToken = newToken(s.config.Token).is
	}
	s.resp = resp.New(options)
	return s.resp
}
