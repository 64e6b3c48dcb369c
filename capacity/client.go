// Package capacity leases a share of a resource from a Weir server, and keeps to
// it in this process. No call to the server lies on the path of a request.
//
// A Limiter takes its lease as units a second, and a Semaphore as slots. Each
// measures its own demand, and tells the server at every refresh. If the server
// stays away until the lease has run out, its Posture decides what it may use.
package capacity

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/weir/weir/internal/endpoint"
)

const (
	callTimeout   = 3 * time.Second
	maxReplyBytes = 64 << 10
)

var (
	// ErrRejected is wrapped by the error for a call that the server turned down,
	// as for a wrong token or a resource that its policy does not have.
	ErrRejected = errors.New("capacity: the server rejected the call")
	// ErrClosed is the error for waiting on a Limiter or Semaphore that is closed.
	ErrClosed = errors.New("capacity: closed")
)

// ClientOptions configures a Client. The zero value is ready to use.
type ClientOptions struct {
	// Token is the server's --token.
	Token string
	// TLS is for an https address. Nil trusts the system's authorities.
	TLS *tls.Config
	// Transport, if set, takes the place of the client's own, and of TLS.
	Transport http.RoundTripper
	// Logger hears when refreshes begin to fail, and when they work again. The default is slog.Default.
	Logger *slog.Logger
}

// Client reaches a Weir server, or any node of a fleet. It is safe for concurrent use.
type Client struct {
	url       string
	header    http.Header
	transport http.RoundTripper
	log       *slog.Logger
}

// NewClient returns a client of the server at address: http://HOST:PORT,
// https://HOST:PORT or unix:PATH. It makes no connection yet.
func NewClient(address string, o ClientOptions) (*Client, error) {
	base, transport, header, err := endpoint.OpenWeir(address, o.TLS, o.Token)
	if err != nil {
		return nil, fmt.Errorf("capacity: %w", err)
	}
	if o.Transport == nil {
		o.Transport = transport
	}
	return &Client{base + "/v1/capacity", header, o.Transport, cmp.Or(o.Logger, slog.Default())}, nil
}

type request struct {
	Resource string   `json:"resource"`
	Client   string   `json:"client"`
	Wants    *float64 `json:"wants,omitempty"`
	Has      float64  `json:"has,omitempty"`
	Weight   int      `json:"weight,omitempty"`
	Priority int      `json:"priority,omitempty"`
	Whole    bool     `json:"whole,omitempty"`
	Release  bool     `json:"release,omitempty"`
}

type reply struct {
	Gets      float64 `json:"gets"`
	Safe      float64 `json:"safe"`
	LeaseMS   int32   `json:"lease_ms"`
	RefreshMS int32   `json:"refresh_ms"`
	Error     string  `json:"error"`
}

func (c *Client) call(ctx context.Context, r request) (answer reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	body, err := json.Marshal(r)
	if err != nil {
		return answer, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	post.Header = c.header.Clone()
	response, err := c.transport.RoundTrip(post)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes)); err == nil {
		err = json.Unmarshal(body, &answer)
	}
	switch status := response.StatusCode; {
	case status == http.StatusNoContent && r.Release:
		return answer, nil
	case status/100 == 4 && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests:
		return answer, fmt.Errorf("%w with status %d: %q", ErrRejected, status, answer.Error)
	case status != http.StatusOK:
		return answer, fmt.Errorf("capacity: the server answered with status %d: %q", status, answer.Error)
	case err != nil || answer.LeaseMS <= 0 || answer.RefreshMS <= 0 || min(answer.Gets, answer.Safe) < 0:
		return answer, fmt.Errorf("capacity: the server's answer is not a lease: %.80q", body)
	}
	return answer, nil
}
