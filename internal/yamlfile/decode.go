package yamlfile

import (
	"encoding"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/suggest"
)

// Decode fills the value that target points to, as far as it can.
//
// It handles structs (see Field), maps with string keys, slices, pointers,
// strings, bools, numbers, encoding.TextUnmarshaler, and *Node, which takes any
// value as it is. A struct's keys may be in any letter case. A single value
// where a list is expected is a list of one.
func Decode(n *Node, target any) Problems {
	v := reflect.ValueOf(target).Elem()
	d := &decoder{root: v.Type(), fields: map[reflect.Type][]Field{}}
	d.value(n, v, "the file")
	return d.problems
}

type decoder struct {
	root     reflect.Type
	fields   map[reflect.Type][]Field
	problems Problems
}

func (d *decoder) fail(n *Node, format string, args ...any) {
	if !n.failed {
		d.problems.Add(n.Position(), format, args...)
	}
	n.failed = true
}

// value decodes n into v; key names it in messages.
func (d *decoder) value(n *Node, v reflect.Value, key string) {
	if v.Type() == reflect.TypeFor[*Node]() {
		v.Set(reflect.ValueOf(n))
		return
	}
	if _, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		d.scalar(n, v, key)
		return
	}
	switch kind := v.Kind(); {
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.value(n, v.Elem(), key)
	case kind != reflect.Struct && kind != reflect.Map && kind != reflect.Slice:
		d.scalar(n, v, key)
	case n.Null():
	case kind == reflect.Struct:
		d.structure(n, v, key)
	case kind == reflect.Map:
		d.mapping(n, v, key)
	default:
		items := n.Items
		if n.Kind != List {
			items = []*Node{n}
		}
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			if item.Kind == Empty {
				d.fail(item, "this item of %s is empty; write a value or remove the dash", key)
			}
			d.value(item, v.Index(i), key)
		}
	}
}

func (d *decoder) mapping(n *Node, v reflect.Value, key string) {
	if n.Kind != Map {
		d.fail(n, "%s takes lines of the form \"name: value\", not %s", key, describe(n))
		return
	}
	v.Set(reflect.MakeMapWithSize(v.Type(), len(n.Entries)))
	for _, e := range n.Entries {
		value := reflect.New(v.Type().Elem()).Elem()
		d.value(e.Value, value, e.Key.Text)
		v.SetMapIndex(reflect.ValueOf(e.Key.Text).Convert(v.Type().Key()), value)
	}
}

func (d *decoder) structure(n *Node, v reflect.Value, key string) {
	fields, ok := d.fields[v.Type()]
	if !ok {
		fields = Fields(v.Type())
		d.fields[v.Type()] = fields
	}
	if n.Kind != Map {
		if i := slices.IndexFunc(fields, func(f Field) bool { return f.Short }); i >= 0 {
			d.value(n, v.FieldByIndex(fields[i].Index), key)
		} else {
			d.fail(n, "%s takes keys with values, such as \"%s: ...\", not %s", key, fields[0].Key, describe(n))
		}
		return
	}
	given := make([]*Entry, len(fields))
	var unknown []*Entry
	for _, e := range n.Entries {
		switch i := slices.IndexFunc(fields, func(f Field) bool { return strings.EqualFold(f.Key, e.Key.Text) }); {
		case i < 0:
			unknown = append(unknown, e)
		case given[i] != nil:
			d.fail(e.Key, repeatedKey, e.Key.Text, given[i].Key.line)
		default:
			given[i] = e
		}
	}
	for _, e := range unknown {
		// Reading a misspelt key as the right one spares a second error about its absence.
		if i := d.unknownKey(e, fields); i >= 0 && given[i] == nil {
			given[i] = e
		}
	}
	for i, e := range given {
		if e == nil {
			continue
		}
		f := fields[i]
		e.field = f.Key
		switch {
		case e.Value.Null() && f.Nullable:
		case e.Value.Null():
			d.fail(e.Value, "%s has no value; write one or remove the key", f.Key)
		default:
			d.value(e.Value, v.FieldByIndex(f.Index), f.Key)
		}
	}
}

// unknownKey reports a key, and returns the field that it was likely meant for, or -1.
func (d *decoder) unknownKey(e *Entry, fields []Field) int {
	if d.problems.Full() {
		return -1
	}
	word := e.Key.Text
	keys := make([]string, len(fields))
	for i, f := range fields {
		keys[i] = f.Key
	}
	if places := homes(d.root, word); len(places) > 0 {
		d.fail(e.Key, "the key %q does not belong here; it goes %s, so check its indentation", word, strings.Join(places, " or "))
		return -1
	}
	if near := suggest.Nearest(word, keys); near != "" {
		d.fail(e.Key, "unknown key %q; did you mean %q?", word, near)
		return slices.Index(keys, near)
	}
	if e.Value.Kind == Empty && strings.ContainsFunc(word, func(r rune) bool { return strings.ContainsRune(`0123456789"()/:`, r) }) {
		d.fail(e.Key, "%q was read as a key; inside { } a comma ends a value, so put the value in single quotes", word)
		return -1
	}
	d.fail(e.Key, "unknown key %q; the keys here are %s", word, strings.Join(keys, ", "))
	return -1
}

var bools = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

func (d *decoder) scalar(n *Node, v reflect.Value, key string) {
	switch n.Kind {
	case Empty:
		d.fail(n, "%s has no value; write one or remove the key", key)
		return
	case List, Map:
		d.fail(n, "%s takes a single value, not %s; if this is meant as text, put it in single quotes", key, describe(n))
		return
	}
	text := strings.TrimSpace(n.Text)
	if custom, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		if err := custom.UnmarshalText([]byte(n.Text)); err != nil {
			d.fail(n, "%s: %v", key, err)
		}
		return
	}
	var want string
	switch {
	case v.Kind() == reflect.String:
		v.SetString(n.Text)
	case v.Kind() == reflect.Bool:
		b, ok := bools[strings.ToLower(text)]
		if v.SetBool(b); !ok {
			want = "true or false"
		}
	case v.CanInt():
		i, err := strconv.ParseInt(text, 10, v.Type().Bits())
		if v.SetInt(i); err != nil {
			want = "a whole number"
		}
	case v.CanUint():
		u, err := strconv.ParseUint(text, 10, v.Type().Bits())
		if v.SetUint(u); err != nil {
			want = fmt.Sprintf("a whole number from 0 to %d", uint64(math.MaxUint64)>>(64-v.Type().Bits()))
		}
	case v.CanFloat():
		f, err := strconv.ParseFloat(text, v.Type().Bits())
		if v.SetFloat(f); err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			want = "a number"
		}
	default:
		panic("yamlfile: cannot decode into " + v.Type().String())
	}
	if want != "" {
		v.SetZero()
		d.fail(n, "%s takes %s, not %s", key, want, describe(n))
	}
}

func describe(n *Node) string {
	switch n.Kind {
	case List:
		return "a list"
	case Map:
		return "keys with values"
	}
	return fmt.Sprintf("%.60q", n.Text)
}
