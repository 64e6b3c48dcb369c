package allocate

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"sort"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
)

// entry is a client's record: what it last asked for, and got.
type entry struct {
	wants, gets      Amount
	weight, priority int32
	whole            bool
}

const entryBytes = 25

var le = binary.LittleEndian

func (e entry) encode() []byte {
	b := le.AppendUint64(le.AppendUint64(make([]byte, 0, entryBytes), uint64(e.wants)), uint64(e.gets))
	b = le.AppendUint32(le.AppendUint32(b, uint32(e.weight)), uint32(e.priority))
	if e.whole {
		return append(b, 1)
	}
	return append(b, 0)
}

func decode(b []byte) (e entry, ok bool) {
	if len(b) != entryBytes {
		return e, false
	}
	e = entry{Amount(le.Uint64(b)), Amount(le.Uint64(b[8:])), int32(le.Uint32(b[16:])), int32(le.Uint32(b[20:])), b[24] == 1}
	return e, e.wants >= 0 && e.weight > 0
}

// sum is the wants and weights of some clients. Floats only choose the shares;
// the store's integers keep them within the capacity.
type sum struct{ wants, weight float64 }

func (e entry) sum() sum { return sum{float64(e.wants), float64(e.weight)} }

func (s sum) plus(t sum) sum  { return sum{s.wants + t.wants, s.weight + t.weight} }
func (s sum) minus(t sum) sum { return sum{s.wants - t.wants, s.weight - t.weight} }

// at is what one client takes when each unit of weight may have up to level.
func (s sum) at(level float64) float64 { return min(s.wants, level*s.weight) }

// member is a client in a census.
type member struct {
	name string
	entry
	// carry is the fraction left by the shares of the whole clients before it.
	carry float64
}

// rung is a client in the order in which a rising level satisfies them.
type rung struct {
	priority int32
	level    float64
	// upTo covers this rung and all before it.
	upTo sum
}

// census is a pool's clients at one moment. It tells any client's share in
// O(log n), also of one that has come or changed its mind since. It is read-only.
type census struct {
	members []member // by name
	rungs   []rung   // by falling priority, then rising level
}

func takeCensus(records []store.Record, p *Pool) *census {
	c := &census{make([]member, 0, len(records)), make([]rung, 0, len(records))}
	for _, r := range records {
		if e, ok := decode(r.Value); ok {
			c.members = append(c.members, member{name: r.Name, entry: e})
			c.rungs = append(c.rungs, rung{e.priority, float64(e.wants) / float64(e.weight), e.sum()})
		}
	}
	slices.SortFunc(c.rungs, func(a, b rung) int {
		if a.priority != b.priority {
			return cmp.Compare(b.priority, a.priority)
		}
		return cmp.Compare(a.level, b.level)
	})
	for i := 1; i < len(c.rungs); i++ {
		c.rungs[i].upTo = c.rungs[i].upTo.plus(c.rungs[i-1].upTo)
	}
	var carry float64
	for i := range c.members {
		if m := &c.members[i]; m.whole && p.Sharing.Divides() {
			m.carry = carry
			carry = math.Mod(carry+c.share(p, m.entry, m.entry).due, float64(One))
		}
	}
	return c
}

// find returns the zero member for a newcomer.
func (c *census) find(name string) member {
	i := sort.Search(len(c.members), func(i int) bool { return c.members[i].name >= name })
	if i < len(c.members) && c.members[i].name == name {
		return c.members[i]
	}
	return member{}
}

// first sums the first n rungs.
func (c *census) first(n int) sum {
	if n == 0 {
		return sum{}
	}
	return c.rungs[n-1].upTo
}

// share is one client's part of a pool.
type share struct {
	due float64
	// most is what fair sharing would give it if it wanted everything.
	most float64
	// equal is its part of the capacity by weight, and spare of what nobody wants.
	equal, spare float64
}

// share divides p as if the client's entry were now in place of was.
func (c *census) share(p *Pool, was, now entry) share {
	capacity, own := float64(p.Capacity), now.sum()
	all := c.first(len(c.rungs)).minus(was.sum()).plus(own)
	part := own.weight / all.weight
	s := share{equal: capacity * part, spare: max(capacity-all.wants, 0) * part}

	b := band{census: c}
	b.start = sort.Search(len(c.rungs), func(i int) bool { return c.rungs[i].priority <= now.priority })
	b.end = sort.Search(len(c.rungs), func(i int) bool { return c.rungs[i].priority < now.priority })
	above := c.first(b.start)
	if was.priority > now.priority {
		above = above.minus(was.sum())
	} else if was.priority == now.priority {
		b.without = was.sum()
	}
	capacity = max(capacity-above.wants, 0)

	s.most = b.level(capacity, own.weight) * own.weight
	if s.due = min(own.wants, s.most); p.Sharing == policy.Proportional {
		s.due = b.proportional(capacity, own)
	}
	return s
}

// band is the clients of one priority, without the one that is asking.
type band struct {
	*census
	start, end int
	without    sum
}

// split sums the clients whom level satisfies, and the others.
func (b band) split(level float64) (under, over sum) {
	i := b.start + sort.Search(b.end-b.start, func(i int) bool { return b.rungs[b.start+i].level > level })
	under, over = b.first(i).minus(b.first(b.start)), b.first(b.end).minus(b.first(i))
	if b.without.weight > 0 && b.without.wants/b.without.weight <= level {
		return under.minus(b.without), over
	}
	return under, over.minus(b.without)
}

// level is where capacity runs out if a client of this weight, who wants everything, joins the band.
func (b band) level(capacity, weight float64) float64 {
	satisfied := sort.Search(b.end-b.start, func(i int) bool {
		level := b.rungs[b.start+i].level
		under, over := b.split(level)
		return under.wants+level*(over.weight+weight) > capacity
	})
	reached := -1.0
	if satisfied > 0 {
		reached = b.rungs[b.start+satisfied-1].level
	}
	under, over := b.split(reached)
	return max(capacity-under.wants, 0) / (over.weight + weight)
}

func (b band) proportional(capacity float64, own sum) float64 {
	_, others := b.split(-1)
	all := others.plus(own)
	level := capacity / all.weight
	equal := own.at(level)
	if all.wants <= capacity || own.wants <= equal {
		return own.wants
	}
	under, over := b.split(level)
	taken := under.wants + level*over.weight + equal
	return equal + (own.wants-equal)*max(capacity-taken, 0)/max(all.wants-taken, 1)
}

// floor rounds a share down to an Amount, forgiving the floats' error.
func floor(x float64) Amount { return Amount(min(max(x, 0)+1e-3, float64(Max))) }

// inTurn rounds a share to whole units, up for some clients and down for others,
// so that the shares keep their sum. Who is lucky changes with the turn: steps
// of the golden ratio spread evenly, so each gets its fraction on average.
func inTurn(due, carry float64, turn int64) Amount {
	const golden = 0x9e3779b97f4a7c15
	phase := math.Ldexp(float64(uint64(turn)*golden), -64) * float64(One)
	return (floor(due) + Amount(carry+phase)%One).whole()
}
