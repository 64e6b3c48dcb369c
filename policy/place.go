package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/internal/suggest"
	"github.com/weir/weir/internal/yamlfile"
)

// place is where a value of a Spec came from: a node of a file, or else a path.
type place struct {
	node *yamlfile.Node
	path string
	// subject starts the messages about this place and those within it.
	subject string
}

func (p place) key(name string) place {
	if p.node = p.node.Get(name); p.node == nil {
		p.path = strings.TrimPrefix(p.path+"."+name, ".")
	}
	return p
}

func (p place) index(i int) place {
	if p.node = p.node.Index(i); p.node == nil {
		p.path = fmt.Sprintf("%s[%d]", p.path, i)
	}
	return p
}

// short is the place of a value that may stand alone for the map that would hold it.
func (p place) short(name string) place {
	if p.node == nil {
		return p
	}
	return p.key(name)
}

// keyItself is the place of a key, where key gives that of its value.
func (p place) keyItself(name string) place {
	if e := p.node.Entry(name); e != nil {
		p.node = e.Key
		return p
	}
	return p.key(name)
}

// has reports whether a file has the key, which a zero value in the Spec cannot tell.
func (p place) has(key string) bool { return p.node.Entry(key) != nil }

func (p place) about(kind, name string) place {
	if name != "" {
		p.subject = fmt.Sprintf("%s %.*q: ", kind, maxName, name)
	}
	return p
}

func (p place) position() Position {
	if p.node == nil {
		return Position{File: p.path}
	}
	return p.node.Position()
}

func (c *compiler) fail(at place, format string, args ...any) {
	if !at.node.Failed() {
		c.errors.Add(at.position(), "%s%s", at.subject, fmt.Sprintf(format, args...))
	}
}

func (c *compiler) warn(at place, format string, args ...any) {
	c.policy.Warnings.Add(at.position(), "%s%s", at.subject, fmt.Sprintf(format, args...))
}

// unknown reports a word that is not a key of known, with the nearest that is.
func unknown[V any](c *compiler, at place, what, word string, known map[string]V, otherwise string) {
	if !c.errors.Full() {
		c.fail(at, "unknown %s %q; %s", what, word, suggest.Ask(word, slices.Collect(maps.Keys(known)), otherwise))
	}
}

// The words that each key takes, in the order of the constants they stand for.
var choices = map[string][]string{
	"headers":    {"ietf", "gitlab", "x-ratelimit", "none"},
	"if_missing": {"ip", "skip", "refuse"},
	"algorithm":  {"fixed_window", "token_bucket", "sliding_window", "sliding_log"},
	"align":      {"first_hit", "clock", "calendar"},
	"mode":       {"enforce", "shadow", "off"},
	"counting":   {"exact", "leased", "per_node"},
	"dedupe":     {"until_start", "until_end"},
	"share":      {"fair", "proportional", "static", "none"},
	"scope":      {"rule", "all"},

	seatsAlgorithm: {"knee", "aimd", "vegas", "gradient2"},
}

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

// choose returns the position of a word among a key's choices. The first is the default.
func (c *compiler) choose(at place, key, word string) uint8 {
	if word == "" {
		return 0
	}
	words := choices[key]
	for i, choice := range words {
		if strings.EqualFold(separators.Replace(word), separators.Replace(choice)) {
			return uint8(i)
		}
	}
	c.fail(at, "%s cannot be %q; %s", key, word, suggest.Ask(word, words, "write one of "+strings.Join(words, ", ")))
	return 0
}
