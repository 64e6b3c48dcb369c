// Package proxy is the door in front of any HTTP application: a reverse proxy behind weirhttp.
package proxy

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/endpoint"
	"github.com/weir/weir/internal/problem"
	"github.com/weir/weir/weirhttp"
)

// Upstream is the application, and the connections to it.
type Upstream struct {
	url       *url.URL
	transport *http.Transport
}

// NewUpstream checks address. The application has timeout to begin each reply.
func NewUpstream(address string, timeout time.Duration) (*Upstream, error) {
	u, transport, err := endpoint.Open(address, nil)
	if err != nil {
		return nil, err
	}
	transport.ResponseHeaderTimeout = timeout
	// A client that waits to be asked for its body is asked only if the application wants it.
	transport.ExpectContinueTimeout = time.Second
	return &Upstream{u, transport}, nil
}

// Config is what a proxy is told.
type Config struct {
	Upstream *Upstream
	Engine   *weir.Engine
	// Stall is how long a client may send none of its body, or take none of the reply.
	Stall time.Duration
	// Ready reports false once connections should no longer be kept.
	Ready  func() bool
	Logger *slog.Logger
}

type proxy struct {
	Config
	failures           atomic.Uint64
	often, misreported rate.Sometimes
}

// New returns the proxy's handler. Its server should bound only the header and idle time.
func New(c Config) http.Handler {
	p := &proxy{Config: c, often: rate.Sometimes{Interval: 10 * time.Second}, misreported: rate.Sometimes{Interval: time.Minute}}
	forward := &httputil.ReverseProxy{
		Rewrite: p.rewrite, Transport: c.Upstream.transport, BufferPool: buffers{}, ErrorHandler: p.fail, ModifyResponse: p.hear,
		ErrorLog: slog.NewLogLogger(c.Logger.Handler(), slog.LevelWarn),
	}
	guarded := weirhttp.Middleware(c.Engine, weirhttp.Options{})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		exchangeOf(w).admitted = r
		forward.ServeHTTP(w, r)
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x, r := p.begin(w, r)
		defer x.end()
		guarded.ServeHTTP(x, r)
	})
}

// fail answers a request that got no reply from the application.
func (p *proxy) fail(w http.ResponseWriter, r *http.Request, err error) {
	if errors.Is(context.Cause(r.Context()), weir.ErrLeaseLost) {
		problem.Interrupted().Write(w)
		return
	}
	var timeout net.Error
	answer := problem.New(http.StatusBadGateway, "The application behind this proxy gave no reply.")
	switch bodyErr := exchangeOf(w).body.failure(); {
	case errors.As(bodyErr, &timeout) && timeout.Timeout():
		answer = problem.New(http.StatusRequestTimeout, "The request's body stopped arriving.")
	case bodyErr != nil:
		answer = problem.New(http.StatusBadRequest, "The request's body is cut short or malformed.")
	case errors.As(err, &timeout) && timeout.Timeout():
		answer = problem.New(http.StatusGatewayTimeout, "The application behind this proxy did not reply in time.")
	}
	if answer.Status < http.StatusInternalServerError {
		_ = weirhttp.SetStatus(r, 0) // The application may have acted, so breaking off a body refunds nothing.
	} else if r.Context().Err() == nil {
		failures := p.failures.Add(1)
		p.often.Do(func() {
			p.Logger.Error("the upstream gave no reply", "upstream", p.Upstream.url.String(), "error", err, "failures", failures)
		})
	}
	answer.Write(w)
}

const bufferBytes = 32 << 10

var bufferPool = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

type buffers struct{}

func (buffers) Get() []byte  { return bufferPool.Get().(*[bufferBytes]byte)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*[bufferBytes]byte)(b)) }
