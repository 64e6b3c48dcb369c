package api

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/weir/weir"
)

// deliveryTimeout bounds the reply to a check that has waited.
const deliveryTimeout = 10 * time.Second

var (
	finishFields = []string{"ticket", "cost", "status", "aborted"}
	renewFields  = finishFields[:1]

	errNoTicket = errors.New(`the body has no "ticket"; send the one from the reply to /v1/check`)
	errHungUp   = errors.New("the caller closed its connection before the answer, so its slot was given back")
)

// ticketDecoder reads the bodies of /v1/finish and /v1/renew.
type ticketDecoder struct {
	reader
	ticket string
	result weir.Result
}

func (d *ticketDecoder) decode(body *bytes.Buffer, fields []string) error {
	d.ticket, d.result = "", weir.Result{Costs: d.result.Costs[:0]}
	err := d.document(body, fields, d.field)
	if err == nil && d.ticket == "" {
		return errNoTicket
	}
	return err
}

func (d *ticketDecoder) field(name string) (err error) {
	switch name {
	case "ticket":
		d.ticket, err = d.string()
	case "cost":
		err = d.costs(&d.result.Costs)
	case "aborted":
		d.result.Aborted, err = d.bool()
	case "status":
		var status int64
		status, err = d.whole("status", 999)
		d.result.Status = int(status)
	}
	return err
}

func (c *call) decodeFinish() error { return c.presented.decode(&c.body, finishFields) }
func (c *call) decodeRenew() error  { return c.presented.decode(&c.body, renewFields) }

func (h *Handler) finish(w http.ResponseWriter, r *http.Request) {
	h.serve(w, r, (*call).decodeFinish, func(c *call) error {
		return done(w, h.engine.Finish(context.Background(), c.presented.ticket, c.presented.result))
	})
}

func (h *Handler) renew(w http.ResponseWriter, r *http.Request) {
	h.serve(w, r, (*call).decodeRenew, func(c *call) error {
		return done(w, h.engine.Renew(context.Background(), c.presented.ticket))
	})
}

// Drain ends every wait, now and from now on, with the verdict of the moment.
func (h *Handler) Drain() { h.drain() }

// wait is a check that may stand in line for longer than the server lets a reply take.
// Setting a deadline fails only on a connection that is gone, which ends r's context.
func (h *Handler) wait(w http.ResponseWriter, r *http.Request, c *call) error {
	ctx, leave := context.WithCancel(r.Context())
	defer leave()
	defer context.AfterFunc(h.draining, leave)()
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Time{})
	err := h.engine.Decide(ctx, &c.decoder.request, &c.decision)
	_ = control.SetWriteDeadline(time.Now().Add(deliveryTimeout))
	if h.draining.Err() != nil {
		w.Header().Set("Connection", "close")
	}
	return err
}

// statusOf is the status for an error in answering a call.
func statusOf(err error) int {
	switch {
	case errors.Is(err, weir.ErrUnknownTicket):
		return http.StatusGone
	case errors.Is(err, weir.ErrLeaseLost):
		return http.StatusConflict
	case errors.Is(err, weir.ErrUnavailable):
		return http.StatusServiceUnavailable
	case errors.Is(err, errHungUp):
		return http.StatusRequestTimeout
	}
	return http.StatusBadRequest
}
