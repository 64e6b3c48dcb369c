package memory

// journal is what a shard knows about how it differs from the state file.
type journal struct {
	// changed lists the unsaved keys, until there are so many that it is as cheap to scan the table.
	changed []key
	scan    bool
	// gone lists the forgotten keys that the file may still hold. When it
	// grows too long it is given up, and lost asks for a new file.
	gone []key
	lost bool
}

func (sh *shard) noteChanged(k key) {
	switch j := sh.journal; {
	case j == nil || j.scan:
	case len(j.changed) > len(sh.slots)/32:
		j.changed, j.scan = nil, true
	default:
		j.changed = append(j.changed, k)
	}
}

func (sh *shard) noteGone(k key) {
	switch j := sh.journal; {
	case j == nil:
	case len(j.gone) > len(sh.slots)+1024:
		j.gone, j.lost = []key{k}, true
	default:
		j.gone = append(j.gone, k)
	}
}

// addAll adds every key of a shard. What was unsaved stays so.
func (e *encoder) addAll(sh *shard) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	for i := range sh.slots {
		if s := &sh.slots[i]; s.expiry > vacated {
			e.addKey(s, sh.blobOf(s), true)
		}
	}
}

// addChanges adds what has changed since it was last called, and reports whether that was all.
func (e *encoder) addChanges(sh *shard) (complete bool) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	j := *sh.journal
	*sh.journal = journal{}
	// These come first, as a key may have come back since.
	for _, k := range j.gone {
		e.record(goneFrame)
		e.buf = appendKey(e.buf, k)
	}
	for _, k := range j.changed {
		if s := sh.probe(k); s.word&unsaved != 0 {
			e.addChanged(sh, s)
		}
	}
	for i := 0; j.scan && i < len(sh.slots); i++ {
		if s := &sh.slots[i]; s.word&unsaved != 0 {
			e.addChanged(sh, s)
		}
	}
	return !j.lost
}

func (e *encoder) addChanged(sh *shard, s *slot) {
	b := sh.blobOf(s)
	if e.addKey(s, b, false); b != nil {
		b.saved()
	}
	s.word &^= unsaved
}

func (e *encoder) addKey(s *slot, b blob, whole bool) {
	if b == nil {
		e.record(slotFrame)
		e.buf = appendSlot(e.buf, s)
		return
	}
	bare := *s
	bare.part = 0
	e.record(b.kind())
	e.buf = b.appendTo(appendSlot(e.buf, &bare), whole)
}
