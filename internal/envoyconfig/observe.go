package envoyconfig

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// Hooks tie a Judge to the rest of a server. Either may be nil.
type Hooks struct {
	// Observe hears of each descriptor that was counted. Show writes out its key.
	Observe func(rule string, key []byte, over, enforced bool, show func([]byte) string)
	// Muted reports whether an operator has put everything in shadow.
	Muted func() bool
}

func (j *Judge) allInShadow() bool {
	return j.options.Shadow || j.options.Muted != nil && j.options.Muted()
}

// ownKeys are the descriptor keys that Envoy fills in itself, with nothing secret.
var ownKeys = []string{"remote_address", "masked_remote_address", "source_cluster", "destination_cluster", "generic_key", "header_match", "query_match"}

// showKey reads back what appendEntry wrote. Any value may be an API key, so one that is not
// known to be public is masked, with just enough of its digest to tell the leading keys apart.
func (r *Rule) showKey(key []byte) string {
	next := func() []byte {
		length, n := binary.Uvarint(key)
		text := key[n : n+int(length)]
		key = key[n+len(text):]
		return text
	}
	var entries []string
	for len(key) > 0 {
		name, value := string(next()), next()
		if depth := len(entries); depth < len(r.public) && r.public[depth] || slices.Contains(ownKeys, name) {
			entries = append(entries, fmt.Sprintf("%.100s=%.200q", name, value))
		} else {
			entries = append(entries, fmt.Sprintf("%.100s=***%.2x", name, sha256.Sum256(value)))
		}
	}
	return strings.Join(entries, " ")
}

// showUnlisted is for a limit override, whose entries the files may say nothing of.
var showUnlisted = new(Rule).showKey
