package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/gctune"
	"github.com/weir/weir/internal/server"
)

// serveOptions are the flags of a command that runs a server.
type serveOptions struct {
	server.Config
	flags                      *pflag.FlagSet
	store, logFormat, logLevel string
	secrets                    []*secret
	envoy                      envoyOptions
	decisionLog                string
	// opened, if set, is told of the server before it runs.
	opened func(context.Context, *server.Server)
}

func newServe() *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Answer checks over HTTP and gRPC",
		Long: `Answer checks over HTTP and Envoy's gRPC protocol.

The policy is reloaded when it changes and on SIGHUP. SIGINT or SIGTERM drains the
server and saves its tallies; a second signal ends it at once.`,
		Example: "  weir serve --policy weir.yaml --http :8080 --grpc off",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("serve takes no arguments; to name a policy, write --policy %s", oneLine(args[0]))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.adoptEnvironment(cmd.Flags()); err != nil {
				return err
			}
			return o.run(cmd.Context())
		},
	}
	o.register(cmd)
	envoyConfigFlag(cmd, &o.envoy.dir)
	return cmd
}

func (o *serveOptions) register(cmd *cobra.Command) {
	o.flags = cmd.Flags()
	o.flags.SortFlags = false
	policyFlag(cmd, &o.Policy)
	parsedFlag(cmd, &o.HTTP, parseAddress, "http", "ADDR", "127.0.0.1:8080", "address of the HTTP API, or off")
	parsedFlag(cmd, &o.GRPC, parseAddress, "grpc", "ADDR", "127.0.0.1:8081", "address of Envoy's rate limit service, or off")
	parsedFlag(cmd, &o.RESP, parseAddress, "resp", "ADDR", server.Off, "address for Redis clients, or off")

	o.registerOperation(cmd)
	o.registerStore(cmd)
	o.registerSecurity(cmd)

	timeout := durationFrom(time.Millisecond)
	parsedFlag(cmd, &o.ClientTimeout, timeout, "client-timeout", "TIME", "10s", "how long a client has to send a request")
	parsedFlag(cmd, &o.IdleTimeout, timeout, "idle-timeout", "TIME", "2m", "how long an unused HTTP connection is kept")
	parsedFlag(cmd, &o.DrainDelay, durationFrom(0), "drain-delay", "TIME", "0s", "how long to go on serving, with a failing health check, after SIGTERM")
	parsedFlag(cmd, &o.ShutdownTimeout, timeout, "shutdown-timeout", "TIME", "10s", "how long requests in flight then have to finish")

	choiceFlag(cmd, &o.logFormat, "log-format", "format of the log", "text", "json")
	choiceFlag(cmd, &o.logLevel, "log-level", "least level that is logged", "info", "debug", "warn", "error")
}

// complete checks the flags against each other, and fills in the rest of the Config.
func (o *serveOptions) complete() (err error) {
	if o.Proxy == nil && o.HTTP == server.Off && o.GRPC == server.Off && o.RESP == server.Off {
		return errors.New("--http and --grpc are both off, so nothing could ask for a decision")
	}
	if err := findPolicy(o.Policy); err != nil && (o.Envoy == nil || o.Policy != "") {
		return err
	}
	if err := o.completeSecurity(); err != nil {
		return err
	}
	if err := o.completeOperation(); err != nil {
		return err
	}
	if err := o.completeStore(); err != nil {
		return err
	}

	var level slog.Level
	if err := level.UnmarshalText([]byte(o.logLevel)); err != nil {
		return err
	}
	logs, options := plainWriter{os.Stderr}, &slog.HandlerOptions{Level: level}
	o.Logger = slog.New(slog.NewTextHandler(logs, options))
	if o.logFormat == "json" {
		o.Logger = slog.New(slog.NewJSONHandler(logs, options))
	}
	o.Version = version()
	return nil
}

func (o *serveOptions) run(ctx context.Context) error {
	if err := o.complete(); err != nil {
		return err
	}
	slog.SetDefault(o.Logger)
	o.envoy.warn(ctx, o.Logger)
	defer gctune.Start()()

	// Signals are caught from before the ports open, so an early one is not fatal.
	stops, reloads := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	signal.Notify(reloads, syscall.SIGHUP)
	// A log reader that goes away must not take the server with it.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		<-stops
		stop()
		<-stops
		o.Logger.Warn("stopping at once on a second signal; the last moments' tallies may be lost")
		os.Exit(exitFailed)
	}()

	s, err := server.Open(ctx, o.Config)
	if errors.As(err, new(server.PolicyError)) {
		return err
	} else if err != nil {
		return failure{err}
	}
	go func() {
		for range reloads {
			s.Reload()
		}
	}()
	if o.opened != nil {
		o.opened(ctx, s)
	}
	if err := s.Run(ctx); err != nil {
		o.Logger.Error("stopped", "error", err)
		return errReported
	}
	return nil
}
