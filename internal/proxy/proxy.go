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
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/endpoint"
	"github.com/weir/weir/internal/normal"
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

func (p *proxy) rewrite(r *httputil.ProxyRequest) {
	in, out := r.In, r.Out
	// The application gets the target and the host that the policy judged.
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = p.Upstream.url.Scheme, p.Upstream.url.Host, in.URL.RawQuery
	// Another protocol, such as h2c, would carry any number of requests past the policy.
	if !strings.EqualFold(out.Header.Get("Upgrade"), "websocket") {
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}

	stripReport(out.Header) // An application that echoes headers would let the client name its own cost.

	addr, hops := normal.Address(normal.Peer(in.RemoteAddr))
	trusted := p.Engine.Policy().TrustedProxies.Contains(addr)
	for name := range out.Header {
		// Even a trusted proxy lets a client's X_Forwarded_For through.
		if describesClient(name) && (!trusted || strings.Contains(name, "_")) {
			delete(out.Header, name)
		}
	}
	r.SetXForwarded()
	if trusted {
		for _, name := range []string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
			if lines := in.Header[name]; lines != nil {
				out.Header[name] = lines
			}
		}
		if earlier := in.Header["X-Forwarded-For"]; earlier != nil {
			hops = strings.Join(earlier, ", ") + ", " + hops
		}
	}
	out.Header.Set("X-Forwarded-For", hops)
}

// describesClient reports whether an application would take a header for its
// proxy's word. CGI, WSGI and Rack read an underscore as a hyphen.
func describesClient(name string) bool {
	name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	return name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-")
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
