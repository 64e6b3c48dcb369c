package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/internal/testbed"
)

var annOverGRPC = &rlsv3.RateLimitRequest{Domain: "edge", Descriptors: []*ratelimitv3.RateLimitDescriptor{
	{Entries: []*ratelimitv3.RateLimitDescriptor_Entry{{Key: "user", Value: "ann"}}},
}}

func TestToken(t *testing.T) {
	file := testbed.WriteFile(t, filepath.Join(t.TempDir(), "token"), "\ufeffs3cret\r\n")
	s := testbed.Serve(t, "--policy", testbed.Policy(t, perUser(9)), "--token-file", file)
	conn := dialGRPC(t, s)
	for _, c := range []struct {
		name, value string
		admitted    bool
	}{
		{"X-Other", "s3cret", false},
		{"Authorization", "Bearer s3cre", false},
		{"Authorization", "bearer s3cret", true},
		{"Weir-Token", "s3cret", true},
	} {
		reply := testbed.Fetch(t, http.MethodPost, "http://"+s.HTTP+"/v1/check", ann, c.name, c.value)
		_, err := rlsv3.NewRateLimitServiceClient(conn).ShouldRateLimit(metadata.AppendToOutgoingContext(t.Context(), c.name, c.value), annOverGRPC)
		if c.admitted && (reply.Status != 200 || err != nil) || !c.admitted && (reply.Status != 401 || status.Code(err) != codes.Unauthenticated) {
			t.Errorf("%s: %s got status %d and error %v", c.name, c.value, reply.Status, err)
		}
	}
	wantMetrics(t, s, map[string]float64{`weir_decisions_total{reason="within_limits"}`: 4})
	_, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
	if reply := testbed.Fetch(t, http.MethodGet, "http://"+s.HTTP+"/healthcheck", ""); reply.Status != 200 || err != nil {
		t.Errorf("health checks with no token: status %d, error %v", reply.Status, err)
	}
	if strings.Contains(s.Output(), "s3cret") {
		t.Error("the token is in the log")
	}
}

// selfSigned writes name.crt and name.key in dir. The certificate is its own authority.
func selfSigned(t *testing.T, dir, name string) tls.Certificate {
	t.Helper()
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{DNSNames: []string{name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	crt := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))})
	private := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
	testbed.WriteFile(t, filepath.Join(dir, name+".crt"), string(crt))
	testbed.WriteFile(t, filepath.Join(dir, name+".key"), string(private))
	return must(tls.X509KeyPair(crt, private))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestMutualTLSAndRotation(t *testing.T) {
	dir := t.TempDir()
	server, edge, other, stranger := selfSigned(t, dir, "weir"), selfSigned(t, dir, "edge"), selfSigned(t, dir, "other"), selfSigned(t, t.TempDir(), "edge")
	var authorities []byte
	for _, c := range []tls.Certificate{edge, other} {
		authorities = append(authorities, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Leaf.Raw})...)
	}
	s := testbed.Serve(t, "--policy", testbed.Policy(t, perUser(1000)),
		"--tls-cert", filepath.Join(dir, "weir.crt"), "--tls-key", filepath.Join(dir, "weir.key"),
		"--tls-client-ca", testbed.WriteFile(t, filepath.Join(dir, "ca.crt"), string(authorities)), "--tls-client-san", "edge")

	answers := func(server tls.Certificate, client ...tls.Certificate) (doors int) {
		config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: client}
		config.RootCAs.AddCert(server.Leaf)
		web := http.Client{Transport: &http.Transport{TLSClientConfig: config.Clone(), DisableKeepAlives: true}}
		if reply, err := web.Post("https://"+s.HTTP+"/v1/check", "", strings.NewReader(ann)); err == nil && reply.Body.Close() == nil && reply.StatusCode == 200 {
			doors++
		}
		conn := must(grpc.NewClient(s.GRPC, grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy()))
		defer conn.Close()
		if _, err := rlsv3.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), annOverGRPC); err == nil {
			doors++
		}
		return doors
	}
	if got := [4]int{answers(server, edge), answers(server), answers(server, other), answers(server, stranger)}; got != [4]int{2} {
		t.Errorf("doors open to the right certificate, none, another name and another authority: %v", got)
	}
	if reply := s.Check(ann); reply.Status == 200 {
		t.Error("answered in the clear")
	}
	renewed := selfSigned(t, dir, "weir")
	testbed.Eventually(t, "the new certificate", func() bool { return answers(renewed, edge) == 2 })
}

func TestHalfSetGuardsAreRefused(t *testing.T) {
	empty := testbed.WriteFile(t, filepath.Join(t.TempDir(), "empty"), "\n")
	for flag, message := range map[string]string{"--token-file": "is empty", "--tls-client-ca": "needs --tls-cert", "--tls-key": "go together"} {
		wantExit(t, testbed.Start(t, nil, "serve", "--policy", testbed.Policy(t, perUser(1)), flag, empty), 2, message)
	}
}
