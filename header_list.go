package weir

import (
	"strconv"
	"strings"
)

// A Decision that is reused allocates for this many header values, and bytes of them, at a time.
const (
	maxSpareValues = 32
	maxSpareText   = 1 << 10
)

// headerList gathers a decision's headers in one buffer.
type headerList struct {
	text   []byte
	fields []headerField
	listed []*Outcome
	// kept and spare are only ever added to and cut from, so what was handed out stays true.
	kept  *strings.Builder
	spare []string
	// lastSpare is how long spare was when it was made.
	lastSpare int
}

type headerField struct {
	name string
	end  int
}

// put takes text, which is h.text with a header's value appended.
func (h *headerList) put(name string, text []byte) {
	h.text, h.fields = text, append(h.fields, headerField{name, len(text)})
}

func (h *headerList) add(name, value string) { h.put(name, append(h.text, value...)) }

func (h *headerList) number(name string, n int64) { h.put(name, strconv.AppendInt(h.text, n, 10)) }

// values returns the value of each field, for the caller to keep.
func (h *headerList) values() []string {
	n := len(h.fields)
	if n == 0 {
		return nil
	}
	if len(h.spare) < n {
		h.lastSpare = max(n, min(2*h.lastSpare, maxSpareValues))
		h.spare, h.kept = make([]string, h.lastSpare), new(strings.Builder)
		h.kept.Grow(min(len(h.text)*h.lastSpare/n, maxSpareText))
	}
	values, from, start := h.spare[:n], h.kept.Len(), 0
	h.spare = h.spare[n:]
	h.kept.Write(h.text)
	text := h.kept.String()[from:]
	for i, f := range h.fields {
		values[i], start = text[start:f.end], f.end
	}
	return values
}
