package memory

import (
	"cmp"
	"math"
	"slices"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// hitLog is the blob of a sliding log.
type hitLog struct {
	quota.Log
	// allocated outlasts cap(Hits), which falls as hits lapse.
	allocated int
	// unsavedFrom is when the hits begin that the state file may not have as they are.
	unsavedFrom quota.Time
}

const (
	hitBytes = 16
	// logOverhead is a hitLog and its place among the blobs, with slack for what the allocator rounds up.
	logOverhead = 128
)

func logBytes(hits int) int64 { return logOverhead + int64(hits)*hitBytes }

func (l *hitLog) bytes() int64 { return logBytes(l.allocated) }

// roomFor is the size of a log that holds that many hits and expects more.
func roomFor(hits int) int { return hits + hits/2 + 2 }

func (t *task) viewLog(op *store.Op, at quota.Time) quota.State {
	t.log, _ = t.shard.blobOf(t.slot).(*hitLog)
	t.cramped = spends(op) && (t.log == nil || len(t.log.Hits) == cap(t.log.Hits))
	if t.log == nil {
		return quota.State{}
	}
	return op.Quota.View(&t.log.Log, at, op.Cost)
}

// logGrowth is the bytes that growLog takes from the shard.
func (t *task) logGrowth() int64 {
	if t.log == nil {
		return logBytes(roomFor(0))
	}
	return logBytes(roomFor(len(t.log.Hits))) - t.log.bytes()
}

// growLog gives quota.Record room to append.
func (t *task) growLog() {
	if t.shard.dropBlob(t.slot); t.log == nil {
		t.log = &hitLog{}
	}
	l := t.log
	l.allocated = roomFor(len(l.Hits))
	l.Hits = append(make([]quota.Hit, 0, l.allocated), l.Hits...)
	t.shard.setBlob(t.slot, l)
}

func (l *hitLog) charge(op *store.Op, now quota.Time) quota.State {
	op.Quota.Record(&l.Log, now, op.Now, op.Cost)
	l.unsavedFrom = min(l.unsavedFrom, l.newest())
	return op.Quota.View(&l.Log, op.Now, op.Cost)
}

func (l *hitLog) refund(op *store.Op) quota.State {
	l.unsavedFrom = min(l.unsavedFrom, cmp.Or(op.At, l.newest()))
	l.Refund(op.Cost, op.At)
	return op.Quota.View(&l.Log, op.Now, op.Cost)
}

func (l *hitLog) newest() quota.Time {
	if len(l.Hits) == 0 {
		return 0
	}
	return l.Hits[len(l.Hits)-1].Time
}

// before counts the hits that are older than t.
func (l *hitLog) before(t quota.Time) int {
	n, _ := slices.BinarySearchFunc(l.Hits, t, func(hit quota.Hit, t quota.Time) int { return cmp.Compare(hit.Time, t) })
	return n
}

func (*hitLog) kind() frameKind { return logFrame }

func (l *hitLog) saved() { l.unsavedFrom = math.MaxInt64 }

// appendTo starts the changes with the last hit that has not changed. It shows the reader where
// they belong. If the earlier records have expired it has lapsed, and takes their total with it.
func (l *hitLog) appendTo(b []byte, whole bool) []byte {
	omitted := 0
	if !whole {
		omitted = max(l.before(l.unsavedFrom)-1, 0)
	}
	b = le.AppendUint16(le.AppendUint16(le.AppendUint64(b, uint64(l.Lapsed)), uint16(len(l.Hits)-omitted)), uint16(omitted))
	for _, hit := range l.Hits[omitted:] {
		b = le.AppendUint64(le.AppendUint64(b, uint64(hit.Time)), uint64(hit.Total))
	}
	return b
}

func readLog(b []byte, earlier blob, _ quota.Time) (_ blob, rest []byte, ok bool) {
	const head = 12
	if len(b) < head || int(le.Uint16(b[8:])) > (len(b)-head)/hitBytes {
		return nil, nil, false
	}
	lapsed, n, omitted := int64(le.Uint64(b)), int(le.Uint16(b[8:])), int(le.Uint16(b[10:]))
	b = b[head:]
	l, _ := earlier.(*hitLog)
	if l == nil || omitted == 0 || n == 0 {
		l = &hitLog{}
	} else {
		end := l.before(int64(le.Uint64(b)))
		l.Hits = l.Hits[max(end-omitted, 0):end]
	}
	if len(l.Hits)+n > cap(l.Hits) {
		l.allocated = len(l.Hits) + len(l.Hits)/8 + n
		l.Hits = append(make([]quota.Hit, 0, l.allocated), l.Hits...)
	}
	for range n {
		l.Hits = append(l.Hits, quota.Hit{Time: int64(le.Uint64(b)), Total: int64(le.Uint64(b[8:]))})
		b = b[hitBytes:]
	}
	l.Lapsed = lapsed
	return l, b, true
}
