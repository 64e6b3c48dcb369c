// Package endpoint reaches one HTTP server over a pool of connections.
package endpoint

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	connectTimeout = 10 * time.Second
	// idleTimeout is under that of a Weir server, so that no request races its close.
	idleTimeout = 90 * time.Second
	maxIdle     = 1024
)

var errAddress = errors.New("write http://HOST:PORT, https://HOST:PORT or unix:PATH, with no path, query or password")

// Open returns the base URL of the server at address, and a transport that
// goes straight to it: it takes no proxy from the environment, and asks for no
// compression. It makes no connection yet. config may be nil.
func Open(address string, config *tls.Config) (*url.URL, *http.Transport, error) {
	dialer := &net.Dialer{Timeout: connectTimeout}
	transport := &http.Transport{
		DialContext:         dialer.DialContext,
		TLSClientConfig:     config.Clone(),
		TLSHandshakeTimeout: connectTimeout,
		IdleConnTimeout:     idleTimeout,
		MaxIdleConnsPerHost: maxIdle,
		DisableCompression:  true,
	}
	if path, ok := strings.CutPrefix(address, "unix:"); ok && path != "" {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return dialer.DialContext(ctx, "unix", path) }
		return &url.URL{Scheme: "http", Host: "localhost"}, transport, nil
	}
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
		u.User != nil || u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "" {
		return nil, nil, errAddress
	}
	if _, err := strconv.ParseUint(u.Port(), 10, 16); err != nil && u.Port() != "" {
		return nil, nil, errAddress
	}
	return &url.URL{Scheme: u.Scheme, Host: u.Host}, transport, nil
}

// OpenWeir is Open for a Weir server's HTTP API or admin port. The header is that of every call.
func OpenWeir(address string, config *tls.Config, token string) (string, *http.Transport, http.Header, error) {
	base, transport, err := Open(address, config)
	token = strings.TrimSpace(token)
	switch {
	case err != nil:
		return "", nil, nil, fmt.Errorf("the address of the Weir server: %w", err)
	case config != nil && base.Scheme != "https":
		return "", nil, nil, errors.New("the option TLS needs an https address")
	case strings.ContainsFunc(token, unicode.IsControl):
		return "", nil, nil, errors.New("the token has a control character")
	}
	header := http.Header{"Content-Type": {"application/json"}}
	if token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	return base.String(), transport, header, nil
}
