package credential

import (
	"crypto"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/MicahParks/jwkset"
)

// Key verifies signatures: a public key, or the bytes of a shared secret.
type Key struct {
	// ID is empty if the key has none, and then it is tried on every token.
	ID    string
	Value crypto.PublicKey
}

// ParsePEM reads public keys and certificates.
func ParsePEM(text []byte) ([]Key, error) {
	var keys []Key
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if strings.Contains(block.Type, "PRIVATE") {
			return nil, errors.New("it holds a private key; give the public key, which is all that verifying takes")
		}
		key, err := publicKey(block)
		if err != nil {
			return nil, err
		}
		keys = append(keys, Key{Value: key})
	}
	if keys == nil {
		return nil, errors.New("it holds no PEM public key or certificate")
	}
	return keys, nil
}

func publicKey(block *pem.Block) (crypto.PublicKey, error) {
	if block.Type != "CERTIFICATE" {
		return jwkset.LoadX509KeyInfer(block)
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, err
	}
	return certificate.PublicKey, nil
}

// ParseJWKS reads the public signing keys of a JSON Web Key Set. Keys of other
// kinds are left out, so that a provider can add one without locking anybody out.
func ParseJWKS(text []byte) ([]Key, error) {
	var set jwkset.JWKSMarshal
	if err := json.Unmarshal(text, &set); err != nil {
		return nil, fmt.Errorf("it is not a JSON Web Key Set: %w", err)
	}
	var keys []Key
	for _, k := range set.Keys {
		jwk, err := jwkset.NewJWKFromMarshal(k, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true})
		if err == nil && k.USE != jwkset.UseEnc {
			keys = append(keys, Key{k.KID, jwk.Key()})
		}
	}
	if keys == nil {
		return nil, errors.New(`it has no public signing key under "keys"`)
	}
	return keys, nil
}
