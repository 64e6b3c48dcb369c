// Package store is the contract between a limiter and the place where its
// tallies are kept. Package storetest holds the suite that every store passes.
//
// One call carries all the operations of one decision and is atomic. It has two
// steps. First every operation is judged, and each that does not fit raises its
// Veto flags. Then each is applied, unless it was a Charge that did not fit or
// one of its Unless flags is up. Operations that veto a flag and also yield to
// it form a group that is all or none; an operation that only yields to it
// depends on that group without being part of it.
package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"

	"github.com/weir/weir/quota"
)

// Store keeps tallies. It is safe for concurrent use.
type Store interface {
	// Do carries out ops and fills in each one's Result. It always answers, by
	// ctx's deadline at the latest: an operation that could not be counted is
	// judged by its Posture and marked Degraded. No two operations of a call may
	// name the same tally and key. Do keeps no reference to ops or their keys.
	Do(ctx context.Context, ops []Op)
}

// Kind says what an operation does.
type Kind uint8

const (
	// Charge spends Cost if it fits.
	Charge Kind = iota
	// Force is judged as a Charge, and spends Cost even if it does not fit.
	Force
	// Peek is judged as a Charge, and spends nothing.
	Peek
	// Refund returns Cost to the window named by At. It always fits.
	Refund
	// Reset forgets the key. It always fits.
	Reset
)

// Flags is a set of up to 32 conditions, whose meaning is the caller's.
type Flags uint32

// Op is one operation on one key of one tally.
type Op struct {
	Kind    Kind
	Posture Posture
	// Veto is raised if the operation does not fit; Unless keeps it from being applied.
	Veto, Unless Flags
	Tally        Tally
	// Key is any bytes. A store keeps only a keyed hash of it.
	Key []byte
	// Quota is valid and not unlimited, and has the identity that Tally was made with.
	Quota *quota.Quota
	// Cost is from 0 to quota.MaxAmount.
	Cost int64
	// At is a Refund's receipt (see quota.Quota.Refund). For other kinds an At in
	// the future books the operation for that instant (see quota.Quota.Book).
	At quota.Time

	Result
}

// Result is what a store found and did.
type Result struct {
	// State is the key's state after the call, advanced to Now. The methods of
	// Op.Quota derive everything else from it.
	State quota.State
	// Now is the instant, on the store's clock, at which the operation was judged.
	Now quota.Time
	// Fits is the operation's own verdict; Applied says that it took effect.
	Fits, Applied bool
	// Degraded says that the verdict does not rest on the true tally.
	Degraded bool
}

// Judged reports whether operations of this kind can fail to fit.
func (k Kind) Judged() bool { return k <= Peek }

// Proceeds reports whether op, once judged, is applied under the raised flags.
func (op *Op) Proceeds(raised Flags) bool {
	return op.Unless&raised == 0 && op.Kind != Peek && (op.Fits || op.Kind != Charge)
}

// Raised is the set of flags that the judged ops raise.
func Raised(ops []Op) Flags {
	var raised Flags
	for i := range ops {
		if !ops[i].Fits {
			raised |= ops[i].Veto
		}
	}
	return raised
}

// Tally names a family of counters, one for each key.
type Tally [2]uint64

// NewTally names the tally that counts, in the way of q, whatever the names
// identify. It does not depend on q's Limit or Burst.
func NewTally(q *quota.Quota, names ...string) Tally {
	text := []byte(q.Identity())
	for _, name := range names {
		text = binary.AppendUvarint(append(text, 0), uint64(len(name)))
		text = append(text, name...)
	}
	sum := sha256.Sum256(text)
	return Tally{binary.LittleEndian.Uint64(sum[:]), binary.LittleEndian.Uint64(sum[8:])}
}

// Posture says how to judge an operation that the store cannot count.
type Posture uint8

const (
	// Local counts as well as this node can by itself.
	Local Posture = iota
	// Allow admits.
	Allow
	// Deny refuses.
	Deny = Allow + 100
)

// DenyPercent is the posture that refuses percent (0 to 100) of operations, at random.
func DenyPercent(percent int) Posture { return Allow + Posture(min(max(percent, 0), 100)) }

// Refuses draws the posture's verdict on one operation.
func (p Posture) Refuses() bool { return p > Allow && rand.IntN(100) < int(p-Allow) }
