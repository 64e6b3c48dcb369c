package memory

import (
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// set is the blob of a key whose members each lapse.
type set struct {
	holders ranking // by when they lapse
	// The waiters are in line by arrival, and in lapses by when they give up.
	line, lapses ranking
	// sum is the holders' weights, which are all 1 unless the set is weighted.
	sum      int64
	weighted bool
	// room is how many nodes have been paid for.
	room int
}

const (
	// setOverhead is a set and its entry in a half-empty map.
	setOverhead = 256
	// nodeBytes is a node and its entry in the index, with the slack of both.
	nodeBytes = 88
	// mostAdded is how many nodes one operation can add.
	mostAdded = 2
)

func setBytes(room int) int64 { return setOverhead + int64(room)*nodeBytes }

func (s *set) bytes() int64 { return setBytes(s.room) }

func (s *set) nodes() int { return len(s.holders.nodes) + len(s.line.nodes) + len(s.lapses.nodes) }

// ample is the room of a set that expects more.
func (s *set) ample() int { return s.nodes() + s.nodes()/8 + mostAdded }

func (s *set) hold(e entry) { s.sum += e.weight - s.holders.put(e).weight }

func (s *set) release(member uint64) { s.sum -= s.holders.remove(member).weight }

func (s *set) wait(member uint64, arrival, lapse quota.Time) {
	s.line.put(entry{member: member, at: arrival})
	s.lapses.put(entry{member: member, at: lapse})
}

func (s *set) leave(member uint64) {
	s.line.remove(member)
	s.lapses.remove(member)
}

func (s *set) dropLapsed(now quota.Time) {
	for s.holders.len() > 0 && s.holders.nth(0).at <= now {
		s.release(s.holders.nth(0).member)
	}
	for s.lapses.len() > 0 && s.lapses.nth(0).at <= now {
		s.leave(s.lapses.nth(0).member)
	}
}

// last is when r's last entry lapses, or 0.
func last(r *ranking) quota.Time {
	if r.len() == 0 {
		return 0
	}
	return r.nth(r.len() - 1).at
}

// arrival is where a Queue stands in line.
func (s *set) arrival(op *store.Op, member uint64) entry {
	if op.At != 0 {
		return entry{member: member, at: op.At}
	}
	if place, ok := s.line.get(member); ok {
		return place
	}
	return entry{member: member, at: op.Now}
}

// used counts the holders, and the waiters that op's member has to let in first.
func (s *set) used(op *store.Op, member uint64) int64 {
	waiters := s.line.len()
	if waiters == 0 {
		return s.sum
	}
	place, placed := s.line.get(member)
	if op.Kind == store.Queue {
		arrival := s.arrival(op, member)
		waiters, placed = s.line.rank(arrival), placed && place.before(arrival)
	}
	if placed {
		waiters--
	}
	return s.sum + int64(waiters)
}

func (s *set) state(op *store.Op, used int64) quota.State {
	var next quota.Time
	if n := s.holders.len(); n > 0 && s.weighted {
		next = s.holders.nth(0).at
	} else if n > 0 && used >= op.Quota.Limit {
		next = s.holders.nth(int(min(used-op.Quota.Limit, int64(n-1)))).at
	}
	return store.SetState(op.Quota, op.Now, used, next, last(&s.holders))
}

// noSet stands for the set of a key that has none. It is only read.
var noSet set

func (t *task) judgeSet(op *store.Op, now quota.Time) {
	s := &noSet
	if t.slot != nil {
		if t.set, _ = t.shard.blobs[t.key].(*set); t.set != nil {
			s = t.set
			s.dropLapsed(now)
		}
	}
	op.Result = store.Result{Now: now}
	used := s.used(op, t.member)
	op.State = s.state(op, used)
	_, t.held = s.holders.get(t.member)
	switch op.Kind {
	case store.Renew, store.Release:
		op.Fits = t.held
	case store.Grant:
		op.Fits = true
	default:
		op.Fits = t.held || used < op.Quota.Limit && s.holders.len() < quota.MaxMembers
	}
}

func (t *task) setLacksRoom(op *store.Op) bool {
	adds := !t.held && (op.Kind == store.Acquire || op.Kind == store.Queue || op.Kind == store.Grant)
	if !adds || t.set == nil {
		return adds
	}
	s := t.set
	if op.Kind != store.Queue && s.holders.free != 0 {
		return false
	}
	return s.nodes()+mostAdded > s.room
}

// setGrowth is the bytes that growSet takes from the shard, and whether the commons can spare the rest.
func (t *task) setGrowth() (bytes int64, spare bool) {
	if t.set == nil {
		return setBytes(mostAdded), true
	}
	own, common := splitBlob(setBytes(t.set.ample()))
	oldOwn, oldCommon := splitBlob(t.set.bytes())
	c := t.shard.commons
	return own - oldOwn, common == oldCommon || c.sets.Load()+common-oldCommon <= c.mostSets
}

func (t *task) growSet() {
	if t.shard.dropBlob(t.slot); t.set == nil {
		t.set = &set{}
	}
	t.set.room = t.set.ample()
	t.shard.setBlob(t.slot, t.set)
}

func (t *task) applyToSet(op *store.Op, now quota.Time) {
	s, q := t.set, op.Quota
	if s == nil {
		return
	}
	if op.Kind == store.Queue {
		// The member's place may be about to go, so the waiters ahead of it are counted first.
		ahead := s.used(op, t.member) - s.sum
		t.change(op, now)
		op.State = s.state(op, s.sum+ahead)
	} else if op.Applied {
		t.change(op, now)
		op.State = s.state(op, s.used(op, t.member))
	}
	var fill uint8
	if s.holders.len()+s.line.len() > 0 {
		if fill = atLimit; q.Algorithm != quota.Leases {
			fill = fillOf(q, op.State, now)
		}
	}
	if op.Applied || op.Kind == store.Queue || fill != t.slot.fill() || t.slot.expiry == vacated {
		t.slot.setFill(fill)
		t.shard.keep(t.slot, expiryAfter(max(last(&s.holders), last(&s.lapses), now)))
	}
	if live := s.holders.len() + 2*s.line.len(); s.room > 4*live+fewNodes {
		t.shard.dropBlob(t.slot)
		s.holders.compact()
		s.line.compact()
		s.lapses.compact()
		s.room = s.ample()
		t.shard.setBlob(t.slot, s)
	}
}

// change carries out an applied operation, or finds a Queue its place in line.
func (t *task) change(op *store.Op, now quota.Time) {
	s, q := t.set, op.Quota
	if !op.Applied {
		if _, placed := s.line.get(t.member); !t.held && (placed || !op.Degraded && s.line.len() < quota.MaxMembers) {
			s.wait(t.member, s.arrival(op, t.member).at, now+store.Patience.Microseconds())
		}
		return
	}
	s.leave(t.member)
	own, _ := s.holders.get(t.member)
	switch op.Kind {
	case store.Release:
		s.release(t.member)
		return
	case store.Grant:
		if !t.held && s.holders.len() >= quota.MaxMembers {
			return
		}
		op.Granted = min(op.Cost, max(q.Limit-(s.sum-own.weight), 0))
		own.weight, s.weighted = op.Granted, true
	case store.Renew:
	default:
		own.weight = 1
	}
	if own.member, own.at = t.member, now+q.Period.Microseconds(); q.Algorithm == quota.FixedWindow {
		if own.at = last(&s.holders); own.at == 0 {
			own.at = q.WindowEnd(now)
		}
	}
	s.hold(own)
}

func (*set) kind() frameKind { return setFrame }

const (
	setHead     = 9
	memberBytes = 24
)

func (s *set) appendTo(b []byte) []byte {
	var weighted byte
	if s.weighted {
		weighted = 1
	}
	b = le.AppendUint32(le.AppendUint32(append(b, weighted), uint32(s.holders.len())), uint32(s.line.len()))
	add := func(member uint64, lapse, other int64) {
		b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, member), uint64(lapse)), uint64(other))
	}
	for e := range s.holders.all {
		add(e.member, e.at, e.weight)
	}
	for e := range s.lapses.all {
		place, _ := s.line.get(e.member)
		add(e.member, e.at, place.at)
	}
	return b
}

func readSet(b []byte) (_ blob, rest []byte, ok bool) {
	if len(b) < setHead {
		return nil, nil, false
	}
	s, holders, waiters := &set{weighted: b[0] == 1}, int64(le.Uint32(b[1:])), int64(le.Uint32(b[5:]))
	if b = b[setHead:]; holders+waiters > int64(len(b))/memberBytes {
		return nil, nil, false
	}
	for i := range holders + waiters {
		member, lapse, other := le.Uint64(b), int64(le.Uint64(b[8:])), int64(le.Uint64(b[16:]))
		if b = b[memberBytes:]; i < holders {
			s.hold(entry{member, lapse, other})
		} else {
			s.wait(member, other, lapse)
		}
	}
	s.room = s.nodes()
	return s, b, true
}
