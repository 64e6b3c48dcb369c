package credential

import (
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

func TestADottedNameFindsTheSameClaimEachTime(t *testing.T) {
	var claims map[string]any
	if err := json.Unmarshal([]byte(`{"a": {"x": "1"}, "a.b": {"c": "2"}, "https://example.com/app": {"plan": "3"}}`), &claims); err != nil {
		t.Fatal(err)
	}
	for range 20 {
		for name, want := range map[string]string{"a.x": "1", "a.b.c": "2", "https://example.com/app.plan": "3", "a.y": "", "a.": ""} {
			if got := text(find(claims, name)); got != want {
				t.Fatalf("%s is %q, want %q", name, got, want)
			}
		}
	}
}

func TestOneIssuersTokenIsNotParsedAgainForAnother(t *testing.T) {
	secret, memory := []byte("0123456789abcdef"), new(Memory)
	verifier := func(name, audience string) *Verifier {
		return NewVerifier(Issuer{Name: name, Audiences: []string{audience}, Keys: []Key{{Value: secret}}}, nil, memory, time.Now)
	}
	claims := jwt.MapClaims{"iss": "login", "aud": "shop", "exp": time.Now().Add(time.Hour).Unix()}
	token, _ := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(secret)
	if _, err := verifier("login", "shop").Verify(token); err != nil {
		t.Fatal(err)
	}
	if _, err := verifier("login", "bank").Verify(token); err == nil {
		t.Error("the token is believed for another audience")
	}
	other := verifier("other", "shop")
	if n := testing.AllocsPerRun(10, func() {
		if _, err := other.Verify(token); !Foreign(err) {
			t.Errorf("another issuer says %v", err)
		}
	}); n > 1 {
		t.Errorf("that took %v allocations", n)
	}
}

func BenchmarkVerify(b *testing.B) {
	secret := []byte("0123456789abcdef")
	tokens := make([]string, 1000)
	for i := range tokens {
		claims := jwt.MapClaims{"iss": "login", "aud": "shop", "sub": "user-" + strconv.Itoa(i), "exp": time.Now().Add(time.Hour).Unix()}
		tokens[i], _ = jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(secret)
	}
	for _, name := range []string{"seen", "unseen"} {
		b.Run(name, func(b *testing.B) {
			v := NewVerifier(Issuer{Name: "login", Audiences: []string{"shop"}, Keys: []Key{{Value: secret}}}, []string{"sub"}, new(Memory), time.Now)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if name == "unseen" && i%len(tokens) == 0 {
					clear(v.memory.recent)
				}
				if _, err := v.Verify(tokens[i%len(tokens)]); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
