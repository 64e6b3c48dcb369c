// Package store is the contract between a limiter and the place where its
// tallies are kept. Package storetest holds the suite that every store passes.
//
// One call carries all the operations of one decision and is atomic. It has two
// steps. First every operation is judged, and each that does not fit raises its
// Veto flags. Then each is applied, unless it had to fit and did not or
// one of its Unless flags is up. Operations that veto a flag and also yield to
// it form a group that is all or none; an operation that only yields to it
// depends on that group without being part of it.
//
// A tally's keys are counters (Charge to Refund), sets of members that each
// lapse (Acquire to Grant), or one-time markers (Issue to Extend). One tally is
// never used in two of these ways. Beside its tallies a Keeper holds Records.
package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/weir/weir/quota"
)

// Store keeps tallies. It is safe for concurrent use.
type Store interface {
	// Do carries out ops and fills in each one's Result. It always answers, by
	// ctx's deadline at the latest: an operation that could not be counted is
	// judged by its Posture and marked Degraded. No two operations of a call may
	// name the same tally and key, unless they are markers of different members.
	// Do keeps no reference to ops or their keys.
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
	// Reset forgets the key's counter or set. It always fits.
	Reset

	// Acquire adds Member to the key's set, or extends its stay. It fits if Member
	// is there already, or if members and waiters are fewer than the limit, up
	// to quota.MaxMembers. Under Leases and SlidingLog a member stays for a
	// Period; under FixedWindow, until the window ends. State.Used is members and waiters.
	Acquire
	// Probe is judged as an Acquire, and changes nothing. An empty Member is a stranger.
	Probe
	// Queue is an Acquire that counts only the waiters that arrived before At, in
	// its verdict and in State.Used. Whenever it is not applied, Member holds a
	// place in line for Patience. An At of 0 keeps the place, or arrives now.
	Queue
	// Renew extends Member's stay. It fits only if Member is in the set.
	Renew
	// Release takes Member out of the set and the line. Fits says whether it was
	// in the set; it is applied either way.
	Release
	// Grant gives Member, for a Period, as much of Cost as the other members leave
	// of the limit: see Result.Granted. It always fits. Its sets are under Leases,
	// and take no Acquire or Queue. Their State.Used is the sum of the grants.
	Grant

	// Issue writes the marker of the key and Member, for Quota.Period. It always
	// fits. A marker's State is zero.
	Issue
	// Redeem deletes the marker, and fits only if it is there. Of calls that
	// redeem one marker with a Veto, only one applies what yields to that flag.
	Redeem
	// Extend keeps the marker for another Period, and fits only if it is there.
	Extend
)

// Patience is how long a place in line outlasts its last Queue. A line has at most quota.MaxMembers places.
const Patience = 3 * time.Second

// Flags is a set of up to 32 conditions, whose meaning is the caller's.
type Flags uint32

// Counting says where a shared store keeps a tally. A store in memory ignores it.
type Counting uint8

const (
	// Exact asks the shared store about every operation.
	Exact Counting = iota
	// Leased lets a node charge a busy key in advance, and pay Charges out of that.
	// It shares its tally with Exact. Result.State is then the node's latest view.
	Leased
	// PerNode keeps the tally on this node. If such an operation refuses to spend
	// and raises flag 1, and that leaves the call's other operations nothing to
	// change, the shared store is not called: they are Unasked.
	PerNode
)

// Op is one operation on one key of one tally.
type Op struct {
	Kind     Kind
	Posture  Posture
	Counting Counting
	// Veto is raised if the operation does not fit; Unless keeps it from being applied.
	Veto, Unless Flags
	Tally        Tally
	// Key is any bytes. A store keeps only a keyed hash of it.
	Key []byte
	// Member is any bytes, for sets and markers. A store keeps only a keyed hash of it.
	Member []byte
	// Quota is valid and not unlimited, and has the identity that Tally was made with.
	Quota *quota.Quota
	// Cost is from 0 to quota.MaxAmount. Of sets and markers, only a Grant has one.
	Cost int64
	// At is a Refund's receipt (see quota.Quota.Refund), or a Queue's arrival.
	// For a counter's other kinds an At in the future books the operation for
	// that instant (see quota.Quota.Book).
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
	// Granted is what an applied Grant gave its member.
	Granted int64
	// Fits is the operation's own verdict; Applied says that it took effect.
	Fits, Applied bool
	// Degraded says that the verdict does not rest on the true tally.
	Degraded bool
	// Unasked says that State is that of an unused key, as the call was refused without it: see PerNode.
	Unasked bool
}

// Judged reports whether operations of this kind can fail to fit.
func (k Kind) Judged() bool { return !k.in(1<<Refund | 1<<Reset | 1<<Grant | 1<<Issue) }

// OnCounter reports whether k is one of Charge to Reset.
func (k Kind) OnCounter() bool { return k <= Reset }

// OnSet reports whether k is one of Acquire to Grant.
func (k Kind) OnSet() bool { return k >= Acquire && k <= Grant }

// OnMarker reports whether k is one of Issue to Extend.
func (k Kind) OnMarker() bool { return k >= Issue && k <= Extend }

func (k Kind) in(kinds uint32) bool { return kinds>>(k&31)&1 != 0 }

// Proceeds reports whether op, once judged, is applied under the raised flags.
func (op *Op) Proceeds(raised Flags) bool {
	const looks, mustFit = 1<<Peek | 1<<Probe, 1<<Charge | 1<<Acquire | 1<<Queue | 1<<Renew | 1<<Redeem | 1<<Extend
	return op.Unless&raised == 0 && !op.Kind.in(looks) && (op.Fits || !op.Kind.in(mustFit))
}

// SetState is for stores: the State of a set of which so much is used. Its last
// member lapses at last, and room comes at next; either is 0 if it has none.
func SetState(q *quota.Quota, now quota.Time, used int64, next, last quota.Time) quota.State {
	if last == 0 && used > 0 { // only waiters, who are about to enter or give up
		last = now + Patience.Microseconds()
		next = last
	}
	switch period := q.Period.Microseconds(); {
	case q.Algorithm == quota.FixedWindow && used == 0:
		return quota.State{Time: q.WindowEnd(now)}
	case q.Algorithm == quota.FixedWindow:
		return quota.State{Time: last, Used: used}
	case used == 0:
		return quota.State{}
	case next == 0:
		return quota.State{Time: last - period, Used: used}
	default:
		return quota.State{Time: last - period, Used: used, Part: next - period}
	}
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
