package redis

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/weir/weir/store"
)

// recordField begins the field of a record: see lua/records.lua.
const recordField = "r"

// Put implements store.Records. After an error the record may yet have been put.
func (s *Store) Put(ctx context.Context, table, name string, value []byte, ttl time.Duration) error {
	if err := store.CheckRecord(table, name, value, ttl); err != nil {
		return err
	}
	reply, err := s.backend.onTable(ctx, table, "put", recordField+name, string(value),
		strconv.FormatInt(ttl.Microseconds(), 10), strconv.Itoa(store.MaxRecords), strconv.Itoa(store.MaxTableBytes))
	if reply == "full" {
		return store.ErrFull
	}
	return err
}

// Delete implements store.Records.
func (s *Store) Delete(ctx context.Context, table, name string) error {
	_, err := s.backend.onTable(ctx, table, "delete", recordField+name)
	return err
}

// List implements store.Records.
func (s *Store) List(ctx context.Context, table string, since uint64) ([]store.Record, uint64, error) {
	reply, err := "again", error(nil)
	for reply == "again" {
		if reply, err = s.backend.onTable(ctx, table, "check"); err != nil {
			return nil, 0, err
		}
	}
	if version := versionOf(reply); version == since || version == store.EmptyVersion {
		return nil, version, nil
	}
	// A script would take several times as long to copy the table, and hold up decisions.
	fields, err := s.backend.ask(ctx, tableKey(table), func(ctx context.Context, client valkey.Client, key string) valkey.ValkeyResult {
		return client.Do(ctx, client.B().Hgetall().Key(key).Build())
	})
	if err != nil {
		return nil, 0, err
	}
	return readTable(fields)
}

func versionOf(text string) uint64 {
	version, _ := strconv.ParseUint(text, 10, 64) // a table without one is empty
	return max(version, store.EmptyVersion)
}

func readTable(reply valkey.ValkeyResult) ([]store.Record, uint64, error) {
	fields, err := reply.AsStrMap()
	if err != nil {
		return nil, 0, err
	}
	records := make([]store.Record, 0, len(fields))
	for field, value := range fields {
		if name, ok := strings.CutPrefix(field, recordField); ok && len(value) >= timeSize {
			records = append(records, store.Record{Name: name, Value: []byte(value[timeSize:]), Expires: number(value)})
		}
	}
	slices.SortFunc(records, func(a, b store.Record) int { return cmp.Compare(a.Name, b.Name) })
	return records, versionOf(fields["version"]), nil
}

// onTable runs lua/records.lua. Versions are drawn here, so that a server that has lost its data repeats none.
func (b *backend) onTable(ctx context.Context, table, verb string, args ...string) (string, error) {
	version := max(rand.Uint64(), store.EmptyVersion+1)
	args = append([]string{verb, strconv.FormatInt(b.fixedTime(), 10), strconv.FormatUint(version, 10)}, args...)
	reply, err := b.ask(ctx, tableKey(table), func(ctx context.Context, client valkey.Client, key string) valkey.ValkeyResult {
		return recordsScript.run(ctx, client, []string{key, key + ":expiry"}, args...)
	})
	if err != nil {
		return "", err
	}
	return reply.ToString()
}

func tableKey(table string) string { return "records:" + url.QueryEscape(table) }

// ask sends a command about a key that is no tally, on the connection that decisions use.
func (b *backend) ask(ctx context.Context, key string, send func(context.Context, valkey.Client, string) valkey.ValkeyResult) (valkey.ValkeyResult, error) {
	s, lane := b.session.Load(), 0
	var reply valkey.ValkeyResult
	if s == nil {
		return reply, b.unconnected()
	}
	if s.cluster {
		lane = slotOf(key) % tagCount
	}
	if down := b.lanes[lane].down.Load(); down != nil {
		return reply, *down
	}
	err := detach(ctx, func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*b.patience)
		defer cancel()
		reply = send(ctx, s.client, s.stem(lane)+key)
		if err := reply.Error(); err != nil {
			if lostServer(err) { // a command that is denied says nothing about the other nodes
				b.failed(s, &b.lanes[lane], err)
			}
			return fmt.Errorf("the store's key %s: %w", key, redact(err))
		}
		return nil
	})
	if err != nil {
		return valkey.ValkeyResult{}, err
	}
	return reply, nil
}
