package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/allocate"
)

var capacityFields = []string{"resource", "client", "wants", "has", "weight", "priority", "whole", "release"}

// capacityDecoder reads the body of /v1/capacity.
type capacityDecoder struct {
	reader
	resource       string
	request        allocate.Request
	asks, releases bool
}

func (d *capacityDecoder) decode(c *call) error {
	switch err := d.document(&c.body, capacityFields, d.field); {
	case err != nil:
		return err
	case d.resource == "" || d.request.Client == "":
		return errors.New(`name the "resource" and the "client", as in {"resource": "orders-db", "client": "worker-1", "wants": 50}`)
	case d.asks == d.releases:
		return errors.New(`send either "wants", to get a lease, or "release": true, to end it`)
	}
	return nil
}

func (d *capacityDecoder) field(name string) (err error) {
	var n int64
	switch r := &d.request; name {
	case "resource":
		d.resource, err = d.name()
	case "client":
		r.Client, err = d.name()
	case "wants":
		r.Wants, err = d.amount()
		d.asks = true
	case "has":
		r.Has, err = d.amount()
	case "weight":
		if n, err = d.whole(name, allocate.MaxWeight); err == nil && n == 0 {
			return d.wrong("must be at least 1")
		}
		r.Weight = int32(n)
	case "priority":
		n, err = d.whole(name, allocate.MaxPriority)
		r.Priority = int32(n)
	case "whole":
		r.Whole, err = d.bool()
	case "release":
		d.releases, err = d.bool()
	}
	return err
}

func (d *capacityDecoder) name() (string, error) {
	text, err := d.string()
	if len(text) > allocate.MaxNameBytes {
		return "", d.wrong("has %d bytes; the most is %d", len(text), allocate.MaxNameBytes)
	}
	return strings.Clone(text), err // The allocator keeps it, and must not keep the body.
}

// amount reads a number. One too large to be had is as good as the largest.
func (d *capacityDecoder) amount() (allocate.Amount, error) {
	text, err := d.literal(jsontext.KindNumber, "a number")
	if err != nil {
		return 0, err
	}
	n, _ := strconv.ParseFloat(text, 64) // The only error, an overflow, comes with an infinity.
	if n < 0 {
		return 0, d.wrong("must not be negative")
	}
	return allocate.Of(n), nil
}

// HandleCapacity adds /v1/capacity.
func (h *Handler) HandleCapacity(a *allocate.Allocator) {
	h.Handle("/v1/capacity", posted(func(w http.ResponseWriter, r *http.Request) {
		var d capacityDecoder
		h.serve(w, r, d.decode, func(*call) error {
			// A caller that hangs up must not cut short a call to the store, which would look like an outage.
			switch err := d.answer(context.WithoutCancel(r.Context()), w, a); {
			case errors.Is(err, allocate.ErrUnknown):
				Fail(w, http.StatusNotFound, fmt.Sprintf("the policy has no resource %q; add it under resources", d.resource))
			case err != nil:
				Fail(w, http.StatusServiceUnavailable, err.Error())
			}
			return nil
		})
	}))
}

func (d *capacityDecoder) answer(ctx context.Context, w http.ResponseWriter, a *allocate.Allocator) error {
	pool, err := a.Resource(d.resource)
	if err != nil {
		return err
	}
	if d.releases {
		return done(w, a.Release(ctx, pool, d.request.Client))
	}
	l, err := a.Lease(ctx, pool, d.request)
	if err != nil {
		return err
	}
	number := func(a allocate.Amount) string { return strconv.FormatFloat(a.Units(), 'f', -1, 64) }
	send(w, http.StatusOK, fmt.Appendf(nil, `{"gets":%s,"lease_ms":%d,"refresh_ms":%d,"safe":%s}`+"\n",
		number(l.Gets), l.Length.Milliseconds(), l.Refresh.Milliseconds(), number(l.Safe)))
	return nil
}
