package memory

import "github.com/weir/weir/quota"

const (
	setHead     = 9
	memberBytes = 24

	// The flags of a set's record.
	setWeighted = 1
	setPartial  = 2 // it lists only the members that have changed; one that has left lapses at 0
)

func (*set) kind() frameKind { return setFrame }

func (s *set) saved() {
	if s.unsaved = nil; s.nodes() > fewNodes {
		s.unsaved = new([]uint64)
	}
}

// noteChanged gives the list up once the whole set is about as cheap to save. A member that merely lapses needs no note.
func (s *set) noteChanged(member uint64) {
	switch {
	case s.unsaved == nil:
	case len(*s.unsaved) >= int(s.nodes())/4:
		s.unsaved = nil
	default:
		*s.unsaved = append(*s.unsaved, member)
	}
}

func (s *set) appendTo(b []byte, whole bool) []byte {
	var flags byte
	if s.weighted {
		flags = setWeighted
	}
	head := func(flags byte, holders, waiters int) {
		b = le.AppendUint32(le.AppendUint32(append(b, flags), uint32(holders)), uint32(waiters))
	}
	add := func(member uint64, lapse, other int64) {
		b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, member), uint64(lapse)), uint64(other))
	}
	addWaiter := func(member uint64, lapse quota.Time) {
		place, _ := s.line.get(member)
		add(member, lapse, place.at)
	}
	if whole || s.unsaved == nil {
		head(flags, s.holders.len(), s.line.len())
		for e := range s.holders.all {
			add(e.member, e.at, e.weight)
		}
		for e := range s.lapses.all {
			addWaiter(e.member, e.at)
		}
		return b
	}
	head(flags|setPartial, len(*s.unsaved), len(*s.unsaved))
	for _, member := range *s.unsaved {
		e, _ := s.holders.get(member)
		add(member, e.at, e.weight)
	}
	for _, member := range *s.unsaved {
		e, _ := s.lapses.get(member)
		addWaiter(member, e.at)
	}
	return b
}

// readSet needs no earlier record that has expired, as all of its members have lapsed.
func readSet(b []byte, earlier blob, now quota.Time) (_ blob, rest []byte, ok bool) {
	if len(b) < setHead {
		return nil, nil, false
	}
	flags, holders, waiters := b[0], int64(le.Uint32(b[1:])), int64(le.Uint32(b[5:]))
	if b = b[setHead:]; holders+waiters > int64(len(b))/memberBytes {
		return nil, nil, false
	}
	s, _ := earlier.(*set)
	if s == nil || flags&setPartial == 0 {
		s = newSet()
	}
	for i := range holders + waiters {
		member, lapse, other := le.Uint64(b), int64(le.Uint64(b[8:])), int64(le.Uint64(b[16:]))
		switch b = b[memberBytes:]; {
		case i < holders && lapse == 0:
			s.release(member)
		case i < holders:
			s.hold(entry{member, lapse, other})
		case lapse == 0:
			s.leave(member)
		default:
			s.wait(member, other, lapse)
		}
	}
	s.dropLapsed(now - second) // with the grace that keys get
	s.weighted, s.room = flags&setWeighted != 0, s.nodes()
	return s, b, true
}
