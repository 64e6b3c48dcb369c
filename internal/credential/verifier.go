// Package credential verifies JSON Web Tokens.
package credential

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const (
	// leeway is for clocks that differ from the issuer's.
	leeway = 5 * time.Second
	// trustFor is how long a token is believed without its signature being checked
	// again, and so how long one outlives its key.
	trustFor      = time.Minute
	maxTokenBytes = 16 << 10
)

// Issuer says which tokens to believe.
type Issuer struct {
	Name string
	// A token must be meant for one of Audiences.
	Audiences []string
	// Keys are used unless Remote is set.
	Keys   []Key
	Remote *Remote
}

// Verifier checks the tokens of one issuer. It is safe for concurrent use.
type Verifier struct {
	issuer Issuer
	claims []string
	now    func() time.Time
	parser *jwt.Parser
	memory *Memory
}

// NewVerifier returns a verifier that reads the given claims.
func NewVerifier(issuer Issuer, claims []string, memory *Memory, now func() time.Time) *Verifier {
	return &Verifier{issuer: issuer, claims: claims, memory: memory, now: now, parser: jwt.NewParser(
		jwt.WithIssuer(issuer.Name), jwt.WithAudience(issuer.Audiences...), jwt.WithExpirationRequired(),
		jwt.WithLeeway(leeway), jwt.WithTimeFunc(now), jwt.WithJSONNumber(),
	)}
}

// LooksLikeJWT tells a token from other credentials, and says nothing of its worth.
func LooksLikeJWT(token string) bool {
	return len(token) <= maxTokenBytes && strings.Count(token, ".") == 2
}

// Verify returns the values of the verifier's claims, which the caller must not change.
func (v *Verifier) Verify(token string) ([]string, error) {
	digest, now := sha256.Sum256([]byte(token)), v.now()
	known := v.memory.recall(digest)
	switch {
	case known.by == v && now.Before(known.until):
		return known.values, nil
	case known.by != nil && known.by.issuer.Name != v.issuer.Name:
		return nil, jwt.ErrTokenInvalidIssuer
	}

	claims := jwt.MapClaims{}
	if _, err := v.parser.ParseWithClaims(token, claims, v.keysFor); err != nil {
		// A new key need not have a new kid, or any.
		if remote := v.issuer.Remote; remote != nil && (errors.Is(err, errUnknownKey) || errors.Is(err, jwt.ErrTokenSignatureInvalid)) {
			remote.refreshAfter(urgentInterval, now)
		}
		return nil, err
	}
	known = verified{v, make([]string, len(v.claims)), now.Add(trustFor)}
	if expiry, _ := claims.GetExpirationTime(); expiry.Before(known.until) { // the parser has required one
		known.until = expiry.Time
	}
	for i, name := range v.claims {
		known.values[i] = text(find(claims, name))
	}
	v.memory.keep(digest, known)
	return known.values, nil
}

// keysFor offers the keys that a token may be signed with. The library refuses a
// key whose type is not that of the token's algorithm.
func (v *Verifier) keysFor(token *jwt.Token) (any, error) {
	if issuer, _ := token.Claims.GetIssuer(); issuer != v.issuer.Name {
		return nil, jwt.ErrTokenInvalidIssuer
	}
	keys := v.issuer.Keys
	if remote := v.issuer.Remote; remote != nil {
		keys = *remote.keys.Load()
		remote.refreshAfter(routineInterval, v.now())
	}
	id, _ := token.Header["kid"].(string)
	var set jwt.VerificationKeySet
	for _, key := range keys {
		if id == "" || key.ID == "" || key.ID == id {
			set.Keys = append(set.Keys, key.Value)
		}
	}
	if set.Keys == nil {
		return nil, errUnknownKey
	}
	return set, nil
}

var errUnknownKey = errors.New("no known key has the token's kid")

// Cause says why Verify failed, in words that quote nothing of the token.
func Cause(err error) string {
	causes := []error{
		errUnknownKey, jwt.ErrTokenInvalidIssuer, jwt.ErrTokenSignatureInvalid, jwt.ErrTokenExpired,
		jwt.ErrTokenNotValidYet, jwt.ErrTokenInvalidAudience, jwt.ErrTokenRequiredClaimMissing,
	}
	if i := slices.IndexFunc(causes, func(cause error) bool { return errors.Is(err, cause) }); i >= 0 {
		return causes[i].Error()
	}
	return jwt.ErrTokenMalformed.Error()
}

// find takes a name as it stands, since many are URLs, or else as a path with dots.
func find(claims map[string]any, name string) any {
	if value, ok := claims[name]; ok {
		return value
	}
	for i := range len(name) {
		if name[i] != '.' {
			continue
		}
		if inner, ok := claims[name[:i]].(map[string]any); ok {
			if value := find(inner, name[i+1:]); value != nil {
				return value
			}
		}
	}
	return nil
}

func text(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case json.Number:
		return value.String()
	case bool:
		return strconv.FormatBool(value)
	case []any:
		words := make([]string, len(value))
		for i, item := range value {
			words[i] = text(item)
		}
		return strings.Join(words, " ")
	}
	return ""
}

// Foreign reports whether Verify failed, cheaply, on a token that is not the issuer's.
func Foreign(err error) bool {
	return errors.Is(err, jwt.ErrTokenInvalidIssuer) || errors.Is(err, jwt.ErrTokenMalformed)
}
