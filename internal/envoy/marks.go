package envoy

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
)

// marks are the weir.* entries that speak for a whole call. Envoy's call at the
// end of a stream looks like any other, so they are what tells it apart.
type marks struct{ action, finish, requestID, settle, ticket, status string }

func (m *marks) read(e rls.Entry) error {
	var to *string
	switch e.Key {
	case "weir.action":
		to = &m.action
	case "weir.finish":
		to = &m.finish
	case "weir.request_id":
		to = &m.requestID
	case "weir.settle":
		on, err := strconv.ParseBool(e.Value)
		to, e.Value = &m.settle, strconv.FormatBool(on || err != nil)
	case "weir.ticket":
		to = &m.ticket
	case "weir.status":
		to = &m.status
	default:
		return fmt.Errorf("unknown entry %.64q; Weir's own are weir.action, .unit, .finish, .ticket, .status, .settle and .request_id", e.Key)
	}
	return setOnce(to, e)
}

func setOnce(to *string, e rls.Entry) error {
	if *to != "" && e.Value != "" && *to != e.Value {
		return fmt.Errorf("%s is both %.64q and %.64q", e.Key, *to, e.Value)
	}
	*to = cmp.Or(*to, e.Value)
	return nil
}

// ending reports whether the call is the end of an earlier request.
func (m *marks) ending() bool { return m.ticket != "" || m.settle == "true" }

func (m *marks) apply(r *weir.Request) error {
	r.Action, r.Settle, r.Holder = m.action, m.ending(), m.requestID
	// The id may be a client's header, whose length must not cause an error.
	if len(r.Holder) > 2*sha256.Size {
		sum := sha256.Sum256([]byte(r.Holder))
		r.Holder = string(sum[:])
	}
	switch {
	case m.status != "" && !m.ending():
		return fmt.Errorf("weir.status %.64q has no weir.ticket; put the ticket in each descriptor that is applied on stream done", m.status)
	case strings.EqualFold(m.finish, "ticket"):
		r.Finish = weir.FinishByTicket
	case strings.EqualFold(m.finish, "settle"), m.finish == "" && m.requestID != "":
		r.Finish = weir.FinishBySettle
	case m.finish == "":
		r.Finish = weir.FinishNever
	default:
		return fmt.Errorf("weir.finish is %.64q; write ticket or settle", m.finish)
	}
	return nil
}

// httpStatus is 0, unknown, for whatever Envoy writes of a stream that got no response.
func (m *marks) httpStatus() int {
	if n, err := strconv.Atoi(m.status); err == nil && n >= 100 && n <= 999 {
		return n
	}
	return 0
}
