package credential

import (
	"crypto/sha256"
	"sync"
	"time"
)

// generation is how many tokens are remembered before the older half is dropped.
const generation = 50_000

// Memory holds the tokens that have verified, so inventing some evicts nobody.
// Verifiers that share one do not parse one another's tokens. The zero value is empty.
type Memory struct {
	mu            sync.RWMutex
	recent, older map[[sha256.Size]byte]verified
}

type verified struct {
	by     *Verifier
	values []string
	until  time.Time
}

func (m *Memory) recall(digest [sha256.Size]byte) verified {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if known, ok := m.recent[digest]; ok {
		return known
	}
	return m.older[digest]
}

func (m *Memory) keep(digest [sha256.Size]byte, token verified) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.recent == nil || len(m.recent) >= generation {
		m.recent, m.older = map[[sha256.Size]byte]verified{}, m.recent
	}
	m.recent[digest] = token
}
