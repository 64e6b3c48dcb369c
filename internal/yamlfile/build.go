package yamlfile

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"

	"github.com/weir/weir/internal/suggest"
)

// builder turns the parser's tree into Nodes.
type builder struct {
	*source
	anchors map[string]*Node
	aliased int // the weight that aliases have added
	broken  bool
}

func (s *source) build(file *ast.File) *Node {
	if len(file.Docs) == 0 || file.Docs[0].Body == nil {
		return &Node{source: s, line: 1, column: 1}
	}
	b := &builder{source: s, anchors: map[string]*Node{}}
	if root := b.node(file.Docs[0].Body); !b.broken {
		return root
	}
	return nil
}

func (b *builder) newNode(kind Kind, t *token.Token) *Node {
	return &Node{Kind: kind, source: b.source, line: max(t.Position.Line, 1), column: max(t.Position.Column, 1), weight: 1}
}

// giveUp reports a problem after which the tree is of no use.
func (b *builder) giveUp(n *Node, format string, args ...any) {
	if !b.broken {
		b.problems.Add(n.Position(), format, args...)
	}
	b.broken = true
}

func (b *builder) node(from ast.Node) *Node {
	switch from := from.(type) {
	case *ast.AnchorNode:
		n := b.node(from.Value)
		b.anchors[from.Name.GetToken().Value] = n
		return n
	case *ast.AliasNode:
		return b.alias(from)
	case *ast.SequenceNode:
		n := b.newNode(List, from.Start)
		for _, item := range from.Values {
			n.Items = append(n.Items, b.adopt(n, b.node(item)))
		}
		return n
	case *ast.MappingNode:
		return b.mapping(from)
	case *ast.LiteralNode:
		n := b.scalar(from.Start, from.Value.Value)
		n.style = block
		return n
	}
	t := from.GetToken()
	switch t.Type {
	case token.ImplicitNullType:
		return b.newNode(Empty, t)
	case token.SingleQuoteType, token.DoubleQuoteType:
		n := b.scalar(t, t.Value)
		n.style = quoted
		return n
	}
	return b.plain(t)
}

var strayDash = regexp.MustCompile(`\n *- `)

func (b *builder) plain(t *token.Token) *Node {
	n := b.scalar(t, t.Value)
	typed := strings.TrimSpace(t.Origin)
	if strayDash.MatchString(typed) {
		b.giveUp(n, "a dash below this value is indented too far, so YAML joins its item to this one; line the dashes up, or put the value in quotes")
	}
	// The scanner drops a tab inside a value.
	if strings.Contains(typed, "\t") && !strings.Contains(typed, "\n") {
		n.Text = typed
	}
	if t.Next != nil && t.Next.Type == token.CommentType && t.Next.Position.Line == n.line && n.line <= len(b.lines) {
		n.commented = true
		// It also counts the spaces before a comment into the value's column.
		line := b.lines[n.line-1]
		before := strings.TrimRight(strings.TrimSuffix(line, "#"+t.Next.Value), " \t")
		if start, ok := strings.CutSuffix(before, n.Text); ok {
			n.column = utf8.RuneCountInString(start) + 1
		}
	}
	return n
}

func (b *builder) scalar(t *token.Token, text string) *Node {
	n := b.newNode(Scalar, t)
	n.Text, n.weight = text, 1+len(text)
	if strings.ContainsRune(text, utf8.RuneError) {
		b.giveUp(n, "this text is not UTF-8; save the file as UTF-8")
	}
	return n
}

func (b *builder) adopt(parent, child *Node) *Node {
	parent.weight += child.weight
	if parent.height = max(parent.height, child.height+1); parent.height > MaxDepth {
		b.giveUp(parent, tooDeep, MaxDepth)
	}
	return child
}

func (b *builder) alias(from *ast.AliasNode) *Node {
	name, here := from.Value.GetToken().Value, b.newNode(Empty, from.Start)
	n, ok := b.anchors[name]
	if b.broken {
		return here
	}
	if !ok {
		b.giveUp(here, "no anchor &%s comes before this alias; %s", name,
			suggest.Ask(name, slices.Sorted(maps.Keys(b.anchors)), "if the * is meant as text, put the value in single quotes"))
		return here
	}
	if b.aliased += n.weight; b.aliased > maxWeight {
		b.giveUp(here, "aliases expand to more than %d MiB; use fewer, or smaller anchors", maxWeight>>20)
		return here
	}
	return n
}

func (b *builder) mapping(from *ast.MappingNode) *Node {
	n := b.newNode(Map, from.Start)
	keys := make(map[string]*Node, len(from.Values))
	var merged []*Node
	for i, pair := range from.Values {
		key, value := b.adopt(n, b.node(pair.Key)), b.adopt(n, b.node(pair.Value))
		if i == 0 && !from.IsFlowStyle {
			n.line, n.column = key.line, key.column
		}
		switch first := keys[key.Text]; {
		case pair.Key.IsMergeKey() && value.Kind == List:
			merged = append(merged, value.Items...)
		case pair.Key.IsMergeKey():
			merged = append(merged, value)
		case key.Kind != Scalar:
			b.giveUp(key, "a key must be a single word or quoted text")
		case first != nil:
			b.problems.Add(key.Position(), repeatedKey, key.Text, first.line)
		default:
			keys[key.Text] = key
			n.Entries = append(n.Entries, &Entry{Key: key, Value: value})
		}
	}
	for _, other := range merged {
		if other.Kind != Map {
			b.giveUp(n, "<< merges maps only; point it at an anchor that is on a map")
		}
		for _, e := range other.Entries {
			if keys[e.Key.Text] == nil {
				keys[e.Key.Text] = e.Key
				n.Entries = append(n.Entries, e)
			}
		}
	}
	if len(n.Entries) > MaxKeys {
		b.giveUp(n, tooManyKeys, MaxKeys)
	}
	return n
}

const repeatedKey = "the key %q is already on line %d; keep one of them, or start a new list item with a dash"
