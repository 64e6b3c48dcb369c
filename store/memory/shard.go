package memory

import (
	"math"
	"sync"

	"github.com/weir/weir/quota"
)

// shard is a table with its own lock and its own share of the memory cap.
type shard struct {
	// What every call uses is in the first cache line.
	mu sync.Mutex // guards everything below
	table
	latest  quota.Time // of the last call or sweep, so that time never moves back
	soonest uint32     // no key expires before this

	blobs
	journal *journal // nil unless the store has a file
	budget  int64
	commons *commons
	// stuckAt is the second in which a search for room last found little.
	stuckAt           int64
	evictions, noRoom int64

	_ [24]byte // up to a whole number of cache lines
}

func (sh *shard) bytes() int64 { return int64(len(sh.slots))*slotBytes + sh.blobBytes }

// weight is the memory that a key accounts for.
func (sh *shard) weight(s *slot) int64 {
	if s.word&hasBlob == 0 {
		return slotBytes
	}
	return slotBytes + min(sh.blobOf(s).bytes(), largeBlob)
}

// allowance is the budget that the commons leave.
func (sh *shard) allowance() int64 { return sh.budget - sh.commons.share() }

// keep notes that s has changed, and holds it until then at least.
func (sh *shard) keep(s *slot, until quota.Time) {
	s.expiry = max(s.expiry, expiryAfter(until))
	sh.soonest = min(sh.soonest, s.expiry)
	if s.word&unsaved == 0 {
		s.word |= unsaved
		sh.noteChanged(s.key())
	}
}

// vacate clears a key's state. No slot moves.
func (sh *shard) vacate(s *slot) {
	sh.dropBlob(s)
	*s = slot{hi: s.hi, lo: s.lo, expiry: vacated}
	sh.soonest = vacated
}

// forget clears a key that has not expired.
func (sh *shard) forget(s *slot) {
	sh.vacate(s)
	sh.noteGone(s.key())
}

// makeRoom tries to fit in that many more keys (0 or 1) and bytes of blobs.
// It may move any slot and drop any that is not pinned.
func (sh *shard) makeRoom(keys int, bytes int64, now quota.Time) bool {
	if sh.hasRoom(keys, bytes) {
		return true
	}
	if sh.stuckAt == now/second+1 {
		return false
	}
	// Each pass over the table has to buy room for many keys.
	sh.dropExpired(now)
	if sh.refit(keys+sh.count/16, bytes+sh.blobBytes/16) {
		return true
	}
	if !sh.evict(bytes) {
		sh.stuckAt = now/second + 1
	}
	return sh.refit(keys+sh.count/32, bytes) || sh.refit(keys, bytes)
}

func (sh *shard) hasRoom(keys int, bytes int64) bool {
	return sh.count+keys <= holds(len(sh.slots)) && sh.bytes()+bytes <= sh.allowance()
}

// refit resizes the table, if need be, so that hasRoom holds, and reports whether it could.
func (sh *shard) refit(keys int, bytes int64) bool {
	if sh.hasRoom(keys, bytes) {
		return true
	}
	least, most := slotsFor(sh.count+keys), int(min((sh.allowance()-sh.blobBytes-bytes)/slotBytes, math.MaxInt32))
	if least > most {
		return false
	}
	n := len(sh.slots)
	switch {
	case n > most:
		n = least // the blobs need the space
	case n*slotBytes < 256<<10:
		n += n / 8 // the allocator adds up to as much again
	default:
		n += n / 4
	}
	sh.resize(min(max(n, least), most), most)
	return true
}

// trim evicts down to the budget, and reports whether that was enough.
func (sh *shard) trim() bool {
	for sh.bytes() > sh.allowance() && !sh.refit(0, 0) {
		before := sh.count
		if sh.evict(0); sh.count == before {
			sh.shrink(sh.count)
			break
		}
	}
	return sh.bytes() <= sh.allowance()
}

// shrink gives back memory, leaving room for keys in all.
func (sh *shard) shrink(keys int) {
	if keys == 0 {
		sh.slots, sh.blobs = nil, blobs{}
		return
	}
	if n := slotsFor(keys); n < len(sh.slots) {
		sh.resize(n, len(sh.slots))
		sh.packBlobs()
	}
}

func (sh *shard) dropExpired(now quota.Time) {
	if now < quota.Time(sh.soonest)*second {
		return
	}
	sh.soonest, sh.latest = math.MaxUint32, now
	sh.deleteFunc(func(s *slot) bool {
		if s.word&pinned == 0 && s.expired(now) {
			sh.dropBlob(s)
			return true
		}
		sh.soonest = min(sh.soonest, s.expiry)
		return false
	})
}

// evict drops the least filled keys, an eighth of all by weight and extra
// bytes more, and reports whether it found a fair part of that.
func (sh *shard) evict(extra int64) bool {
	var weights [atLimit + 1]int64
	for i := range sh.slots {
		if s := &sh.slots[i]; s.expiry != 0 && s.word&pinned == 0 {
			weights[s.fill()] += sh.weight(s)
		}
	}
	goal := (int64(sh.count)*slotBytes+sh.blobBytes)/8 + extra
	if weights[0] >= goal/4+extra {
		goal = min(goal, weights[0]) // no counter goes while markers make a fair part
	}
	edge, short := uint8(0), goal // every fill below edge goes, and short bytes of edge
	for ; edge < atLimit && weights[edge] < short; edge++ {
		short -= weights[edge]
	}
	share := 0.0
	if edge < atLimit && short > 0 {
		share, short = float64(short)/float64(weights[edge]), 0
	}
	// The keys at the edge go evenly, lest one end of the table get crowded.
	owed := 0.0
	sh.deleteFunc(func(s *slot) bool {
		if s.word&pinned != 0 || s.fill() > edge {
			return false
		}
		if s.fill() == edge {
			weight := float64(sh.weight(s))
			if owed += weight * share; owed <= 0 {
				return false
			}
			owed -= weight
		}
		sh.forget(s)
		sh.evictions++
		return true
	})
	return goal-short >= goal/4
}
