package ending

import (
	"context"
	"net/http"

	"github.com/weir/weir"
	"github.com/weir/weir/seats"
)

// Sit waits for d's seat, if it needs one, and keeps it until the End. It fails as
// Decision.TakeSeat does. With a nil receiver d must need none.
func (e *Ending) Sit(d *weir.Decision) error {
	if !d.NeedsSeat() {
		return nil
	}
	seat, err := d.TakeSeat(e)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.seat = seat
	return err
}

// Stream says that ctx's caller may well end the request by leaving, as can one whose reply has begun.
func Stream(ctx context.Context) {
	_ = amend(ctx, weir.Result{}, func(e *Ending) { e.stream = true }) // An empty result is valid.
}

// outcome is what an adaptive total should make of the request. The caller holds e.mu.
func (e *Ending) outcome() seats.Outcome {
	switch status := e.result.Status; {
	case e.client.Err() != nil && e.result.Aborted && !e.stream:
		return seats.Abandoned
	case e.client.Err() != nil || e.result.Aborted:
		return seats.Ignored
	case status == http.StatusServiceUnavailable, status == http.StatusGatewayTimeout:
		return seats.Overload
	case status >= http.StatusOK && status < http.StatusBadRequest:
		return seats.Success
	}
	return seats.Ignored // A quick failure would pass for a quick server.
}
