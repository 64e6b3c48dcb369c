package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/demo"
	"github.com/weir/weir/internal/server"
)

func newDemo() *cobra.Command {
	// The flags of serve lend their defaults and stay out of reach, so that no variable can aim the demo at a real store.
	var o serveOptions
	defaults := new(cobra.Command)
	o.register(defaults)
	o.HTTP, o.GRPC, o.State, o.decisionLog, o.logLevel, o.Node = "127.0.0.1:0", server.Off, server.Off, "off", "error", "demo"

	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run a server with made-up traffic, to see the dashboard",
		Long:  "Run a server with a sample policy and made-up traffic, to see the dashboard. It leaves nothing behind.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.Admin == server.Off {
				return errors.New("--admin is off, so there would be no dashboard to see")
			}
			dir, err := os.MkdirTemp("", "weir-demo-")
			if err != nil {
				return failure{err}
			}
			defer func() { _ = os.RemoveAll(dir) }()
			o.Policy, o.Candidate = filepath.Join(dir, defaultPolicy), filepath.Join(dir, "candidate.yaml")
			if err := errors.Join(os.WriteFile(o.Policy, []byte(demo.Policy), 0o600), os.WriteFile(o.Candidate, []byte(demo.Candidate()), 0o600)); err != nil {
				return failure{err}
			}
			o.opened = func(ctx context.Context, s *server.Server) {
				go demo.Run(ctx, s.Engine())
				cmd.Printf(demoWelcome, s.Address("admin"), o.Policy, s.Address("http"))
			}
			return o.run(cmd.Context())
		},
	}
	for _, name := range []string{"admin", "admin-token", "admin-token-file"} {
		cmd.Flags().AddFlag(defaults.Flags().Lookup(name))
	}
	return cmd
}

const demoWelcome = `The dashboard is at http://%[1]s/

Things to try, until you press Ctrl-C:
  weir admin inspect api user=sync-bot --admin %[1]s
  weir admin shadow api --for 1m --reason demo --admin %[1]s
  curl -i %[3]s/v1/check -d '{"attributes": {"user": "ann", "path": "/api/x"}}'
  edit %[2]s
`
