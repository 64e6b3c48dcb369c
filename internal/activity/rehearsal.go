package activity

import (
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/compare"
	"github.com/weir/weir/policy"
)

// rehearsal compares the policy in force with the candidate, on every request.
type rehearsal struct {
	mu         sync.Mutex
	engines    [2]*weir.Engine
	policies   [2]*policy.Policy
	comparison *compare.Comparison
	since      time.Time
}

// Comparison is how the candidate has differed since either policy last changed.
type Comparison struct {
	Since   time.Time        `json:"since"`
	Summary *compare.Summary `json:"summary"`
	// ReloadError is why the candidate's files are not the ones being compared.
	ReloadError string `json:"reload_error,omitzero"`
}

// Rehearse starts comparing an engine with its candidate.
func (t *Tracker) Rehearse(engine, candidate *weir.Engine) {
	t.rehearsal.mu.Lock()
	defer t.rehearsal.mu.Unlock()
	t.rehearsal.engines = [2]*weir.Engine{engine, candidate}
}

// follow starts afresh if a policy has changed. It reports whether there is a candidate.
func (r *rehearsal) follow() bool {
	if r.engines[1] == nil {
		return false
	}
	if now := [2]*policy.Policy{r.engines[0].Policy(), r.engines[1].Policy()}; now != r.policies {
		r.comparison, _ = compare.New(now[0], now[1], compare.Options{}) // Only a mapping can be wrong.
		r.policies, r.since = now, time.Now()
	}
	return true
}

func (r *rehearsal) add(d, other *weir.Decision) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A request that a reload overtook belongs to the comparison that has ended.
	if r.follow() && r.policies == [2]*policy.Policy{d.Policy(), other.Policy()} {
		r.comparison.Add(d, other)
	}
}

// Comparison returns up to top keys in each direction, or nil if there is no candidate.
func (t *Tracker) Comparison(top int) *Comparison {
	r := &t.rehearsal
	r.mu.Lock()
	if !r.follow() {
		r.mu.Unlock()
		return nil
	}
	c, candidate := &Comparison{Since: r.since, Summary: r.comparison.Summary(top)}, r.engines[1]
	r.mu.Unlock()
	if err := candidate.Stats().ReloadError; err != nil {
		c.ReloadError = err.Error()
	}
	return c
}
