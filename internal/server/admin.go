package server

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/api"
	"github.com/weir/weir/internal/metrics"
	"github.com/weir/weir/store/redis"
)

func (s *Server) openAdmin() {
	sources := admin.Sources{
		Node: s.nodeName(), Version: s.config.Version, Engine: s.engine, Activity: s.activity,
		Stats: s.stats, Store: s.storeHealth, Tables: []func() *admin.Table{s.capacityTable}, Logger: s.log,
	}
	if shared, ok := s.store.(*redis.Store); ok {
		sources.Fleet = shared
	}
	s.admin = admin.New(sources)
}

// nodeName adds a port to the host's name, since a host may run several servers.
func (s *Server) nodeName() string {
	name, _ := os.Hostname() // The port alone will do.
	if address, ok := s.doors[0].listener.Addr().(*net.TCPAddr); ok {
		name = fmt.Sprintf("%s:%d", name, address.Port)
	}
	return cmp.Or(s.config.Node, name)
}

func (s *Server) metricsHandler() http.Handler {
	sources := metrics.Sources{
		Version: s.config.Version, Engine: s.stats, Malformed: s.api.Malformed,
		Activity: s.activity, Controls: s.engine.Controls,
	}
	if s.candidate != nil {
		sources.Candidate = s.candidate.Stats
	}
	s.addStoreMetrics(&sources)
	registry := metrics.NewRegistry(sources)
	registry.MustRegister(metrics.Capacity{Allocator: s.allocator.Stats, Quota: s.quota.Stats})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorLog: s.errorLog()})
}

func (s *Server) adminService() service {
	var authorized func(*http.Request) bool
	if s.config.AdminToken != "" {
		token := newToken(s.config.AdminToken)
		authorized = func(r *http.Request) bool { return token.isBearer(r.Header.Get("Authorization")) }
	}
	return s.probedService("admin", "/", s.admin.Handler(authorized, s.metricsHandler()))
}

func (s *Server) metricsService() service {
	return s.probedService("metrics", "GET /metrics", s.metricsHandler())
}

// probedService answers the health check whoever asks, beside one other route.
func (s *Server) probedService(door, pattern string, handler http.Handler) service {
	mux := http.NewServeMux()
	mux.Handle(pattern, handler)
	mux.Handle("/healthcheck", api.Health(s.ready))
	return s.httpService(door, mux)
}
