package resp

import (
	"bytes"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// throttle puts a CL.THROTTLE in the batch. Its reply is written by flush.
func (c *session) throttle(args [][]byte) {
	c.flushChecks()
	b := &c.batch
	if b.calls == nil {
		size := 1
		if c.server.remote {
			size = maxBatch
		}
		b.calls, b.last = make([]throttle, 0, size), map[queueKey]*throttle{}
	}
	calls := b.calls[:len(b.calls)+1]
	if err := calls[len(b.calls)].parse(args); err != nil {
		c.fail(cellError + err.Error())
		return
	}
	b.calls = calls
	if b.add(); len(calls) == cap(calls) {
		c.flushThrottles()
	}
}

func (c *session) flushThrottles() {
	b, s := &c.batch, c.server
	if len(b.calls) == 0 {
		return
	}
	b.judge(s.ctx, s.Store, c.db)
	for i := range b.calls {
		t := &b.calls[i]
		c.out = t.appendReply(c.out)
		switch {
		case t.quantity <= 0:
			continue // As in the engine, only requests are counted.
		case t.limited:
			c.counts.refused++
		default:
			c.counts.allowed++
		}
		if t.degraded {
			c.counts.degraded++
		}
	}
	b.calls = b.calls[:0]
}

func (c *session) del(keys [][]byte) {
	slices.SortFunc(keys, bytes.Compare)
	var n int64
	for some := range slices.Chunk(slices.CompactFunc(keys, bytes.Equal), maxBatch/int(numScales)) {
		n += c.visit(some, store.Peek)
		c.visit(some, store.Reset)
	}
	c.out = redcon.AppendInt(c.out, n)
}

// visit does one kind of operation on distinct keys at every scale, and counts the keys that then owe anything.
func (c *session) visit(keys [][]byte, kind store.Kind) (owing int64) {
	var ops []store.Op
	for _, key := range keys {
		for s := range numScales {
			widest := s.bucket(min(quota.MaxAmount, int64(quota.MaxPeriod)/s.unit()))
			ops = append(ops, store.Op{Kind: kind, Tally: tallies[c.db][s], Key: key, Quota: &widest})
		}
	}
	c.server.Store.Do(c.server.ctx, ops)
	for both := range slices.Chunk(ops, int(numScales)) {
		if both[nanos].State.Used+both[micros].State.Used > 0 {
			owing++
		}
	}
	return owing
}
