package server

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/proxy"
)

// ProxyConfig describes the door in front of an application.
type ProxyConfig struct {
	// Listen is the address that clients call.
	Listen   string
	Upstream *proxy.Upstream
	// Stall is how long a client may send none of its body, or take none of the reply.
	Stall time.Duration
}

func (s *Server) proxyDoor() *door {
	if s.config.Proxy == nil {
		return &door{address: Off}
	}
	return &door{name: "listen", address: s.config.Proxy.Listen, build: s.proxyService}
}

// proxyService also waits for WebSockets, which http.Server forgets once they are hijacked.
type proxyService struct {
	httpService
	requests atomic.Int64
	cut      context.CancelFunc
}

func (s *Server) proxyService() service {
	handler := s.tracing.Join(proxy.New(proxy.Config{Upstream: s.config.Proxy.Upstream, Engine: s.engine, Stall: s.config.Proxy.Stall, Ready: s.ready, Logger: s.log}))
	base, cut := context.WithCancel(context.Background())
	p := &proxyService{httpService: s.httpService("listen", nil), cut: cut}
	p.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.requests.Add(1)
		defer p.requests.Add(-1)
		handler.ServeHTTP(w, r)
	})
	p.BaseContext = func(net.Listener) context.Context { return base }
	// A bound on a whole request would cut streams, so the handler bounds each read and write.
	p.ReadTimeout, p.WriteTimeout = 0, 0
	p.HTTP2 = &http.HTTP2Config{WriteByteTimeout: s.config.Proxy.Stall}
	return p
}

// unwindTimeout is how long requests that have been cut off get to give back their slots.
const unwindTimeout = time.Second

func (p *proxyService) Shutdown(ctx context.Context) error {
	err := p.httpService.Shutdown(ctx)
	if err == nil {
		err = p.wait(ctx)
	}
	p.cut()
	unwinding, cancel := context.WithTimeout(context.WithoutCancel(ctx), unwindTimeout)
	defer cancel()
	_ = p.wait(unwinding) // Failing that, their leases run out.
	return err
}

// wait returns when no request is left, or with ctx's error.
func (p *proxyService) wait(ctx context.Context) error {
	// A WaitGroup will not do, as a connection that has been closed may yet start a request.
	for p.requests.Load() > 0 {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
