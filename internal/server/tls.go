package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"sync/atomic"

	"github.com/weir/weir/internal/watch"
)

// TLSFiles name the PEM files of one end of a connection. Any may be empty.
type TLSFiles struct {
	Cert, Key string
	// CA holds the authorities that the other end's certificate must come from.
	CA string
}

func (f TLSFiles) load() (own []tls.Certificate, authorities *x509.CertPool, err error) {
	if f.Cert != "" || f.Key != "" {
		pair, err := tls.LoadX509KeyPair(f.Cert, f.Key)
		if err != nil {
			return nil, nil, fmt.Errorf("certificate %q with key %q: %w", f.Cert, f.Key, err)
		}
		own = append(own, pair)
	}
	if f.CA != "" {
		text, err := os.ReadFile(f.CA)
		if err != nil {
			return nil, nil, err
		}
		if authorities = x509.NewCertPool(); !authorities.AppendCertsFromPEM(text) {
			return nil, nil, fmt.Errorf("%q holds no PEM certificate", f.CA)
		}
	}
	return own, authorities, nil
}

// certificates keeps the server's side of TLS in step with its files, which are rotated under it.
type certificates struct {
	files TLSFiles
	// clientName, if set, is a name that a client's certificate must carry.
	clientName string
	log        *slog.Logger
	opened     watch.Snapshot
	current    atomic.Pointer[tls.Config]
}

func openCertificates(c Config) (*certificates, error) {
	certs := &certificates{files: c.TLS, clientName: c.TLSClientSAN, log: c.Logger}
	certs.opened = certs.look()
	return certs, certs.load()
}

func (c *certificates) look() watch.Snapshot {
	return watch.Take(c.files.Cert, c.files.Key, c.files.CA)
}

func (c *certificates) load() error {
	own, authorities, err := c.files.load()
	if err != nil {
		return fmt.Errorf("cannot set up TLS: %w", err)
	}
	config := &tls.Config{Certificates: own, ClientCAs: authorities}
	if authorities != nil {
		config.ClientAuth, config.VerifyConnection = tls.RequireAndVerifyClientCert, c.checkName
	}
	c.current.Store(config)
	return nil
}

func (c *certificates) checkName(state tls.ConnectionState) error {
	leaf := state.PeerCertificates[0]
	isName := func(uri *url.URL) bool { return uri.String() == c.clientName }
	if c.clientName == "" || leaf.VerifyHostname(c.clientName) == nil || slices.ContainsFunc(leaf.URIs, isName) {
		return nil
	}
	return errors.New("the client's certificate does not carry the name in --tls-client-san")
}

func (c *certificates) watch(ctx context.Context) {
	watch.Run(ctx, c.opened, c.look, func() error {
		err := c.load()
		if err != nil {
			c.log.Error("certificates not reloaded; the old ones stay in use", "error", err)
		} else {
			c.log.Info("certificates reloaded")
		}
		return err
	})
}

// tlsFor is the configuration of a door that speaks the given protocols, or nil if it is in the clear.
func (s *Server) tlsFor(door string, protocols ...string) *tls.Config {
	if s.certs == nil || !slices.Contains(s.config.TLSPorts, door) {
		return nil
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config := s.certs.current.Load().Clone()
		config.NextProtos = protocols
		return config, nil
	}}
}
