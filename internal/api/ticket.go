package api

import (
	"bytes"
	"context"
	"errors"
	"net/http"

	"github.com/weir/weir"
)

var (
	finishFields = []string{"ticket", "cost", "status", "aborted"}
	renewFields  = finishFields[:1]

	errNoTicket = errors.New(`the body has no "ticket"; send the one from the reply to /v1/check`)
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
