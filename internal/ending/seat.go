package ending

import (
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

// outcome is what an adaptive total should make of the request. The caller holds e.mu.
func (e *Ending) outcome() seats.Outcome {
	switch status := e.result.Status; {
	case e.client.Err() != nil:
		return seats.Abandoned
	case e.result.Aborted:
		return seats.Ignored
	case status == http.StatusServiceUnavailable, status == http.StatusGatewayTimeout:
		return seats.Overload
	case status >= http.StatusOK && status < http.StatusBadRequest:
		return seats.Success
	}
	return seats.Ignored // A quick failure would pass for a quick server.
}
