package weir

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/cond"
)

// trouble counts something that is worth a log line, but not a flood of them.
type trouble struct {
	atomic.Uint64
	spoke atomic.Int64 // in Unix milliseconds
}

// note counts one more, and says whether to log it: once a minute.
func (t *trouble) note() (count uint64, speak bool) { return t.noteEvery(time.Minute) }

// noteOften is note for events that each name another key.
func (t *trouble) noteOften() (count uint64, speak bool) { return t.noteEvery(100 * time.Millisecond) }

func (t *trouble) noteEvery(pause time.Duration) (count uint64, speak bool) {
	now, spoke := time.Now().UnixMilli(), t.spoke.Load()
	return t.Add(1), now >= spoke+pause.Milliseconds() && t.spoke.CompareAndSwap(spoke, now)
}

// reportFailure counts a condition's failure, and logs one a minute for each owner.
func (w *workspace) reportFailure(x *cond.Expr, owner *counters, err error) {
	failures, speak := owner.errors.note()
	if !speak {
		return
	}
	w.plan.log.Warn("a condition failed, so the stricter side was taken",
		owner.kind, owner.name, "condition", x.String(), "error", w.plan.showFailure(x, err), "failures", failures)
}

// showFailure is an error's text, unless that could quote a secret.
func (p *plan) showFailure(x *cond.Expr, err error) string {
	if slices.ContainsFunc(x.Reads(), func(slot int) bool { return p.Attributes[slot].Secret }) {
		return masked
	}
	text := err.Error()
	return text[:min(len(text), maxShown)]
}
