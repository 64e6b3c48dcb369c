// Package allocate divides capacity among clients that lease it.
//
// All that nodes share is in the store, so any node answers any client. Each
// client's wants are a record. A node reads all of a pool's records now and
// then, and works out from that census what the caller is due. The store's Grant
// then gives as much of it as the other leases leave. So a stale census can make
// a share late, but never makes the leases add up to more than the capacity.
package allocate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// Amount is capacity in millionths of a unit.
type Amount int64

const (
	// One is a whole unit, and Max the largest amount.
	One Amount = 1_000_000
	Max        = policy.MaxCapacity * One

	// MaxNameBytes bounds the name of a resource or a client.
	MaxNameBytes = 256
	// MaxWeight and MaxPriority bound a Request's.
	MaxWeight, MaxPriority = 1_000_000, 1_000_000

	// maxPools bounds the pools that a node serves at once.
	maxPools = 100_000
	// patience bounds one refresh's calls to the store.
	patience = 2 * time.Second
)

// Of returns the nearest Amount to so many units, up to Max.
func Of(units float64) Amount { return Amount(min(math.Round(units*float64(One)), float64(Max))) }

// Units is the inverse of Of.
func (a Amount) Units() float64 { return float64(a) / float64(One) }

func (a Amount) whole() Amount { return a - a%One }

var (
	// ErrUnknown is the error for a resource that the policy does not have.
	ErrUnknown = errors.New("the policy has no such resource")
	// ErrUnavailable is wrapped by the error for a lease that the store could not record.
	ErrUnavailable = errors.New("no lease can be given now; keep the one you have until it ends, and ask again")

	errAway = fmt.Errorf("the store is away or full: %w", ErrUnavailable)
)

// Kind says what a pool is made from.
type Kind string

const (
	// Resource is an entry of the policy's resources. Only these are relearnt.
	Resource Kind = "resource"
	// Rule is one key of a limit that Envoys share.
	Rule Kind = "rule"
)

// Pool is something to divide.
type Pool struct {
	Kind Kind
	// ID tells the pools of a Kind apart, and is written to the store as it is.
	ID string
	// Name is that of the entry in the policy, and Key tells people which of its pools this is.
	Name, Key      string
	Capacity       Amount
	Sharing        policy.Sharing
	Lease, Refresh time.Duration
	// Safe is nil for an equal share.
	Safe *int64
}

func (p *Pool) table() string { return "capacity:" + string(p.Kind) + ":" + p.ID }

// Request is a client's side of a refresh. Its fields are within the bounds above.
type Request struct {
	Client string
	Wants  Amount
	// Has is what the client may still be using under a live lease. It stays
	// booked until the client says less, and is believed after a loss of the store's data.
	Has Amount
	// Weight defaults to 1. A higher Priority is satisfied before a lower gets anything.
	Weight, Priority int32
	// Whole asks for whole units.
	Whole bool
}

// Lease is the answer to a Request.
type Lease struct {
	Gets, Safe      Amount
	Length, Refresh time.Duration
	// Most is the fair share of a client that wants everything. Spare is this
	// client's part of what nobody wants. Neither is booked.
	Most, Spare Amount
}

// Allocator is one node's side of the sharing. It is safe for concurrent use.
type Allocator struct {
	store   store.Keeper
	policy  func() *policy.Policy
	witness witness

	failures atomic.Uint64

	mu    sync.Mutex // guards pools and swept
	pools map[string]*view
	swept quota.Time
}

// New returns an allocator of the current policy's resources, and of any other Pool.
func New(s store.Keeper, current func() *policy.Policy) *Allocator {
	return &Allocator{store: s, policy: current, witness: newWitness(s), pools: map[string]*view{}}
}

// Resource returns the pool that the policy has under name.
func (a *Allocator) Resource(name string) (Pool, error) {
	r := a.policy().Resource(name)
	if r == nil {
		return Pool{}, ErrUnknown
	}
	return Pool{Resource, name, r.Name, name, Amount(r.Capacity) * One, r.Sharing, r.Lease, r.Refresh, r.Safe}, nil
}

// Lease gives a client its share of p, in place of the one it had.
func (a *Allocator) Lease(ctx context.Context, p Pool, r Request) (Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	l, err := a.lease(ctx, &p, r)
	if err != nil {
		a.failures.Add(1)
	}
	return l, err
}

func (a *Allocator) lease(ctx context.Context, p *Pool, r Request) (Lease, error) {
	now := a.store.Now()
	v, err := a.view(p, now)
	if err != nil {
		return Lease{}, err
	}
	e := entry{wants: r.Wants, weight: max(r.Weight, 1), priority: r.Priority, whole: r.Whole}
	if e.whole {
		e.wants = (e.wants + One - 1).whole()
	}
	l := Lease{Length: p.Lease, Refresh: p.Refresh}
	clients, err := v.census(ctx, a.store, p, now)
	switch {
	case p.Sharing == policy.Unshared:
		l.Gets, l.Safe = e.wants, e.wants
	case p.Sharing == policy.Static:
		l.Gets, l.Safe = min(e.wants, p.Capacity), p.Capacity
	case err != nil:
		return Lease{}, errAway
	default:
		was := clients.find(r.Client)
		s := clients.share(p, was.entry, e)
		due := floor(s.due)
		if e.whole {
			due = inTurn(s.due, was.carry, now/p.Lease.Microseconds())
		}
		granted, err := a.grant(ctx, p, v, r, max(due, r.Has))
		if err != nil {
			return Lease{}, err
		}
		l.Gets, l.Safe, l.Most, l.Spare = min(due, granted), floor(s.equal), floor(s.most), floor(s.spare)
		if e.whole {
			l.Gets = l.Gets.whole()
		}
		// What a cut frees is anybody's only once the client has said that it heard, and is idle until it is asked for.
		if s.spare == 0 && r.Has-l.Gets > r.Has/100 || due-granted > due/100 {
			l.Refresh /= 4
		}
	}
	if p.Safe != nil {
		l.Safe = Amount(*p.Safe) * One
	}

	// After any other error the lease stands, and the others hear of these wants a refresh later.
	e.gets = l.Gets
	if err := a.store.Put(ctx, v.table, r.Client, e.encode(), p.Lease); errors.Is(err, store.ErrFull) && p.Sharing.Divides() {
		if r.Has == 0 {
			_ = a.Release(ctx, *p, r.Client) // Failing that, the grant lapses.
		}
		return Lease{}, fmt.Errorf("the resource has %d clients, or the store is full: %w", store.MaxRecords, ErrUnavailable)
	}
	return l, nil
}

// Release ends a client's lease, if it has one.
func (a *Allocator) Release(ctx context.Context, p Pool, client string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// The store would send a failed Release later, when the client may hold a new lease.
	if a.store.Delete(ctx, p.table(), client) != nil {
		return errAway
	}
	_, err := a.do(ctx, newBook(&p, p.table(), client).op(store.Release, grants))
	return err
}
