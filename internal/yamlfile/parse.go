// Package yamlfile reads YAML files that people write into Go structs. It keeps
// the position of every key and value, reports all problems at once, each with
// its fix, and keeps scalars as they were typed: 007, 1.10 and no are text
// unless the field that they go to is a number or a bool.
package yamlfile

import (
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/scanner"
	"github.com/goccy/go-yaml/token"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a file.
const (
	// MaxSize is the most bytes in a file.
	MaxSize = 4 << 20
	// MaxDepth is the deepest nesting of lists and maps.
	MaxDepth = 64
	// MaxKeys is the most keys in one map, and the most values that a file may
	// leave out. The parser's time grows with the square of either.
	MaxKeys = 1000
	// maxPath bounds the bytes of the keys that lead to a value, which the
	// parser copies for each value.
	maxPath = 512
	// maxTabs bounds the tabs in a line; the scanner's time grows with their square.
	maxTabs = 256
	// maxWeight bounds the nodes and text of a file once its aliases are expanded.
	maxWeight = 2 * MaxSize
)

// source is a file being read.
type source struct {
	name     string
	lines    []string
	problems Problems
}

// ReadFile reads a file, but no more of it than Parse needs to refuse a large one.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only read
	return io.ReadAll(io.LimitReader(f, MaxSize+1))
}

// Unmarshal is Parse and then Decode into the value that target points to.
// An empty file leaves the target alone.
func Unmarshal(name string, text []byte, target any) (*Node, Problems) {
	root, problems := Parse(name, text)
	if root != nil {
		problems = append(problems, Decode(root, target)...)
	}
	return root, problems
}

// Parse reads one YAML document; name is used in positions. The node is nil if
// the problems leave nothing to go on with, and Empty if the file is.
func Parse(name string, text []byte) (*Node, Problems) {
	s := &source{name: name}
	if len(text) > MaxSize {
		s.fail(1, 1, "the file is larger than %d MiB, which is the most that is read", MaxSize>>20)
		return nil, s.problems
	}
	text, _, err := transform.Bytes(textunicode.BOMOverride(textunicode.UTF8.NewDecoder()), text)
	if err != nil {
		s.fail(1, 1, "the file is not text (%v); save it as UTF-8", err)
		return nil, s.problems
	}
	if s.splitLines(string(text)); len(s.problems) > 0 {
		return nil, s.problems
	}
	tokens := s.scan()
	if len(s.problems) > 0 {
		return nil, s.problems
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		s.syntaxError(err)
		return nil, s.problems
	}
	root := s.build(file)
	return root, s.problems
}

func (s *source) fail(line, column int, format string, args ...any) {
	s.problems.Add(Position{s.name, max(line, 1), max(column, 1)}, format, args...)
}

func (s *source) failAt(t *token.Token, format string, args ...any) {
	s.fail(t.Position.Line, t.Position.Column, format, args...)
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// splitLines drops white space that means nothing, and refuses the kinds that
// look like indentation and are not.
func (s *source) splitLines(text string) {
	isJSON := strings.HasPrefix(strings.TrimSpace(text), "{")
	s.lines = strings.Split(lineEnds.Replace(text), "\n")
	for i, line := range s.lines {
		line = strings.TrimRightFunc(line, unicode.IsSpace)
		content := strings.TrimLeftFunc(line, unicode.IsSpace)
		indent := line[:len(line)-len(content)]
		odd := strings.IndexFunc(indent, func(r rune) bool { return r != ' ' })
		switch {
		case strings.ContainsRune(line, 0):
			s.fail(i+1, 1, "the file holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")
			return
		case strings.Count(content, "\t") > maxTabs:
			s.fail(i+1, 1, "this line holds more than %d tabs; use spaces", maxTabs)
			return
		case odd < 0:
		case isJSON || strings.HasPrefix(content, "#"):
			line = strings.Repeat(" ", len(indent)) + content
		case indent[odd] == '\t':
			s.fail(i+1, odd+1, "this line is indented with a tab, which YAML does not allow; indent with spaces")
			return
		default:
			s.fail(i+1, odd+1, "this line is indented with a no-break or other special space; indent with ordinary spaces")
			return
		}
		s.lines[i] = line
	}
}

// scan splits the text into tokens, and checks them before the parser sees them.
func (s *source) scan() token.Tokens {
	var sc scanner.Scanner
	sc.Init(strings.Join(s.lines, "\n") + "\n")
	scanned, err := sc.Scan()
	var tokens token.Tokens
	tokens.Add(scanned...)
	tokens = s.check(tokens)
	if err != nil && !errors.Is(err, io.EOF) && len(s.problems) == 0 {
		s.syntaxError(err)
	}
	return tokens
}

// keyAndValue splits a line of a block map.
var keyAndValue = regexp.MustCompile(`^[\s-]*[\w.-]+:\s+(.*)$`)

func (s *source) syntaxError(err error) {
	at, message := &token.Position{}, err.Error()
	if invalid, ok := errors.AsType[*scanner.InvalidTokenError](err); ok {
		at, message = invalid.Token.Position, invalid.Token.Error
	} else if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
		at, message = syntax.GetToken().Position, syntax.GetMessage()
	}
	line := min(max(at.Line, 1), len(s.lines))
	fix := "check the indentation, and that each key has a colon and a space after it"
	if strings.HasPrefix(s.lines[line-1], "```") {
		fix = "remove the ``` lines of the Markdown code block"
	} else if parts := keyAndValue.FindStringSubmatch(s.lines[line-1]); parts != nil {
		switch value := parts[1]; {
		case strings.ContainsAny(value[:1], "[{"):
			fix = "close every bracket, and put a value that holds any of , : [ ] { } in single quotes"
		case strings.ContainsAny(value[:1], "\"'@`*&|>%"):
			fix = "a value that starts with " + value[:1] + " must be in quotes as a whole, as in '\"a\" == b'"
		case strings.Contains(value, ": ") || strings.HasSuffix(value, ":"):
			fix = "a value that holds a colon and a space must be in single quotes"
		}
	}
	s.fail(line, at.Column, "this is not valid YAML (%s); %s", message, fix)
}
