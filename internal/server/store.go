package server

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/metrics"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/redis"
)

// Memory names the embedded store.
const Memory = "memory"

// SharedStore says how to reach Redis or Valkey.
type SharedStore struct {
	// URL is empty for the embedded store.
	URL string
	redis.Options
	Files TLSFiles
}

type keeper interface {
	store.Keeper
	io.Closer
}

func (s *Server) openStore() error {
	open := s.openMemory
	if s.config.Shared.URL != "" {
		open = s.openShared
	}
	opened, err := open()
	if err == nil {
		s.store = opened
	}
	return err
}

func (s *Server) openShared() (keeper, error) {
	c := s.config.Shared
	if c.Files != (TLSFiles{}) {
		own, authorities, err := c.Files.load()
		if err != nil {
			return nil, fmt.Errorf("cannot set up TLS to the store: %w", err)
		}
		c.TLS = &tls.Config{Certificates: own, RootCAs: authorities}
	}
	c.Logger = s.log
	return redis.Open(c.URL, c.Options)
}

func (s *Server) openMemory() (keeper, error) {
	options := memory.Options{MaxBytes: s.config.MaxMemory, Logger: s.log}
	if s.config.State == Off {
		return memory.New(options), nil
	}
	opened, err := memory.Open(s.config.State, options)
	switch {
	case errors.Is(err, memory.ErrLocked):
		return nil, fmt.Errorf("the state directory %s is in use by another server; give each its own with --state DIR, or pass --state off", s.config.State)
	case err != nil:
		return nil, fmt.Errorf("cannot keep state in %s: %w; pass another --state DIR, or --state off", s.config.State, err)
	}
	return opened, nil
}

func (s *Server) storeKind() string {
	if s.config.Shared.URL != "" {
		return "redis"
	}
	return Memory
}

func (s *Server) addStoreMetrics(sources *metrics.Sources) {
	switch opened := s.store.(type) {
	case *memory.Store:
		sources.Memory = opened.Stats
	case *redis.Store:
		sources.Redis = opened.Stats
	}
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
