package formats

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/redis"
)

// opener opens a store on what was saved, or on nothing. Save closes it, and returns what it then holds.
type opener func(t *testing.T, saved string, clock func() quota.Time) (s store.Store, save func() string)

func openMemory(t *testing.T, saved string, clock func() quota.Time) (store.Store, func() string) {
	path := filepath.Join(t.TempDir(), "state")
	if saved != "" {
		testbed.WriteFile(t, path, saved)
	}
	s := must(memory.Open(filepath.Dir(path), memory.Options{Clock: clock}))
	t.Cleanup(func() { _ = s.Close() })
	return s, func() string {
		check(s.Close())
		return string(must(os.ReadFile(path)))
	}
}

// openRedis keeps keys as the commands that make them, one a line, with quoted
// words between tabs. DUMP's format would tie them to one server's version.
func openRedis(program string) opener {
	return func(t *testing.T, saved string, clock func() quota.Time) (store.Store, func() string) {
		s, server := loadRedis(t, program, saved, clock)
		return s, func() string {
			check(s.Close())
			return dump(t, server)
		}
	}
}

func loadRedis(t *testing.T, program, saved string, clock func() quota.Time) (*redis.Store, *redistest.Server) {
	server := redistest.Single(t, redistest.Options{Program: program})
	for line := range strings.Lines(saved) {
		var command []string
		for word := range strings.SplitSeq(strings.TrimSpace(line), "\t") {
			command = append(command, must(strconv.Unquote(word)))
		}
		server.Do(command...)
	}
	s := must(redis.Open(server.URL(), redis.Options{Clock: clock, Timeout: testbed.Patience}))
	t.Cleanup(func() { _ = s.Close() })
	return s, server
}

func dump(t *testing.T, server *redistest.Server) string {
	var text strings.Builder
	add := func(verb, key string, values ...string) {
		fmt.Fprintf(&text, "%+q\t%+q", verb, key)
		for _, value := range values {
			fmt.Fprintf(&text, "\t%+q", value)
		}
		text.WriteByte('\n')
	}
	for _, key := range slices.Sorted(slices.Values(server.Strings("KEYS", "*"))) {
		ttl := server.Do("TTL", key).(int64)
		if ttl < 60 { // a heartbeat or a probe
			continue
		}
		switch kind := server.Do("TYPE", key); kind {
		case "string":
			add("SET", key, server.Do("GET", key).(string))
		case "list":
			add("RPUSH", key, server.Strings("LRANGE", key, "0", "-1")...)
		case "hash":
			add("HSET", key, server.Strings("HGETALL", key)...)
		case "zset":
			members := server.Strings("ZRANGE", key, "0", "-1", "WITHSCORES")
			slices.Reverse(members) // ZADD takes the score first.
			add("ZADD", key, members...)
		default:
			t.Fatalf("cannot dump %s, which is a %s", key, kind)
		}
		add("EXPIRE", key, strconv.FormatInt(ttl, 10))
	}
	return text.String()
}
