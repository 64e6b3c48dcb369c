package weir

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir/internal/endpoint"
)

const (
	defaultRemoteTimeout = 250 * time.Millisecond
	// maxRemoteConns keeps a stalled server from using up this process's sockets.
	maxRemoteConns = 512
	maxReplyBytes  = 16 << 20
)

// RemoteOptions configures a Remote. The zero value admits while the server is away.
type RemoteOptions struct {
	// Token is the server's --token.
	Token string
	// TLS is for an https address. Nil trusts the system's authorities.
	TLS *tls.Config
	// Timeout bounds a call. The default is 250 ms.
	Timeout time.Duration
	// FailClosed refuses, with StoreError, the requests that get no answer.
	FailClosed bool
	// Logger hears of failed calls, once a minute at most. The default is slog.Default.
	Logger *slog.Logger
}

// Remote asks a Weir server over its HTTP API. It is safe for concurrent use.
type Remote struct {
	options   RemoteOptions
	address   string
	base      string
	header    http.Header
	transport *http.Transport
	// waiting carries the calls that stand in line, which must not hold up those that free a slot.
	waiting *http.Transport
	// bypass holds the bypass headers that the last verdict named.
	bypass atomic.Pointer[[]string]

	// Each kind of failure has a log of its own, so that bad requests hide no outage.
	unanswered, rejected trouble
}

// NewRemote returns a client of the server at address: http://HOST:PORT,
// https://HOST:PORT or unix:PATH. It connects when it is first asked.
func NewRemote(address string, o RemoteOptions) (*Remote, error) {
	base, transport, header, err := endpoint.OpenWeir(address, o.TLS, o.Token)
	if err != nil {
		return nil, err
	}
	if o.Timeout < 0 {
		return nil, errors.New("the option Timeout is negative")
	}
	waiting := transport.Clone()
	transport.MaxConnsPerHost = maxRemoteConns
	o.Timeout, o.Logger = cmp.Or(o.Timeout, defaultRemoteTimeout), cmp.Or(o.Logger, slog.Default())
	r := &Remote{options: o, address: address, base: base, header: header, transport: transport, waiting: waiting}
	return r, nil
}

// Close drops the connections that are not in use.
func (r *Remote) Close() {
	r.transport.CloseIdleConnections()
	r.waiting.CloseIdleConnections()
}

// Decide asks the server. With no answer in time, or a 5xx, a 408 or a bare 429, d is Degraded and
// follows FailClosed. A redirect, or another 4xx, as for a wrong
// address or token, is an error that wraps ErrInvalid.
//
// The end of ctx does not end the call, or a client could get past the limiter
// by hanging up; it does end a Wait, with a refusal. An outcome's Rule has only its Name, and its Quota only Limit,
// Period and Burst.
func (r *Remote) Decide(ctx context.Context, req *Request, d *Decision) error {
	d.work.stopKeeping()
	body, err := encodeRequest(req)
	if err != nil {
		return err
	}
	var v verdict
	header, err := r.call(ctx, "/v1/check", body, req.Wait, &v)
	if err == nil {
		d.fill(req, &v, header)
		d.work.decider = r
		if known := r.bypass.Load(); known == nil || !slices.Equal(*known, v.Strip) {
			r.bypass.Store(new(v.Strip))
		}
	}
	if err == nil || errors.Is(err, ErrInvalid) {
		return err
	}
	// A job that waits has a hard cap, so silence never admits it.
	closed := r.options.FailClosed || req.Wait > 0
	if req.Wait == 0 || ctx.Err() == nil {
		r.report(&r.unanswered, "the Weir server gave no verdict", err, "admitting", !closed)
	}
	*d = Decision{Allowed: true, Degraded: true}
	d.work.strip = r.bypassHeaders(req)
	if closed {
		d.Allowed, d.Reason, d.RetryAfter = false, StoreError, hintedWait
		d.work.headers.number("Retry-After", roundUp(hintedWait, time.Second))
	}
	return nil
}

// bypassHeaders is what to strip while the server is away. Before its first verdict, names are all there is to go by.
func (r *Remote) bypassHeaders(req *Request) (names []string) {
	if known := r.bypass.Load(); known != nil {
		return *known
	}
	if req.HTTP != nil {
		for name := range req.HTTP.Header {
			if strings.Contains(strings.ToLower(name), "bypass") {
				names = append(names, name)
			}
		}
	}
	return names
}

// ReportIdentity tells the server whom the application authenticated. Any failure is an error.
func (r *Remote) ReportIdentity(ctx context.Context, req *Request) error {
	body, err := encodeRequest(req)
	if err == nil {
		_, err = r.call(ctx, "/v1/identity", body, 0, nil)
	}
	return err
}

// Finish settles a ticket on the server. With no answer it fails with ErrUnavailable.
func (r *Remote) Finish(ctx context.Context, ticket string, result Result) error {
	return r.present(ctx, "/v1/finish", ticket, result)
}

// Renew extends a ticket on the server, and fails as Engine.Renew does.
func (r *Remote) Renew(ctx context.Context, ticket string) error {
	return r.present(ctx, "/v1/renew", ticket, Result{})
}

func (r *Remote) present(ctx context.Context, path, ticket string, result Result) error {
	body, err := encodeTicket(ticket, result)
	if err == nil {
		_, err = r.call(ctx, path, body, 0, nil)
	}
	if err == nil || errors.Is(err, ErrInvalid) || errors.Is(err, ErrUnknownTicket) || errors.Is(err, ErrLeaseLost) {
		return err
	}
	r.report(&r.unanswered, "the Weir server did not take a ticket", err)
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// call posts body once, and decodes the reply into v unless that is nil.
func (r *Remote) call(ctx context.Context, path string, body []byte, wait time.Duration, v *verdict) (http.Header, error) {
	transport := r.waiting
	if wait == 0 {
		ctx, transport = context.WithoutCancel(ctx), r.transport
	}
	ctx, cancel := context.WithTimeout(ctx, r.options.Timeout+wait)
	defer cancel()
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, r.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	post.Header = r.header
	reply, err := transport.RoundTrip(post)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxReplyBytes))

	switch status := reply.StatusCode; {
	case v == nil && status == http.StatusNoContent:
		return reply.Header, nil
	case v != nil && json.Unmarshal(text, v) == nil && v.Allowed != nil:
		return reply.Header, nil
	case v == nil && status == http.StatusGone:
		err = ErrUnknownTicket
	case v == nil && status == http.StatusConflict:
		err = ErrLeaseLost
	// A gateway in between may time out or shed load, which says nothing about the call.
	case status/100 == 3, status/100 == 4 && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests:
		err = fmt.Errorf("%w: the Weir server answered %d: %.300q", ErrInvalid, status, bytes.TrimSpace(text))
		r.report(&r.rejected, "the Weir server rejected a call", err)
	case err == nil:
		err = fmt.Errorf("the Weir server answered %d: %.300q", status, bytes.TrimSpace(text))
	}
	return nil, err
}

func (r *Remote) report(t *trouble, message string, err error, fields ...any) {
	if failures, speak := t.note(); speak {
		r.options.Logger.Warn(message, append(fields, "server", r.address, "error", err, "failures", failures)...)
	}
}
