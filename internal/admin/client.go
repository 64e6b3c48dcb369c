package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir/internal/endpoint"
)

const callTimeout = 30 * time.Second

// ErrUnconfirmed is wrapped by the errors of a call that was not at fault.
var ErrUnconfirmed = errors.New("no confirmation")

// Client calls the admin API. Address is HOST:PORT, a URL, or unix:PATH.
type Client struct{ Address, Token string }

// locate gives the address as package endpoint takes it, and the path at which a reverse proxy has put the port.
func (c Client) locate() (address, mount string) {
	if strings.HasPrefix(c.Address, "unix:") {
		return c.Address, ""
	}
	scheme, rest, isURL := strings.Cut(c.Address, "://")
	if !isURL {
		if scheme, rest = "http", c.Address; strings.HasPrefix(rest, ":") { // as WEIR_ADMIN is in a server's container
			rest = "localhost" + rest
		}
	}
	host, _, _ := strings.Cut(rest, "/")
	return scheme + "://" + host, strings.TrimRight(rest[len(host):], "/")
}

// Call posts body to a path under /api/, or gets the path if body is nil, and decodes the reply.
func (c Client) Call(ctx context.Context, path string, body, reply any) error {
	if !strings.Contains(c.Address, ":") {
		return fmt.Errorf("%q is no admin port; write HOST:PORT, a URL or unix:PATH", c.Address)
	}
	address, mount := c.locate()
	base, transport, header, err := endpoint.OpenWeir(address, nil, c.Token)
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	method, text := http.MethodGet, []byte(nil)
	if body != nil {
		if text, err = json.Marshal(body); err != nil {
			return err
		}
		method = http.MethodPost
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, base+mount+"/api/"+path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Header = header
	// A redirect is not followed: that would turn a change into a GET, whose 200 would pass for success.
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("%w from the admin port at %s; is --admin right? %w", ErrUnconfirmed, address, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		if err := json.UnmarshalRead(response.Body, reply); err != nil {
			return fmt.Errorf("%w: %s did not answer as an admin port does; is --admin right? %w", ErrUnconfirmed, address, err)
		}
		return nil
	}
	var refusal struct {
		Error string `json:"error"`
	}
	_ = json.UnmarshalRead(response.Body, &refusal) // Another program's reply has only its status.
	message := cmp.Or(refusal.Error, address+" answered "+response.Status)
	if response.StatusCode >= http.StatusInternalServerError {
		return fmt.Errorf("%w: %s", ErrUnconfirmed, message)
	}
	return errors.New(message)
}
