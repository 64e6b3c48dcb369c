package memory

import "sync/atomic"

// largeBlob is the most of one blob that its shard pays for. The longest log is less.
const largeBlob = 256 << 10

// commons is the memory that is too much for one shard: records, and what sets
// take beyond largeBlob. It comes out of all shards' budgets evenly.
type commons struct {
	sets, records    atomic.Int64
	mostSets, shards int64
}

func (c *commons) bytes() int64 { return c.sets.Load() + c.records.Load() }

// share is what each shard gives up.
func (c *commons) share() int64 { return c.bytes() / c.shards }

// splitBlob divides a blob's bytes between its shard and the commons.
func splitBlob(bytes int64) (own, common int64) {
	return min(bytes, largeBlob), max(bytes-largeBlob, 0)
}
