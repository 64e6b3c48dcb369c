package weir_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
)

func signer(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(append(make([]byte, ed25519.SeedSize-1), seed))
}

// sign makes a good token for ann, but for the given changes. A nil value removes a claim.
func sign(method jwt.SigningMethod, key any, kid string, changes jwt.MapClaims) string {
	claims := jwt.MapClaims{"iss": "login", "aud": "shop", "sub": "ann", "exp": start.Add(30 * time.Second).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	token := jwt.NewWithClaims(method, claims)
	token.Header["kid"] = kid
	text, err := token.SignedString(key)
	if err != nil {
		panic(err)
	}
	return text
}

func token(changes jwt.MapClaims) string {
	return sign(jwt.SigningMethodEdDSA, signer(1), "k1", changes)
}

func publicPEM() string {
	der, _ := x509.MarshalPKIXPublicKey(signer(1).Public())
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

func tempFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	write(t, path, text)
	return path
}

func jwtRig(t *testing.T, keys, from string) *rig {
	return newRig(t, fmt.Sprintf(`
jwt: {issuer: login, audience: [shop, app], %s, from: [%s]}
attributes: {user: {jwt: sub}, plan: {jwt: app.plan}}
rules:
  - {name: r, by: [user], limit: 5/1m, overrides: [{when: plan == "pro", limit: 50}]}`, keys, from))
}

// from is a request from one address, with pairs of header name and value.
func from(pairs ...string) weir.Request {
	header := http.Header{}
	for _, a := range weir.Attrs(pairs...) {
		header.Add(a.Name, a.Value)
	}
	return weir.Request{HTTP: &weir.HTTPRequest{Method: "GET", URI: "/", Peer: "192.0.2.1:1", Header: header}}
}

func (r *rig) who(pairs ...string) string {
	o := r.do(from(pairs...)).Rules[0]
	return fmt.Sprint(o.Key(), " ", o.Quota.Limit)
}

const anonymous = "ip=192.0.2.1 5"

func TestOnlyAVerifiedTokenNamesTheCaller(t *testing.T) {
	r := jwtRig(t, "key: "+tempFile(t, "\ufeff"+strings.ReplaceAll(publicPEM(), "\n", "\r\n")), "{header: Authorization}, {header: Job-Token}")
	pro := jwt.MapClaims{"sub": 12345678901234567, "app": map[string]any{"plan": "pro"}}
	equal(t, "good", r.who("Authorization", "bearer  "+token(nil)), "user=ann 5")
	equal(t, "nested claim", r.who("Job-Token", token(pro)), "user=12345678901234567 50")
	equal(t, "two tokens do not mix", r.who("Authorization", token(nil), "Job-Token", token(pro)), "user=ann 5")
	for name, bad := range map[string]string{
		"junk":               "a.b.c",
		"other key":          sign(jwt.SigningMethodEdDSA, signer(2), "k1", pro),
		"unsigned":           sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "k1", pro),
		"public key as HMAC": sign(jwt.SigningMethodHS256, []byte(signer(1).Public().(ed25519.PublicKey)), "k1", pro),
		"expired":            token(jwt.MapClaims{"exp": start.Add(-time.Minute).Unix()}),
		"no expiry":          token(jwt.MapClaims{"exp": nil}),
		"not yet":            token(jwt.MapClaims{"nbf": start.Add(time.Minute).Unix()}),
		"other issuer":       token(jwt.MapClaims{"iss": "x"}),
		"other audience":     token(jwt.MapClaims{"aud": "x"}),
		"no audience":        token(jwt.MapClaims{"aud": nil}),
	} {
		equal(t, name, r.who("Authorization", "Bearer "+bad), anonymous)
		equal(t, name+" beside a good one", r.who("Authorization", bad, "Job-Token", bad+", "+token(nil)), "user=ann 5")
	}
	equal(t, "rejected", r.Stats().RejectedTokens, 10)
	equal(t, "through Envoy", r.check("authorization=" + token(nil)).Rules[0].Key(), "user=ann")

	r.advance(40 * time.Second)
	equal(t, "remembered, then expired", r.who("Authorization", token(nil)), anonymous)
	x, _ := r.Explain(t.Context(), from("Authorization", token(nil)))
	equal(t, "explained", x.Token, "token is expired")
}

func TestKeySetFollowsRotationAndOutlivesItsServer(t *testing.T) {
	var seed, fetches atomic.Int32
	seed.Store(1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fetches.Add(1)
		n := seed.Load()
		fmt.Fprintf(w, `{"keys": [{"kty": "new"}, {"kty": "OKP", "crv": "Ed25519", "kid": "k%d", "x": %q}]}`,
			n, base64.RawURLEncoding.EncodeToString(signer(byte(n)).Public().(ed25519.PublicKey)))
	}))
	defer server.Close()
	r := jwtRig(t, "jwks: '"+server.URL+"'", "{header: Authorization}")
	equal(t, "first request", r.who("Authorization", token(nil)), "user=ann 5")

	seed.Store(2)
	next := sign(jwt.SigningMethodEdDSA, signer(2), "k2", nil)
	equal(t, "too soon to fetch again", r.who("Authorization", next), anonymous)
	r.advance(5 * time.Second)
	testbed.Eventually(t, "the new key", func() bool { return r.who("Authorization", next) != anonymous })
	equal(t, "fetches", fetches.Load(), 2)

	seed.Store(3)
	r.advance(5 * time.Second)
	next = sign(jwt.SigningMethodEdDSA, signer(3), "", nil)
	testbed.Eventually(t, "a new key that no kid names", func() bool { return r.who("Authorization", next) != anonymous })

	server.Close()
	r.SetPolicy(r.Policy())
	equal(t, "after a reload", r.who("Authorization", next), "user=ann 5")
}

