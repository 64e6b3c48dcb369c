package memory

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/weir/weir/quota"
)

var errNewerFormat = errors.New("a newer version of Weir wrote it; run that version, or move the file away to start with empty tallies")

// loader reads a state file into a store that nobody is using yet.
type loader struct {
	store     *Store
	now       quota.Time
	hasSecret bool
	// end is where the last intact frame ends.
	end int64
	// damage is the first thing found wrong, if any.
	damage string
}

func (l *loader) damaged(format string, args ...any) {
	l.damage = cmp.Or(l.damage, fmt.Sprintf(format, args...))
}

// load restores what is intact. Damage is no error; failing to read is. The
// store may end up over its cap, since evicting early could lose keys that fit.
func (s *Store) load(r io.Reader, size int64) (loader, error) {
	budget := s.shards[0].budget
	s.setBudget(math.MaxInt64)
	defer s.setBudget(budget)
	l := loader{store: s, now: s.clock.now()}
	if size < headerBytes {
		l.damaged("it is %d bytes long, less than its header", size)
		return l, nil
	}
	r = bufio.NewReaderSize(r, 4*frameTarget)
	committed, err := l.readHeader(r, size)
	if err == nil {
		err = l.readFrames(r, size, committed)
	}
	if !l.hasSecret {
		l.damaged("it holds no secret")
	}
	return l, err
}

func (s *Store) setBudget(budget int64) {
	for i := range s.shards {
		s.shards[i].budget = budget
	}
}

// readHeader returns how much of the file is known to have been written whole.
func (l *loader) readHeader(r io.Reader, size int64) (committed int64, err error) {
	head := make([]byte, headerBytes)
	if _, err := io.ReadFull(r, head); err != nil {
		return 0, err
	}
	version, length := le.Uint32(head[len(magic):]), le.Uint64(head[commitOffset:])
	switch known := string(head[:len(magic)]) == magic && sealed(head[:commitOffset]); {
	case known && version > formatVersion:
		return 0, fmt.Errorf("its format is %d, not %d: %w", version, formatVersion, errNewerFormat)
	case !known || !sealed(head[commitOffset:]):
		l.damaged("its header is not intact")
	case length > uint64(size):
		l.damaged("it was cut from %d bytes to %d", length, size)
	default:
		return int64(length), nil
	}
	return size, nil
}

func (l *loader) readFrames(r io.Reader, size, committed int64) error {
	frame := make([]byte, frameHead)
	for at := int64(headerBytes); at < size; at += int64(len(frame)) {
		length := int64(math.MaxUint32)
		if size-at >= frameHead {
			if _, err := io.ReadFull(r, frame[:frameHead]); err != nil {
				return err
			}
			length = int64(le.Uint32(frame[4:]))
		}
		whole := length <= min(maxFrameBytes, size-at-frameHead)
		if whole {
			frame = slices.Grow(frame[:frameHead], int(length))[:frameHead+length]
			if _, err := io.ReadFull(r, frame[frameHead:]); err != nil {
				return err
			}
		}
		switch {
		case whole && le.Uint32(frame) == checksum(frame[4:]):
			if err := l.restoreFrame(frameKind(frame[8]), frame[frameHead:], at); err != nil {
				return err
			}
			l.end = at + int64(len(frame))
		case at >= committed:
			return nil // a write that a crash cut short
		default:
			l.damaged("the frame at byte %d is not intact", at)
			if !whole {
				return nil
			}
		}
	}
	return nil
}

func (l *loader) restoreFrame(kind frameKind, records []byte, at int64) error {
	if kind > recordFrame {
		return fmt.Errorf("it has records of kind %d: %w", kind, errNewerFormat)
	}
	for len(records) > 0 {
		var ok bool
		if records, ok = l.restoreRecord(kind, records); !ok {
			l.damaged("the frame at byte %d has a record that makes no sense", at)
			break
		}
	}
	return nil
}

func (l *loader) restoreRecord(kind frameKind, b []byte) (rest []byte, ok bool) {
	switch {
	case kind == secretFrame && len(b) == len(l.store.secret) && !l.hasSecret:
		l.store.secret, l.hasSecret = [32]byte(b), true
		return nil, true
	case !l.hasSecret: // without which the hashes name nobody
		return nil, false
	case kind == recordFrame:
		return l.store.records.restore(b, l.now)
	case kind == goneFrame && len(b) >= keyBytes:
		l.vacate(readKey(b))
		return b[keyBytes:], true
	case kind < slotFrame || len(b) < slotBytes:
		return nil, false
	}
	return l.restoreKey(kind, b)
}

func (l *loader) restoreKey(kind frameKind, b []byte) (rest []byte, ok bool) {
	saved, extra := readSlot(b), blob(nil)
	sh, s, earlier := l.vacate(saved.key())
	if rest, ok = b[slotBytes:], true; kind != slotFrame {
		extra, rest, ok = blobReaders[kind](rest, earlier, l.now)
	}
	if !ok || saved.expiry <= vacated || saved.expired(l.now) {
		return rest, ok
	}
	if s == nil {
		if !sh.makeRoom(1, 0, l.now) {
			return rest, true
		}
		s = sh.add(saved.key(), sh.probe(saved.key()))
	}
	*s = saved
	sh.soonest = min(sh.soonest, s.expiry)
	if extra != nil {
		sh.setBlob(s, extra)
	}
	return rest, true
}

// vacate clears what earlier records said of k, and returns its slot and blob if it had them.
func (l *loader) vacate(k key) (sh *shard, s *slot, earlier blob) {
	sh = &l.store.shards[l.store.shardOf(k)]
	if s = sh.find(k); s != nil {
		earlier = sh.blobOf(s)
		sh.vacate(s)
	}
	return sh, s, earlier
}
