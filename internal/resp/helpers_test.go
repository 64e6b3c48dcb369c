package resp

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// rig is a server on a virtual clock.
type rig struct {
	*Server
	elapsed, trips atomic.Int64
}

// remote hides that a store is in memory, and holds its callers to the contract.
type remote struct {
	store.Keeper
	t     testing.TB
	trips *atomic.Int64
}

func (r remote) Do(ctx context.Context, ops []store.Op) {
	r.trips.Add(1)
	type name struct {
		store.Tally
		key string
	}
	seen := map[name]bool{}
	for _, op := range ops {
		n := name{op.Tally, string(op.Key)}
		if err := op.Quota.Validate(); err != nil || seen[n] || op.Cost < 0 || op.Cost > quota.MaxAmount {
			r.t.Errorf("%+v breaks the store's contract (named twice: %t; quota: %v)", op, seen[n], err)
		}
		seen[n] = true
	}
	r.Keeper.Do(ctx, ops)
}

func newRig(t testing.TB, far bool, o Options) *rig {
	r := new(rig)
	o.Store = memory.New(memory.Options{Clock: func() quota.Time { return 1.8e15 + r.elapsed.Load()/1000 }})
	if far {
		o.Store = Remote{remote{o.Store.(store.Keeper), t, &r.trips}}
	}
	if o.Timeout == 0 {
		o.Timeout = testbed.Patience
	}
	r.Server = New(o)
	return r
}

func (r *rig) at(d time.Duration) { r.elapsed.Store(int64(d)) }

// connect serves one end of a pipe, which buffers nothing, and returns the other.
func (r *rig) connect(t testing.TB) *client {
	near, far := net.Pipe()
	r.start(far, 1)
	t.Cleanup(func() { _ = near.Close() })
	return &client{t: t, Conn: near}
}

type client struct {
	t testing.TB
	net.Conn
	unread []byte
}

func encode(commands ...string) (text []byte) {
	for _, command := range commands {
		args := strings.Fields(command)
		text = redcon.AppendArray(text, len(args))
		for _, arg := range args {
			text = redcon.AppendBulkString(text, arg)
		}
	}
	return text
}

func (c *client) send(text []byte) {
	c.t.Helper()
	if _, err := c.Write(text); err != nil {
		c.t.Fatal(err)
	}
}

func (c *client) next() redcon.RESP {
	c.t.Helper()
	for buffer := make([]byte, 4096); ; {
		if n, reply := redcon.ReadNextRESP(c.unread); n > 0 {
			c.unread = c.unread[n:]
			return reply
		}
		n, err := c.Read(buffer)
		if err != nil {
			c.t.Fatalf("%v after %q", err, c.unread)
		}
		c.unread = append(c.unread, buffer[:n]...)
	}
}

// show writes an array as its elements, and an error behind a minus.
func show(reply redcon.RESP) string {
	if reply.Type == redcon.Error {
		return "-" + reply.String()
	} else if reply.Type != redcon.Array {
		return reply.String()
	}
	var parts []string
	reply.ForEach(func(r redcon.RESP) bool { parts = append(parts, show(r)); return true })
	return strings.Join(parts, " ")
}

// pipeline sends every command before it reads a reply.
func (c *client) pipeline(commands ...string) (replies []string) {
	c.t.Helper()
	c.send(encode(commands...))
	for range commands {
		replies = append(replies, show(c.next()))
	}
	return replies
}

// want takes pairs of a command and its reply. A reply that ends in * is a prefix.
func (c *client) want(pairs ...string) {
	c.t.Helper()
	for ; len(pairs) > 0; pairs = pairs[2:] {
		got := c.pipeline(pairs[0])[0]
		if prefix, open := strings.CutSuffix(pairs[1], "*"); got != pairs[1] && (!open || !strings.HasPrefix(got, prefix)) {
			c.t.Errorf("%s: got %q, want %q", pairs[0], got, pairs[1])
		}
	}
}

// wantEnd expects a reply that contains text, unless that is empty, and then the end of the connection.
func (c *client) wantEnd(text string) {
	c.t.Helper()
	if text != "" {
		if got := show(c.next()); !strings.Contains(got, text) {
			c.t.Errorf("got %q, want %q", got, text)
		}
	}
	if n, err := c.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		c.t.Errorf("read %d bytes and %v, want the end", n, err)
	}
}
