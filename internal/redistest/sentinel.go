package redistest

import (
	"testing"

	"github.com/weir/weir/internal/testbed"
)

const masterName = "weir"

// Watched is a primary and a replica under one sentinel, which fails over after a second's silence.
type Watched struct {
	Sentinel *Server
	// Servers starts as the primary and then the replica.
	Servers []*Server
}

// Sentinel starts a Watched pair, and waits until it could fail over.
func Sentinel(t testing.TB, opts Options) *Watched {
	t.Helper()
	primary, replica := Single(t, opts), Single(t, opts)
	replica.Follow(primary)
	sentinel := start(t, opts, func() []string {
		lines := []string{
			"sentinel monitor " + masterName + " 127.0.0.1 " + primary.port() + " 1",
			"sentinel down-after-milliseconds " + masterName + " 1000",
			"sentinel failover-timeout " + masterName + " 2000",
		}
		if opts.Password != "" {
			lines = append(lines, "sentinel auth-pass "+masterName+" "+opts.Password)
		}
		return lines
	}, "--sentinel")
	sentinel.process.Await("+slave slave")
	return &Watched{sentinel, []*Server{primary, replica}}
}

// URL names the sentinel and the pair.
func (w *Watched) URL() string {
	return w.Sentinel.opts.url("+sentinel", w.Sentinel) + "/" + masterName
}

// Primary is the server that the sentinel names now.
func (w *Watched) Primary() *Server {
	if w.Sentinel.Strings("SENTINEL", "get-master-addr-by-name", masterName)[1] == w.Servers[0].port() {
		return w.Servers[0]
	}
	return w.Servers[1]
}

// Failover has the sentinel promote the replica, and returns that once the sentinel names it.
func (w *Watched) Failover() *Server {
	w.Sentinel.t.Helper()
	old := w.Primary()
	w.Sentinel.insist("SENTINEL", "FAILOVER", masterName)
	return w.AwaitSuccessor(old)
}

// AwaitSuccessor waits until the sentinel names another primary than old, and returns it.
func (w *Watched) AwaitSuccessor(old *Server) *Server {
	w.Sentinel.t.Helper()
	testbed.Eventually(w.Sentinel.t, "a new primary", func() bool { return w.Primary() != old })
	return w.Primary()
}