func TestInventedAPIKeysEarnNothing(t *testing.T) {
	r := newRig(t, fmt.Sprintf(`
lists: {issued: {file: %s}}
attributes: {key: {from: [{header: X-Key}, {header: Authorization}], one_of: issued, secret: true}}
rules: [{name: r, by: [key], limit: 2/1m, overrides: [{when: key != "", limit: 3}]}]`, tempFile(t, "k-1\nk-2\n")))
	for i := range 9 {
		equal(t, "invented", r.do(from("X-Key", fmt.Sprint("guess", i))).Allowed, i < 2)
		equal(t, "issued", r.do([]weir.Request{from("X-Key", "k-1"), from("X-Key", "stray", "Authorization", "Bearer k-1"), request("key=k-1")}[i%3]).Allowed, i < 3)
	}
	equal(t, "given but not issued", r.check("key=guess ip=192.0.2.1").Allowed, false)
}

// Runners move their token to a header that the application reads and the policy does not.
func TestWrongIdentityShowsOnTheFirstRequest(t *testing.T) {
	t.Setenv("SIGNING_SECRET", "0123456789abcdef")
	job := sign(jwt.SigningMethodHS256, []byte("0123456789abcdef"), "", jwt.MapClaims{"app": map[string]any{"plan": "pro"}})
	admitted := func(r *rig, req weir.Request) (n int) {
		for range 20 {
			if r.do(req).Allowed {
				n++
			}
		}
		return n
	}
	blind := jwtRig(t, "secret_env: SIGNING_SECRET", "{header: Authorization}")
	equal(t, "admitted with no defence", admitted(blind, from("Job-Token", job)), 5)
	equal(t, "noticed with no defence", blind.Stats().Disagreements["user"], 0)

	r := jwtRig(t, "secret_env: SIGNING_SECRET", "{header: Authorization}")
	for want, header := range []string{"Authorization", "Job-Token"} {
		req := from(header, job)
		req.Authenticated = weir.Attrs("user", "ann")
		equal(t, "report", r.ReportIdentity(t.Context(), &req), nil)
		equal(t, "disagreements", r.Stats().Disagreements["user"], uint64(want))
	}
	equal(t, "log names the header", strings.Contains(r.log.String(), "headers=[Job-Token]"), true)
	equal(t, "log has the token", strings.Contains(r.log.String(), job), false)

	req := from("Job-Token", job)
	req.Authenticated = weir.Attrs("user", "ann", "plan", "pro")
	equal(t, "admitted by the application's authenticator", admitted(r, req), 20)
	req = from("Authorization", job)
	req.Authenticated = weir.Attrs("user", "")
	equal(t, "a token that the application has revoked", r.do(req).Rules[0].Key(), "ip=192.0.2.1")
}

func TestForgedBypassExemptsNobody(t *testing.T) {
	const secret, next = "correct-horse-battery", "the-next-secret-in-line"
	const rules = "\nrules: [{name: r, limit: 0/1m}]"
	r := newRig(t, fmt.Sprintf("exempt: [{name: edge, header: x-bypass, secret_file: %s}]"+rules, tempFile(t, secret+"\r\n"+next)))
	for value, want := range map[string]bool{secret: true, next: true, "1": false, "": false, secret[:20]: false, secret + "x": false} {
		d := r.do(from("X-Bypass", value))
		equal(t, value, d.Allowed, want)
		equal(t, "strip", strings.Contains(string(d.AppendJSON(nil)), `"strip":["X-Bypass"]`), true)
	}
	equal(t, "named though absent, for a client to remember", len(r.do(from()).Strip()), 1)
	equal(t, "through Envoy", r.check("x-bypass="+secret).Reason, weir.Exempt)
	equal(t, "counted", r.Stats().Exempt[0].Matched, 3)

	credulous := newRig(t, "attributes: {bypass: {header: X-Bypass, trusted: true}}\nexempt: [{name: edge, when: bypass == '1'}]"+rules)
	equal(t, "with no secret, and an edge that does not overwrite", credulous.do(from("X-Bypass", "1")).Allowed, true)
}

func TestExceptionsEnd(t *testing.T) {
	r := newRig(t, `
attributes: {user: {}}
exempt: [{name: migration, when: user == "ann", until: 2027-01-04}]
rules: [{name: r, by: [user], limit: 1/1s, overrides: [{when: user == "bob", limit: 3, until: 2027-01-04 14:00 +01:00}]}]`)
	r.advance(time.Hour - 20*time.Second - time.Microsecond)
	r.admits(2, 2, "user=bob")
	r.advance(time.Microsecond)
	r.admits(0, 1, "user=bob")
	r.advance(11*time.Hour - time.Microsecond)
	r.admits(5, 5, "user=ann")
	r.advance(time.Microsecond)
	r.admits(1, 5, "user=ann")
}
