package api

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/weir/weir/internal/tracing"
)

// deliveryTimeout bounds the reply to a check that has waited.
const deliveryTimeout = 10 * time.Second

var errHungUp = errors.New("the caller closed its connection before the answer, so its slot was given back")

func (c *call) decodeCheck() error { return c.check.decode(&c.body) }

func (h *Handler) check(w http.ResponseWriter, r *http.Request) {
	h.serve(w, r, (*call).decodeCheck, func(c *call) (err error) {
		if c.check.request.Wait > 0 {
			err = h.wait(w, r, c)
		} else {
			// A call to the store that was cut short could take a slot that nobody knows of.
			err = h.engine.Decide(tracing.Detach(r.Context()), &c.check.request, &c.decision)
		}
		if err != nil {
			return err
		}
		return c.deliver(w, r)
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
	err := h.engine.Decide(ctx, &c.check.request, &c.decision)
	_ = control.SetWriteDeadline(time.Now().Add(deliveryTimeout))
	if h.draining.Err() != nil {
		w.Header().Set("Connection", "close")
	}
	return err
}

// deliver replies with the decision, and gives back a slot that the caller will not hear of.
func (c *call) deliver(w http.ResponseWriter, r *http.Request) error {
	d := &c.decision
	if d.Lease > 0 && r.Context().Err() != nil {
		_ = d.Cancel(r.Context()) // Failing that, the lease runs out.
		return errHungUp
	}
	d.SetHeaders(w.Header())
	c.reply = append(d.AppendJSON(c.reply[:0]), '\n')
	if d.Lease == 0 {
		send(w, d.Status(), c.reply)
		return nil
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(c.reply)))
	send(w, d.Status(), c.reply)
	if err := http.NewResponseController(w).Flush(); err != nil && !errors.Is(err, http.ErrNotSupported) {
		_ = d.Cancel(r.Context())
	}
	return nil
}

func (h *Handler) identity(w http.ResponseWriter, r *http.Request) {
	h.serve(w, r, (*call).decodeCheck, func(c *call) error {
		return done(w, h.engine.ReportIdentity(r.Context(), &c.check.request))
	})
}
