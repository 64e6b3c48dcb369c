// Package compare tells what a change of policy does, from the decisions that
// the old and the new policy give on the same requests.
//
// It compares how much each rule refuses, not single verdicts: two sound
// limiters whose windows open at different moments disagree on many requests.
// Its memory depends on the policies alone.
package compare

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/topk"
	"github.com/weir/weir/policy"
)

// keysHeld is the size of the tables of newly refused and newly admitted keys.
const keysHeld = 2048

// The two policies, as indexes.
const (
	before = iota
	after
)

// Options configures a Comparison. The zero value pairs rules by id or name, under DefaultGate.
type Options struct {
	Gate     Gate
	Mappings []Mapping
}

// Comparison adds up pairs of decisions. It is not safe for concurrent use.
type Comparison struct {
	gate     Gate
	sides    [2]side
	groups   []*group
	requests uint64
	// flips and keys are indexed by the side that alone refused.
	flips [2]uint64
	keys  [2]*topk.Sketch[Key]
	// touched holds the groups that the request in hand met.
	touched []*group
}

// side is one of the policies.
type side struct {
	version string
	// members holds the rules by their Number, and then the block entries.
	members []*member
	byName  map[string]*member
	totals  Totals
	// met holds the members that the request in hand met.
	met []*member
}

// member is a rule or a block entry.
type member struct {
	name, id string
	shadow   bool
	manner   uint64
	group    *group
	// last is the request that it last met.
	matched, last uint64
}

// group is some old rules and the new ones that stand for them.
type group struct {
	members [2][]*member
	counts  [2]Counts
	// moved counts the requests that left the group, by the new rule that gained them.
	moved       map[*member]uint64
	differences difference
	// last is the request that it last met, and now how each side judged that.
	last uint64
	now  [2]judgement
}

type judgement struct {
	met, refused, over bool
	// first and end bound its outcomes, among which those of other groups may lie.
	first, end int
}

// difference is a set of ways in which the sides judged some request unalike.
type difference uint8

const (
	inTraffic difference = 1 << iota
	inKey
	inLimit
	inMode
	inAlignment
)

// New returns an empty comparison. It fails if a mapping names a rule that is not there, or one twice.
func New(old, current *policy.Policy, o Options) (*Comparison, error) {
	c := &Comparison{gate: o.Gate, sides: [2]side{newSide(old), newSide(current)}}
	if c.gate == (Gate{}) {
		c.gate = DefaultGate
	}
	c.keys = [2]*topk.Sketch[Key]{topk.New[Key](keysHeld), topk.New[Key](keysHeld)}
	if err := c.pair(o.Mappings); err != nil {
		return nil, err
	}
	return c, nil
}

func newSide(p *policy.Policy) side {
	s := side{version: p.Version, byName: map[string]*member{}}
	for _, r := range p.Rules {
		s.members = append(s.members, &member{name: r.Name, id: r.ID, shadow: r.Mode == policy.Shadow, manner: manner(p, r)})
	}
	for _, f := range p.Block.List {
		s.members = append(s.members, &member{name: f.Name, id: f.Name})
	}
	for _, m := range s.members {
		s.byName[m.name] = m
	}
	return s
}

// member is nil for a rule that an operator has added to the policy.
func (s *side) member(r *policy.Rule) *member {
	if r.Number < len(s.members) && s.members[r.Number].name == r.Name {
		return s.members[r.Number]
	}
	return s.byName[r.Name]
}

// manner is a digest of what a rule counts and how it punishes, which its outcomes do not show.
func manner(p *policy.Policy, r *policy.Rule) uint64 {
	text := fmt.Sprint(r.CountRefused, r.Settles, r.CountOn, r.ClearOn, r.Dedupe)
	for _, slot := range r.Distinct {
		text += " " + p.Attributes[slot].Name
	}
	if b := r.Ban; b != nil {
		text += fmt.Sprint(b.Offence, b.Offences.String(), b.Term.Period, b.Everywhere)
	}
	return xxhash.Sum64String(text)
}

