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
