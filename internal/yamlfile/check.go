package yamlfile

import (
	"regexp"
	"strings"

	"github.com/goccy/go-yaml/token"
)

// level is an open list or map.
type level struct {
	column int  // of its keys or dashes
	list   bool // a block list, which may share its column with the key above it
	flow   bool // in brackets or braces
	keys   int
	path   int // bytes of the keys down to the current one
}

// nesting follows the lists and maps that a run of tokens opens and closes.
type nesting []level

func (n nesting) top() *level { return &n[len(n)-1] }

func (n *nesting) push(l level) {
	l.path = n.top().path
	*n = append(*n, l)
}

// enter moves to the block list or map whose dash or key is at a column.
func (n *nesting) enter(column int, list bool) {
	for top := n.top(); !top.flow && (top.column > column || top.column == column && top.list && !list); top = n.top() {
		*n = (*n)[:len(*n)-1]
	}
	if top := n.top(); top.flow || top.column != column || top.list != list {
		n.push(level{column: column, list: list})
	}
}

func (n *nesting) closeFlow() {
	for i := len(*n) - 1; i > 0; i-- {
		if (*n)[i].flow {
			*n = (*n)[:i]
			return
		}
	}
}

// nextInFlow ends whatever the last item in brackets or braces opened.
func (n *nesting) nextInFlow() {
	for len(*n) > 1 && !n.top().flow {
		*n = (*n)[:len(*n)-1]
	}
}

// specialSpace finds, in unquoted text, one that was meant to separate values.
var specialSpace = regexp.MustCompile(`^(-|[\w.-]+:)?[^\P{Zs} ]|[^\P{Zs} ]$`)

// check refuses what the parser would misread or be slow on. It returns the
// tokens of the one document, without comments and markers.
func (s *source) check(tokens token.Tokens) token.Tokens {
	var (
		body      = make(token.Tokens, 0, len(tokens))
		open      = nesting{{column: -1 << 30}}
		ended     *token.Token
		directive int // the line of the last one
		tagged    int // likewise
	)
	for _, t := range tokens {
		switch t.Type {
		case token.CommentType:
			continue
		case token.DirectiveType:
			directive = t.Position.Line
		case token.DocumentHeaderType, token.DocumentEndType:
			if len(body) > 0 {
				ended = t
			}
			continue
		case token.TagType, token.InvalidType:
			if text := strings.TrimSpace(t.Origin); strings.HasPrefix(text, "!") && tagged != t.Position.Line {
				tagged = t.Position.Line
				s.failAt(t, "YAML takes a value that starts with ! for a tag; put the whole value in single quotes, as in '!a && b'")
			}
		case token.StringType:
			inBlock := t.Prev != nil && (t.Prev.Type == token.LiteralType || t.Prev.Type == token.FoldedType)
			if !inBlock && specialSpace.MatchString(t.Value) {
				s.failAt(t, "there is a no-break or other special space here, which YAML takes for text; type an ordinary space, or put the value in quotes")
			}
		case token.AnchorType:
			// The parser recurses on each anchor of a run.
			if len(body) > 3 && body[len(body)-2].Type == token.AnchorType && body[len(body)-4].Type == token.AnchorType {
				s.failAt(t, "a value takes one anchor; remove the others, or put the value in single quotes")
				return nil
			}
		case token.MappingKeyType:
			s.failAt(t, "YAML takes ? for the start of a complex key; put the value in single quotes")
		case token.SequenceStartType, token.MappingStartType:
			open.push(level{flow: true, list: t.Type == token.SequenceStartType})
		case token.SequenceEndType, token.MappingEndType:
			open.closeFlow()
		case token.CollectEntryType:
			open.nextInFlow()
		case token.SequenceEntryType:
			open.enter(t.Position.Column, true)
		case token.MappingValueType:
			if len(body) > 0 {
				key := body[len(body)-1]
				open.enter(keyColumn(body), false)
				open.top().keys++
				open.top().path = open[len(open)-2].path + len(key.Value)
			}
		}
		switch {
		case t.Position.Line == directive:
			continue
		case ended != nil:
			s.failAt(ended, "a second YAML document starts here; remove this line, or put each document in a file of its own")
		case len(open) > MaxDepth:
			s.failAt(t, tooDeep, MaxDepth)
		case open.top().keys > MaxKeys:
			s.failAt(t, tooManyKeys, MaxKeys)
		case open.top().path > maxPath:
			s.failAt(t, "the keys that lead here are longer than %d bytes together; shorten them", maxPath)
		default:
			body = append(body, t)
			continue
		}
		return nil
	}
	s.countLeftOut(body)
	return body
}

const (
	tooDeep     = "lists and maps are nested too deeply; the most is %d levels"
	tooManyKeys = "this map has too many keys; the most is %d"
)

// keyColumn is where the key that ends the tokens begins, with its anchor or alias mark.
func keyColumn(tokens token.Tokens) int {
	key := tokens[len(tokens)-1].Position
	for _, t := range tokens[max(len(tokens)-3, 0):] {
		if t.Position.Line == key.Line && (t.Type == token.AnchorType || t.Type == token.AliasType) {
			return t.Position.Column
		}
	}
	return key.Column
}

// countLeftOut refuses a file with too many keys and dashes that have no value.
func (s *source) countLeftOut(tokens token.Tokens) {
	var count int
	var brackets []token.Type
	for i := 1; i+1 < len(tokens); i++ {
		last, t, next := tokens[i-1], tokens[i], tokens[i+1]
		switch last.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets = append(brackets, last.Type)
		case token.SequenceEndType, token.MappingEndType:
			brackets = brackets[:max(len(brackets)-1, 0)]
		}
		inBraces := len(brackets) > 0 && brackets[len(brackets)-1] == token.MappingStartType
		endsItem := next.Type == token.CollectEntryType || next.Type == token.MappingEndType
		switch {
		case t.Type == token.SequenceEntryType && next.Position.Column <= t.Position.Column,
			t.Type == token.MappingValueType && endsItem,
			t.Type == token.MappingValueType && next.Position.Column < last.Position.Column,
			t.Type == token.MappingValueType && next.Position.Column == last.Position.Column && next.Type != token.SequenceEntryType,
			inBraces && endsItem && t.Type != token.MappingEndType && (last.Type == token.CollectEntryType || last.Type == token.MappingStartType):
			if count++; count > MaxKeys {
				s.failAt(t, "more than %d values are left out; remove the keys that have no value, or write one", MaxKeys)
				return
			}
		}
	}
}
