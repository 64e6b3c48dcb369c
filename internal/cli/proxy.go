package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/proxy"
	"github.com/weir/weir/internal/server"
)

type proxyOptions struct {
	serveOptions
	door     server.ProxyConfig
	upstream string
	timeout  time.Duration
}

func newProxy() *cobra.Command {
	var o proxyOptions
	cmd := &cobra.Command{
		Use:   "proxy --upstream URL --listen ADDR",
		Short: "Enforce the policy in front of an HTTP application",
		Long: `Enforce the policy in front of an HTTP application, passing on what is admitted.

It takes the flags of serve, and reloads and drains as serve does. --http and --grpc
are off unless you give them an address.`,
		Example: "  weir proxy --policy weir.yaml --upstream http://127.0.0.1:9000 --listen :8000",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.completeProxy(); err != nil {
				return err
			}
			return o.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.upstream, "upstream", "", "`URL` of the application: http://HOST:PORT, https://HOST:PORT or unix:PATH")
	flags.StringVar(&o.door.Listen, "listen", "", "`ADDR` that clients call")
	timeout := durationFrom(time.Millisecond)
	parsedFlag(cmd, &o.timeout, timeout, "upstream-timeout", "TIME", "5m", "how long the application has to begin a reply")
	parsedFlag(cmd, &o.door.Stall, timeout, "stall-timeout", "TIME", "1m", "how long a client may send none of its body, or take none of the reply")
	o.register(cmd)
	for name, preset := range map[string]string{"http": server.Off, "grpc": server.Off, "tls-ports": "listen,http,grpc,resp"} {
		flag := flags.Lookup(name)
		flag.DefValue = preset
		if err := flag.Value.Set(preset); err != nil {
			panic(err)
		}
	}
	return cmd
}

func (o *proxyOptions) completeProxy() (err error) {
	if o.upstream == "" || o.door.Listen == "" {
		return errors.New("name the application and the address to serve it on, as in --upstream http://127.0.0.1:9000 --listen 127.0.0.1:8000")
	}
	if o.door.Listen, err = parseAddress(o.door.Listen); err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	if o.door.Listen == server.Off {
		return errors.New(`--listen is off, so there is nothing to proxy; for the other ports alone, run "weir serve"`)
	}
	if o.door.Upstream, err = proxy.NewUpstream(o.upstream, o.timeout); err != nil {
		return fmt.Errorf("--upstream: %w", err)
	}
	o.Proxy = &o.door
	return nil
}
