// Package redistest starts real Redis or Valkey servers for tests, alone, under
// Sentinel or as a Cluster, and breaks them on request. They listen on loopback
// and end with the test. Call its functions from the test's own goroutine.
package redistest

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/weir/weir/internal/testbed"
)

// Options says how to start servers. The zero value is a plain redis-server.
type Options struct {
	// Program is "redis-server" if empty.
	Program string
	// Password is the default user's, on every server and sentinel.
	Password string
	// TLS, if set, is the only way in.
	TLS *Certificate
	// Config is further lines of redis.conf, such as "user weir on >pw ~* +@all".
	Config []string
}

// Server is one process.
type Server struct {
	// Addr is its host and port, which a restart keeps.
	Addr string

	t       testing.TB
	opts    Options
	args    []string
	process *testbed.Process
}

// Single starts one server, which saves nothing.
func Single(t testing.TB, opts Options) *Server {
	t.Helper()
	return start(t, opts, func() []string { return opts.data() })
}

// data is the configuration of a server that holds keys.
func (o Options) data() []string {
	lines := []string{`save ""`, "repl-diskless-sync-delay 0"}
	if o.Password != "" {
		lines = append(lines, "masterauth "+o.Password)
	}
	return append(lines, o.Config...)
}

// start tries other ports if somebody takes a free one first.
func start(t testing.TB, opts Options, config func() []string, flags ...string) *Server {
	t.Helper()
	opts.Program = testbed.Need(t, cmp.Or(opts.Program, "redis-server"))
	for range 5 {
		s, dir := &Server{Addr: testbed.FreeAddress(t), t: t, opts: opts}, t.TempDir()
		lines := append(config(), "bind 127.0.0.1", fmt.Sprintf("dir %q", dir))
		if c := opts.TLS; c != nil {
			lines = append(lines, "port 0", "tls-port "+s.port(), "tls-replication yes", "tls-cluster yes", "tls-auth-clients optional",
				fmt.Sprintf("tls-cert-file %q\ntls-key-file %q\ntls-ca-cert-file %[1]q", c.CertFile, c.KeyFile))
		} else {
			lines = append(lines, "port "+s.port())
		}
		if opts.Password != "" {
			lines = append(lines, "requirepass "+opts.Password)
		}
		s.args = append([]string{testbed.WriteFile(t, filepath.Join(dir, "redis.conf"), strings.Join(lines, "\n")+"\n")}, flags...)
		if s.run() {
			return s
		}
	}
	t.Fatalf("%s does not start", opts.Program)
	return nil
}

func (s *Server) port() string { return s.Addr[strings.LastIndexByte(s.Addr, ':')+1:] }

// run reports whether the server came up. Its own word is awaited first, so that no stranger on the port is asked.
func (s *Server) run() bool {
	s.t.Helper()
	s.process = testbed.Run(s.t, nil, s.opts.Program, s.args...)
	testbed.Eventually(s.t, "the server to start", func() bool {
		said := s.process.Output()
		return s.process.Exited() || strings.Contains(said, "Ready to accept") || strings.Contains(said, "+monitor master")
	})
	return !s.process.Exited()
}

// URL names the server, with the password if it has one.
func (s *Server) URL() string { return s.opts.url("", s) }

func (o Options) url(suffix string, servers ...*Server) string {
	url := "redis"
	if o.TLS != nil {
		url += "s"
	}
	if url += suffix + "://"; o.Password != "" {
		url += ":" + o.Password + "@"
	}
	for _, s := range servers {
		url += s.Addr + ","
	}
	return strings.TrimSuffix(url, ",")
}

// Try runs one command on a connection of its own. Text comes back as a string,
// a number as an int64, a list as an []any and a missing value as nil.
func (s *Server) Try(command ...string) (any, error) {
	var config *tls.Config
	if s.opts.TLS != nil {
		config = s.opts.TLS.Client()
	}
	client, err := valkey.NewClient(valkey.ClientOption{
		InitAddress: []string{s.Addr}, Password: s.opts.Password, TLSConfig: config, ClientSetInfo: valkey.DisableClientSetInfo,
		ForceSingleClient: true, AlwaysRESP2: true, DisableCache: true, DisableRetry: true, PipelineMultiplex: -1,
		ReadBufferEachConn: 4096, WriteBufferEachConn: 4096, RingScaleEachConn: 2, ConnWriteTimeout: testbed.Patience,
	})
	if client != nil {
		defer client.Close()
	}
	if err != nil {
		return nil, err
	}
	reply, err := client.Do(context.Background(), client.B().Arbitrary(command...).Build()).ToAny()
	if valkey.IsValkeyNil(err) {
		return nil, nil
	}
	return reply, err
}

// Do is Try for a command that must work.
func (s *Server) Do(command ...string) any {
	s.t.Helper()
	reply, err := s.Try(command...)
	if err != nil {
		s.t.Fatalf("%s on %s: %v", command[0], s.Addr, err)
	}
	return reply
}

// insist repeats a command that fails until the server has heard some news.
func (s *Server) insist(command ...string) {
	s.t.Helper()
	testbed.Eventually(s.t, strings.Join(command, " "), func() bool {
		_, err := s.Try(command...)
		return err == nil
	})
}

// Strings is Do for a command that returns a list of text.
func (s *Server) Strings(command ...string) []string {
	s.t.Helper()
	var list []string
	for _, item := range s.Do(command...).([]any) {
		list = append(list, item.(string))
	}
	return list
}

// Info returns a field of INFO, or "" if there is none.
func (s *Server) Info(field string) string {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.Do("INFO", "everything").(string), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// CPU is the processor time that the server has used.
func (s *Server) CPU() (total time.Duration) {
	s.t.Helper()
	for _, field := range []string{"used_cpu_sys", "used_cpu_user"} {
		d, err := time.ParseDuration(s.Info(field) + "s")
		if err != nil {
			s.t.Fatal(err)
		}
		total += d
	}
	return total
}

// Kill ends the server as kill -9 does.
func (s *Server) Kill() { s.process.Kill() }

// Freeze stops the server with its sockets open.
func (s *Server) Freeze() { s.process.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (s *Server) Thaw() { s.process.Signal(syscall.SIGCONT) }

// Restart kills the server, if it runs, and starts it again on the same port.
func (s *Server) Restart() {
	s.t.Helper()
	if !s.process.Exited() {
		s.Kill()
	}
	// An outgoing connection may hold the port for a moment.
	testbed.Eventually(s.t, "the server to restart", s.run)
}

// Follow makes the server a replica of primary, and waits until it has caught up.
func (s *Server) Follow(primary *Server) {
	s.t.Helper()
	s.Do("REPLICAOF", "127.0.0.1", primary.port())
	s.awaitSync()
}

func (s *Server) awaitSync() {
	s.t.Helper()
	testbed.Eventually(s.t, "the replica to catch up", func() bool { return s.Info("master_link_status") == "up" })
}

// IsPrimary asks the server for its role.
func (s *Server) IsPrimary() bool { return s.Info("role") == "master" }
