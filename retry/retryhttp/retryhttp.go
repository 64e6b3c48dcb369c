// Package retryhttp makes an HTTP client keep to a server's rate limit, and retry
// what is safe to send again.
//
// It retries 429, 408, 500, 502, 503, 504 and network errors. A request is safe to
// send again if its body can be read again (http.NewRequest sees to that for
// bytes and strings), and one of these holds: it is idempotent, no connection was
// made, or the server turned it away with 429 and a Retry-After.
//
// When it stops retrying, the caller gets the last response or error as it came.
// A request that was never sent fails with retry.ErrHeld or its context's error.
package retryhttp

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/weir/weir/retry"
)

// maxBuffered is the largest body that is read early to free its connection during a wait.
const maxBuffered = 64 << 10

// Options configures a transport. The zero value is ready to use.
type Options struct {
	// Base sends each attempt. Nil is http.DefaultTransport.
	Base http.RoundTripper
	// Key tells apart a host's rate limits: requests with one key are paced
	// together. Nil keys by the Authorization and X-Api-Key headers.
	Key func(*http.Request) string
	// Idempotent says whether a request may take effect twice. Nil is the function Idempotent.
	Idempotent func(*http.Request) bool
}

// Idempotent reports whether r's method is idempotent by RFC 9110, or r has an idempotency key.
func Idempotent(r *http.Request) bool {
	switch r.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return r.Header.Get("Idempotency-Key") != "" || r.Header.Get("X-Idempotency-Key") != ""
}

func credentials(r *http.Request) string {
	return r.Header.Get("Authorization") + "\n" + r.Header.Get("X-Api-Key")
}

// Transport returns a RoundTripper that sends each request when caller lets it.
func Transport(caller *retry.Caller, o Options) http.RoundTripper {
	if o.Base == nil {
		o.Base = http.DefaultTransport
	}
	if o.Key == nil {
		o.Key = credentials
	}
	if o.Idempotent == nil {
		o.Idempotent = Idempotent
	}
	return &transport{caller, o}
}

type transport struct {
	caller *retry.Caller
	Options
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx := r.Context()
	call, err := t.caller.Start(ctx, strings.ToLower(r.URL.Host), t.Key(r))
	if err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, err
	}
	for attempt := r; ; {
		response, err := t.Base.RoundTrip(attempt)
		o := t.judge(r, response, err)
		if o.Safe && err == nil {
			buffer(response)
		}
		if !call.Again(ctx, o) {
			return response, err
		}
		if err == nil {
			response.Body.Close()
		}
		attempt = r.WithContext(ctx)
		if hasBody(r) {
			if attempt.Body, err = r.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// CloseIdleConnections lets http.Client's method of that name reach the base.
func (t *transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Base}).CloseIdleConnections()
}

func hasBody(r *http.Request) bool { return r.Body != nil && r.Body != http.NoBody }

func (t *transport) judge(r *http.Request, response *http.Response, err error) (o retry.Outcome) {
	var untouched bool
	if err != nil {
		if r.Context().Err() != nil || lasting(err) {
			return o
		}
		op, ok := errors.AsType[*net.OpError](err)
		o.Result, untouched = retry.Failed, ok && (op.Op == "dial" || op.Op == "proxyconnect")
	} else {
		o.ReadHeaders(response.Header.Values)
		switch response.StatusCode {
		case http.StatusTooManyRequests:
			o.Result, untouched = retry.Refused, o.HasWait
		case http.StatusRequestTimeout, http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			o.Result = retry.Failed
		default:
			if response.StatusCode < http.StatusBadRequest {
				o.Result = retry.Succeeded
			}
			return o
		}
	}
	o.Safe = (!hasBody(r) || r.GetBody != nil) && (untouched || t.Idempotent(r))
	return o
}

// lasting reports an error that the next attempt would meet too.
func lasting(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	dns, ok := errors.AsType[*net.DNSError](err)
	return untrusted || ok && dns.IsNotFound
}

// buffer reads a short body, and leaves it to be read again with any error that ended it.
func buffer(response *http.Response) {
	if response.Body == nil { // http.Client accepts this of a RoundTripper.
		response.Body = http.NoBody
	}
	if response.ContentLength <= 0 || response.ContentLength > maxBuffered {
		return
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBuffered))
	response.Body.Close()
	response.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body), ending{err}))
}

type ending struct{ err error }

func (e ending) Read([]byte) (int, error) {
	if e.err == nil {
		return 0, io.EOF
	}
	return 0, e.err
}
