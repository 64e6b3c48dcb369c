package memory

// entry is a member of a ranking, which orders entries by at and then by member.
type entry struct {
	member     uint64
	at, weight int64
}

func (e entry) before(other entry) bool {
	return e.at < other.at || e.at == other.at && e.member < other.member
}

// ranking finds entries by member and by rank in O(log n). It is a treap whose
// priorities come from the members, which are secret hashes.
type ranking struct {
	// Nodes are numbered from 1, so that 0 is none. Unused ones have size 0, and chain by left.
	nodes      []node
	root, free int32
	index      map[uint64]int32 // nil while there are few
	// first and last are the at of the entries at either end, or 0 if there are none.
	first, last int64
}

type node struct {
	entry
	left, right, size int32
}

// fewNodes are searched faster than they are indexed.
const fewNodes = 16

func (r *ranking) node(n int32) *node { return &r.nodes[n-1] }

func (r *ranking) size(n int32) int32 {
	if n == 0 {
		return 0
	}
	return r.node(n).size
}

func (r *ranking) len() int { return int(r.size(r.root)) }

func (r *ranking) get(member uint64) (entry, bool) {
	if r.index != nil {
		if n := r.index[member]; n != 0 {
			return r.node(n).entry, true
		}
		return entry{}, false
	}
	for i := range r.nodes {
		if n := &r.nodes[i]; n.member == member && n.size > 0 {
			return n.entry, true
		}
	}
	return entry{}, false
}

// put adds e, and returns the entry that it replaces, or a zero one.
func (r *ranking) put(e entry) entry {
	old := r.remove(e.member)
	n := r.free
	if n == 0 {
		r.nodes = append(r.nodes, node{})
		n = int32(len(r.nodes))
	}
	r.free = r.node(n).left
	*r.node(n) = node{entry: e, size: 1}
	if r.root == 0 {
		r.root, r.first, r.last = n, e.at, e.at
	} else {
		low, high := r.split(r.root, e)
		r.root, r.first, r.last = r.join(r.join(low, n), high), min(r.first, e.at), max(r.last, e.at)
	}
	if r.index != nil {
		r.index[e.member] = n
	} else if len(r.nodes) > fewNodes { // and none is unused, as the slice has just grown
		r.index = make(map[uint64]int32, len(r.nodes))
		for i := range r.nodes {
			r.index[r.nodes[i].member] = int32(i + 1)
		}
	}
	return old
}

// remove returns the member's entry, or a zero one.
func (r *ranking) remove(member uint64) entry {
	e, ok := r.get(member)
	if !ok {
		return e
	}
	link := &r.root
	for n := r.node(*link); n.member != member; n = r.node(*link) {
		if n.size--; e.before(n.entry) {
			link = &n.left
		} else {
			link = &n.right
		}
	}
	gone := *link
	*link = r.join(r.node(gone).left, r.node(gone).right)
	*r.node(gone), r.free = node{left: r.free}, gone
	if r.index != nil {
		delete(r.index, member)
	}
	switch {
	case r.root == 0:
		r.first, r.last = 0, 0
	case e.at == r.first:
		r.first = r.nth(0).at
	case e.at == r.last:
		r.last = r.nth(r.len() - 1).at
	}
	return e
}

// nth counts from 0.
func (r *ranking) nth(rank int) entry {
	for n := r.node(r.root); ; {
		switch left := int(r.size(n.left)); {
		case rank < left:
			n = r.node(n.left)
		case rank > left:
			n, rank = r.node(n.right), rank-left-1
		default:
			return n.entry
		}
	}
}

// rank counts the entries before e.
func (r *ranking) rank(e entry) (count int) {
	for i := r.root; i != 0; {
		if n := r.node(i); n.before(e) {
			i, count = n.right, count+int(r.size(n.left))+1
		} else {
			i = n.left
		}
	}
	return count
}

func (r *ranking) all(yield func(entry) bool) {
	for i := range r.nodes {
		if r.nodes[i].size > 0 && !yield(r.nodes[i].entry) {
			return
		}
	}
}

// clear removes every entry at once.
func (r *ranking) clear() { *r = ranking{nodes: r.nodes[:0]} }

// compact gives back the memory of unused nodes.
func (r *ranking) compact() {
	old := *r
	*r = ranking{}
	for e := range old.all {
		r.put(e)
	}
}

// split parts a tree into the entries before e and the rest.
func (r *ranking) split(i int32, e entry) (low, high int32) {
	if i == 0 {
		return 0, 0
	}
	if n := r.node(i); n.before(e) {
		n.right, high = r.split(n.right, e)
		n.size -= r.size(high)
		return i, high
	}
	n := r.node(i)
	low, n.left = r.split(n.left, e)
	n.size -= r.size(low)
	return low, i
}

// join takes trees of which all of low comes before all of high.
func (r *ranking) join(low, high int32) int32 {
	if low == 0 || high == 0 {
		return low | high
	}
	l, h := r.node(low), r.node(high)
	// Members break ties in the order, so their priority has to be scrambled.
	if l.member*0x9e3779b97f4a7c15 > h.member*0x9e3779b97f4a7c15 {
		l.size += h.size
		l.right = r.join(l.right, high)
		return low
	}
	h.size += l.size
	h.left = r.join(low, h.left)
	return high
}
