package policy

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode"

	"github.com/goccy/go-yaml"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/weir/weir/internal/yamlfile"
)

var update = flag.Bool("update", false, "rewrite schema.json and the expected messages in testdata")

type object = map[string]any

// generator derives the schema from Spec, in the forms that yamlfile accepts.
type generator struct{ definitions object }

var requiredKeys = map[reflect.Type][]string{
	reflect.TypeFor[RuleSpec]():     {"name"},
	reflect.TypeFor[TableSpec]():    {"file", "key"},
	reflect.TypeFor[SeatsSpec]():    {"total"},
	reflect.TypeFor[ResourceSpec](): {"name"},
	reflect.TypeFor[LevelSpec]():    {"name"},
	reflect.TypeFor[BanSpec]():      {"for"},
	reflect.TypeFor[FilterSpec]():   {"name"},
	reflect.TypeFor[JWTSpec]():      {"issuer", "audience"},
	reflect.TypeFor[OverrideSpec](): {"when"},
	reflect.TypeFor[LimitSpec]():    {"limit"},
}

func anyOf(forms ...any) object { return object{"anyOf": forms} }

func orNull(form object) object { return anyOf(form, object{"type": "null"}) }

// words offers each word for completion, and accepts it in any letter case.
func words(list []string, more ...string) object {
	var pattern strings.Builder
	for _, r := range strings.Join(append(more, list...), "|") {
		switch {
		case unicode.IsLower(r):
			pattern.WriteString("[" + string(r) + string(unicode.ToUpper(r)) + "]")
		case r == '_':
			pattern.WriteString("[-_ ]?")
		default:
			pattern.WriteRune(r)
		}
	}
	return anyOf(object{"enum": list}, object{"type": "string", "pattern": "^(" + pattern.String() + ")$"})
}

func (g generator) value(t reflect.Type, key string) object {
	switch t.Kind() {
	case reflect.Pointer:
		return g.value(t.Elem(), key)
	case reflect.Struct:
		return g.structure(t)
	case reflect.Slice:
		item := g.value(t.Elem(), key)
		return anyOf(object{"type": "array", "items": item}, item)
	case reflect.Map:
		entry := g.value(t.Elem(), "")
		if t.Elem().Kind() != reflect.String {
			entry = orNull(entry)
		}
		names := object{"pattern": identifier.String(), "not": object{"enum": builtIn}}
		return object{"type": "object", "propertyNames": names, "additionalProperties": entry}
	case reflect.Bool:
		return object{"type": "boolean"}
	}
	switch {
	case key == "ipv6_prefix":
		return object{"type": "integer", "minimum": minIPv6Prefix, "maximum": maxIPv6Prefix}
	case key == "enforce_percent":
		return object{"type": []string{"number", "string"}, "minimum": 0, "maximum": 100, "pattern": percentage.String()}
	case key == "on_store_error":
		return words([]string{"local", "allow", "deny"}, "(deny +)?[0-9]{1,3} ?%")
	case choices[key] != nil:
		return words(choices[key])
	}
	// Text needs no quotes, even where YAML would see a number or a bool.
	return object{"type": []string{"string", "number", "boolean"}}
}

