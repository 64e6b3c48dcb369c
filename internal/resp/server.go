// Package resp answers Redis clients: redis-cell's CL.THROTTLE on a store, and
// WEIR.CHECK on a policy.
//
// redcon parses and writes the protocol. Its server is not used, since that
// buffers a command of any size, has no write timeout and cannot drain.
package resp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/store"
)

// ruleName is the rule that every CL.THROTTLE is reported under.
const ruleName = "CL.THROTTLE"

const (
	// maxClients is Redis's default.
	maxClients = 10_000
	// acceptPause is how long to wait when, say, file descriptors have run out.
	acceptPause = 50 * time.Millisecond
)

// Options configures a Server.
type Options struct {
	// Store is the engine's. If it is not in memory, make it a Remote.
	Store  store.Store
	Engine *weir.Engine
	// IsToken, if set, judges the password that every connection must give.
	IsToken func(string) bool
	// TLS, if set, is spoken on every connection.
	TLS *tls.Config
	// Timeout is how long a client has to log in, to finish a command that it
	// has begun, and to take a reply. Between commands it may idle for ever.
	Timeout time.Duration
	// Version is that of the program.
	Version string
}

// Server answers on one listener.
type Server struct {
	Options
	// remote says that the commands of a pipeline go to the store together.
	remote bool
	// turns leads to the workers that are idle.
	turns   chan *turn
	workers atomic.Int64
	// closing ends when Shutdown begins, and ctx when it has run out of time.
	closing, ctx context.Context
	stop, cutOff context.CancelFunc

	// mu orders the start of a connection and the start of Shutdown.
	mu      sync.Mutex
	serving sync.WaitGroup
	clients atomic.Int64

	allowed, refused, degraded atomic.Uint64
}

// New returns a server that has yet to Serve.
func New(o Options) *Server {
	s := &Server{Options: o, turns: make(chan *turn)}
	_, s.remote = o.Store.(Remote)
	s.closing, s.stop = context.WithCancel(context.Background())
	s.ctx, s.cutOff = context.WithCancel(context.Background())
	return s
}

// Stats counts the CL.THROTTLE calls that asked to spend something.
func (s *Server) Stats() []weir.RuleStats {
	return []weir.RuleStats{{Name: ruleName, Allowed: s.allowed.Load(), Refused: s.refused.Load(), Degraded: s.degraded.Load()}}
}

// Serve answers on l until Shutdown, or until l is closed.
func (s *Server) Serve(l net.Listener) error {
	defer context.AfterFunc(s.closing, func() { _ = l.Close() })()
	for id := int64(1); ; id++ {
		socket, err := l.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return err
		case err != nil:
			time.Sleep(acceptPause)
		case !s.start(socket, id):
			_ = socket.Close()
		}
	}
}

func (s *Server) start(socket net.Conn, id int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Err() != nil {
		return false
	}
	full := s.clients.Add(1) > maxClients
	s.serving.Go(func() {
		defer s.clients.Add(-1)
		c := &conn{session: session{server: s, id: id, authed: s.IsToken == nil}}
		if full {
			c.hangUp("ERR max number of clients reached")
		}
		c.serve(socket)
	})
	return true
}

// Drain does nothing: the protocol has no way to send a client elsewhere.
func (*Server) Drain() {}

// Shutdown closes each connection between commands, with its replies sent, and
// cuts off those that are left when ctx ends.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	inTime := context.AfterFunc(ctx, s.cutOff)
	s.serving.Wait()
	if !inTime() {
		return fmt.Errorf("connections were still busy: %w", ctx.Err())
	}
	return nil
}
