package memory

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// recordOverhead is a record's entry in a half-empty map; tableOverhead, a table and its own.
const recordOverhead, tableOverhead = 160, 512

// mostUnsaved bounds the names that wait to be saved, which pile up while the disk is full.
const mostUnsaved = store.MaxRecords

// records holds the tables of store.Records.
type records struct {
	mu     sync.Mutex // guards everything below
	tables map[string]*recordTable
	// bytes is also counted in commons.
	bytes, most int64
	commons     *commons
	// swept is the second in which a lack of room last caused a sweep.
	swept int64
	// unsaved is nil unless the store has a file. When it grows too
	// large it is given up, and lost asks for a new file.
	unsaved map[recordName]struct{}
	lost    bool
}

type recordName struct{ table, name string }

type recordTable struct {
	records map[string]store.Record
	text    int // bytes of names and values
	version uint64
	soonest quota.Time // no record expires before this
}

func newVersion() uint64 { return max(rand.Uint64(), store.EmptyVersion+1) }

func textOf(r store.Record) int { return len(r.Name) + len(r.Value) }

// Put implements store.Records. Records may take a quarter of the memory cap.
func (s *Store) Put(_ context.Context, table, name string, value []byte, ttl time.Duration) error {
	if err := store.CheckRecord(table, name, value, ttl); err != nil {
		return err
	}
	rs := &s.records
	rs.mu.Lock()
	defer rs.mu.Unlock()
	now := s.clock.now()
	r := store.Record{Name: name, Value: bytes.Clone(value), Expires: now + ttl.Microseconds()}
	if !rs.fits(table, r) && rs.swept != now/second {
		rs.swept = now / second
		rs.sweep(now)
	}
	if !rs.fits(table, r) {
		return store.ErrFull
	}
	rs.put(table, r)
	rs.note(table, name)
	return nil
}

// Delete implements store.Records.
func (s *Store) Delete(_ context.Context, table, name string) error {
	rs := &s.records
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.remove(table, name) {
		rs.note(table, name)
	}
	return nil
}

// List implements store.Records.
func (s *Store) List(_ context.Context, table string, since uint64) ([]store.Record, uint64, error) {
	list, version := s.records.list(table, since, s.clock.now())
	for i := range list {
		list[i].Value = append([]byte{}, list[i].Value...)
	}
	slices.SortFunc(list, func(a, b store.Record) int { return cmp.Compare(a.Name, b.Name) })
	return list, version, nil
}

func (rs *records) list(table string, since uint64, now quota.Time) (list []store.Record, version uint64) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.dropExpired(table, now)
	t := rs.tables[table]
	if t == nil {
		return nil, store.EmptyVersion
	}
	if t.version != since {
		list = slices.AppendSeq(make([]store.Record, 0, len(t.records)), maps.Values(t.records))
	}
	return list, t.version
}

func (rs *records) fits(table string, r store.Record) bool {
	t := rs.tables[table]
	if t == nil {
		return rs.bytes+int64(tableOverhead+len(table)+recordOverhead+textOf(r)) <= rs.most
	}
	old, replaces := t.records[r.Name]
	text := textOf(r) - textOf(old)
	if replaces {
		return text <= 0 || t.text+text <= store.MaxTableBytes && rs.bytes+int64(text) <= rs.most
	}
	return len(t.records) < store.MaxRecords && t.text+text <= store.MaxTableBytes && rs.bytes+int64(recordOverhead+text) <= rs.most
}

func (rs *records) account(bytes int) {
	rs.bytes += int64(bytes)
	rs.commons.records.Add(int64(bytes))
}

func (rs *records) put(table string, r store.Record) {
	t := rs.tables[table]
	if t == nil {
		t = &recordTable{records: map[string]store.Record{}, soonest: math.MaxInt64}
		rs.tables[table] = t
		rs.account(tableOverhead + len(table))
	}
	old, replaces := t.records[r.Name]
	if !replaces {
		rs.account(recordOverhead)
	}
	rs.account(textOf(r) - textOf(old))
	t.text += textOf(r) - textOf(old)
	t.records[r.Name], t.version, t.soonest = r, newVersion(), min(t.soonest, r.Expires)
}

func (rs *records) remove(table, name string) bool {
	t := rs.tables[table]
	if t == nil {
		return false
	}
	old, ok := t.records[name]
	if !ok {
		return false
	}
	delete(t.records, name)
	t.text, t.version = t.text-textOf(old), newVersion()
	if rs.account(-recordOverhead - textOf(old)); len(t.records) == 0 {
		delete(rs.tables, table)
		rs.account(-tableOverhead - len(table))
	}
	return true
}

func (rs *records) dropExpired(table string, now quota.Time) {
	t := rs.tables[table]
	if t == nil || now < t.soonest {
		return
	}
	t.soonest = math.MaxInt64
	for name, r := range t.records {
		if r.Expires <= now {
			rs.remove(table, name)
		} else {
			t.soonest = min(t.soonest, r.Expires)
		}
	}
}

func (rs *records) sweep(now quota.Time) {
	for table := range rs.tables {
		rs.dropExpired(table, now)
	}
}

func (rs *records) note(table, name string) {
	if len(rs.unsaved) >= mostUnsaved {
		rs.unsaved, rs.lost = map[recordName]struct{}{}, true
	}
	if rs.unsaved != nil {
		rs.unsaved[recordName{table, name}] = struct{}{}
	}
}

// addRecord adds a record, which is a deletion if it has no expiry.
func (e *encoder) addRecord(table, name string, r store.Record) {
	e.record(recordFrame)
	b := le.AppendUint16(le.AppendUint16(le.AppendUint64(e.buf, uint64(r.Expires)), uint16(len(table))), uint16(len(name)))
	e.buf = append(append(append(le.AppendUint32(b, uint32(len(r.Value))), table...), name...), r.Value...)
}

// addAllRecords leaves what was unsaved so.
func (e *encoder) addAllRecords(rs *records) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for table, t := range rs.tables {
		for name, r := range t.records {
			e.addRecord(table, name, r)
		}
	}
}

// addChangedRecords reports whether it added all that has changed.
func (e *encoder) addChangedRecords(rs *records) (complete bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for n := range rs.unsaved {
		var r store.Record
		if t := rs.tables[n.table]; t != nil {
			r = t.records[n.name]
		}
		e.addRecord(n.table, n.name, r)
	}
	complete, rs.unsaved, rs.lost = !rs.lost, map[recordName]struct{}{}, false
	return complete
}

// restore reads what addRecord wrote.
func (rs *records) restore(b []byte, now quota.Time) (rest []byte, ok bool) {
	const head = 16
	if len(b) < head {
		return nil, false
	}
	expires, nameAt := int64(le.Uint64(b)), head+int64(le.Uint16(b[8:]))
	valueAt := nameAt + int64(le.Uint16(b[10:]))
	end := valueAt + int64(le.Uint32(b[12:]))
	if end > int64(len(b)) {
		return nil, false
	}
	if table, name := string(b[head:nameAt]), string(b[nameAt:valueAt]); expires > now {
		rs.put(table, store.Record{Name: name, Value: bytes.Clone(b[valueAt:end]), Expires: expires})
	} else {
		rs.remove(table, name)
	}
	return b[end:], true
}
