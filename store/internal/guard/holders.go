package guard

import (
	"container/list"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	holderShards = 64
	// maxHolders, at some 250 bytes each, bounds the leases that are remembered.
	maxHolders = 1 << 17
)

// holders remembers the leases that the backend granted or renewed through this
// node, so that they count against its share in an outage.
type holders struct {
	names  namer
	size   atomic.Int64
	shards [holderShards]holderShard
}

type holderShard struct {
	sync.Mutex
	// keys lists each key's holders by when they were granted.
	keys    map[name]*list.List
	members map[name]*list.Element
}

// holder's times are on the backend's clock.
type holder struct {
	name      name
	at, until quota.Time
}

func holderOf(e *list.Element) *holder { return e.Value.(*holder) }

// onLease reports whether op is about a lease whose node keeps a share.
func onLease(op *store.Op) bool {
	return op.Quota.Algorithm == quota.Leases && op.Posture == store.Local && op.Kind != store.Grant && !op.Kind.OnMarker()
}

func (h *holders) lock(op *store.Op) (sh *holderShard, key, member name) {
	key, member = h.names.of(op), h.names.ofMember(op)
	sh = &h.shards[key[0]%holderShards]
	sh.Lock()
	return sh, key, member
}

// remove does nothing if e is nil.
func (h *holders) remove(sh *holderShard, key name, e *list.Element) {
	if e == nil {
		return
	}
	l := sh.keys[key]
	if l.Remove(e); l.Len() == 0 {
		delete(sh.keys, key)
	}
	delete(sh.members, holderOf(e).name)
	h.size.Add(-1)
}

// trim forgets the key's holders that have lapsed, and the oldest until at most so
// many were granted before now. It returns those that are left, or nil.
func (h *holders) trim(sh *holderShard, key name, now quota.Time, most int64) *list.List {
	l := sh.keys[key]
	if l == nil {
		return nil
	}
	for e := l.Back(); e != nil && int64(l.Len()) > most && holderOf(e).at >= now; e = e.Prev() {
		most++
	}
	for l.Len() > 0 && (int64(l.Len()) > most || holderOf(l.Front()).until <= now) {
		h.remove(sh, key, l.Front())
	}
	return sh.keys[key]
}

// observe takes in the backend's answer to op. A ticket may be finished on another
// node, so this one never believes that it has more holders than the backend does.
func (h *holders) observe(op *store.Op) {
	sh, key, member := h.lock(op)
	defer sh.Unlock()
	granted, others := op.Applied && op.Kind.OnSet() && op.Kind != store.Release, op.State.Used
	if granted {
		others--
	}
	if granted || op.Kind == store.Renew && !op.Fits {
		h.remove(sh, key, sh.members[member])
	}
	l := h.trim(sh, key, op.Now, max(others, 0))
	if !granted || h.size.Load() >= maxHolders {
		return
	}
	if sh.keys == nil {
		sh.keys, sh.members = map[name]*list.List{}, map[name]*list.Element{}
	}
	if l == nil {
		l = list.New()
		sh.keys[key] = l
	}
	e := l.PushBack(&holder{member, op.Now, op.Now + op.Quota.Period.Microseconds()})
	for e.Prev() != nil && holderOf(e.Prev()).at > op.Now { // callers wake in any order
		l.MoveBefore(e, e.Prev())
	}
	sh.members[member] = e
	h.size.Add(1)
}

// drop forgets op's member, and reports whether it held a lease. It comes before a
// Release is sent: afterwards, another call's answer could trim a true holder in its place.
func (h *holders) drop(op *store.Op) bool {
	if h.size.Load() == 0 {
		return false
	}
	sh, key, member := h.lock(op)
	defer sh.Unlock()
	e := sh.members[member]
	h.remove(sh, key, e)
	return e != nil
}

// holding is what a node holds of one key.
type holding struct {
	// others counts the holders but for the operation's member; own says that it is one too.
	others int64
	own    bool
	// first and last are when their leases end.
	first, last quota.Time
}

func (h *holders) of(op *store.Op, now quota.Time) holding {
	sh, key, member := h.lock(op)
	defer sh.Unlock()
	l := h.trim(sh, key, now, maxHolders)
	if l == nil {
		return holding{}
	}
	held := holding{int64(l.Len()), sh.members[member] != nil, holderOf(l.Front()).until, holderOf(l.Back()).until}
	if held.own {
		held.others--
	}
	return held
}

// narrow leaves of a share what the holders do not take. One of them always fits.
func (held holding) narrow(share *quota.Quota) {
	if share.Limit = max(share.Limit-held.others, 0); held.own {
		share.Limit = quota.MaxMembers
	}
}

// widen turns the result of an operation on a narrowed share into one on the whole share.
func (held holding) widen(twin *store.Op, share quota.Quota) {
	s, period := twin.State, share.Period.Microseconds()
	*twin.Quota = share
	twin.State = store.SetState(&share, twin.Now, s.Used+held.others, held.first, max(held.last, s.Time+period))
}

func (h *holders) sweep(now quota.Time) {
	for i := range h.shards {
		sh := &h.shards[i]
		sh.Lock()
		for key := range sh.keys {
			h.trim(sh, key, now, maxHolders)
		}
		sh.Unlock()
	}
}
