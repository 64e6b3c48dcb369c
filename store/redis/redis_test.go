package redis

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/internal/guard"
)

var hourly = quota.MustParse("100/1h")

// minimalACL is the user that the manual shows.
func minimalACL(t *testing.T) string {
	manual, err := os.ReadFile("../../docs/redis.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(regexp.MustCompile(`(?m)^user weir .*`).Find(manual))
}

func wantUsed(t *testing.T, s store.Store, key string, want int64) {
	t.Helper()
	if r := doOne(s, chargeOf(hourly, key)); r.Degraded || r.State.Used != want {
		t.Errorf("got %+v, want %d used", r, want)
	}
}

func tallyKeys(server *redistest.Server) []string {
	return server.Strings("KEYS", "weir:1:"+strings.Repeat("?", 16))
}

func TestMinimalACL(t *testing.T) {
	t.Parallel()
	w := redistest.Sentinel(t, redistest.Options{Password: "admin", Config: []string{minimalACL(t)}})
	opts := Options{Username: "weir", Password: "secret", SentinelPassword: "admin"}
	server := w.Primary()
	server.Do("ACL", "SETUSER", "weir", "-info")
	for db, url := range []string{"redis://" + server.Addr + "/0", w.URL() + "/1"} {
		s := openBare(t, url, opts)
		for _, q := range eachAlgorithm(10) {
			for _, kind := range []store.Kind{store.Charge, store.Charge, store.Refund, store.Reset, store.Charge} {
				op := chargeOf(q, "ann")
				op.Kind = kind
				doOne(s, op)
			}
		}
		if server.Info("db"+strconv.Itoa(db)) == "" {
			t.Errorf("%s wrote nothing to database %d", url, db)
		}
	}
}

func TestTLSAndCredentials(t *testing.T) {
	t.Parallel()
	certificate := redistest.NewCertificate(t)
	server := redistest.Single(t, redistest.Options{TLS: certificate, Password: "p@ss/w:rd"})
	server.Do("CONFIG", "SET", "tls-auth-clients", "yes")
	wantUsed(t, openGuarded(t, server.URL(), Options{TLS: certificate.Client()}), "ann", 1)

	for want, opts := range map[string]Options{
		"WRONGPASS":   {TLS: certificate.Client(), Password: "hunter2"},
		"certificate": {TLS: &tls.Config{}, Password: "hunter2"},
		"NOAUTH":      {TLS: certificate.Client()},
	} {
		_, err := Open("rediss://"+server.Addr, patient(opts))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %s and no password", err, want)
		}
	}
}

func TestUnixSocketAndPrefixes(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	server := redistest.Single(t, redistest.Options{Config: []string{"unixsocket " + socket}})
	wantUsed(t, openGuarded(t, server.URL(), Options{Prefix: "a:"}), "ann", 1)
	wantUsed(t, openGuarded(t, "unix://"+socket, Options{Prefix: "a:"}), "ann", 2)
	wantUsed(t, openGuarded(t, "unix://"+socket, Options{Prefix: "b:"}), "ann", 1)
	for _, key := range server.Strings("KEYS", "*") {
		if !regexp.MustCompile(`^[ab]:1:(secret|nodes|probe|[\w-]{16})$`).MatchString(key) {
			t.Errorf("key %q", key)
		}
	}
}

func TestEveryKeyExpiresJustAfterItsTally(t *testing.T) {
	t.Parallel()
	server := redistest.Single(t, redistest.Options{})
	now := time.Now().Add(time.Hour).UnixMicro()
	s := openBare(t, server.URL(), Options{Clock: func() quota.Time { return now }})
	for _, q := range append(eachAlgorithm(7), quota.MustParse("7/1ms")) {
		for range 3 {
			now += 1_300_000
			expires := q.Expires(doOne(s, chargeOf(q, "ann")).State)
			ttl := server.Do("EVAL", `local t = redis.call("TIME") return t[1] * 1000 + t[2] / 1000 + redis.call("PTTL", KEYS[1])`, "1", tallyKeys(server)[0])
			// The lower bound allows for a script that reads the clock twice.
			if late := time.Duration(ttl.(int64)*1000-expires) * time.Microsecond; late < time.Second/2 || late > 2500*time.Millisecond {
				t.Errorf("%s is kept %s past its end", q.Identity(), late)
			}
		}
		server.Do("DEL", tallyKeys(server)[0])
	}
	for _, key := range []string{"weir:1:secret", "weir:1:nodes"} {
		if server.Do("TTL", key).(int64) == -1 {
			t.Errorf("%s has no TTL", key)
		}
	}
}

