package server

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/api"
	"github.com/weir/weir/internal/metrics"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/redis"
)

// CheckAdmin refuses an admin port that others could reach and that has no token.
func (c *Config) CheckAdmin() error {
	if c.AdminToken != "" || c.Admin == Off || strings.HasPrefix(c.Admin, UnixPrefix) || admin.Loopback(c.Admin) {
		return nil
	}
	return errors.New("--admin " + c.Admin + " is not on loopback, and whoever reaches it can lift every limit; " +
		"set --admin-token-file, or use --metrics ADDR if only Prometheus and probes need to get in")
}

// adminTables are the dashboard's sections beyond the engine's own.
func (s *Server) adminTables() []func() *admin.Table {
	return []func() *admin.Table{s.capacityTable}
}

func (s *Server) openAdmin() error {
	if s.config.Candidate != "" {
		var err error
		if s.candidate, err = s.engine.OpenCandidate(s.config.Candidate); err != nil {
			return PolicyError{err}
		}
		s.activity.Rehearse(s.engine, s.candidate)
	}
	sources := admin.Sources{
		Node: s.nodeName(), Version: s.config.Version, Engine: s.engine, Activity: s.activity,
		Store: s.storeHealth, Tables: s.adminTables(), Logger: s.log,
		Stats: func() weir.Stats {
			stats := s.stats()
			stats.Rules = append(stats.Rules, s.respStats()...)
			return stats
		},
	}
	if shared, ok := s.store.(*redis.Store); ok {
		sources.Fleet = shared
	}
	s.admin = admin.New(sources)
	return nil
}

// nodeName adds a port to the host's name, since a host may run several servers.
func (s *Server) nodeName() string {
	name, _ := os.Hostname() // The port alone will do.
	if address, ok := s.doors[0].listener.Addr().(*net.TCPAddr); ok {
		name = fmt.Sprintf("%s:%d", name, address.Port)
	}
	return cmp.Or(s.config.Node, name)
}

func (s *Server) storeHealth() admin.StoreHealth {
	h := admin.StoreHealth{Kind: s.storeKind()}
	fact := func(name, value string) { h.Facts = append(h.Facts, [2]string{name, value}) }
	switch opened := s.store.(type) {
	case *memory.Store:
		stats := opened.Stats()
		fact("Keys", humanize.Comma(stats.Keys))
		fact("Memory", humanize.IBytes(uint64(stats.Bytes))+" of "+humanize.IBytes(uint64(cmp.Or(s.config.MaxMemory, memory.DefaultMaxBytes))))
		fact("Evictions", humanize.Comma(stats.Evictions))
		fact("Found no room", humanize.Comma(stats.NoRoom))
	case *redis.Store:
		stats := opened.Stats()
		if h.Shared = true; stats.Down {
			h.Problem = "Redis is out of reach, so each rule decides by its on_store_error."
		}
		fact("Outages", humanize.Comma(stats.Outages))
		fact("Calls", humanize.Comma(stats.Batches))
		fact("Refused from memory", humanize.Comma(stats.Recalled))
		fact("Owed after an outage", humanize.Comma(stats.Owed))
	}
	return h
}

func (s *Server) metricsHandler() http.Handler {
	sources := metrics.Sources{
		Version: s.config.Version, Engine: s.stats, Malformed: s.api.Malformed,
		Rules: []func() []weir.RuleStats{s.respStats}, Activity: s.activity, Controls: s.engine.Controls,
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
