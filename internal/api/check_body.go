package api

import (
	"bytes"
	"errors"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/charmap"

	"github.com/weir/weir"
)

// maxHeaders bounds the header lines of a raw request.
const maxHeaders = 1024

var (
	checkFields = []string{"attributes", "authenticated", "action", "cost", "peek", "request", "finish", "wait_ms", "holder"}
	rawFields   = []string{"method", "uri", "host", "peer", "via_proxy", "headers", "encoding"}
)

// checkDecoder turns the body of /v1/check into a Request.
type checkDecoder struct {
	reader
	request weir.Request
	raw     weir.HTTPRequest
	// lines backs the values of raw.Header.
	lines  []string
	latin1 bool
}

// decode consumes body, and overwrites d.request.
func (d *checkDecoder) decode(body *bytes.Buffer) error {
	d.request = weir.Request{
		Attributes: d.request.Attributes[:0], Authenticated: d.request.Authenticated[:0], Costs: d.request.Costs[:0], Finish: weir.FinishByTicket,
	}
	return d.document(body, checkFields, d.field)
}

func (d *checkDecoder) field(name string) (err error) {
	switch name {
	case "attributes":
		err = d.attributes(&d.request.Attributes)
	case "authenticated":
		err = d.attributes(&d.request.Authenticated)
	case "action":
		d.request.Action, err = d.string()
	case "cost":
		err = d.costs(&d.request.Costs)
	case "finish":
		err = d.finish()
	case "wait_ms":
		var ms int64
		ms, err = d.whole("wait", weir.MaxWait.Milliseconds())
		d.request.Wait = time.Duration(ms) * time.Millisecond
	case "holder":
		d.request.Holder, err = d.string()
	case "peek":
		d.request.Peek, err = d.bool()
	case "request":
		err = d.rawRequest()
	}
	return err
}

func (d *checkDecoder) attributes(list *[]weir.Attribute) error {
	return d.object(nil, func(name string) error {
		if len(*list) == weir.MaxAttributes {
			return d.wrong("is past the limit of %d attributes", weir.MaxAttributes)
		}
		value, err := d.string()
		*list = append(*list, weir.Attribute{Name: name, Value: value})
		return err
	})
}

func (d *checkDecoder) finish() error {
	way, err := d.string()
	switch {
	case err != nil || way == "ticket":
		return err
	case way != "never":
		return d.wrong(`must be "ticket" or "never"`)
	}
	d.request.Finish = weir.FinishNever
	return nil
}

func (d *checkDecoder) rawRequest() error {
	if d.raw.Header == nil {
		d.raw.Header = http.Header{}
	}
	clear(d.raw.Header)
	d.raw, d.lines = weir.HTTPRequest{Header: d.raw.Header}, d.lines[:0]
	d.request.HTTP, d.latin1 = &d.raw, false
	err := d.object(rawFields, d.rawField)
	if err == nil && d.latin1 {
		err = d.restoreBytes()
	}
	if d.raw.Host == "" {
		d.raw.Host = d.raw.Header.Get("Host")
	}
	return err
}

func (d *checkDecoder) rawField(name string) (err error) {
	switch name {
	case "method":
		d.raw.Method, err = d.string()
	case "uri":
		d.raw.URI, err = d.string()
	case "host":
		d.raw.Host, err = d.string()
	case "peer":
		d.raw.Peer, err = d.string()
	case "via_proxy":
		d.raw.ViaProxy, err = d.bool()
	case "encoding":
		var name string
		name, err = d.string()
		if d.latin1 = name == "latin1"; err == nil && !d.latin1 && name != "utf8" {
			err = d.wrong(`must be "utf8" or "latin1"`)
		}
	case "headers":
		err = d.object(nil, d.header)
	}
	return err
}

// restoreBytes undoes the decoding that let a client send any bytes as JSON.
func (d *checkDecoder) restoreBytes() (err error) {
	restore := func(text *string) {
		if err == nil && utf8.RuneCountInString(*text) != len(*text) {
			*text, err = charmap.ISO8859_1.NewEncoder().String(*text)
		}
	}
	restore(&d.raw.URI)
	restore(&d.raw.Host)
	for _, lines := range d.raw.Header {
		for i := range lines {
			restore(&lines[i])
		}
	}
	if err != nil {
		return errors.New(`"request" has a character past U+00FF, though its encoding is latin1`)
	}
	return nil
}

func (d *checkDecoder) header(name string) error {
	name = http.CanonicalHeaderKey(name)
	switch d.json.PeekKind() {
	case jsontext.KindString:
		return d.headerLine(name)
	case jsontext.KindBeginArray:
		return d.list(func() error { return d.headerLine(name) })
	default:
		return d.mismatch("a string or a list of strings")
	}
}

func (d *checkDecoder) headerLine(name string) error {
	value, err := d.string()
	if err != nil {
		return err
	}
	n := len(d.lines)
	if n == maxHeaders {
		return d.wrong("is past the limit of %d header lines", maxHeaders)
	}
	d.lines = append(d.lines, value)
	if earlier := d.raw.Header[name]; earlier != nil {
		d.raw.Header[name] = append(earlier, value)
	} else {
		d.raw.Header[name] = d.lines[n : n+1 : n+1]
	}
	return nil
}
