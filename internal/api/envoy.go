package api

import (
	"bytes"
	"context"
	"math"
	"net/http"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/envoy/rls"
)

// HandleEnvoy adds /json, which is ShouldRateLimit in protobuf's JSON as envoyproxy/ratelimit
// serves it: under any method, with 429 for a refusal, and 400 in plain text for any error.
func (h *Handler) HandleEnvoy(shouldRateLimit func(context.Context, *rls.Request, *rls.Response) error) {
	h.Handle("/json", withoutBrowsers(func(w http.ResponseWriter, r *http.Request) {
		c := calls.Get().(*call)
		defer c.release()
		_, err := c.read(r, rls.MaxBytes, (*call).decodeEnvoy)
		if err != nil {
			h.malformed.Add(1)
		} else if err = shouldRateLimit(r.Context(), &c.envoy.request, &c.response); err == nil {
			c.reply, err = c.response.AppendJSON(c.reply[:0])
		}
		switch {
		case err != nil:
			http.Error(w, err.Error(), http.StatusBadRequest)
		case c.response.Code == rls.OverLimit:
			send(w, http.StatusTooManyRequests, c.reply)
		default:
			send(w, http.StatusOK, c.reply)
		}
	}))
}

func (c *call) decodeEnvoy() error { return c.envoy.decode(&c.body) }

// Protobuf's JSON has two spellings for a field of several words.
var (
	envoyFields      = []string{"domain", "descriptors", "hitsAddend", "hits_addend"}
	descriptorFields = []string{"entries", "limit", "hitsAddend", "hits_addend", "isNegativeHits", "is_negative_hits"}
	entryFields      = []string{"key", "value"}
	overrideFields   = []string{"unit", "requestsPerUnit", "requests_per_unit", "unitMultiplier", "unit_multiplier"}
)

// envoyDecoder reads a RateLimitRequest.
type envoyDecoder struct {
	reader
	request rls.Request
	// entries backs those of the request's descriptors.
	entries []rls.Entry
}

func (d *envoyDecoder) decode(body *bytes.Buffer) error {
	r, hasHits := &d.request, false
	*r, d.entries = rls.Request{Descriptors: r.Descriptors[:0]}, d.entries[:0]
	return d.document(body, envoyFields, func(name string) (err error) {
		switch name {
		case "domain":
			r.Domain, err = d.string()
		case "descriptors":
			err = d.list(d.descriptor)
		default:
			r.HitsAddend, err = d.uint32(&hasHits)
		}
		return err
	})
}

func (d *envoyDecoder) descriptor() error {
	if len(d.request.Descriptors) == rls.MaxDescriptors {
		return rls.ErrManyDescriptors
	}
	var to rls.Descriptor
	first, hasSign := len(d.entries), false
	err := d.object(descriptorFields, func(name string) (err error) {
		switch name {
		case "entries":
			err = d.list(d.entry)
		case "limit":
			to.HasLimit, err = true, d.override(&to.Limit)
		case "hitsAddend", "hits_addend":
			to.HitsAddend, err = d.unsigned(&to.HasHitsAddend, 64)
		default:
			if to.IsNegativeHits, err = d.bool(); err == nil {
				err = d.once(&hasSign)
			}
		}
		return err
	})
	to.Entries = slices.Clip(d.entries[first:])
	d.request.Descriptors = append(d.request.Descriptors, to)
	return err
}

func (d *envoyDecoder) entry() error {
	if len(d.entries) == rls.MaxEntries {
		return rls.ErrManyEntries
	}
	var e rls.Entry
	err := d.object(entryFields, func(name string) (err error) {
		if name == "key" {
			e.Key, err = d.string()
		} else {
			e.Value, err = d.string()
		}
		return err
	})
	d.entries = append(d.entries, e)
	return err
}

func (d *envoyDecoder) override(o *rls.Override) error {
	hasLimit := false
	return d.object(overrideFields, func(name string) (err error) {
		switch name {
		case "unit":
			o.Unit, err = d.unit()
		case "requestsPerUnit", "requests_per_unit":
			o.RequestsPerUnit, err = d.uint32(&hasLimit)
		default:
			o.UnitMultiplier, err = d.uint32(&o.HasUnitMultiplier)
		}
		return err
	})
}

func (d *envoyDecoder) unit() (rls.Unit, error) {
	if d.json.PeekKind() == jsontext.KindNumber {
		n, err := d.whole("unit", math.MaxInt32)
		return rls.Unit(n), err
	}
	name, err := d.string()
	n := slices.Index(rls.UnitNames, name)
	if err == nil && n < 0 {
		err = d.wrong("must be a unit, such as MINUTE")
	}
	return rls.Unit(n), err
}

func (d *envoyDecoder) uint32(seen *bool) (uint32, error) {
	n, err := d.unsigned(seen, 32)
	return uint32(n), err
}

// unsigned reads a number of so many bits, which may be in quotes.
func (d *envoyDecoder) unsigned(seen *bool, bits int) (n uint64, err error) {
	var text string
	if d.json.PeekKind() == jsontext.KindString {
		text, err = d.string()
	} else {
		text, err = d.literal(jsontext.KindNumber, "a number")
	}
	if err != nil {
		return 0, err
	}
	if n, err = strconv.ParseUint(text, 10, bits); err != nil {
		x, err := strconv.ParseFloat(text, 64) // as in 900.0 or 9e2
		if err != nil || x < 0 || x >= math.Ldexp(1, bits) || x != math.Trunc(x) {
			return 0, d.wrong("must be a whole number from 0 to %d", uint64(math.MaxUint64)>>(64-bits))
		}
		n = uint64(x)
	}
	return n, d.once(seen)
}

// once refuses a field that has been given under its other spelling.
func (d *envoyDecoder) once(seen *bool) error {
	if *seen {
		return d.wrong("is given twice")
	}
	*seen = true
	return nil
}