func TestTimeIsTheServers(t *testing.T) {
	t.Parallel()
	s := openBare(t, redistest.Single(t, redistest.Options{}).URL(), Options{})
	q := quota.Quota{Limit: 5, Period: 24 * time.Hour, Align: quota.Calendar}
	before := time.Now().UnixMicro()
	r := doOne(s, chargeOf(q, "ann"))
	if r.Now < before || r.Now > time.Now().UnixMicro() || r.State.Time != q.WindowEnd(r.Now) {
		t.Errorf("got %+v at %d", r, before)
	}

	// A node that expects another day opens no window by it.
	c, op := newCall(never-1), chargeOf(q, "bob")
	c.add(&op, name{1}, 0, final, before+(72*time.Hour).Microseconds(), "")
	s.lanes[0].submit(c, 0)
	<-c.done
	if _, err := c.read(0, &op); !errors.Is(err, guard.ErrNotSent) || !op.Degraded {
		t.Errorf("got %+v, %v", op.Result, err)
	}
}

func TestMalformedValuesCountAsNone(t *testing.T) {
	t.Parallel()
	server := redistest.Single(t, redistest.Options{})
	s := openBare(t, server.URL(), Options{})
	for _, q := range eachAlgorithm(10) {
		doOne(s, chargeOf(q, "ann"))
		key := tallyKeys(server)[0]
		for _, spoil := range [][]string{
			{"SET", key, "7"}, {"SET", key, strings.Repeat("\xff", 32)}, {"SET", key, string(appendNumbers(nil, 1, -5, 0, math.MaxInt64))},
			{"HSET", key, "a", "b"}, {"RPUSH", key, "a", "b", "c"},
		} {
			server.Do("DEL", key)
			server.Do(spoil...)
			for want := int64(1); want <= 2; want++ {
				if r := doOne(s, chargeOf(q, "ann")); r.State.Used != want || server.Do("TTL", key).(int64) < 0 {
					t.Errorf("%s after %q: %+v", q.Algorithm, spoil, r)
				}
			}
		}
		server.Do("DEL", key)
	}
}

func TestFleetAgreesAfterLosingScriptsAndData(t *testing.T) {
	t.Parallel()
	server := redistest.Single(t, redistest.Options{})
	first, second := openGuarded(t, server.URL(), Options{}), openGuarded(t, server.URL(), Options{})
	wantUsed(t, first, "ann", 1)
	server.Do("SCRIPT", "FLUSH")
	wantUsed(t, second, "ann", 2)

	server.Do("FLUSHALL")
	third := openGuarded(t, server.URL(), Options{})
	testbed.Eventually(t, "one secret and three nodes", func() bool {
		secret := third.Secret()
		return first.backend.session.Load().secret == secret && second.Secret() == secret && first.Stats().Nodes == 3
	})
	wantUsed(t, first, "bob", 1)
	wantUsed(t, third, "bob", 2)
	_ = third.Close()
	testbed.Eventually(t, "two nodes", func() bool { return first.Stats().Nodes == 2 })
	if !doOne(third, chargeOf(hourly, "bob")).Degraded {
		t.Error("a closed store counted")
	}
}

func TestEvictionWarning(t *testing.T) {
	t.Parallel()
	server := redistest.Single(t, redistest.Options{})
	for _, c := range []struct {
		memory, policy string
		warns          bool
	}{{"1gb", "noeviction", false}, {"0", "allkeys-lru", false}, {"1gb", "volatile-lru", true}} {
		server.Do("CONFIG", "SET", "maxmemory", c.memory)
		server.Do("CONFIG", "SET", "maxmemory-policy", c.policy)
		var log bytes.Buffer
		_ = openGuarded(t, server.URL(), Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}).Close()
		if strings.Contains(log.String(), "maxmemory-policy") != c.warns {
			t.Errorf("%+v: logged %q", c, &log)
		}
	}
}

