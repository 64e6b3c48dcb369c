package memory

// blob is state too large for a slot. The slot still holds its expiry and fill.
type blob interface {
	// bytes changes only by way of shard.setBlob.
	bytes() int64
	// kind and appendTo give the blob's record in the state file, which blobReaders reads.
	// Unless whole, the record may hold only what has changed since saved was called.
	kind() frameKind
	appendTo(b []byte, whole bool) []byte
	saved()
}

// blobs holds a shard's blobs, under the numbers that their slots name.
type blobs struct {
	numbered  []blob
	unused    []int32
	blobBytes int64
}

// blobOf is nil if s is nil or has no blob.
func (sh *shard) blobOf(s *slot) blob {
	if s == nil || s.word&hasBlob == 0 {
		return nil
	}
	return sh.numbered[s.part]
}

func (sh *shard) setBlob(s *slot, b blob) {
	sh.dropBlob(s)
	if n := len(sh.unused); n > 0 {
		s.part, sh.unused = int64(sh.unused[n-1]), sh.unused[:n-1]
		sh.numbered[s.part] = b
	} else {
		s.part, sh.numbered = int64(len(sh.numbered)), append(sh.numbered, b)
	}
	sh.account(b, 1)
	s.word |= hasBlob
}

func (sh *shard) dropBlob(s *slot) {
	if s.word&hasBlob != 0 {
		sh.freeBlob(s)
	}
}

// freeBlob is apart from dropBlob so that the compiler inlines the test above.
func (sh *shard) freeBlob(s *slot) {
	sh.account(sh.numbered[s.part], -1)
	sh.numbered[s.part], sh.unused = nil, append(sh.unused, int32(s.part))
	s.part, s.word = 0, s.word&^hasBlob
}

func (sh *shard) account(b blob, sign int64) {
	own, common := splitBlob(b.bytes())
	if sh.blobBytes += sign * own; common > 0 {
		sh.commons.sets.Add(sign * common)
	}
}

// packBlobs gives back the memory of unused numbers.
func (sh *shard) packBlobs() {
	packed := make([]blob, 0, len(sh.numbered)-len(sh.unused))
	for i := range sh.slots {
		if s := &sh.slots[i]; s.word&hasBlob != 0 {
			packed = append(packed, sh.blobOf(s))
			s.part = int64(len(packed) - 1)
		}
	}
	sh.numbered, sh.unused = packed, nil
}
