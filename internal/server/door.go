package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
)

// door is one port and what answers on it.
type door struct {
	// name is that of the door's flag, and its key in the log.
	name, address string
	build         func() service
	// last keeps the door open until the others have shut.
	last bool

	listener net.Listener
	service  service
}

// service answers on a listener.
type service interface {
	Serve(net.Listener) error
	// Drain tells clients to go elsewhere, and goes on serving them.
	Drain()
	// Shutdown lets calls in flight finish, and cuts them off when ctx ends.
	Shutdown(ctx context.Context) error
}

// allDoors lists every door, whether it is on or off.
func (s *Server) allDoors() []*door {
	return []*door{
		{name: "http", address: s.config.HTTP, build: s.apiService},
		{name: "grpc", address: s.config.GRPC, build: s.grpcService},
		{name: "resp", address: s.config.RESP, build: s.respService},
		s.proxyDoor(),
		{name: "admin", address: s.config.Admin, build: s.adminService, last: true},
		{name: "metrics", address: cmp.Or(s.config.Metrics, Off), build: s.metricsService, last: true},
	}
}

func (d *door) listen(ctx context.Context) (err error) {
	network, address := "tcp", d.address
	if path, ok := strings.CutPrefix(address, UnixPrefix); ok {
		network, address = "unix", path
		removeStaleSocket(ctx, path)
	}
	d.listener, err = new(net.ListenConfig).Listen(ctx, network, address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("--%s %s: the address is already in use; stop what listens there, or pass another address or %s", d.name, d.address, Off)
	case err != nil:
		return fmt.Errorf("--%s %s: %w", d.name, d.address, err)
	}
	return nil
}

// removeStaleSocket clears the socket of a server that was killed.
func removeStaleSocket(ctx context.Context, path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if conn, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // Listening reports what is still in the way.
	}
}
