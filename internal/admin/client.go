package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

// ErrUnconfirmed is wrapped by the errors of a call that was not at fault.
var ErrUnconfirmed = errors.New("no confirmation")

// Client calls the admin API. Address is HOST:PORT, a URL, or unix:PATH.
type Client struct{ Address, Token string }

// Call posts body to a path under /api/, or gets the path if body is nil, and decodes the reply.
func (c Client) Call(ctx context.Context, path string, body, reply any) error {
	if !strings.Contains(c.Address, ":") {
		return fmt.Errorf("%q is no admin port; write HOST:PORT, a URL or unix:PATH", c.Address)
	}
	// No proxy from the environment gets to see the token.
	base, transport := c.Address, &http.Transport{DisableKeepAlives: true}
	if socket, ok := strings.CutPrefix(base, "unix:"); ok {
		base = "localhost"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	}
	if strings.HasPrefix(base, ":") { // as WEIR_ADMIN is in a server's container
		base = "localhost" + base
	}
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	method, text := http.MethodGet, []byte(nil)
	if body != nil {
		var err error
		if text, err = json.Marshal(body); err != nil {
			return err
		}
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(base, "/")+"/api/"+path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	response, err := (&http.Client{Transport: transport, Timeout: 30 * time.Second}).Do(request)
	if err != nil {
		return fmt.Errorf("%w from the admin port; is --admin right? %w", ErrUnconfirmed, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		return json.UnmarshalRead(response.Body, reply)
	}
	var refusal struct {
		Error string `json:"error"`
	}
	_ = json.UnmarshalRead(response.Body, &refusal) // Another program's reply has only its status.
	message := cmp.Or(refusal.Error, c.Address+" answered "+response.Status)
	if response.StatusCode >= http.StatusInternalServerError {
		return fmt.Errorf("%w: %s", ErrUnconfirmed, message)
	}
	return errors.New(message)
}
