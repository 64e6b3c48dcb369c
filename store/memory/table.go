package memory

import (
	"math"
	"math/bits"
	"slices"

	"github.com/weir/weir/quota"
)

// key is the keyed hash of an operation's tally and key.
type key struct {
	hi uint64
	lo uint32
}

// slot is one key's place in a table. It holds no pointer.
type slot struct {
	hi     uint64
	lo     uint32
	expiry uint32 // in Unix seconds; 0 marks an empty slot
	time   quota.Time
	part   int64  // under hasBlob, the blob's number
	word   uint64 // State.Used, which is below 2^52, under the flags and the fill
}

const (
	slotBytes = 40

	usedMask  = 1<<52 - 1
	hasBlob   = 1 << 52 // the state is among the shard's blobs
	unsaved   = 1 << 53 // changed since it was last written to the file
	pinned    = 1 << 54 // in use by the call that holds the lock
	fillShift = 56

	// atLimit is the fill of a key that is never evicted. Lower fills are the
	// share of the limit that has been used, and 0 is for markers and empty sets.
	atLimit = math.MaxUint8
	// vacated is the expiry of a slot that holds a key's place but no state.
	vacated = 1
)

func (s *slot) key() key { return key{s.hi, s.lo} }

func (s *slot) state() quota.State {
	return quota.State{Time: s.time, Used: int64(s.word & usedMask), Part: s.part}
}

func (s *slot) setState(state quota.State) {
	s.time, s.part, s.word = state.Time, state.Part, s.word&^usedMask|uint64(state.Used)
}

func (s *slot) fill() uint8 { return uint8(s.word >> fillShift) }

func (s *slot) setFill(fill uint8) { s.word = s.word&(1<<fillShift-1) | uint64(fill)<<fillShift }

func (s *slot) expired(now quota.Time) bool {
	return now >= quota.Time(s.expiry)*second || s.expiry == vacated
}

// lasts reports whether s is held for a state that matters until t.
func (s *slot) lasts(t quota.Time) bool {
	return s.expiry > vacated && t <= quota.Time(s.expiry-1)*second
}

// expiryAfter rounds t up and adds a second's grace for a clock that steps back.
func expiryAfter(t quota.Time) uint32 {
	return uint32(min((max(t, 1)-1)/second+2, math.MaxUint32))
}

// table is a hash table with linear probing. Its owner keeps it from filling.
type table struct {
	slots []slot
	count int
	// scatter is odd and random. It gives every table its own order, or else
	// loading a saved table would pile its keys up in one run.
	scatter uint64
}

const minSlots = 8

// holds is the most keys for a number of slots, a load of 0.82; slotsFor is its inverse.
func holds(slots int) int { return int(int64(slots) * 105 / 128) }

func slotsFor(keys int) int { return max(int((int64(keys)*128+104)/105), minSlots) }

func (t *table) home(hi uint64) uint64 {
	i, _ := bits.Mul64(hi*t.scatter, uint64(len(t.slots)))
	return i
}

func (t *table) after(i uint64) uint64 {
	if i++; i == uint64(len(t.slots)) {
		return 0
	}
	return i
}

// nowhere is the empty slot of a table that has none. It is only read.
var nowhere slot

// probe returns k's slot, or the empty one where it belongs.
func (t *table) probe(k key) *slot {
	for i := t.home(k.hi); i < uint64(len(t.slots)); i = t.after(i) {
		if s := &t.slots[i]; s.hi == k.hi && s.lo == k.lo || s.expiry == 0 {
			return s
		}
	}
	return &nowhere
}

func (t *table) find(k key) *slot {
	if s := t.probe(k); s.expiry != 0 {
		return s
	}
	return nil
}

// add gives a vacated slot to k, which has none. Since probe returned s, other keys may have been added but none moved.
func (t *table) add(k key, s *slot) *slot {
	if s.expiry != 0 {
		s = t.probe(k)
	}
	*s = slot{hi: k.hi, lo: k.lo, expiry: vacated}
	t.count++
	return s
}

// removeVacated takes out k, if it is there with no state, and closes the gap. Any slot may move.
func (t *table) removeVacated(k key) {
	s, gap := t.probe(k), t.home(k.hi)
	if s.expiry != vacated {
		return
	}
	for &t.slots[gap] != s {
		gap = t.after(gap)
	}
	for i := t.after(gap); t.slots[i].expiry != 0; i = t.after(i) {
		// A key moves back unless its home lies between the gap and itself. The differences wrap around.
		if i-t.home(t.slots[i].hi) >= i-gap {
			t.slots[gap], gap = t.slots[i], i
		}
	}
	t.slots[gap] = slot{}
	t.count--
}

// resize moves to at least n slots, using what the allocator rounds up to as far as most.
func (t *table) resize(n, most int) {
	old := t.slots
	t.slots = slices.Grow([]slot(nil), n)
	t.slots = t.slots[:min(cap(t.slots), most)]
	for i := range old {
		if s := &old[i]; s.expiry != 0 {
			*t.probe(s.key()) = *s
		}
	}
}

// deleteFunc shows drop each key once, and closes the gaps as it goes.
func (t *table) deleteFunc(drop func(*slot) bool) {
	// Start between two runs, so that no key moves to a slot still to be visited.
	i := slices.IndexFunc(t.slots, func(s slot) bool { return s.expiry == 0 })
	gap := false
	for range t.slots {
		if i++; i == len(t.slots) {
			i = 0
		}
		switch s := &t.slots[i]; {
		case s.expiry == 0:
			gap = false
		case drop(s):
			*s, gap = slot{}, true
			t.count--
		case gap:
			if to := t.probe(s.key()); to != s {
				*to, *s = *s, slot{}
			}
		}
	}
}
