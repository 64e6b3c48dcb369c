package redis

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// target is where the store is, and how to get in.
type target struct {
	option valkey.ClientOption
	unix   bool
}

// parseTarget reads a URL by hand, as net/url takes no list of hosts and quotes
// passwords in its errors. No error here repeats any of the URL.
func parseTarget(text string, opts Options) (*target, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")), "://")
	scheme, sentinel := strings.CutSuffix(strings.ToLower(scheme), "+sentinel")
	t := &target{unix: scheme == "unix" && !sentinel}
	o := &t.option
	switch {
	case scheme == "rediss" || scheme == "valkeys":
		o.TLSConfig = cmp.Or(opts.TLS, &tls.Config{}).Clone()
	case scheme == "redis" || scheme == "valkey":
		o.TLSConfig = opts.TLS.Clone()
	case !t.unix:
		return nil, errors.New("it must begin with redis://, rediss://, redis+sentinel://, rediss+sentinel:// or unix://")
	case opts.TLS != nil:
		return nil, errors.New("a unix socket takes no TLS; remove one or the other")
	}

	if at := strings.LastIndexByte(rest, '@'); at >= 0 && (!t.unix || rest[0] != '/') {
		if err := t.readUser(rest[:at], opts); err != nil {
			return nil, err
		}
		rest = rest[at+1:]
	}
	o.Username, o.Password = cmp.Or(opts.Username, o.Username), cmp.Or(opts.Password, o.Password)

	rest, query, hasQuery := strings.Cut(rest, "?")
	db, named := strings.CutPrefix(query, "db=")
	if hasQuery && !named {
		return nil, errors.New("the only parameter it takes is db, as in ?db=2")
	}
	hosts, path, _ := strings.Cut(rest, "/")
	port := "6379"
	if sentinel {
		port = "26379"
		o.Sentinel = valkey.SentinelOption{Username: opts.SentinelUsername, Password: opts.SentinelPassword, TLSConfig: o.TLSConfig}
		if o.Sentinel.MasterSet, path, _ = strings.Cut(path, "/"); o.Sentinel.MasterSet == "" {
			return nil, errors.New("it must name the primary, as in redis+sentinel://host1,host2/mymaster")
		}
	}
	if t.unix {
		if o.InitAddress, path = []string{rest}, ""; rest == "" {
			return nil, errors.New("it must name the socket, as in unix:///run/redis.sock")
		}
	} else if err := t.readHosts(hosts, port); err != nil {
		return nil, err
	}
	n, err := strconv.ParseUint(cmp.Or(db, strings.TrimSuffix(path, "/"), "0"), 10, 31)
	if err != nil {
		return nil, errors.New("the database must be a number, as in redis://host/2")
	}
	o.SelectDB = int(n)

	// A Cluster reached by one name may list its nodes by address, and serve that name's certificate on all.
	if c := o.TLSConfig; c != nil && c.ServerName == "" && len(o.InitAddress) == 1 && !sentinel {
		c.ServerName, _, _ = net.SplitHostPort(o.InitAddress[0])
	}
	return t, nil
}

func (t *target) readUser(text string, opts Options) error {
	user, password, both := strings.Cut(text, ":")
	if !both && opts.Password == "" {
		user, password = "", user // as redis-cli reads it
	}
	var userErr, passwordErr error
	t.option.Username, userErr = url.PathUnescape(user)
	t.option.Password, passwordErr = url.PathUnescape(password)
	if userErr != nil || passwordErr != nil {
		return errors.New("a % in the user or password must be written %25")
	}
	return nil
}

func (t *target) readHosts(hosts, defaultPort string) error {
	for i, entry := range strings.Split(hosts, ",") {
		entry = strings.TrimSpace(entry)
		if !strings.Contains(entry, ":") || strings.HasSuffix(entry, "]") {
			entry += ":" + defaultPort
		}
		host, port, _ := net.SplitHostPort(entry)
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || host == "" || strings.ContainsAny(host, " #") {
			return fmt.Errorf("host %d must be written as host, host:port or [IPv6]:port", i+1)
		}
		t.option.InitAddress = append(t.option.InitAddress, entry)
	}
	return nil
}

// String is safe to log.
func (t *target) String() string {
	return strings.TrimSuffix(strings.Join(t.option.InitAddress, ",")+"/"+t.option.Sentinel.MasterSet, "/")
}

// redact hides a password that a server has quoted back, as it does the arguments of a command it does not know.
func redact(err error) error {
	if err != nil && strings.Contains(err.Error(), "with args beginning with") {
		return errors.New("the server does not know a command that is needed to connect; use Redis 6.2 or later, or Valkey")
	}
	return err
}

// clientOption sets up one connection to each server, given up after patience without an answer.
func (t *target) clientOption(patience time.Duration) valkey.ClientOption {
	const buffer = 32 << 10
	o := t.option
	o.InitAddress, o.ShuffleInit = slices.Clone(o.InitAddress), true
	o.DisableRetry, o.DisableCache, o.ClientSetInfo = true, true, valkey.DisableClientSetInfo
	o.PipelineMultiplex, o.ReadBufferEachConn, o.WriteBufferEachConn = -1, buffer, buffer
	// KeepAlive is also how long the client lets a connection be quiet before it sends a PING.
	o.Dialer, o.ConnWriteTimeout = net.Dialer{Timeout: patience, KeepAlive: patience / 2}, patience
	o.Sentinel.Dialer, o.Sentinel.TopologyRefreshInterval = o.Dialer, beatEvery
	o.ClusterOption.MaxMovedRedirections = 8
	if t.unix {
		o.DialCtxFn = func(ctx context.Context, path string, dialer *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", path)
		}
	}
	return o
}
