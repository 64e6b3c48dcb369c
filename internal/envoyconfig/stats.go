package envoyconfig

import (
	"errors"
	"sync/atomic"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// counters count the descriptors that matched a rule.
type counters struct{ allowed, refused, wouldRefuse, replaced, degraded atomic.Uint64 }

// totals count requests.
type totals struct {
	admitted, refused, uncovered, degraded, invalid atomic.Uint64
	overrides                                       counters
}

func (t *totals) record(admitted, covered, degraded bool) {
	if admitted {
		t.admitted.Add(1)
	} else {
		t.refused.Add(1)
	}
	if !covered {
		t.uncovered.Add(1)
	}
	if degraded {
		t.degraded.Add(1)
	}
}

// AddStats adds what j has done to an engine's counts.
func (j *Judge) AddStats(s *weir.Stats) {
	j.mu.Lock()
	defer j.mu.Unlock()
	c, t := j.Config(), &j.totals
	if j.options.Alone {
		s.Version, s.Loaded = c.Version, j.loaded
	}
	s.Reloads += j.reloads
	s.ReloadFailures += j.reloadFailures
	s.ReloadError = errors.Join(s.ReloadError, j.reloadError)
	s.Decisions[weir.WithinLimits] += t.admitted.Load()
	s.Decisions[weir.OverLimit] += t.refused.Load()
	s.Uncovered += t.uncovered.Load()
	s.Degraded += t.degraded.Load()
	s.Invalid += t.invalid.Load()

	// Rules whose names are alike share their counters.
	seen := map[*counters]bool{}
	for _, r := range append([]*Rule{{Name: overrideName, counters: &t.overrides}}, c.Rules...) {
		n, mode := r.counters, policy.Enforce
		if seen[n] {
			continue
		}
		if seen[n] = true; r.Shadow || j.allInShadow() {
			mode = policy.Shadow
		}
		s.Rules = append(s.Rules, weir.RuleStats{
			Name: r.Name, Mode: mode, Allowed: n.allowed.Load(), Refused: n.refused.Load(),
			WouldRefuse: n.wouldRefuse.Load(), Replaced: n.replaced.Load(), Degraded: n.degraded.Load(),
		})
	}
}
