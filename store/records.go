package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/quota"
)

// Keeper is a store with all that a fleet shares.
type Keeper interface {
	Store
	Records
	// Secret returns 32 random bytes on which all users of the store agree. Derive
	// a key from them for each purpose, and ask each time: they can change.
	Secret() [32]byte
	// Now is the time on the store's clock, as near as is known without asking it.
	Now() quota.Time
}

// Records keeps tables of named values that expire. Unlike keys, names and
// values are kept as they are. It is safe for concurrent use, keeps no reference
// to a value, and returns an error while the store is away.
type Records interface {
	// Put adds or replaces a record, which lasts for ttl.
	Put(ctx context.Context, table, name string, value []byte, ttl time.Duration) error
	// Delete removes a record, if it is there.
	Delete(ctx context.Context, table, name string) error
	// List returns a table's live records, sorted by name, and its version. If
	// that is since, it returns no records. A version is never 0, and changes when
	// a record is put, is deleted or expires. Versions have no order, and one
	// never stands for two contents, even after the store has lost its data.
	List(ctx context.Context, table string, since uint64) (records []Record, version uint64, err error)
}

// Record is an entry of a table.
type Record struct {
	Name    string
	Value   []byte
	Expires quota.Time
}

// Bounds of Records.
const (
	// MaxNameBytes bounds the name of a table or a record.
	MaxNameBytes = 1 << 10
	// MaxValueBytes bounds a record's value.
	MaxValueBytes = 64 << 10
	// MaxRecords bounds a table's records, and MaxTableBytes their names and values.
	MaxRecords, MaxTableBytes = 50_000, 16 << 20
	// EmptyVersion is the version of a table that has no records.
	EmptyVersion = 1
)

// ErrFull is the error of a Put for which there is no room.
var ErrFull = errors.New("the store has no room for the record")

// CheckRecord is for stores: it reports why the arguments of a Put are out of bounds, if they are.
func CheckRecord(table, name string, value []byte, ttl time.Duration) error {
	switch {
	case max(len(table), len(name)) > MaxNameBytes:
		return fmt.Errorf("a name of %d bytes is too long; the most is %d", max(len(table), len(name)), MaxNameBytes)
	case len(value) > MaxValueBytes:
		return fmt.Errorf("a record of %d bytes is too large; the most is %d", len(value), MaxValueBytes)
	case ttl < quota.MinPeriod || ttl > quota.MaxPeriod:
		return fmt.Errorf("a record cannot last %s; give it 1ms to 10 years", ttl)
	}
	return nil
}
