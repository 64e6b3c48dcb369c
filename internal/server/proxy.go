package server

import (
	"context"
	"net"
	"net/http"
	"sync"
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
	requests sync.WaitGroup
	cut      context.CancelFunc
}

func (s *Server) proxyService() service {
	handler := s.tracing.Join(proxy.New(proxy.Config{Upstream: s.config.Proxy.Upstream, Engine: s.engine, Stall: s.config.Proxy.Stall, Ready: s.ready, Logger: s.log}))
	base, cut := context.WithCancel(context.Background())
	p := &proxyService{httpService: s.httpService("listen", nil).(httpService), cut: cut}
	p.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.requests.Add(1)
		defer p.requests.Done()
		handler.ServeHTTP(w, r)
	})
	p.BaseContext = func(net.Listener) context.Context { return base }
	// A bound on a whole request would cut streams, so the handler bounds each read and write.
	p.ReadTimeout, p.WriteTimeout = 0, 0
	p.HTTP2 = &http.HTTP2Config{WriteByteTimeout: s.config.Proxy.Stall}
	return p
}

func (p *proxyService) Shutdown(ctx context.Context) error {
	defer p.cut()
	if err := p.httpService.Shutdown(ctx); err != nil {
		return err
	}
	done := make(chan struct{})
	go func() {
		p.requests.Wait()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
