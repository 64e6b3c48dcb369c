package redis

import (
	"encoding/base64"
	"encoding/binary"
	"strconv"
	"sync"

	"github.com/dchest/siphash"

	"github.com/weir/weir/store"
	"github.com/weir/weir/store/internal/guard"
)

const (
	// version is in every key. It changes when a stored value changes its meaning.
	version = "1"
	// tagCount divides evenly among the usual numbers of shards. More tags would make smaller
	// batches, and a script costs the server as much as seven operations.
	tagCount = 12
	slots    = 16384
)

// tags are hash tags whose slots lie at even distances.
var tags = sync.OnceValue(func() (tags [tagCount]string) {
	const stride = slots / tagCount
	for n, found := 0, 0; found < tagCount; n++ {
		name := strconv.FormatInt(int64(n), 36)
		slot := slotOf(name)
		if i := slot / stride; i < tagCount && slot%stride/16 == stride/32 && tags[i] == "" {
			tags[i] = "{" + name + "}"
			found++
		}
	}
	return tags
})

// slotOf is Cluster's CRC-16, which valkey-go does not export.
func slotOf(tag string) int {
	var crc uint16
	for i := range len(tag) {
		crc ^= uint16(tag[i]) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return int(crc % slots)
}

// name is what tells a key from the others of its lane.
type name [12]byte

// appendTo writes the name as text, so that tools can list keys.
func (n *name) appendTo(key []byte) []byte { return base64.RawURLEncoding.AppendEncode(key, n[:]) }

// locate names op's key, and picks its lane from Key alone, so that one user's rules share a call.
func (s *session) locate(op *store.Op) (n name, lane int) {
	le, hash := binary.LittleEndian, guard.FleetName(&s.secret, op)
	hi, lo := hash[0], hash[1]
	if s.cluster {
		lane = int((lo ^ op.Tally[1]) >> 32 * tagCount >> 32)
	}
	if op.Kind.OnMarker() {
		memberHi, memberLo := s.hashMember(op)
		hi, lo = hi^memberHi, lo^memberLo
	}
	le.PutUint64(n[:], hi)
	le.PutUint32(n[8:], uint32(lo))
	return n, lane
}

func (s *session) hashMember(op *store.Op) (hi, lo uint64) {
	le := binary.LittleEndian
	return siphash.Hash128(le.Uint64(s.secret[16:]), le.Uint64(s.secret[24:]), op.Member)
}

// member names the member of an operation on a set.
func (s *session) member(op *store.Op) uint64 {
	if !op.Kind.OnSet() {
		return 0
	}
	hash, _ := s.hashMember(op)
	if op.Kind == store.Probe && len(op.Member) == 0 {
		return ^hash // nobody's
	}
	return hash
}

// stem is how every key of a lane begins.
func (s *session) stem(lane int) string {
	if s.cluster {
		return s.prefix + tags()[lane]
	}
	return s.prefix
}
