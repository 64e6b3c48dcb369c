package proxy

import (
	"net/http"
	"net/http/httputil"
	"strings"
	"unicode"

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
			passesForAnother(inForce, name, read):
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

// asRead is a header's name to an application that gets it as a variable. CGI, WSGI and Rack
// cannot tell an underscore from a hyphen, PHP a dot either, and some servers any punctuation.
func asRead(name string) string {
	read := strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return '-'
	}, name)
	if read == name {
		return name
	}
	return http.CanonicalHeaderKey(read)
}

// describesClient reports whether an application would take a header for its proxy's word.
func describesClient(name string) bool {
	return name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-")
}

// passesForAnother reports whether the application could take a header that p has not
// read for one that it reads. A key sent as X_Api_Key would then be served, and not counted.
func passesForAnother(p *policy.Policy, name, read string) bool {
	var same, alike bool
	compare := func(header string) {
		if len(header) == len(name) {
			same, alike = same || header == name, alike || asRead(header) == read
		}
	}
	compareAll := func(sources []policy.Source) {
		for i := range sources {
			compare(sources[i].Header)
		}
	}
	for _, a := range p.Attributes {
		compareAll(a.Sources)
	}
	for _, issuer := range p.Issuers {
		compareAll(issuer.Sources)
	}
	for _, exemption := range p.Exempt.List {
		compare(exemption.Header)
	}
	return alike && !same
}
