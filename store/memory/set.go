package memory

import (
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// set is the blob of a key whose members each lapse.
type set struct {
	holders ranking // by when they lapse
	// sum is the holders' weights, which are all 1 unless the set is weighted.
	sum int64
	*waiters
	// unsaved is nil unless the state file has the set, but for the members that it lists.
	unsaved *[]uint64
	// room is how many nodes have been paid for.
	room     int32
	weighted bool
	// one is the holders' nodes while a single one will do, which saves an allocation and a cache miss.
	one [1]node
}

// waiters are in line by arrival, and in lapses by when they give up.
type waiters struct{ line, lapses ranking }

var (
	// noWaiters and noSet stand for what a key does not have. They are only read.
	noWaiters waiters
	noSet     = set{waiters: &noWaiters}
)

const (
	// setOverhead is a set, its waiters and its place among the blobs.
	setOverhead = 256
	// nodeBytes is a node and its entry in the index, with the slack of both.
	nodeBytes = 88
	// mostAdded is how many nodes one operation can add.
	mostAdded = 2
)

func newSet() *set {
	s := &set{waiters: &noWaiters}
	s.holders.nodes = s.one[:0]
	return s
}

func setBytes(room int32) int64 { return setOverhead + int64(room)*nodeBytes }

func (s *set) bytes() int64 { return setBytes(s.room) }

func (s *set) nodes() int32 {
	return int32(len(s.holders.nodes) + len(s.line.nodes) + len(s.lapses.nodes))
}

// ample is the room of a set that expects more.
func (s *set) ample() int32 { return s.nodes() + s.nodes()/8 + mostAdded }

func (s *set) hold(e entry) { s.sum += e.weight - s.holders.put(e).weight }

func (s *set) release(member uint64) { s.sum -= s.holders.remove(member).weight }

func (s *set) wait(member uint64, arrival, lapse quota.Time) {
	if s.waiters == &noWaiters {
		s.waiters = &waiters{}
	}
	s.line.put(entry{member: member, at: arrival})
	s.lapses.put(entry{member: member, at: lapse})
}

// leave reports whether the member was in line.
func (s *set) leave(member uint64) (waited bool) {
	if _, waited = s.line.get(member); waited {
		s.line.remove(member)
		s.lapses.remove(member)
	}
	return waited
}

func (s *set) dropLapsed(now quota.Time) {
	if s.holders.root != 0 && s.holders.last <= now { // as at the end of a window, however many there are
		s.holders.clear()
		s.sum = 0
	}
	for s.holders.root != 0 && s.holders.first <= now {
		s.release(s.holders.nth(0).member)
	}
	for s.lapses.root != 0 && s.lapses.first <= now {
		s.leave(s.lapses.nth(0).member)
	}
}

// compact gives back the memory of unused nodes.
func (s *set) compact() {
	if s.holders.compact(); s.line.root == 0 {
		s.waiters = &noWaiters
	} else {
		s.line.compact()
		s.lapses.compact()
	}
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
		next = s.holders.first
	} else if n > 0 && used >= op.Quota.Limit {
		next = s.holders.nth(int(min(used-op.Quota.Limit, int64(n-1)))).at
	}
	return store.SetState(op.Quota, op.Now, used, next, s.holders.last)
}
