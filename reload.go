package weir

import (
	"context"
	"errors"

	"github.com/weir/weir/internal/watch"
	"github.com/weir/weir/policy"
)

type reloads struct {
	done, failed uint64
	err          error
}

// Open returns an engine that enforces the policy in a file or directory, and
// logs its warnings. Call Watch to follow changes.
func Open(path string, o Options) (*Engine, error) {
	opened := watch.Take(path)
	p, err := policy.Load(path)
	if err != nil {
		return nil, err
	}
	e := New(p, o)
	e.path, e.opened = path, opened
	e.logWarnings(p)
	return e, nil
}

// SetPolicy puts p in force. Tallies are kept: see policy.Compare for those that restart.
func (e *Engine) SetPolicy(p *policy.Policy) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.plan.Store(newPlan(p, e.plan.Load()))
}

// Reload reads the policy again from where Open found it, and logs the result. On
// an error the policy in force stays.
func (e *Engine) Reload() error {
	if e.path == "" {
		return errors.New("the engine was not made by Open, so it has no file to reload; use SetPolicy")
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	old, oldErr := e.plan.Load(), e.reloads.err
	p, err := policy.Load(e.path)
	e.reloads.err = err
	switch {
	case err != nil && oldErr != nil && err.Error() == oldErr.Error():
	case err != nil:
		e.reloads.failed++
		e.log.Error("policy not reloaded; the old one stays in force", "version", old.Version, "error", err)
	default:
		e.plan.Store(newPlan(p, old))
		e.reloads.done++
		e.log.Info("policy reloaded", "version", p.Version, "rules", len(p.Rules))
		if p.Version != old.Version {
			e.logWarnings(p)
		}
		for _, change := range policy.Compare(old.Policy, p) {
			if change.Restarts {
				e.log.Warn("a tally restarts", "rule", change.Rule, "cause", change.Message)
			}
		}
	}
	return err
}

// Watch reloads the policy within a second of a change to its files, until ctx is done.
func (e *Engine) Watch(ctx context.Context) {
	if e.path != "" {
		look := func() watch.Snapshot { return watch.Take(append([]string{e.path}, e.Policy().Files...)...) }
		watch.Run(ctx, e.opened, look, e.Reload)
	}
}

func (e *Engine) logWarnings(p *policy.Policy) {
	for _, w := range p.Warnings {
		e.log.Warn("policy warning", "at", w.Position.String(), "warning", w.Message)
	}
}
