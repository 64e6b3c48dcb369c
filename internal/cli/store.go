package cli

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/store/redis"
)

func (o *serveOptions) registerStore(cmd *cobra.Command) {
	flags, shared := cmd.Flags(), &o.Shared
	// The URL is checked later, since an error from here would quote its password.
	flags.StringVar(&o.store, "store", server.Memory, "where tallies are counted: memory, or the `URL` of Redis or Valkey")
	flags.StringVar(&o.State, "state", "", "`DIR` that the memory store is saved in, or off (default: a per-user directory)")
	_ = cmd.MarkFlagDirname("state") // The flag exists.
	maxMemoryFlag(cmd, &o.MaxMemory, "cap on the memory store")

	flags.StringVar(&shared.Prefix, "store-prefix", redis.DefaultPrefix, "`TEXT` that begins every key in Redis")
	parsedFlag(cmd, &shared.Timeout, durationFrom(time.Millisecond), "store-timeout", "TIME", redis.DefaultTimeout.String(), "how long a decision waits for Redis")
	flags.StringVar(&shared.Username, "store-user", "", "`NAME` of the ACL user in Redis")
	o.secretFlag(cmd, &shared.Password, "store-password", "`PASSWORD` for Redis")
	flags.StringVar(&shared.SentinelUsername, "store-sentinel-user", "", "`NAME` of the ACL user on the sentinels")
	o.secretFlag(cmd, &shared.SentinelPassword, "store-sentinel-password", "`PASSWORD` for the sentinels")
	flags.StringVar(&shared.Files.CA, "store-ca", "", "PEM `FILE` of the authorities that Redis has its certificate from")
	flags.StringVar(&shared.Files.Cert, "store-cert", "", "PEM `FILE` of the certificate to show Redis")
	flags.StringVar(&shared.Files.Key, "store-key", "", "PEM `FILE` of its private key")
}

func (o *serveOptions) completeStore() (err error) {
	shared := &o.Shared
	if !strings.EqualFold(o.store, server.Memory) {
		if !strings.Contains(o.store, "://") {
			return errors.New("--store: write memory, or a URL such as redis://127.0.0.1:6379")
		}
		if (shared.Files.Cert == "") != (shared.Files.Key == "") {
			return errors.New("--store-cert and --store-key go together")
		}
		shared.URL, o.State = o.store, server.Off
		return nil
	}
	switch {
	case shared.Username+shared.Password+shared.SentinelPassword != "" || shared.Files != server.TLSFiles{}:
		// Each node would count alone, with nothing to show for it.
		return errors.New("credentials for Redis are set, but --store is memory; name the store with --store URL")
	case strings.EqualFold(o.State, server.Off):
		o.State = server.Off
	case o.State == "":
		o.State, err = server.DefaultState()
	}
	return err
}
