package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/envoyconfig"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

func envoyConfigFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "envoy-config", "", "`DIR` of envoyproxy/ratelimit's configuration files")
	_ = cmd.MarkFlagDirname("envoy-config") // The flag exists.
}

// envoyOptions are what a server has of envoyproxy/ratelimit's settings.
type envoyOptions struct {
	dir     string
	ignored []string
}

// adoptEnvironment fills in, from that service's variables, the flags that are still unset.
func (o *serveOptions) adoptEnvironment(flags *pflag.FlagSet) error {
	env, err := envoyconfig.ReadEnvironment(o.envoy.dir, os.Getenv, flags.Changed)
	if env == nil || err != nil {
		return err
	}
	var errs []error
	for _, f := range env.Flags {
		// The flag set's own error would quote the value, which may hold a password.
		if err := flags.Set(f.Name, f.Value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", f.From, cmp.Or(errors.Unwrap(err), err)))
		}
	}
	if !flags.Changed("policy") {
		o.Policy = ""
	}
	o.Envoy, o.envoy.ignored = &env.Options, env.Ignored
	return errors.Join(errs...)
}

// warn goes straight to the handler, since LOG_LEVEL must not hide what a swap has dropped.
func (o *envoyOptions) warn(ctx context.Context, log *slog.Logger) {
	if len(o.ignored) == 0 {
		return
	}
	record := slog.NewRecord(time.Now(), slog.LevelWarn, "these variables of envoyproxy/ratelimit have no effect", 0)
	record.Add("variables", strings.Join(o.ignored, " "))
	_ = log.Handler().Handle(ctx, record) // There is nowhere else to write.
}

// addEnvoyConfig adds the problems and rules of the files in dir.
func (r *checkReport) addEnvoyConfig(dir string, strict bool) error {
	source, err := envoyconfig.ReadSource(dir, os.Getenv)
	if err != nil {
		return err
	}
	c, err := envoyconfig.Load(source)
	if problems, ok := errors.AsType[policy.Problems](err); ok {
		r.OK, r.Errors = false, append(r.Errors, problems...)
		return nil
	} else if err != nil {
		return err
	}
	r.OK, r.Warnings = r.OK && (!strict || len(c.Warnings) == 0), append(r.Warnings, c.Warnings...)
	if r.Version == "" {
		r.Version = c.Version
	}
	for _, rule := range c.Rules {
		mode := policy.Enforce
		if rule.Shadow {
			mode = policy.Shadow
		}
		r.Rules = append(r.Rules, ruleReport{
			Name: rule.Name, Mode: mode.String(), By: append([]string{}, rule.By...), Unit: "requests",
			Limits: describeLimits(0, []quota.Quota{rule.Quota}),
		})
	}
	return nil
}
