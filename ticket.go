package weir

import (
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// A ticket is ticketPrefix and, in base64, the request's name followed by its holds,
// which are encrypted because keys can be secret. A marker in the store, written with
// the charges and deleted with the settlement, makes it good once.
const (
	ticketPrefix = "w1."
	nameBytes    = chacha20poly1305.NonceSizeX
)

var (
	ticketText  = base64.RawURLEncoding.Strict()
	markerTally = store.NewTally(&quota.Quota{Algorithm: quota.Leases}, "", "tickets")
)

type ticket struct {
	name []byte
	// key puts the marker on the shard of the tallies.
	key      []byte
	lifetime *quota.Quota
	holds    []hold
	// The rest is memory for reading and settling a ticket, which the next one reuses.
	text, plain []byte
	terms       terms
	quotas      seenQuotas
	ops         []store.Op
}

var tickets = sync.Pool{New: func() any { return new(ticket) }}

// maxPooledTicket keeps one large ticket from pinning its buffers for good.
const maxPooledTicket = 16 << 10

func (t *ticket) recycle() {
	if cap(t.text) <= maxPooledTicket {
		tickets.Put(t)
	}
}

func (t *ticket) marker(kind store.Kind) store.Op {
	return store.Op{Kind: kind, Veto: void, Tally: markerTally, Quota: t.lifetime, Key: t.key, Member: t.name}
}

// addMarker writes the marker in the same call as the charges, if the request may come to hold something.
func (w *workspace) addMarker() {
	var key []byte
	lifetime, found, matches := w.plan.TicketLifetime, false, w.matches
	if w.rehearsed {
		matches = slices.Concat(matches, w.candidate.work.matches)
	}
	for i := range matches {
		m := &matches[i]
		if m.standing != counted || !m.rule.holds() {
			continue
		}
		if !found {
			key, found = m.key, true
		}
		if m.rule.Concurrent() {
			lifetime = max(lifetime, m.rule.Limits[0].Period)
		}
	}
	if found {
		w.marker = quota.Quota{Algorithm: quota.Leases, Limit: 1, Period: lifetime}
		w.ops = append(w.ops, store.Op{Kind: store.Issue, Unless: refused, Tally: markerTally, Quota: &w.marker, Key: key, Member: w.ownName()})
	}
}

// sealer encrypts tickets under the store's secret.
type sealer struct {
	secret func() [32]byte
	last   atomic.Pointer[sealKey]
}

type sealKey struct {
	secret [32]byte
	cipher.AEAD
}

func (s *sealer) open(st store.Store) {
	if shared, ok := st.(interface{ Secret() [32]byte }); ok {
		s.secret = shared.Secret
		return
	}
	var own [32]byte
	_, _ = rand.Read(own[:]) // It never fails.
	s.secret = func() [32]byte { return own }
}

func (s *sealer) key() cipher.AEAD {
	secret, k := s.secret(), s.last.Load()
	if k == nil || k.secret != secret {
		k = &sealKey{secret: secret}
		mac := hmac.New(sha256.New, k.secret[:])
		mac.Write([]byte("weir tickets " + ticketPrefix))
		k.AEAD, _ = chacha20poly1305.NewX(mac.Sum(nil)) // The key has the right size.
		s.last.Store(k)
	}
	return k.AEAD
}

func (s *sealer) seal(w *workspace) string {
	marker := &w.ops[len(w.ops)-1]
	t := ticket{key: marker.Key, lifetime: marker.Quota, holds: w.holds}
	b := t.append(append(w.sealing[:0], w.name[:]...))
	b = s.key().Seal(slices.Grow(b, chacha20poly1305.Overhead)[:nameBytes], w.name[:], b[nameBytes:], nil)
	w.sealing = ticketText.AppendEncode(append(b, ticketPrefix...), b)
	return string(w.sealing[len(b):])
}

// unseal returns a ticket to be recycled.
func (s *sealer) unseal(text string) (*ticket, error) {
	t := tickets.Get().(*ticket)
	text, ok := strings.CutPrefix(text, ticketPrefix)
	t.text = append(t.text[:0], text...)
	b, err := ticketText.AppendDecode(t.plain[:0], t.text)
	if t.plain = b; ok && err == nil && len(b) >= nameBytes {
		t.name = b[:nameBytes]
		if b, err = s.key().Open(b[nameBytes:nameBytes], t.name, b[nameBytes:], nil); err == nil && t.read(b) {
			return t, nil
		}
	}
	t.recycle()
	return nil, ErrUnknownTicket
}