func (g generator) structure(t reflect.Type) object {
	properties := object{}
	full := object{"type": "object", "properties": properties, "additionalProperties": false}
	if keys := requiredKeys[t]; keys != nil {
		full["required"] = keys
	}
	if t == reflect.TypeFor[FilterSpec]() {
		full["anyOf"] = []object{{"required": []string{"when"}}, {"required": []string{"header"}}}
	}
	if t == reflect.TypeFor[RuleSpec]() {
		full["anyOf"] = []object{{"required": []string{"limit"}}, {"required": []string{"ban"}}, {"required": []string{"concurrency"}}, {"required": []string{"dedupe"}}}
		full["not"] = object{"required": []string{"limit", "concurrency"}}
	}
	definition := full
	for _, f := range yamlfile.Fields(t) {
		property := g.value(f.Type, f.Key)
		if t == reflect.TypeFor[SeatsSpec]() && f.Key == "algorithm" {
			property = words(choices[seatsAlgorithm])
		}
		if f.Short {
			definition = anyOf(full, g.value(f.Type, f.Key))
		}
		if f.Nullable {
			property = orNull(property)
		}
		property["description"] = f.Tag.Get("doc")
		properties[f.Key] = property
	}
	if t == reflect.TypeFor[Spec]() {
		return definition
	}
	name := strings.ToLower(strings.TrimSuffix(t.Name(), "Spec"))
	g.definitions[name] = definition
	return object{"$ref": "#/definitions/" + name}
}

func TestSchemaIsCurrent(t *testing.T) {
	g := generator{object{}}
	root := g.structure(reflect.TypeFor[Spec]())
	root["$schema"], root["title"], root["definitions"] = "http://json-schema.org/draft-07/schema#", "Weir policy", g.definitions
	want, err := json.MarshalIndent(root, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	want = append(want, '\n')
	if bytes.Contains(want, []byte(`"description": ""`)) {
		t.Error("a field of Spec has no doc tag")
	}
	if *update {
		if err := os.WriteFile("schema.json", want, 0o644); err != nil {
			t.Fatal(err)
		}
	} else if !bytes.Equal(Schema(), want) {
		t.Error("schema.json is out of date; run go generate ./policy")
	}
}

func TestSchemaAgreesWithParse(t *testing.T) {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(Schema()))
	if err != nil {
		t.Fatal(err)
	}
	c := jsonschema.NewCompiler()
	if err := c.AddResource("schema.json", document); err != nil {
		t.Fatal(err)
	}
	schema, err := c.Compile("schema.json")
	if err != nil {
		t.Fatal(err)
	}
	samples := map[string]bool{
		readFile(t, "testdata/full.yaml"): true,
		"rules: []":                       true,
		"exempt:\nrules: {name: 1, limit: 1/s, mode: SHADOW, algorithm: Sliding-Log}": true,
		"rules: [{name: a, limit: 1/s, enforce_percent: 5%, on_store_error: 25%}]":    true,

		"rule: []":                                             false,
		"rules: [{name: a}]":                                   false,
		"rules: [{limit: 1/s}]":                                false,
		"rules: [{name: a, limit: {burst: 1}}]":                false,
		"rules: [{name: a, limit: 1/s, mode: dry}]":            false,
		"rules: [{name: a, limit: 1/s, concurrency: 2}]":       false,
		"rules: [{name: a, limit: 1/s, enforce_percent: 101}]": false,
		"rules: [{name: a, limit: 1/s, on_store_error: open}]": false,
		"rules: [{name: a, limit: 1/s, count_refused: 2}]":     false,
		"rules: [{name: a, limit: 1/s, when: }]":               false,
		"rules: []\nexempt: [{name: a}]":                       false,
		"rules: []\nheaders: [github]":                         false,
		"rules: []\nipv6_prefix: 129":                          false,
		"rules: []\nattributes: {ip: {}}":                      false,
		"rules: []\nattributes: {a-b: {}}":                     false,
		"rules: []\nattributes: {a: X-Header}":                 false,
	}
	for _, text := range documentedPolicies(t) {
		samples[text] = true
	}
	for text, valid := range samples {
		if _, err := Parse("p.yaml", []byte(text)); (err == nil) != valid {
			t.Errorf("Parse(%q) = %v, want valid = %t", text, err, valid)
		}
		asJSON, err := yaml.YAMLToJSON([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(asJSON))
		if err != nil {
			t.Fatal(err)
		}
		if err := schema.Validate(value); (err == nil) != valid {
			t.Errorf("the schema says %v of %q, want valid = %t", err, text, valid)
		}
	}
}
