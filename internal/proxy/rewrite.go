package proxy

import (
	"net/http"
	"net/http/httputil"
	"strings"

	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/policy"
)

func (p *proxy) rewrite(r *httputil.ProxyRequest) {
	in, out := r.In, r.Out
	// The application gets the target and the host that the policy judged.
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = p.Upstream.url.Scheme, p.Upstream.url.Host, in.URL.RawQuery
	// Another protocol, such as h2c, would carry any number of requests past the policy.
	if !strings.EqualFold(out.Header.Get("Upgrade"), "websocket") {
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}

	inForce := p.Engine.Policy()
	addr, hops := normal.Address(normal.Peer(in.RemoteAddr))
	trusted := inForce.TrustedProxies.Contains(addr)
	for name := range out.Header {
		switch read := asRead(name); {
		// An application that echoes headers would let the client name its own cost.
		case read == costHeader, read == outcomeHeader,
			// Even a trusted proxy lets a client's X_Forwarded_For through.
			describesClient(read) && (!trusted || read != name),
			passesForAttribute(inForce, name, read):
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

// asRead is a header's name to CGI, WSGI and Rack, which read an underscore as a hyphen.
func asRead(name string) string {
	if !strings.Contains(name, "_") {
		return name
	}
	return http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
}

// describesClient reports whether an application would take a header for its proxy's word.
func describesClient(name string) bool {
	return name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-")
}

// passesForAttribute reports whether the application could take a header that p has not
// read for one that it reads. A key sent as X_Api_Key would then be served, and not counted.
func passesForAttribute(p *policy.Policy, name, read string) bool {
	var same, alike bool
	compare := func(sources []policy.Source) {
		for i := range sources {
			if source := sources[i].Header; len(source) == len(name) {
				same, alike = same || source == name, alike || asRead(source) == read
			}
		}
	}
	for _, a := range p.Attributes {
		compare(a.Sources)
	}
	for _, issuer := range p.Issuers {
		compare(issuer.Sources)
	}
	return alike && !same
}
