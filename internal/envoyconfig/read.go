package envoyconfig

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/weir/weir/internal/suggest"
	"github.com/weir/weir/internal/yamlfile"
)

// place is a kind of map in a file, and the keys that mean something there.
type place struct {
	where string
	keys  []string
}

var (
	atTop        = &place{"at the top of the file", []string{"domain", "descriptors"}}
	inDescriptor = &place{"in a descriptor, beside key", []string{
		"key", "value", "rate_limit", "descriptors", "shadow_mode", "quota_mode", "share_threshold", "detailed_metric", "value_to_metric", "metadata",
	}}
	inLimit    = &place{"inside rate_limit", append([]string{"unit", "requests_per_unit", "unlimited", "name", "replaces"}, addedKeys...)}
	inReplaces = &place{"in an item of replaces", []string{"name"}}

	// addedKeys are not that service's, so no file of its has one out of place.
	addedKeys = []string{"algorithm", "burst", "period"}
)

// reader takes values out of a file by the rules of YAML 1.1, and collects what is wrong.
type reader struct{ errors, warnings yamlfile.Problems }

func (r *reader) fail(n *yamlfile.Node, format string, args ...any) {
	r.errors.Add(n.Position(), format, args...)
}

func (r *reader) warn(n *yamlfile.Node, format string, args ...any) {
	r.warnings.Add(n.Position(), format, args...)
}

// fields are the values of a map that are not null.
type fields struct {
	*reader
	node *yamlfile.Node
	by   map[string]*yamlfile.Node
}

// fields reads n as a map. If it is something else, ok is false.
func (r *reader) fields(n *yamlfile.Node, p *place) (f fields, ok bool) {
	f = fields{r, n, map[string]*yamlfile.Node{}}
	if n.Kind != yamlfile.Map {
		r.fail(n, "there should be keys with values here, such as \"%s: ...\"", p.keys[0])
		return f, false
	}
	for _, e := range n.Entries {
		switch key := strings.ToLower(e.Key.Text); {
		case !slices.Contains(p.keys, key):
			r.stray(e.Key, key, p)
		case f.by[key] != nil:
			r.fail(e.Key, "the key %q is given twice; keep one", key)
		case !e.Value.Null():
			f.by[key] = e.Value
		}
	}
	return f, true
}

func (r *reader) stray(n *yamlfile.Node, key string, here *place) {
	for _, home := range []*place{inDescriptor, inLimit, atTop} {
		if slices.Contains(home.keys, key) {
			if slices.Contains(addedKeys, key) {
				r.fail(n, "%s does not belong here; it goes %s", key, home.where)
			} else {
				r.warn(n, "%s has no effect here; it goes %s, so check its indentation", key, home.where)
			}
			return
		}
	}
	if near := suggest.Nearest(key, here.keys); near != "" {
		r.fail(n, "unknown key %q; did you mean %q?", n.Text, near)
	} else {
		r.fail(n, "unknown key %q; the keys here are %s", n.Text, strings.Join(here.keys, ", "))
	}
}

// at is the value under key, or failing that the map.
func (f fields) at(key string) *yamlfile.Node {
	if n := f.by[key]; n != nil {
		return n
	}
	return f.node
}

func (f fields) text(key string) string {
	n := f.by[key]
	if n == nil {
		return ""
	}
	if n.Kind != yamlfile.Scalar {
		f.fail(n, "%s takes a single value; if this is meant as text, put it in single quotes", key)
	}
	return n.Text
}

func (f fields) list(key string) []*yamlfile.Node {
	n := f.by[key]
	if n == nil {
		return nil
	}
	if n.Kind != yamlfile.List {
		f.fail(n, "%s takes a list; start each item with a dash", key)
	}
	return n.Items
}

var bools = map[string]bool{"true": true, "yes": true, "y": true, "on": true, "false": false, "no": false, "n": false, "off": false}

func (f fields) flag(key string) bool {
	n := f.by[key]
	if n == nil {
		return false
	}
	b, ok := bools[strings.ToLower(n.Text)]
	if !ok {
		f.fail(n, "%s takes true or false", key)
	}
	return b
}

func integer(text string) (int64, error) {
	return strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 0, 64)
}

func (f fields) number(key string) uint32 {
	n := f.by[key]
	if n == nil {
		return 0
	}
	i, err := integer(n.Text)
	if err != nil || i < 0 || i > math.MaxUint32 {
		f.fail(n, "%s takes a whole number from 0 to %d", key, uint32(math.MaxUint32))
		return 0
	}
	if decimal, err := strconv.ParseInt(n.Text, 10, 64); err == nil && decimal != i {
		f.warn(n, "a leading zero makes this the octal number %d; remove the zero", i)
	}
	return uint32(i)
}

func (f fields) metadata() *structpb.Struct {
	n := f.by["metadata"]
	if n == nil {
		return nil
	}
	if n.Kind != yamlfile.Map {
		f.fail(n, "metadata takes keys with values")
	}
	return anyValue(n).GetStructValue()
}

func anyValue(n *yamlfile.Node) *structpb.Value {
	switch {
	case n.Null():
		return structpb.NewNullValue()
	case n.Kind == yamlfile.List:
		list := &structpb.ListValue{}
		for _, item := range n.Items {
			list.Values = append(list.Values, anyValue(item))
		}
		return structpb.NewListValue(list)
	case n.Kind == yamlfile.Map:
		fields := map[string]*structpb.Value{}
		for _, e := range n.Entries {
			fields[e.Key.Text] = anyValue(e.Value)
		}
		return structValue(fields)
	case !n.Plain():
		return structpb.NewStringValue(n.Text)
	}
	if b, ok := bools[strings.ToLower(n.Text)]; ok {
		return structpb.NewBoolValue(b)
	}
	if i, err := integer(n.Text); err == nil {
		return structpb.NewNumberValue(float64(i))
	}
	if x, err := strconv.ParseFloat(n.Text, 64); err == nil && !math.IsNaN(x) && !math.IsInf(x, 0) {
		return structpb.NewNumberValue(x)
	}
	return structpb.NewStringValue(n.Text)
}
