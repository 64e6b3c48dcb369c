package weirhttp

import (
	"maps"
	"net/http"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/problem"
)

// turnAway answers an admitted request that got no seat, or whose context ended while it waited.
func (m *middleware) turnAway(w http.ResponseWriter, r *http.Request, d *weir.Decision) {
	if d.Allowed {
		problem.Interrupted().Write(w)
		return
	}
	// The allowance that was announced has been given back since.
	maps.DeleteFunc(w.Header(), func(name string, _ []string) bool {
		return strings.HasPrefix(strings.TrimPrefix(name, "X-"), "Ratelimit")
	})
	d.SetHeaders(w.Header())
	m.Refuse(w, r, d)
}
