package proxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/weir/weir/weirhttp"
)

// In these headers or trailers the application tells the proxy, and nobody else, how a request went.
const (
	costHeader    = "Weir-Cost"
	outcomeHeader = "Weir-Outcome"
)

func stripReport(header http.Header) {
	delete(header, costHeader)
	delete(header, outcomeHeader)
}

// hear takes the application's report out of its reply.
func (p *proxy) hear(reply *http.Response) error {
	if reply.StatusCode == http.StatusSwitchingProtocols { // It is written past the ResponseWriter.
		_ = weirhttp.SetStatus(reply.Request, reply.StatusCode)
		if socket, ok := reply.Body.(io.ReadWriteCloser); ok {
			// Hiding CloseWrite ends the tunnel with its client. An application that ignored a half close would keep the slot.
			reply.Body = struct{ io.ReadWriteCloser }{socket}
		}
	} else if reply.ContentLength < 0 {
		stripReport(reply.Trailer) // So far these are only announced.
		reply.Body = trailed{reply.Body, p, reply}
	}
	p.takeReport(reply.Request, reply.Header)
	return nil
}

// trailed is a body that trailers may follow. The reverse proxy closes it before it copies them.
type trailed struct {
	io.ReadCloser
	proxy *proxy
	reply *http.Response
}

func (t trailed) Close() error {
	err := t.ReadCloser.Close()
	t.proxy.takeReport(t.reply.Request, t.reply.Trailer)
	return err
}

func (p *proxy) takeReport(r *http.Request, header http.Header) {
	if err := errors.Join(takeCosts(r, header[costHeader]), takeOutcome(r, header[outcomeHeader])); err != nil {
		p.misreported.Do(func() { p.Logger.Warn("a report from the upstream is ignored", "error", err) })
	}
	stripReport(header)
}

func takeCosts(r *http.Request, lines []string) error {
	if lines == nil {
		return nil
	}
	// Units are in any letter case, and the keys of a structured field in lower case.
	text := strings.ToLower(strings.Join(lines, ", "))
	costs, err := httpsfv.UnmarshalDictionary([]string{text})
	wrong := err != nil
	if err == nil {
		for _, unit := range costs.Names() {
			member, _ := costs.Get(unit)
			item, _ := member.(httpsfv.Item)
			amount, whole := item.Value.(int64)
			wrong = !whole || weirhttp.SetCost(r, unit, amount) != nil || wrong
		}
	}
	if wrong {
		return fmt.Errorf("%s is %.100q; write whole numbers, as in tokens=812, cents=3", costHeader, text)
	}
	return nil
}

func takeOutcome(r *http.Request, lines []string) error {
	if lines == nil {
		return nil
	}
	text := lines[len(lines)-1]
	if status, err := strconv.Atoi(text); err != nil || weirhttp.SetStatus(r, status) != nil {
		_ = weirhttp.SetStatus(r, 0) // The response's own status is known to mislead.
		return fmt.Errorf("%s is %.100q; write a status, such as 401", outcomeHeader, text)
	}
	return nil
}
