// Package server runs an engine behind its ports: it opens the store, binds and
// serves the doors, follows the policy file, and shuts down without losing a
// request or a tally.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/activity"
	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/allocate"
	"github.com/weir/weir/internal/api"
	"github.com/weir/weir/internal/envoy"
	"github.com/weir/weir/internal/envoyconfig"
	"github.com/weir/weir/internal/resp"
	"github.com/weir/weir/internal/rlqs"
	"github.com/weir/weir/internal/tracing"
)

// Server is a policy, a store and the doors to them.
type Server struct {
	config   Config
	log      *slog.Logger
	doors    []*door
	certs    *certificates
	store    keeper
	engine   *weir.Engine
	envoy    *envoyconfig.Judge
	judges   envoy.Judges
	api      *api.Handler
	resp     *resp.Server
	draining atomic.Bool

	allocator *allocate.Allocator
	quota     *rlqs.Service

	candidate *weir.Engine
	activity  *activity.Tracker
	admin     *admin.Admin
	tracing   *tracing.Tracing
}

// PolicyError is Open's error for a policy that is unreadable or invalid.
type PolicyError struct{ error }

func (e PolicyError) Unwrap() error { return e.error }

// Open binds every port, opens the store and loads the policy, or does none of
// them. Nothing is served until Run, which the caller must then call.
func Open(ctx context.Context, config Config) (*Server, error) {
	s := &Server{config: config, log: config.Logger}
	if err := s.open(ctx); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *Server) open(ctx context.Context) (err error) {
	if err := s.config.CheckAdmin(); err != nil {
		return err
	}
	for _, d := range s.allDoors() {
		if d.address == Off {
			continue
		}
		if err := d.listen(ctx); err != nil {
			return err
		}
		s.doors = append(s.doors, d)
	}
	if s.config.TLS.Cert != "" {
		if s.certs, err = openCertificates(s.config); err != nil {
			return err
		}
	}
	if err := s.openStore(); err != nil {
		return err
	}
	if s.tracing, err = tracing.Open(ctx, s.config.Version, s.log); err != nil {
		return err
	}
	s.activity = activity.New(activity.Options{Logger: s.log, Log: s.config.DecisionLog})
	if err := s.openRules(weir.Options{Store: s.tallies(), Logger: s.log, Observe: s.activity.Observe, Trace: s.tracing.Trace()}); err != nil {
		return PolicyError{err}
	}
	if s.config.Proxy == nil && s.engine.Policy().Seats != nil {
		s.log.Warn("seats have no effect here; they apply in weir proxy, and in Go services with an engine of their own")
	}
	s.openCapacity()
	s.openAdmin()
	s.openAPI()
	for _, d := range s.doors {
		d.service = d.build()
	}
	return nil
}

// close releases the ports and saves the tallies.
func (s *Server) close() error {
	for _, d := range s.doors {
		_ = d.listener.Close() // A door that has served has closed its own.
	}
	if s.store == nil {
		return nil
	}
	if err := s.store.Close(); err != nil {
		return fmt.Errorf("cannot save the state: %w", err)
	}
	return nil
}

// Reload reads the rules again. The outcome is logged; a bad file changes nothing.
func (s *Server) Reload() {
	_ = s.engine.Reload()
	if s.candidate != nil {
		_ = s.candidate.Reload()
	}
	if s.envoy != nil {
		_ = s.envoy.Reload()
	}
}

// Engine is the one behind every door.
func (s *Server) Engine() *weir.Engine { return s.engine }

// Address is where the named door listens, or "" if it is off.
func (s *Server) Address(name string) string {
	for _, d := range s.doors {
		if d.name == name {
			return d.listener.Addr().String()
		}
	}
	return ""
}

func (s *Server) ready() bool { return !s.draining.Load() }

// Run serves until ctx ends or a door fails. It then drains, and saves the state last.
func (s *Server) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var tasks sync.WaitGroup
	// These two go on while the server drains.
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	tasks.Go(func() { s.activity.Run(watching) })
	tasks.Go(func() { s.admin.Run(watching) })
	tasks.Go(func() { s.engine.Watch(ctx) })
	tasks.Go(func() { s.allocator.Watch(ctx) })
	if s.candidate != nil {
		tasks.Go(func() { s.candidate.Watch(ctx) })
	}
	if s.envoy != nil {
		tasks.Go(func() { s.envoy.Watch(ctx) })
	}
	if s.certs != nil {
		tasks.Go(func() { s.certs.watch(ctx) })
	}
	failures := make([]error, len(s.doors))
	for i, d := range s.doors {
		tasks.Go(func() {
			if err := d.service.Serve(d.listener); ctx.Err() == nil {
				failures[i] = fmt.Errorf("the %s port stopped serving: %w", d.name, err)
				cancel()
			}
		})
	}
	s.announce()

	<-ctx.Done()
	s.drain(context.WithoutCancel(ctx))
	stopWatching()
	tasks.Wait()
	err := errors.Join(append(failures, s.close())...)
	flushing, cancelFlush := context.WithTimeout(context.WithoutCancel(ctx), s.config.ShutdownTimeout)
	defer cancelFlush()
	if s.tracing.Close(flushing); err != nil {
		return err
	}
	s.log.Info("stopped")
	return nil
}

func (s *Server) announce() {
	var fields []any
	for _, d := range s.doors {
		fields = append(fields, d.name, d.listener.Addr().String())
	}
	if s.envoy != nil {
		c := s.envoy.Config()
		fields = append(fields, "envoy_config", s.config.Envoy.Dir, "envoy_version", c.Version, "envoy_rules", len(c.Rules))
	}
	p := s.engine.Policy()
	s.log.Info("serving", append(fields,
		"policy", s.config.Policy, "policy_version", p.Version, "rules", len(p.Rules),
		"store", s.storeKind(), "state", s.config.State, "version", s.config.Version)...)
}

func (s *Server) drain(ctx context.Context) {
	s.draining.Store(true)
	s.api.Drain()
	for _, d := range s.doors {
		d.service.Drain()
	}
	s.log.Info("draining", "delay", s.config.DrainDelay.String())
	time.Sleep(s.config.DrainDelay)

	s.shut(ctx, false)
	s.shut(ctx, true)
}

// shut closes, side by side, either the doors that stay open last or the others.
func (s *Server) shut(ctx context.Context, last bool) {
	ctx, cancel := context.WithTimeout(ctx, s.config.ShutdownTimeout)
	defer cancel()
	var closing sync.WaitGroup
	for _, d := range s.doors {
		if d.last != last {
			continue
		}
		closing.Go(func() {
			if err := d.service.Shutdown(ctx); err != nil {
				s.log.Warn("calls in flight were cut off", "port", d.name, "error", err)
			}
		})
	}
	closing.Wait()
}
