package server

import (
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"

	"github.com/weir/weir/internal/api"
	"github.com/weir/weir/internal/forwardauth"
)

// maxHeaderBytes bounds the header of a call to Weir itself.
const maxHeaderBytes = 128 << 10

func (s *Server) openAPI() {
	s.api = api.New(s.engine, s.ready)
	s.api.HandleCapacity(s.allocator)
	s.api.HandleEnvoy(s.judges.ShouldRateLimit)
	forwardauth.Register(s.api.Handle, s.engine, s.log)
	if s.envoy != nil {
		s.api.Handle("/healthcheck", http.HandlerFunc(s.envoyHealth))
	}
}

func (s *Server) apiService() service {
	handler := s.tracing.Join(s.api)
	if s.config.Token == "" {
		return s.httpService("http", handler)
	}
	return s.httpService("http", newToken(s.config.Token).guardHTTP(handler))
}

type httpService struct{ *http.Server }

func (s *Server) httpService(door string, handler http.Handler) httpService {
	return httpService{&http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// Closing after a reply, unlike closing while idle, cannot race with the next request.
			if !s.ready() {
				w.Header().Set("Connection", "close")
			}
			handler.ServeHTTP(w, r)
		}),
		ReadHeaderTimeout: s.config.ClientTimeout,
		ReadTimeout:       s.config.ClientTimeout,
		// This one runs from the end of the header, so it covers the body and the reply.
		WriteTimeout:   2 * s.config.ClientTimeout,
		IdleTimeout:    s.config.IdleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       s.errorLog(),
		TLSConfig:      s.tlsFor(door, "h2", "http/1.1"),
	}}
}

func (h httpService) Serve(l net.Listener) error {
	if h.TLSConfig != nil {
		return h.ServeTLS(l, "", "")
	}
	return h.Server.Serve(l)
}

// Drain has nothing to do, since the handlers ask Server.ready.
func (httpService) Drain() {}

func (h httpService) Shutdown(ctx context.Context) error {
	if err := h.Server.Shutdown(ctx); err != nil {
		return errors.Join(err, h.Close())
	}
	return nil
}

func (s *Server) errorLog() *log.Logger { return slog.NewLogLogger(s.log.Handler(), slog.LevelWarn) }

// envoyHealth answers /healthcheck as envoyproxy/ratelimit does, whose probes may use any method.
func (s *Server) envoyHealth(w http.ResponseWriter, _ *http.Request) {
	if !s.ready() {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	_, _ = io.WriteString(w, "OK")
}
