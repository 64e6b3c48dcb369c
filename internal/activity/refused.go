package activity

import (
	"sync"
	"sync/atomic"
)

const (
	// forgetAfter is how many minutes without a refusal make a key new again.
	forgetAfter = 10
	// A slot is a key's hash, with the minute of its last refusal in the low bits.
	minuteMask = 1<<20 - 1
)

// refusedKeys counts the keys that each rule begins to refuse. It remembers 65,536
// at most; past that a key may count twice, when there are very many anyway.
type refusedKeys struct {
	seconds atomic.Uint64
	// A bucket has room for several, so that two busy keys do not take turns at being new.
	buckets [1 << 13][8]atomic.Uint64
	// counts holds an *atomic.Uint64 for each rule's name.
	counts sync.Map
}

func (r *refusedKeys) tick() { r.seconds.Add(1) }

// note records a refusal, and reports whether it is the key's first for a while.
func (r *refusedKeys) note(rule string, key []byte) bool {
	hash, now := hashKey(rule, key), r.seconds.Load()/60&minuteMask
	bucket, mark := &r.buckets[hash%uint64(len(r.buckets))], hash&^minuteMask|now
	var victim *atomic.Uint64
	var was, oldest uint64
	for i := range bucket {
		seen := bucket[i].Load()
		if seen == mark {
			return false
		}
		age := (now - seen) & minuteMask
		if seen == 0 {
			age = minuteMask
		}
		if seen&^minuteMask == mark&^minuteMask {
			return bucket[i].CompareAndSwap(seen, mark) && age > forgetAfter && r.add(rule)
		}
		if victim == nil || age > oldest {
			victim, was, oldest = &bucket[i], seen, age
		}
	}
	return victim.CompareAndSwap(was, mark) && r.add(rule)
}

func (r *refusedKeys) add(rule string) bool {
	count, ok := r.counts.Load(rule)
	if !ok {
		count, _ = r.counts.LoadOrStore(rule, new(atomic.Uint64))
	}
	count.(*atomic.Uint64).Add(1)
	return true
}

// NewlyRefused is how often a rule has refused a key that it had not refused for ten minutes.
func (t *Tracker) NewlyRefused(rule string) uint64 {
	if count, ok := t.refused.counts.Load(rule); ok {
		return count.(*atomic.Uint64).Load()
	}
	return 0
}
