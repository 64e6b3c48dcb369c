package yamlfile

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Kind is the shape of a Node.
type Kind uint8

const (
	// Empty is a value that was left out, as in "key:".
	Empty Kind = iota
	// Scalar is a single value.
	Scalar
	// List is a sequence of values.
	List
	// Map is a set of keys and their values.
	Map
)

type style uint8

const (
	plain style = iota
	quoted
	block
)

// Node is a value and its place in a file. Aliases and merge keys are already
// resolved. The methods that look inside a Node accept nil, and return nil.
type Node struct {
	Kind Kind
	// Text is a scalar as it was typed, less its quotes and escapes.
	Text    string
	Items   []*Node
	Entries []*Entry

	source       *source
	line, column int
	style        style
	weight       int  // nodes and bytes of text at and below this one, aliases expanded
	height       int  // levels below this one, aliases expanded
	failed       bool // see Failed
	commented    bool // see Commented
}

// Entry is a key of a map, and its value.
type Entry struct {
	Key, Value *Node
	field      string // the key that Decode read it as
}

// Entry returns the entry of a map under a key, or nil.
func (n *Node) Entry(key string) *Entry {
	if n == nil {
		return nil
	}
	for _, e := range n.Entries {
		if e.Key.Text == key || e.field == key {
			return e
		}
	}
	return nil
}

// Get returns the value under a key. If there is none it returns n, which is
// the best place to report that, and the value itself in a short form.
func (n *Node) Get(key string) *Node {
	if e := n.Entry(key); e != nil {
		return e.Value
	}
	return n
}

// Index returns an item of a list. If there is none it returns n, which may be
// standing for a list of one.
func (n *Node) Index(i int) *Node {
	if n != nil && i < len(n.Items) {
		return n.Items[i]
	}
	return n
}

// Failed reports whether a problem with this value has been reported already.
func (n *Node) Failed() bool { return n != nil && n.failed }

// Commented reports whether n is an unquoted scalar that a # brought to an end.
func (n *Node) Commented() bool { return n != nil && n.commented }

// Position is where the value begins.
func (n *Node) Position() Position {
	if n == nil {
		return Position{}
	}
	return Position{n.source.name, n.line, n.column}
}

// PositionAt is where the character at an offset of a scalar's Text was typed.
func (n *Node) PositionAt(offset int) Position {
	at := n.Position()
	if n == nil || n.Kind != Scalar {
		return at
	}
	text := []rune(n.Text + " ")
	offset = min(max(offset, 0), len(text)-1)
	want := strings.Join(strings.Fields(string(text[:offset+1])), "")
	pastEnd := unicode.IsSpace(text[offset])

	line, column := n.line, n.column
	switch n.style {
	case quoted:
		column++
	case block:
		line, column = line+1, 1
	}
	// Quoting and folding only add characters and change white space, so the
	// rest of the text is found in the file in the same order.
	for ; want != "" && line <= len(n.source.lines); line, column = line+1, 1 {
		for i, typed := range []rune(n.source.lines[line-1]) {
			next, size := utf8.DecodeRuneInString(want)
			if i+1 < column || typed != next || unicode.IsSpace(typed) {
				continue
			}
			if want = want[size:]; want == "" {
				if pastEnd {
					i++
				}
				return Position{at.File, line, i + 1}
			}
		}
	}
	return at
}

// Plain reports whether n is a scalar without quotes, which YAML may take for a number or a bool.
func (n *Node) Plain() bool { return n.Kind == Scalar && n.style == plain }

// Null reports whether n is nothing, in a place where text is not expected.
func (n *Node) Null() bool {
	return n.Kind == Empty || n.Plain() && (n.Text == "~" || strings.EqualFold(n.Text, "null"))
}
