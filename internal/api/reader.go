package api

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/suggest"
)

// reader walks a JSON body, and words its errors for the caller who sent it.
// The library refuses duplicate names, invalid UTF-8 and lone surrogates, any
// of which could make two keys into one.
type reader struct {
	json jsontext.Decoder
	// text is a copy of the body. Strings are cut from it, so that they cost one
	// allocation between them.
	text string
}

// document reads a body that is one object, calling member as object does.
func (r *reader) document(body *bytes.Buffer, fields []string, member func(name string) error) error {
	r.text = strings.TrimPrefix(body.String(), "\ufeff")
	body.Next(body.Len() - len(r.text))
	r.json.Reset(body)

	if err := r.object(fields, member); err != nil {
		return reword(err)
	}
	if strings.TrimLeft(r.text[r.json.InputOffset():], " \t\r\n") != "" {
		return errors.New("trailing data after the JSON object; send one object per call")
	}
	return nil
}

// reword puts the library's errors in the caller's terms, and leaves ours alone.
func reword(err error) error {
	var syntax *jsontext.SyntacticError
	switch {
	case errors.Is(err, io.EOF):
		return errors.New(`the body is empty; send a JSON object`)
	case !errors.As(err, &syntax):
		return err
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("duplicate key %s", place(syntax.JSONPointer))
	}
	return fmt.Errorf("malformed JSON at byte %d: %w", syntax.ByteOffset, syntax.Err)
}

// object calls member to read the value of each name, which must be one of
// fields unless those are nil. A null is an absent value.
func (r *reader) object(fields []string, member func(name string) error) error {
	if r.json.PeekKind() != jsontext.KindBeginObject {
		return r.mismatch("an object")
	}
	return r.until(jsontext.KindEndObject, func() error {
		name, err := r.string()
		if err != nil {
			return err
		}
		if fields != nil && !slices.Contains(fields, name) {
			return r.unknown(name, fields)
		}
		if r.json.PeekKind() == jsontext.KindNull {
			return r.json.SkipValue()
		}
		return member(name)
	})
}

// list calls item to read each element.
func (r *reader) list(item func() error) error {
	if r.json.PeekKind() != jsontext.KindBeginArray {
		return r.mismatch("a list")
	}
	return r.until(jsontext.KindEndArray, item)
}

// until opens the next object or array, and calls next for as long as it lasts.
func (r *reader) until(end jsontext.Kind, next func() error) error {
	if _, err := r.json.ReadToken(); err != nil {
		return err
	}
	for r.json.PeekKind() != end {
		if err := next(); err != nil {
			return err
		}
	}
	_, err := r.json.ReadToken()
	return err
}

// literal returns the next value as it was written, if it is of the given kind.
func (r *reader) literal(kind jsontext.Kind, want string) (string, error) {
	if r.json.PeekKind() != kind {
		return "", r.mismatch(want)
	}
	value, err := r.json.ReadValue()
	end := int(r.json.InputOffset())
	return r.text[end-len(value) : end], err
}

func (r *reader) string() (string, error) {
	quoted, err := r.literal(jsontext.KindString, "a string")
	if err != nil {
		return "", err
	}
	if strings.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1], nil
	}
	text, err := jsontext.AppendUnquote(nil, quoted)
	return string(text), err
}

func (r *reader) bool() (bool, error) {
	kind := r.json.PeekKind()
	if kind != jsontext.KindTrue && kind != jsontext.KindFalse {
		return false, r.mismatch("true or false")
	}
	return kind == jsontext.KindTrue, r.json.SkipValue()
}

var kindNames = map[jsontext.Kind]string{
	jsontext.KindNull: "null", jsontext.KindTrue: "true", jsontext.KindFalse: "false", jsontext.KindString: "a string",
	jsontext.KindNumber: "a number", jsontext.KindBeginObject: "an object", jsontext.KindBeginArray: "a list",
}

// mismatch reports that the next value is malformed, or not what was wanted.
func (r *reader) mismatch(want string) error {
	token, err := r.json.ReadToken()
	if err != nil {
		return err
	}
	return r.wrong("must be %s, not %s", want, kindNames[token.Kind()])
}

// wrong is an error about the value that was read last.
func (r *reader) wrong(format string, args ...any) error {
	return fmt.Errorf("%s %s", place(r.json.StackPointer()), fmt.Sprintf(format, args...))
}

// unknown is the error for the name that was read last.
func (r *reader) unknown(name string, known []string) error {
	hint := "the fields are " + strings.Join(known, ", ")
	if near := suggest.Nearest(clip(name), known); near != "" {
		hint = fmt.Sprintf("did you mean %q?", near)
	}
	return fmt.Errorf("unknown field %s; %s", place(r.json.StackPointer()), hint)
}

// place writes a position in the body as "attributes.user".
func place(p jsontext.Pointer) string {
	var names []string
	for name := range p.Tokens() {
		names = append(names, clip(name))
	}
	if names == nil {
		return "the body"
	}
	return fmt.Sprintf("%q", strings.Join(names, "."))
}

// clip bounds the caller's text in an error.
func clip(text string) string { return fmt.Sprintf("%.64s", text) }
