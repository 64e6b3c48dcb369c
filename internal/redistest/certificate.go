package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

// Certificate is a self-signed certificate for 127.0.0.1, good for servers and clients.
type Certificate struct {
	CertFile, KeyFile string

	pair tls.Certificate
}

// NewCertificate writes one to the test's directory.
func NewCertificate(t testing.TB) *Certificate {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "redistest"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)
	write := func(kind string, der []byte) string {
		return testbed.WriteFile(t, filepath.Join(t.TempDir(), "redis.pem"), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	c := &Certificate{CertFile: write("CERTIFICATE", certDER), KeyFile: write("PRIVATE KEY", keyDER)}
	c.pair, err = tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	check(err)
	return c
}

// Client trusts the certificate, and presents it too.
func (c *Certificate) Client() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(c.pair.Leaf)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{c.pair}}
}