// lossyRelay forwards to addr. While lose is set, it hangs up in place of passing on a decision's reply.
func lossyRelay(t *testing.T, addr string, lose *atomic.Bool) string {
	listener := testbed.Listen(t)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
			if err != nil {
				_ = client.Close()
				continue
			}
			go func() {
				_, _ = io.Copy(server, client)
				_ = server.Close()
			}()
			go func() {
				defer client.Close()
				buffer := make([]byte, 1<<16)
				for {
					n, err := server.Read(buffer)
					if err != nil || bytes.Contains(buffer[:n], []byte("$41\r\n")) && lose.Swap(false) {
						return
					}
					_, _ = client.Write(buffer[:n])
				}
			}()
		}
	}()
	return listener.Addr().String()
}

func TestLostReplyCountsOnce(t *testing.T) {
	t.Parallel()
	var lose atomic.Bool
	s := openBare(t, "redis://"+lossyRelay(t, redistest.Single(t, redistest.Options{}).Addr, &lose), Options{})
	wantUsed(t, s, "ann", 1)
	lose.Store(true)
	if err := s.Try(t.Context(), []store.Op{chargeOf(hourly, "ann")}); err == nil || errors.Is(err, guard.ErrNotSent) {
		t.Errorf("got %v, want an unknown outcome", err)
	}
	testbed.Eventually(t, "a new connection", func() bool { return s.Ping(t.Context(), 0) == nil })
	wantUsed(t, s, "ann", 3)
}

func TestWaitersAreBoundedAndNeverSentLate(t *testing.T) {
	t.Parallel()
	server := redistest.Single(t, redistest.Options{})
	s := openBare(t, server.URL(), Options{})
	l := &s.lanes[0]
	server.Freeze()
	var wg sync.WaitGroup
	for i := range int64(maxSenders) {
		time.Sleep(2 * farAway)
		wg.Go(func() { doOne(s, chargeOf(hourly, "ann")) })
		testbed.Eventually(t, "a call to go out", func() bool { return s.batches.Load() == i+1 })
	}

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := s.Try(ctx, []store.Op{chargeOf(hourly, "ann")}); !errors.Is(err, guard.ErrNotSent) || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want a timeout before sending", err)
	}
	for range maxWaiting / maxOps {
		ops := make([]store.Op, maxOps)
		for i := range ops {
			ops[i] = chargeOf(hourly, strconv.Itoa(i))
		}
		wg.Go(func() { s.Do(t.Context(), ops) })
	}
	testbed.Eventually(t, "a full lane", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.size == maxWaiting
	})
	if err := s.Try(t.Context(), []store.Op{chargeOf(hourly, "ann")}); !errors.Is(err, guard.ErrBusy) {
		t.Errorf("got %v, want ErrBusy", err)
	}
	server.Thaw()
	wg.Wait()
	wantUsed(t, s, "ann", maxSenders+1)
}

func TestStartsWithTheServerDownAndLeavesADemotedOne(t *testing.T) {
	t.Parallel()
	server, other := redistest.Single(t, redistest.Options{}), redistest.Single(t, redistest.Options{})
	server.Kill()
	s := openGuarded(t, server.URL(), Options{})
	counts := func() bool {
		return !doOne(s, chargeOf(quota.MustParse("1b/1h"), "ann")).Degraded
	}
	if counts() {
		t.Error("counted without a server")
	}
	server.Restart()
	testbed.Eventually(t, "counting", counts)

	server.Follow(other)
	if err := s.backend.Try(t.Context(), []store.Op{chargeOf(hourly, "bob")}); !errors.Is(err, guard.ErrNotSent) {
		t.Errorf("got %v from a replica, want ErrNotSent", err)
	}
	server.Do("REPLICAOF", "NO", "ONE")
	testbed.Eventually(t, "counting", counts)
}

func TestUndoLeavesLaterChargesExact(t *testing.T) {
	t.Parallel()
	now := time.Now().Add(time.Hour).UnixMicro()
	s := openBare(t, redistest.Single(t, redistest.Options{}).URL(), Options{Clock: func() quota.Time { return now }})
	for _, q := range eachAlgorithm(10) {
		first := []piece{{op: chargeOf(q, "ann")}}
		first[0].name, _ = s.session.Load().locate(&first[0].op)
		s.scatter(first, never-1, 1, false)
		now += 1000
		doOne(s, chargeOf(q, "ann"))
		first[0].op.Kind = undo
		s.scatter(first, never-1, 0, false)
		if got := first[0].op.State; first[0].err != nil || got.Used != 1 || got.Part != 0 {
			t.Errorf("%s: %+v, %v; want only the later charge", q.Algorithm, got, first[0].err)
		}
	}
}
