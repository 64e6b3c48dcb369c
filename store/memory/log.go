package memory

import "github.com/weir/weir/quota"

// hitLog is the blob of a sliding log.
type hitLog struct {
	quota.Log
	// allocated outlasts cap(Hits), which falls as hits lapse.
	allocated int
}

const (
	hitBytes = 16
	// logOverhead is a hitLog and its entry in a half-empty map.
	logOverhead = 128
)

func logBytes(hits int) int64 { return logOverhead + int64(hits)*hitBytes }

func (l *hitLog) bytes() int64 { return logBytes(l.allocated) }

// roomFor is the size of a log that holds that many hits and expects more.
func roomFor(hits int) int { return hits + hits/2 + 2 }

// copyLog returns a copy of l in which quota.Record has room to append.
func copyLog(l *quota.Log) *hitLog {
	n := roomFor(len(l.Hits))
	return &hitLog{quota.Log{Lapsed: l.Lapsed, Hits: append(make([]quota.Hit, 0, n), l.Hits...)}, n}
}

func (*hitLog) kind() frameKind { return logFrame }

func (l *hitLog) appendTo(b []byte) []byte {
	b = le.AppendUint32(le.AppendUint64(b, uint64(l.Lapsed)), uint32(len(l.Hits)))
	for _, hit := range l.Hits {
		b = le.AppendUint64(le.AppendUint64(b, uint64(hit.Time)), uint64(hit.Total))
	}
	return b
}

func readLog(b []byte) (_ blob, rest []byte, ok bool) {
	const head = 12
	if len(b) < head || int64(le.Uint32(b[8:])) > int64(len(b)-head)/hitBytes {
		return nil, nil, false
	}
	n := int(le.Uint32(b[8:]))
	l := &hitLog{quota.Log{Lapsed: int64(le.Uint64(b)), Hits: make([]quota.Hit, n)}, n}
	b = b[head:]
	for i := range l.Hits {
		l.Hits[i] = quota.Hit{Time: int64(le.Uint64(b)), Total: int64(le.Uint64(b[8:]))}
		b = b[hitBytes:]
	}
	return l, b, true
}
