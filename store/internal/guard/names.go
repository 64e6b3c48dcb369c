package guard

import (
	"encoding/binary"
	"hash/maphash"

	"github.com/dchest/siphash"

	"github.com/weir/weir/store"
)

// name stands for a tally and key. Clients cannot aim at one, as the hash is keyed.
type name [2]uint64

// namer makes names that last as long as the process.
type namer [2]maphash.Seed

func newNamer() namer { return namer{maphash.MakeSeed(), maphash.MakeSeed()} }

func (n namer) of(op *store.Op) name {
	return name{maphash.Bytes(n[0], op.Key) ^ op.Tally[0], maphash.Bytes(n[1], op.Key) ^ op.Tally[1]}
}

func (n namer) ofMember(op *store.Op) name {
	name := n.of(op)
	for i := range name {
		name[i] = maphash.Comparable(n[i], [2]uint64{name[i], maphash.Bytes(n[i], op.Member)})
	}
	return name
}

// FleetName names op's tally and key alike on all nodes that have the secret.
func FleetName(secret *[32]byte, op *store.Op) [2]uint64 {
	hi, lo := siphash.Hash128(binary.LittleEndian.Uint64(secret[:]), binary.LittleEndian.Uint64(secret[8:]), op.Key)
	return name{hi ^ op.Tally[0], lo ^ op.Tally[1]}
}
