package weir

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/watch"
	"github.com/weir/weir/policy"
)

// dropDelay is how long files must hold still before Watch lets a rule go. A file
// that is cut short between two rules is valid, so only time tells it from an edit.
const dropDelay = 2 * time.Second

var errChanging = errors.New("the policy's files are still changing")

type reloads struct {
	done, failed uint64
	err          error
}

// Open returns an engine that enforces the policy in a file or directory, and
// logs its warnings. Call Watch to follow changes.
func Open(path string, o Options) (*Engine, error) {
	return open(path, func(p *policy.Policy) *Engine { return New(p, o) })
}

func open(path string, start func(*policy.Policy) *Engine) (*Engine, error) {
	opened := snapshot(path)
	p, err := policy.Load(path)
	if err != nil {
		return nil, err
	}
	e := start(p)
	maps.Copy(opened, watch.Take(p.Linked...))
	e.path, e.opened = path, opened
	e.logWarnings(p)
	return e, nil
}

func (e *Engine) enact(p *plan) {
	p.configureSeats()
	e.plan.Store(p)
}

// SetPolicy puts p in force. Tallies are kept: see policy.Compare for those that restart.
func (e *Engine) SetPolicy(p *policy.Policy) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.enact(e.plan.Load().under(p))
}

// Reload reads the policy again from where Open found it, and logs the result. On
// an error the policy in force stays.
func (e *Engine) Reload() error {
	if e.path == "" {
		return errors.New("the engine was not made by Open, so it has no file to reload; use SetPolicy")
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.adopt(policy.Load(e.path))
}

// adopt acts on the result of a load. The caller holds e.mu.
func (e *Engine) adopt(p *policy.Policy, err error) error {
	old, oldErr := e.plan.Load(), e.reloads.err
	e.reloads.err = err
	switch {
	case err != nil && oldErr != nil && err.Error() == oldErr.Error():
	case err != nil:
		e.reloads.failed++
		e.log.Error("policy not reloaded; the old one stays in force", "version", old.Version, "error", err)
	default:
		e.enact(old.under(p))
		e.reloads.done++
		e.log.Info("policy reloaded", "version", p.Version, "rules", len(p.Rules))
		if p.Version != old.Version {
			e.logWarnings(p)
		}
		for _, entry := range old.missingFrom(p) {
			e.log.Warn("an entry is gone from the policy", entry.kind, entry.name)
		}
		for _, change := range policy.Compare(old.base, p) {
			if change.Restarts {
				e.log.Warn("a tally restarts", "rule", change.Rule, "cause", change.Message)
			}
		}
	}
	return err
}

// Watch reloads the policy within a second of a change to its files, until ctx is
// done. A change that removes a rule, exemption or block takes two seconds more.
// It also follows the controls that other nodes put in the store.
func (e *Engine) Watch(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { e.followControls(ctx) })
	if e.path == "" {
		return
	}
	look := func() watch.Snapshot { return snapshot(e.path, e.Policy().Linked...) }
	watch.Run(ctx, e.opened, look, func() error {
		seen, delay := look(), time.Duration(0)
		p, err := policy.Load(e.path)
		if err == nil && len(e.plan.Load().missingFrom(p)) > 0 {
			delay = dropDelay
		}
		if !seen.Holds(ctx, look, delay) {
			return errChanging
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		return e.adopt(p, err)
	})
}

// snapshot leaves out a directory's other files, one of which may be our own log.
func snapshot(path string, linked ...string) watch.Snapshot {
	files, _ := policy.Files(path) // Load reports the error
	return watch.Take(append(files, linked...)...)
}

// missingFrom lists the rules, exemptions and blocks whose names next lacks.
func (p *plan) missingFrom(next *policy.Policy) []counterName {
	kept := map[string]bool{}
	for _, entry := range entriesOf(next) {
		kept[entry.name] = true
	}
	missing := slices.DeleteFunc(entriesOf(p.base), func(c counterName) bool { return kept[c.name] })
	slices.SortFunc(missing, func(a, b counterName) int { return strings.Compare(a.name, b.name) })
	return missing
}

func entriesOf(p *policy.Policy) (entries []counterName) {
	for _, f := range p.Exempt.List {
		entries = append(entries, counterName{"exempt", f.Name})
	}
	for _, f := range p.Block.List {
		entries = append(entries, counterName{"block", f.Name})
	}
	for _, r := range p.Rules {
		entries = append(entries, counterName{"rule", r.Name})
	}
	return entries
}

func (e *Engine) logWarnings(p *policy.Policy) {
	for _, w := range p.Warnings {
		e.log.Warn("policy warning", "at", w.Position.String(), "warning", w.Message)
	}
}
