package accesslog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// jsonParser reads JSON Lines. A field's name is its path, joined by dots, in any letter case.
type jsonParser struct {
	format *format
	fields map[string]*jsonField

	decoder jsontext.Decoder
	buffer  bytes.Buffer
	line    string
	path    []byte
	marks   uint
}

// jsonField is a field that is read, or one that holds some.
type jsonField struct {
	targets []target
	mark    uint
}

// lenient takes what servers really write: a client's bytes as they came, and a key twice.
var lenient = []jsontext.Options{jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)}

func newJSONParser(f *format, table map[string][]target) *jsonParser {
	p := &jsonParser{format: f, fields: map[string]*jsonField{}}
	for path, targets := range table {
		p.field(path).targets = targets
	}
	for i, path := range f.marks {
		p.field(strings.ToLower(path)).mark = 1 << i
	}
	return p
}

func (p *jsonParser) field(path string) *jsonField {
	if p.fields[path] == nil {
		p.fields[path] = new(jsonField)
		if dot := strings.LastIndexByte(path, '.'); dot >= 0 {
			p.field(path[:dot])
		}
	}
	return p.fields[path]
}

func (p *jsonParser) parse(line string, b *builder) error {
	if line[0] != '{' {
		return errors.New("it is not a JSON object; a JSON log has one on each line, with no array around them")
	}
	p.buffer.Reset()
	p.buffer.WriteString(line)
	p.decoder.Reset(&p.buffer, lenient...)
	p.line, p.path, p.marks = line, p.path[:0], 0
	err := p.object(b)
	switch {
	case err == nil:
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return errors.New("its JSON is cut short")
	case errors.As(err, new(*jsontext.SyntacticError)):
		return errors.New("it is not valid JSON")
	default:
		return err
	}
	if int(p.decoder.InputOffset()) < len(line) {
		return errors.New("something follows its JSON object")
	}
	for i, path := range p.format.marks {
		if p.marks&(1<<i) == 0 {
			return fmt.Errorf("it has no %s, so it is not a request", path)
		}
	}
	return nil
}

func (p *jsonParser) object(b *builder) error {
	if _, err := p.decoder.ReadToken(); err != nil {
		return err
	}
	parent := len(p.path)
	for p.decoder.PeekKind() != '}' {
		name, err := p.scalar()
		if err != nil {
			return err
		}
		p.path = append(p.path[:parent], name...)
		for i := parent; i < len(p.path); i++ {
			if c := p.path[i]; 'A' <= c && c <= 'Z' {
				p.path[i] += 'a' - 'A'
			}
		}
		if f := p.fields[string(p.path)]; f != nil {
			p.marks |= f.mark
			err = p.value(f, b)
		} else {
			err = p.decoder.SkipValue()
		}
		if err != nil {
			return err
		}
	}
	_, err := p.decoder.ReadToken()
	return err
}

func (p *jsonParser) value(f *jsonField, b *builder) error {
	switch p.decoder.PeekKind() {
	case '{':
		p.path = append(p.path, '.')
		return p.object(b)
	case '[':
		_, err := p.decoder.ReadToken()
		for err == nil && p.decoder.PeekKind() != ']' {
			err = p.set(f, b)
		}
		if err == nil {
			_, err = p.decoder.ReadToken()
		}
		return err
	}
	return p.set(f, b)
}

func (p *jsonParser) set(f *jsonField, b *builder) error {
	value, err := p.scalar()
	for i := range f.targets {
		// In Weir's own format an attribute is exactly what it says.
		if t := &f.targets[i]; err == nil && value != "" && (value != "-" || p.format == own && t.part == attribute) {
			err = b.set(t, value)
		}
	}
	return err
}

// scalar reads a value as text, without copying it if it has no escapes. Null, a list and an object are empty.
func (p *jsonParser) scalar() (string, error) {
	raw, err := p.decoder.ReadValue()
	if err != nil {
		return "", err
	}
	end := int(p.decoder.InputOffset())
	text := p.line[end-len(raw) : end]
	switch {
	case text[0] == 'n' || text[0] == '[' || text[0] == '{':
		return "", nil
	case text[0] != '"':
		return text, nil
	case strings.IndexByte(text, '\\') < 0:
		return text[1 : len(text)-1], nil
	}
	unquoted, _ := jsontext.AppendUnquote(nil, raw) // It fails only on bytes that are not UTF-8, which it replaces.
	return string(unquoted), nil
}
