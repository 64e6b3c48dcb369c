package envoyconfig

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/weir/weir/internal/watch"
	"github.com/weir/weir/store"
)

// Open loads the configuration and logs its warnings. Call Watch to follow changes.
func Open(options Options, s store.Store, log *slog.Logger) (*Judge, error) {
	j := &Judge{options: options, store: s, log: log}
	j.opened = j.look()
	c, err := Load(options.Source)
	if err != nil {
		return nil, err
	}
	j.enforce(c, &Config{})
	return j, nil
}

// Config returns the configuration in force.
func (j *Judge) Config() *Config { return j.config.Load() }

// enforce puts c in force. The counters of a rule follow its name.
func (j *Judge) enforce(c, old *Config) {
	named := map[string]*counters{}
	for _, r := range old.Rules {
		named[r.Name] = r.counters
	}
	for _, r := range c.Rules {
		r.counters = slot(&named, r.Name)
	}
	j.config.Store(c)
	j.loaded = time.Now()
	if c.Version != old.Version {
		for _, w := range c.Warnings {
			j.log.Warn("Envoy configuration warning", "at", w.Position.String(), "warning", w.Message)
		}
	}
}

// Reload reads the files again, and logs the result. On an error nothing changes.
func (j *Judge) Reload() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.adopt(Load(j.options.Source))
}

// adopt takes the outcome of a Load, with j.mu held.
func (j *Judge) adopt(c *Config, err error) error {
	old := j.Config()
	switch {
	case err == nil:
		j.enforce(c, old)
		j.reloads++
		j.log.Info("Envoy configuration reloaded", "version", c.Version, "rules", len(c.Rules))
	case j.reloadError == nil || err.Error() != j.reloadError.Error():
		j.reloadFailures++
		j.log.Error("Envoy configuration not reloaded; the old one stays in force", "version", old.Version, "error", err)
	}
	j.reloadError = err
	return err
}

// dropDelay is how long files must hold still before Watch lets a rule go, since a file cut short may be valid.
const dropDelay = 2 * time.Second

// Watch reloads after a change to the files, until ctx is done.
func (j *Judge) Watch(ctx context.Context) {
	watch.Run(ctx, j.opened, j.look, func() error {
		seen, old := j.look(), j.Config()
		c, err := Load(j.options.Source)
		if err == nil && c.lacksRuleOf(old) && !seen.Holds(ctx, j.look, dropDelay) {
			return errors.New("the files are still changing")
		}
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.Config() != old {
			c, err = Load(j.options.Source) // Reload has got in first.
		}
		return j.adopt(c, err)
	})
}

func (c *Config) lacksRuleOf(old *Config) bool {
	has := map[string]bool{}
	for _, r := range c.Rules {
		has[r.Name] = true
	}
	return slices.ContainsFunc(old.Rules, func(r *Rule) bool { return !has[r.Name] })
}

func (j *Judge) look() watch.Snapshot {
	paths, _ := j.options.files() // Files that cannot be listed look changed, and Reload says why.
	return watch.Take(paths...)
}
