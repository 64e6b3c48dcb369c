package weir

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// The flags in a hold's first byte, above its kind.
const (
	holdShadow = 1 << (iota + 2)
	holdOnNode
	holdSettles
	holdCounting // and the bit above it
	holdKinds    = holdShadow - 1
)

func (t *ticket) append(b []byte) []byte {
	b = appendQuota(appendBytes(b, t.key), t.lifetime)
	for i := range t.holds {
		h := &t.holds[i]
		head := byte(h.kind) | byte(h.counting)*holdCounting | flagIf(h.shadow, holdShadow) | flagIf(h.onNode, holdOnNode) | flagIf(h.terms.settles, holdSettles)
		b = appendQuota(appendTally(append(b, head, byte(h.posture)), h.tally), h.quota)
		if b = t.appendKey(b, i); h.kind == slotHold {
			b = appendBytes(b, h.member)
			continue
		}
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(h.cost)), uint64(h.receipt))
		b = appendStatuses(appendStatuses(appendBytes(b, h.terms.unit), h.terms.countOn), h.terms.clearOn)
		if s := h.sentence; h.kind == offenceHold {
			b = appendBytes(appendBytes(appendQuota(appendTally(b, s.tally), s.quota), s.key), h.terms.rule)
		}
	}
	return b
}

// read reports whether b is whole.
func (t *ticket) read(b []byte) bool {
	r := &ticketReader{rest: b, seen: &t.quotas}
	t.key, t.lifetime, t.holds = r.bytes(), r.quota(), t.holds[:0]
	for len(r.rest) > 0 {
		head, own := r.take(2), &t.terms
		if len(t.holds) > 0 {
			own = new(terms)
		}
		*own = terms{settles: head[0]&holdSettles != 0}
		t.holds = append(t.holds, hold{
			kind: holdKind(head[0] & holdKinds), shadow: head[0]&holdShadow != 0, onNode: head[0]&holdOnNode != 0, posture: store.Posture(head[1]),
			counting: store.Counting(head[0] / holdCounting), terms: own, tally: r.tally(), quota: r.quota(), key: t.readKey(r),
		})
		h := &t.holds[len(t.holds)-1]
		if h.kind == slotHold {
			h.member = r.bytes()
			continue
		}
		h.cost, h.receipt = int64(r.number()), int64(r.number())
		h.terms.unit, h.terms.countOn, h.terms.clearOn = string(r.bytes()), r.statuses(), r.statuses()
		if h.kind == offenceHold {
			h.sentence, h.terms.rule = &sentence{tally: r.tally(), quota: r.quota(), key: string(r.bytes())}, string(r.bytes())
		}
	}
	return !r.broken
}

// appendKey writes a long key once: as 0 and its bytes, and after that as 1 for the marker's or 2+n for hold n's.
func (t *ticket) appendKey(b []byte, i int) []byte {
	key := t.holds[i].key
	if bytes.Equal(key, t.key) {
		return append(b, 1)
	}
	if n := slices.IndexFunc(t.holds[:i], func(h hold) bool { return bytes.Equal(h.key, key) }); n >= 0 {
		return binary.AppendUvarint(b, uint64(2+n))
	}
	return appendBytes(append(b, 0), key)
}

func (t *ticket) readKey(r *ticketReader) []byte {
	switch n := r.number(); {
	case n == 0:
		return r.bytes()
	case n == 1:
		return t.key
	case n-2 < uint64(len(t.holds)):
		return t.holds[n-2].key
	}
	r.fail()
	return nil
}

func flagIf(up bool, flag byte) byte {
	if up {
		return flag
	}
	return 0
}

func appendBytes[T string | []byte](b []byte, value T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(value))), value...)
}

func appendTally(b []byte, t store.Tally) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, t[0]), t[1])
}

func appendQuota(b []byte, q *quota.Quota) []byte {
	b, _ = q.AppendBinary(b) // A policy's quotas are valid, and name their zones.
	return b
}

func appendStatuses(b []byte, statuses policy.Statuses) []byte {
	b = binary.AppendUvarint(b, uint64(len(statuses)))
	for _, s := range statuses {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(s[0])), uint64(s[1]))
	}
	return b
}

// ticketReader gives zeros once it has run out.
type ticketReader struct {
	rest   []byte
	broken bool
	seen   *seenQuotas
}

// seenQuotas spares reading the same few quotas again. A store may keep one, so none is ever changed.
type seenQuotas struct {
	entries [4]struct {
		encoded []byte
		quota   *quota.Quota
	}
	next int
}

func (r *ticketReader) fail() { r.rest, r.broken = nil, true }

func (r *ticketReader) take(n int) (b []byte) {
	if n > len(r.rest) {
		r.fail()
		return make([]byte, n)
	}
	b, r.rest = r.rest[:n], r.rest[n:]
	return b
}

func (r *ticketReader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// length is a count of things that each take a byte or more.
func (r *ticketReader) length() int { return int(min(r.number(), uint64(len(r.rest)+1))) }

func (r *ticketReader) bytes() []byte { return r.take(r.length()) }

func (r *ticketReader) tally() store.Tally {
	return store.Tally{binary.LittleEndian.Uint64(r.take(8)), binary.LittleEndian.Uint64(r.take(8))}
}

func (r *ticketReader) quota() *quota.Quota {
	for i := range r.seen.entries {
		if e := &r.seen.entries[i]; e.quota != nil && bytes.HasPrefix(r.rest, e.encoded) {
			r.take(len(e.encoded))
			return e.quota
		}
	}
	q, rest, err := quota.ReadBinary(r.rest)
	if err != nil {
		r.fail()
		return &q
	}
	e := &r.seen.entries[r.seen.next]
	e.encoded, e.quota = append(e.encoded[:0], r.take(len(r.rest)-len(rest))...), &q
	r.seen.next = (r.seen.next + 1) % len(r.seen.entries)
	return &q
}

func (r *ticketReader) statuses() (statuses policy.Statuses) {
	for range r.length() {
		statuses = append(statuses, [2]uint16{uint16(r.number()), uint16(r.number())})
	}
	return statuses
}
