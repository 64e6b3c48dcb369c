package memory

import (
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// writes reports whether op will, under the raised flags. A Queue that is held back takes a place in line.
func writes(op *store.Op, raised store.Flags) bool {
	return op.Proceeds(raised) || op.Kind == store.Queue
}

// house gets the room that t lacks, or degrades op. No task of t's call loses its key meanwhile.
func (t *task) house(op *store.Op, call []task, now quota.Time) {
	sh, keys, bytes, spare := t.shard, 0, int64(0), true
	if t.slot == nil {
		keys = 1
	}
	logged := op.Kind.OnCounter() && op.Quota.Algorithm == quota.SlidingLog
	switch {
	case op.Kind.OnSet():
		bytes, spare = t.setGrowth()
	case logged:
		bytes = t.logGrowth()
	}
	if !spare || !sh.hasRoom(keys, bytes) && !sh.makeRoomAround(call, keys, bytes, now) {
		sh.noRoom++
		op.Degraded, op.Fits = true, op.Fits && (!op.Kind.Judged() || !op.Posture.Refuses())
		return
	}
	if t.slot == nil {
		t.slot = sh.add(t.key, t.found)
	}
	switch {
	case op.Kind.OnSet():
		t.growSet()
	case logged:
		t.growLog()
	}
}

// makeRoomAround is makeRoom while the tasks of a call point into the table.
func (sh *shard) makeRoomAround(call []task, keys int, bytes int64, now quota.Time) bool {
	for i := range call {
		if t := &call[i]; t.shard == sh && t.slot != nil {
			t.slot.word |= pinned
		}
	}
	made := sh.makeRoom(keys, bytes, now)
	for i := range call {
		switch t := &call[i]; {
		case t.shard != sh:
		case t.slot == nil:
			t.found = sh.probe(t.key)
		default:
			t.slot = sh.probe(t.key)
			t.slot.word &^= pinned
		}
	}
	return made
}
