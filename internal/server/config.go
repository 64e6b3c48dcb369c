package server

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/weir/weir/internal/activity"
	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/envoyconfig"
)

// Off disables a listener, or the saving of state.
const Off = "off"

// UnixPrefix marks an address as the path of a Unix socket.
const UnixPrefix = "unix:"

// Config is everything that a server is told.
type Config struct {
	// Policy is the path of a policy file or directory. With Envoy it may be "".
	Policy string
	// Candidate, if set, is the path of a policy that runs in shadow beside it.
	Candidate string
	// Envoy, if set, serves the domains of envoyproxy/ratelimit's files.
	Envoy *envoyconfig.Options
	// HTTP, GRPC, RESP and Admin are addresses to listen on, or Off.
	HTTP, GRPC, RESP, Admin string
	// Metrics, if set, is an address for only the metrics and the health check.
	Metrics string

	// Proxy, if set, puts the server in front of an application.
	Proxy *ProxyConfig

	// Shared, if it has a URL, is used in place of the embedded store.
	Shared SharedStore
	// State is the directory that tallies are saved in, or Off.
	State string
	// MaxMemory bounds the memory store, in bytes. Zero is the store's default.
	MaxMemory int64

	// TLS, if it has a Cert, is spoken on the ports named in TLSPorts.
	TLS      TLSFiles
	TLSPorts []string
	// TLSClientSAN, if set, is a name that a client's certificate must carry.
	TLSClientSAN string
	// Token, if set, is what callers must present for a decision.
	Token string
	// AdminToken, if set, is what operators must present.
	AdminToken string

	// ClientTimeout is how long a client has to send a request, and to take the reply.
	ClientTimeout time.Duration
	// IdleTimeout is how long an unused HTTP connection is kept.
	IdleTimeout time.Duration
	// DrainDelay is how long a stopping server goes on serving with a failing health check.
	DrainDelay time.Duration
	// ShutdownTimeout is how long requests in flight then have to finish.
	ShutdownTimeout time.Duration

	// Node, if set, names the server among the others.
	Node        string
	DecisionLog activity.LogOptions
	// Version is that of the program.
	Version string
	Logger  *slog.Logger
}

// DefaultState is the directory where this user's programs keep what should outlast a restart.
func DefaultState() (string, error) {
	base, err := userStateDir()
	if err != nil {
		return "", fmt.Errorf("there is no default state directory (%w); pass --state DIR, or --state off", err)
	}
	return filepath.Join(base, "weir"), nil
}

func userStateDir() (string, error) {
	// The XDG specification has a relative path ignored.
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	switch runtime.GOOS {
	case "darwin":
		return os.UserConfigDir() // ~/Library/Application Support
	case "windows":
		return os.UserCacheDir() // %LocalAppData%
	}
	home, err := os.UserHomeDir()
	if err == nil && !filepath.IsAbs(home) {
		err = errors.New("$HOME is not an absolute path")
	}
	return filepath.Join(home, ".local", "state"), err
}

// CheckAdmin refuses an admin port that others could reach and that has no token.
func (c *Config) CheckAdmin() error {
	if c.AdminToken != "" || c.Admin == Off || strings.HasPrefix(c.Admin, UnixPrefix) || admin.Loopback(c.Admin) {
		return nil
	}
	return errors.New("--admin " + c.Admin + " is not on loopback, and whoever reaches it can lift every limit; " +
		"set --admin-token-file, or use --metrics ADDR if only Prometheus and probes need to get in")
}