// Add takes the two policies' decisions on one request, and keeps neither. A rule that New was
// not told of, as one added in an emergency, shows only in the totals and the keys.
func (c *Comparison) Add(old, current *weir.Decision) {
	c.requests++
	c.touched = c.touched[:0]
	c.read(before, old)
	c.read(after, current)
	for _, g := range c.touched {
		for i := range g.now {
			g.counts[i].add(g.now[i])
		}
		switch {
		case !g.now[after].met:
			g.differences |= inTraffic
			c.noteMove(g)
		case !g.now[before].met:
			g.differences |= inTraffic
		default:
			g.differences |= c.differences(g, old, current)
		}
	}
	switch {
	case old.Allowed && !current.Allowed:
		c.noteFlip(after, current)
	case current.Allowed && !old.Allowed:
		c.noteFlip(before, old)
	}
}

func (c *Comparison) read(which int, d *weir.Decision) {
	s := &c.sides[which]
	s.totals.add(d)
	s.met = s.met[:0]
	if m := s.byName[d.Rule]; m != nil && d.Reason == weir.Blocked {
		j := c.meet(which, m)
		j.over, j.refused = true, true
	}
	for i := range d.Rules {
		o := &d.Rules[i]
		m := s.member(o.Rule)
		if m == nil {
			continue
		}
		j := c.meet(which, m)
		if j.end == 0 {
			j.first = i
		}
		j.end, j.over, j.refused = i+1, j.over || o.Over, j.refused || o.Over && o.Mode == policy.Enforce
	}
}

func (c *Comparison) meet(which int, m *member) *judgement {
	g := m.group
	if g.last != c.requests {
		g.last, g.now, c.touched = c.requests, [2]judgement{}, append(c.touched, g)
	}
	if s := &c.sides[which]; m.last != c.requests {
		m.last, m.matched, s.met = c.requests, m.matched+1, append(s.met, m)
	}
	g.now[which].met = true
	return &g.now[which]
}

// noteMove finds the new rules that gained a request which g lost.
func (c *Comparison) noteMove(g *group) {
	for _, m := range c.sides[after].met {
		if !m.group.now[before].met {
			g.moved[m]++
		}
	}
}

// differences compares the outcomes of a group that both sides met, limit by limit.
func (c *Comparison) differences(g *group, old, current *weir.Decision) (found difference) {
	var few [2][4]*weir.Outcome
	was, is := c.outcomes(g, before, old, few[before][:0]), c.outcomes(g, after, current, few[after][:0])
	if len(was) != len(is) {
		return inLimit
	}
	for i, a := range was {
		b := is[i]
		p, q := a.Quota, b.Quota
		if !bytes.Equal(a.KeyBytes(), b.KeyBytes()) {
			found |= inKey
		}
		if a.Mode != b.Mode {
			found |= inMode
		}
		if p.Limit != q.Limit || p.Capacity() != q.Capacity() || p.Period != q.Period || p.Algorithm != q.Algorithm ||
			a.Unit != b.Unit || a.Cost != b.Cost || c.sides[before].member(a.Rule).manner != c.sides[after].member(b.Rule).manner {
			found |= inLimit
		}
		if p.Align != q.Align || p.Zone.String() != q.Zone.String() {
			found |= inAlignment
		}
	}
	return found
}

func (c *Comparison) outcomes(g *group, which int, d *weir.Decision, into []*weir.Outcome) []*weir.Outcome {
	for i := g.now[which].first; i < g.now[which].end; i++ {
		o := &d.Rules[i]
		if m := c.sides[which].member(o.Rule); m != nil && m.group == g && o.Reason != weir.Banned {
			into = append(into, o)
		}
	}
	return into
}

// noteFlip counts a request that only one side refused, against the key that it named.
func (c *Comparison) noteFlip(which int, d *weir.Decision) {
	c.flips[which]++
	rule := xxhash.Sum64String(d.Rule)
	if o := d.Tightest(); o != nil {
		c.keys[which].Add(rule^xxhash.Sum64(o.KeyBytes()), 1, func() Key { return Key{d.Rule, o.Key()} })
		return
	}
	ip := d.Attribute("ip")
	c.keys[which].Add(rule^xxhash.Sum64String(ip), 1, func() Key {
		if ip == "" {
			return Key{Rule: d.Rule}
		}
		return Key{d.Rule, "ip=" + ip}
	})
}

// rehearsal reports whether the group is in shadow on both sides, so that all it can change is what it would refuse.
func (g *group) rehearsal() bool {
	for i, members := range g.members {
		if len(members) == 0 || g.counts[i].Refused > 0 || slices.ContainsFunc(members, func(m *member) bool { return !m.shadow }) {
			return false
		}
	}
	return true
}
