package guard

import (
	"bytes"
	"math"
	"slices"
	"sync"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	// ledgerBytes caps the charges in the ledger, and apart from them the refunds.
	ledgerBytes = 32 << 20
	// debtBytes is what a debt takes beside its key, with its share of the map.
	debtBytes = 320
	// logSlices is into how many spans a sliding log's period is cut. The hits of
	// one span are owed together, and lapse when the span's first could.
	logSlices = 8
)

// ledger holds the writes that the backend is still to get.
type ledger struct {
	mu    sync.Mutex
	debts map[name][]*debt
	// next is a time before which no debt is due.
	next quota.Time
	// held is the bytes of each kind of debt, those being sent included.
	held       [store.Refund + 1]int64
	owed, lost int64
}

// debt is a Force or a Refund. The times are on the backend's clock.
type debt struct {
	name  name
	kind  store.Kind
	tally store.Tally
	key   []byte
	quota quota.Quota
	// mark tells a key's debts apart: a refund's receipt, or the end of a charge's window.
	mark quota.Time
	// amount.Used is what is owed. A bucket's charge drains, at rate units a period.
	amount quota.State
	rate   int64
	// The debt is sent from due on, and never from until on.
	due, until quota.Time
}

func (d *debt) bytes() int64 { return debtBytes + int64(len(d.key)) }

func (d *debt) drains() bool { return d.kind == store.Force && d.quota.Algorithm == quota.TokenBucket }

// add changes what is owed at now by units, and returns how far that went below nothing.
func (d *debt) add(units int64, now quota.Time) (excess int64) {
	share := d.quota
	if share.Limit = d.rate; d.drains() {
		d.amount = share.Advance(d.amount, now)
	}
	sum := d.amount.Used + units
	if d.amount.Used = min(max(sum, 0), quota.MaxAmount); d.drains() {
		d.until = share.Expires(d.amount)
	}
	return max(-sum, 0)
}

// markOf names the window of the charge that got the receipt. A bucket has but one.
func markOf(q *quota.Quota, receipt quota.Time) quota.Time {
	switch period := q.Period.Microseconds(); q.Algorithm {
	case quota.TokenBucket:
		return 0
	case quota.SlidingLog:
		return receipt - receipt%(period/logSlices) + period
	default:
		return receipt
	}
}

// charge books op, which its twin has carried out on this node's share.
func (l *ledger) charge(n name, op, twin *store.Op) {
	receipt := twin.State.Time
	if op.Quota.Algorithm == quota.SlidingLog {
		receipt = twin.Now // a full local store records no hit
	}
	mark := markOf(op.Quota, receipt)
	l.book(op, debt{name: n, kind: store.Force, mark: mark, until: mark, rate: twin.Quota.Limit}, op.Cost, twin.Now)
}

// refund books the return, from due on, of units that the backend holds under
// receipt. Without one it could reach a later window, so it is dropped.
func (l *ledger) refund(n name, op *store.Op, units int64, receipt, due quota.Time) {
	if units == 0 || receipt == 0 {
		return
	}
	q := op.Quota
	until := q.Expires(quota.State{Time: max(receipt, -receipt), Used: max(q.Capacity(), 1)})
	l.book(op, debt{name: n, kind: store.Refund, mark: receipt, due: due, until: until}, units, due)
}

// credit books a refund that was carried out on this node's share. It first
// cancels what is owed for the same window.
func (l *ledger) credit(n name, twin *store.Op) {
	receipt, left := twin.At, twin.Cost
	if receipt == 0 {
		receipt = twin.State.Time
	}
	l.mu.Lock()
	if d := l.find(&debt{name: n, kind: store.Force, mark: markOf(twin.Quota, receipt)}); d != nil {
		left = d.add(-left, twin.Now)
	}
	l.mu.Unlock()
	l.refund(n, twin, left, twin.At, twin.Now)
}

// forgive cancels all that a key owes.
func (l *ledger) forgive(n name) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range l.debts[n] {
		l.release(d)
	}
	delete(l.debts, n)
}

// book adds units to the debt that is like the given one, and opens it if need be.
func (l *ledger) book(op *store.Op, like debt, units int64, now quota.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	d := l.find(&like)
	if d == nil {
		if l.held[like.kind]+debtBytes+int64(len(op.Key)) > ledgerBytes {
			l.lost++
			return
		}
		d = new(like)
		d.tally, d.key, d.quota = op.Tally, bytes.Clone(op.Key), *op.Quota
		if l.held[d.kind] += d.bytes(); d.kind == store.Force {
			l.owed++
		}
		l.file(d)
	}
	d.add(units, now)
}

// maxSearch bounds the debts of one key that are searched for one to add to.
// Each is as good apart, and the likeliest are the newest.
const maxSearch = 2 * logSlices

func (l *ledger) find(like *debt) *debt {
	debts := l.debts[like.name]
	for _, d := range debts[max(len(debts)-maxSearch, 0):] {
		if d.kind == like.kind && d.mark == like.mark && d.due == like.due {
			return d
		}
	}
	return nil
}

func (l *ledger) file(d *debt) {
	if l.debts == nil {
		l.debts = map[name][]*debt{}
	}
	l.debts[d.name] = append(l.debts[d.name], d)
	l.next = min(l.next, d.due)
}

func (l *ledger) release(d *debt) {
	if l.held[d.kind] -= d.bytes(); d.kind == store.Force {
		l.owed--
	}
}

// take removes the debts that are due and can be sent. Each must be given to settle.
func (l *ledger) take(now quota.Time, reachable func(*debt) bool) (due []*debt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now < l.next {
		return nil
	}
	l.next = math.MaxInt64
	for n, debts := range l.debts {
		kept := slices.DeleteFunc(debts, func(d *debt) bool {
			switch {
			case now >= d.until:
				l.release(d)
			case now >= d.due && reachable(d):
				due = append(due, d)
			default:
				l.next = min(l.next, d.due)
				return false
			}
			return true
		})
		if len(kept) == 0 {
			delete(l.debts, n)
		} else if len(kept) < len(debts) {
			l.debts[n] = kept
		}
	}
	if len(l.debts) == 0 {
		l.debts = nil // a map never shrinks
	}
	return due
}

// fate is what became of a debt that was taken.
type fate uint8

const (
	done fate = iota
	unsent
	unknown
)

func (l *ledger) settle(d *debt, f fate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f == unsent {
		l.file(d)
		return
	}
	if l.release(d); f == unknown {
		l.lost++
	}
}

// hasDue reports whether a debt may be due.
func (l *ledger) hasDue(now quota.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.debts) > 0 && now >= l.next
}

func (l *ledger) counts() (owed, lost int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.owed, l.lost
}
