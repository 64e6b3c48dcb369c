package policy

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/weir/weir/internal/credential"
)

func (c *compiler) issuer(at place, spec JWTSpec) *Issuer {
	issuer := &Issuer{Name: spec.Issuer, Audiences: slices.Clone(spec.Audience), Sources: []Source{{Header: "Authorization"}}}
	if spec.Issuer == "" {
		c.fail(at.key("issuer"), "there is no issuer; add the iss claim of your tokens, such as \"issuer: https://login.example.com/\"")
	}
	if len(spec.Audience) == 0 || slices.Contains(spec.Audience, "") {
		c.fail(at.key("audience"), "there is no audience; add the aud claim of your tokens, so that one meant for another service does not count")
	}
	if len(spec.From) > 0 {
		issuer.Sources = nil
	}
	for i, from := range spec.From {
		at := at.key("from").index(i)
		if from.JWT != "" {
			c.fail(at, "a token comes from a header, query or cookie; name one of those")
		}
		issuer.Sources = append(issuer.Sources, c.source(at, from))
	}

	switch u, err := url.Parse(spec.JWKS); {
	case given(spec.JWKS, spec.Key, spec.SecretEnv+spec.SecretFile) != 1:
		c.fail(at, "give the signing keys in one way: jwks, key, secret_env or secret_file")
	case spec.Key != "":
		issuer.Keys = c.keyFile(at.key("key"), spec.Key, credential.ParsePEM)
	case spec.JWKS == "":
		for _, secret := range c.secrets(at, spec.SecretEnv, spec.SecretFile) {
			issuer.Keys = append(issuer.Keys, credential.Key{Value: []byte(secret)})
		}
	case !strings.Contains(spec.JWKS, "://"):
		issuer.Keys = c.keyFile(at.key("jwks"), spec.JWKS, credential.ParseJWKS)
	case err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http":
		c.fail(at.key("jwks"), "jwks is neither an https URL nor a file; write one such as https://login.example.com/.well-known/jwks.json")
	default:
		issuer.URL = u
		if addr, _ := netip.ParseAddr(u.Hostname()); u.Scheme == "http" && !addr.IsLoopback() && u.Hostname() != "localhost" {
			c.warn(at.key("jwks"), "whoever is on the way to this URL can sign tokens; use https")
		}
	}
	return issuer
}

func (c *compiler) keyFile(at place, name string, parse func([]byte) ([]credential.Key, error)) []credential.Key {
	path, text, ok := c.readFile(at, name)
	if !ok {
		return nil
	}
	keys, err := parse([]byte(text))
	if err != nil {
		c.fail(at, "%s: %v", path, err)
	}
	return keys
}

// given counts the values that are not empty.
func given(values ...string) int {
	return len(slices.DeleteFunc(values, func(value string) bool { return value == "" }))
}
