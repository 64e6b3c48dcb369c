package weir

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/credential"
	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/policy"
)

// maxSignatures bounds the tokens that one request can have checked.
const maxSignatures = 16

// credentials is what a request has shown, and what it was worth.
type credentials struct {
	http *HTTPRequest
	// lent are given attributes that are named as a header that the policy reads,
	// which is how Envoy passes one on.
	lent []Attribute
	// target is the given attribute path with its query, which is how Envoy passes that on.
	target string
	values []string
	// claims are those of the first token that verified, once tried is set. All
	// come from that one, so that nobody is one token's user on another's plan.
	claims []string
	tried  bool
	// rejected is why a token did not verify, if none did.
	rejected error
}

// read returns the values at a header, query or cookie, until it is called again.
func (c *credentials) read(s *policy.Source) []string {
	var sent HTTPRequest
	if c.http != nil {
		sent.URI, sent.Header = c.http.URI, c.http.Header
	}
	if c.values = c.values[:0]; s.Query != "" {
		c.values = normal.AppendQuery(normal.AppendQuery(c.values, c.target, s.Query), sent.URI, s.Query)
		return c.values
	}
	header := carrier(s)
	c.values = append(c.values, sent.Header[header]...)
	for _, a := range c.lent {
		if a.Name == header {
			c.values = append(c.values, a.Value)
		}
	}
	if lines := c.values; s.Cookie != "" {
		c.values = normal.AppendCookie(lines, lines, s.Cookie)
		return c.values[len(lines):]
	}
	if s.Header == "Authorization" {
		for i, value := range c.values {
			c.values[i] = withoutBearer(value)
		}
	}
	return c.values
}

// carrier is the header that a source lies in, or "".
func carrier(s *policy.Source) string {
	if s.Cookie != "" {
		return "Cookie"
	}
	return s.Header
}

func withoutBearer(value string) string {
	if scheme, token, ok := strings.Cut(value, " "); ok && strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return value
}

// claim returns a claim of the request's token, by its place in the policy's Claims.
func (c *credentials) claim(p *plan, i int) string {
	if !c.tried {
		c.tried = true
		c.verify(p)
	}
	if c.claims == nil {
		return ""
	}
	return c.claims[i]
}

func (c *credentials) verify(p *plan) {
	budget := maxSignatures
	for i, issuer := range p.Issuers {
		for j := range issuer.Sources {
			// Proxies and frameworks join the lines of a header with commas.
			for _, line := range c.read(&issuer.Sources[j]) {
				for token := range strings.SplitSeq(line, ",") {
					if token = withoutBearer(strings.TrimSpace(token)); !credential.LooksLikeJWT(token) || budget == 0 {
						continue
					}
					claims, err := p.verifiers[i].Verify(token)
					if err == nil {
						c.claims, c.rejected = claims, nil
						return
					}
					// Another issuer's complaint says less than that of the token's own.
					if !credential.Foreign(err) {
						c.rejected, budget = err, budget-1
					} else if c.rejected == nil {
						c.rejected = err
					}
				}
			}
		}
	}
}

// knowsSecret compares digests, so that the time taken tells nothing of a secret or its length.
func (c *credentials) knowsSecret(f *policy.Filter) bool {
	matches := 0
	for _, value := range c.read(&policy.Source{Header: f.Header}) {
		digest := sha256.Sum256([]byte(value))
		for i := range f.Secrets {
			matches |= subtle.ConstantTimeCompare(digest[:], f.Secrets[i][:])
		}
	}
	return matches == 1
}

// prepareCredentials works out where p looks, and takes over the key sets that old has fetched.
func (p *plan) prepareCredentials(old *plan) {
	p.headerNames, p.keySets = map[string]string{}, map[string]*credential.Remote{}
	note := func(sources ...policy.Source) {
		for _, s := range sources {
			if name := carrier(&s); name != "" {
				p.headerNames[strings.ToLower(name)], p.headerNames[name] = name, name
			}
			p.readsQuery = p.readsQuery || s.Query != ""
		}
	}
	for slot, a := range p.Attributes {
		if len(a.Sources) > 0 {
			p.sourced = append(p.sourced, slot)
			note(a.Sources...)
		}
	}
	for _, f := range p.Exempt.List {
		if f.Header != "" && !slices.Contains(p.bypassHeaders, f.Header) {
			p.bypassHeaders = append(p.bypassHeaders, f.Header)
			note(policy.Source{Header: f.Header})
		}
	}
	memory := new(credential.Memory)
	now := func() time.Time { return time.UnixMicro(p.clock()) }
	for _, from := range p.Issuers {
		note(from.Sources...)
		issuer := credential.Issuer{Name: from.Name, Audiences: from.Audiences, Keys: from.Keys}
		if from.URL != nil {
			url := from.URL.String()
			if issuer.Remote = cmp.Or(p.keySets[url], old.keySets[url]); issuer.Remote == nil {
				issuer.Remote = credential.NewRemote(from.URL, p.log, now())
			}
			p.keySets[url] = issuer.Remote
		}
		p.verifiers = append(p.verifiers, credential.NewVerifier(issuer, p.Claims, memory, now))
	}
}
