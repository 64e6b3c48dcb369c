package memory

import (
	"maps"
	"math"
	"sync"

	"github.com/weir/weir/quota"
)

// shard is a table with its own lock and its own share of the memory cap.
type shard struct {
	mu sync.Mutex // guards everything below
	table
	soonest uint32 // no key expires before this
	changed bool   // some slot is unsaved

	blobs     map[key]blob
	blobBytes int64
	budget    int64
	commons   *commons
	// stuckAt is the second in which a search for room last found little.
	stuckAt           int64
	evictions, noRoom int64

	// gone lists, if tracked, the forgotten keys that the file may still hold.
	// When it grows too long it is given up, and lost asks for a new file.
	gone          []key
	tracked, lost bool
}

// blob is state too large for a slot. The slot still holds its expiry and fill.
type blob interface {
	// bytes changes only by way of shard.setBlob.
	bytes() int64
	// kind and appendTo give the blob's record in the state file, which blobReaders reads.
	kind() frameKind
	appendTo([]byte) []byte
}

func (sh *shard) bytes() int64 { return int64(len(sh.slots))*slotBytes + sh.blobBytes }

// weight is the memory that a key accounts for.
func (sh *shard) weight(s *slot) int64 {
	if s.word&hasBlob == 0 {
		return slotBytes
	}
	return slotBytes + min(sh.blobs[s.key()].bytes(), largeBlob)
}

func (sh *shard) setBlob(s *slot, b blob) {
	sh.dropBlob(s)
	if sh.blobs == nil {
		sh.blobs = map[key]blob{}
	}
	sh.blobs[s.key()] = b
	sh.account(b, 1)
	s.word |= hasBlob
}

func (sh *shard) dropBlob(s *slot) {
	if s.word&hasBlob != 0 {
		sh.account(sh.blobs[s.key()], -1)
		delete(sh.blobs, s.key())
		s.word &^= hasBlob
	}
}

func (sh *shard) account(b blob, sign int64) {
	own, common := splitBlob(b.bytes())
	if sh.blobBytes += sign * own; common > 0 {
		sh.commons.sets.Add(sign * common)
	}
}

// allowance is the budget that the commons leave.
func (sh *shard) allowance() int64 { return sh.budget - sh.commons.share() }

// keep notes that s has changed, and holds it until expiry at least.
func (sh *shard) keep(s *slot, expiry uint32) {
	s.expiry = max(s.expiry, expiry)
	s.word |= unsaved
	sh.soonest, sh.changed = min(sh.soonest, s.expiry), true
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
	if len(sh.gone) > len(sh.slots)+1024 {
		sh.gone, sh.lost = nil, true
	}
	if sh.tracked {
		sh.gone = append(sh.gone, s.key())
	}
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
		sh.slots, sh.blobs = nil, nil
		return
	}
	if n := slotsFor(keys); n < len(sh.slots) {
		sh.resize(n, len(sh.slots))
		sh.blobs = maps.Collect(maps.All(sh.blobs)) // a map never shrinks by itself
	}
}

func (sh *shard) dropExpired(now quota.Time) {
	if now < quota.Time(sh.soonest)*second {
		return
	}
	sh.soonest = math.MaxUint32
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
