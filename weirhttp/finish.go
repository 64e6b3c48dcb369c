package weirhttp

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"slices"

	"github.com/felixge/httpsnoop"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/ending"
	"github.com/weir/weir/policy"
)

// SetCost says what r really cost in unit. When the handler returns, that takes
// the place of the estimate, in the middleware's rules and in those of r's actions.
// It fails only for an amount that is out of range.
func SetCost(r *http.Request, unit string, amount int64) error {
	return ending.SetCost(r.Context(), unit, amount)
}

// SetStatus gives count_on and clear_on a status in place of the response's, as
// for a failed login that renders a page with 200. With 0, an attempt stays counted.
// It fails only for a status that is out of range.
func SetStatus(r *http.Request, status int) error { return ending.SetStatus(r.Context(), status) }

// outlook is whether a policy has an action that waits for the end of its request.
type outlook struct {
	policy *policy.Policy
	holds  bool
}

// actionsMayHold reports whether a handler's own check may come to hold something.
// That has to be known before the handler gets its writer and its context.
func (m *middleware) actionsMayHold() bool {
	if m.engine == nil {
		return true
	}
	p, o := m.engine.Policy(), m.outlook.Load()
	if o == nil || o.policy != p {
		o = &outlook{p, slices.ContainsFunc(p.Rules, func(r *policy.Rule) bool {
			return len(r.Actions) > 0 && (r.Settles || len(r.CountOn) > 0 || r.Concurrent())
		})}
		m.outlook.Store(o)
	}
	return o.holds
}

// hold has d finished when the request ends.
func (v *visit) hold(d *weir.Decision) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.ended || !d.Holds() {
		return
	}
	if v.ending == nil { // A reload has brought the rule since the request began, so its status goes unseen.
		v.ending = ending.Begin(v)
		v.ending.Saw(0)
	}
	v.ending.Hold(d)
}

// watch returns a writer with all the abilities of w, which tells e the response's status.
func watch(w http.ResponseWriter, r *http.Request, e *ending.Ending) http.ResponseWriter {
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(status int) {
				next(status) // It panics if the status is none.
				if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
					e.Saw(status)
				}
			}
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(p []byte) (int, error) { e.Saw(http.StatusOK); return next(p) }
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { e.Saw(http.StatusOK); next() }
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(from io.Reader) (int64, error) {
				n, err := next(from)
				if n > 0 {
					e.Saw(http.StatusOK)
				}
				return n, err
			}
		},
		Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) {
				conn, buffer, err := next()
				if err == nil && r.Header["Upgrade"] != nil {
					e.Saw(http.StatusSwitchingProtocols)
				} else if err == nil {
					e.Saw(0)
				}
				return conn, buffer, err
			}
		},
	})
}
