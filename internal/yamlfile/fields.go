package yamlfile

import (
	"reflect"
	"slices"
	"strings"
)

// Field is a field of a struct that has a tag such as `yaml:"key,option"`.
type Field struct {
	reflect.StructField
	Key string
	// Short (option "short") takes the value when something other than a map
	// is given for the struct.
	Short bool
	// Nullable (option "nullable") lets the key be there with no value.
	Nullable bool
}

// Fields lists the tagged fields of a struct type, those of embedded structs included.
func Fields(t reflect.Type) []Field {
	var fields []Field
	for _, f := range reflect.VisibleFields(t) {
		if tag, ok := f.Tag.Lookup("yaml"); ok {
			parts := strings.Split(tag, ",")
			fields = append(fields, Field{f, parts[0], slices.Contains(parts[1:], "short"), slices.Contains(parts[1:], "nullable")})
		}
	}
	return fields
}

// homes lists the places under the root type that have a key, nearest the top first.
func homes(root reflect.Type, key string) []string {
	type place struct {
		t     reflect.Type
		where string
	}
	var found []string
	seen := map[reflect.Type]bool{}
	for queue := []place{{root, "at the top level"}}; len(queue) > 0; queue = queue[1:] {
		t := queue[0].t
		for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct || seen[t] {
			continue
		}
		seen[t] = true
		for _, f := range Fields(t) {
			if strings.EqualFold(f.Key, key) {
				found = append(found, queue[0].where)
			}
			queue = append(queue, place{f.Type, "in an entry of " + f.Key})
		}
	}
	return found
}
