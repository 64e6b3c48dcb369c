package memory

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/weir/weir/quota"
)

// The state file is a header and then frames of records, of which the last for
// a key wins or adds to those before. docs/memory-store.md has the layout.
const (
	magic         = "WEIRSTAT"
	formatVersion = 1

	commitOffset = 16 // after the magic, the version and their checksum, which no version may move
	headerBytes  = commitOffset + 12

	frameHead     = 9 // checksum, length, kind
	frameTarget   = 64 << 10
	maxFrameBytes = 16 << 20
	keyBytes      = 12
)

type frameKind uint8

const (
	secretFrame frameKind = 1 + iota
	goneFrame             // keys
	slotFrame             // slots
	logFrame              // slots, each followed by its blob
	setFrame              // likewise
	recordFrame           // entries of store.Records
)

// blobReaders take the key's earlier blob, if any, and may build on it.
var blobReaders = map[frameKind]func(record []byte, earlier blob, now quota.Time) (b blob, rest []byte, ok bool){logFrame: readLog, setFrame: readSet}

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// seal appends b's checksum; sealed checks it.
func seal(b []byte) []byte { return le.AppendUint32(b, checksum(b)) }

func sealed(b []byte) bool { return checksum(b[:len(b)-4]) == le.Uint32(b[len(b)-4:]) }

func commitRecord(length int64) []byte { return seal(le.AppendUint64(nil, uint64(length))) }

func header(version uint32, length int64) []byte {
	return append(seal(le.AppendUint32([]byte(magic), version)), commitRecord(length)...)
}

func appendKey(b []byte, k key) []byte { return le.AppendUint32(le.AppendUint64(b, k.hi), k.lo) }

func readKey(b []byte) key { return key{le.Uint64(b), le.Uint32(b[8:])} }

// savedBits are those of a slot's word that mean something to another process.
const savedBits = usedMask | atLimit<<fillShift

func appendSlot(b []byte, s *slot) []byte {
	b = le.AppendUint32(appendKey(b, s.key()), s.expiry)
	b = le.AppendUint64(le.AppendUint64(b, uint64(s.time)), uint64(s.part))
	return le.AppendUint64(b, s.word&savedBits)
}

func readSlot(b []byte) slot {
	k := readKey(b)
	return slot{
		hi: k.hi, lo: k.lo, expiry: le.Uint32(b[12:]),
		time: int64(le.Uint64(b[16:])), part: int64(le.Uint64(b[24:])), word: le.Uint64(b[32:]) & savedBits,
	}
}

// encoder gathers records into frames.
type encoder struct {
	buf   []byte
	start int       // of the open frame
	kind  frameKind // of the open frame; 0 if there is none
}

// record gets ready for one record to be appended to buf.
func (e *encoder) record(kind frameKind) {
	if kind != e.kind || len(e.buf)-e.start >= frameTarget {
		e.start, e.kind = len(e.frames()), kind
		e.buf = append(e.buf, make([]byte, frameHead)...)
	}
}

// frames closes the open frame and returns all so far.
func (e *encoder) frames() []byte {
	if frame := e.buf[e.start:]; e.kind != 0 {
		le.PutUint32(frame[4:], uint32(len(frame)-frameHead))
		frame[8] = byte(e.kind)
		le.PutUint32(frame, checksum(frame[4:]))
		e.kind = 0
	}
	return e.buf
}

func (e *encoder) reset() { *e = encoder{buf: e.buf[:0]} }
