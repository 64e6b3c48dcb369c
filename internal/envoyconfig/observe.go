package envoyconfig

import (
	"encoding/binary"
	"fmt"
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

// showKey reads back what appendEntry wrote.
func showKey(key []byte) string {
	next := func() []byte {
		length, n := binary.Uvarint(key)
		text := key[n : n+int(length)]
		key = key[n+len(text):]
		return text
	}
	var entries []string
	for len(key) > 0 {
		entries = append(entries, fmt.Sprintf("%.100s=%.200q", next(), next()))
	}
	return strings.Join(entries, " ")
}
