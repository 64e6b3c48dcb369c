package yamlfile

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

type server struct {
	Name   string     `yaml:"name,short"`
	Port   uint16     `yaml:"port"`
	Weight *float64   `yaml:"weight"`
	Addr   netip.Addr `yaml:"addr"`
}

type Common struct {
	Debug bool `yaml:"debug"`
}

type config struct {
	Common
	Count   int                 `yaml:"count"`
	Words   []string            `yaml:"words,nullable"`
	Groups  map[string][]string `yaml:"groups"`
	Servers []server            `yaml:"servers"`
	Extra   *Node               `yaml:"extra"`
}

func TestValues(t *testing.T) {
	for text, want := range map[string]config{
		"":                       {},
		"---\n# nothing\n---\n":  {},
		"Debug: YES\ncount: 010": {Common: Common{true}, Count: 10},
		"words:":                 {},
		"words: [2001:db8::/32, ::1, a:b, http://x/#y]": {Words: []string{"2001:db8::/32", "::1", "a:b", "http://x/#y"}},
		"words: a\u00a0b":            {Words: []string{"a\u00a0b"}},
		"words: one":                 {Words: []string{"one"}},
		"words: a\tb":                {Words: []string{"a\tb"}},
		"words:\t[a,\tb]\n---\n":     {Words: []string{"a", "b"}},
		"{\n\t\"count\": 1\n}":       {Count: 1},
		"words: |\r\n  a\r\n  b\r\n": {Words: []string{"a\nb\n"}},
		"words: [007, 1.10, no, off, 0x1F, 1e3, 1_000, +1, null, ~, .inf, True, 2027-01-01]": {
			Words: strings.Fields("007 1.10 no off 0x1F 1e3 1_000 +1 null ~ .inf True 2027-01-01"),
		},
		"groups:\n  007: &x [a]\n  b: *x\n  c:\n": {Groups: map[string][]string{"007": {"a"}, "b": {"a"}, "c": nil}},
		"servers: [a, {name: b, weight: 0, addr: '::1'}]": {
			Servers: []server{{Name: "a"}, {Name: "b", Weight: new(0.0), Addr: netip.IPv6Loopback()}},
		},
		"servers:\n- &a {name: a, port: 1}\n- &b {port: 2}\n- name: c\n  <<: [*b, *a]": {
			Servers: []server{{Name: "a", Port: 1}, {Port: 2}, {Name: "c", Port: 2}},
		},
	} {
		var got config
		if _, problems := Unmarshal("f", []byte(text), &got); problems != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, want %+v; %v", text, got, want, problems)
		}
	}
}

func TestProblems(t *testing.T) {
	for text, want := range map[string]string{
		"cuont: 1":                     `f:1:1: unknown key "cuont"; did you mean "count"?`,
		"port: 1":                      `f:1:1: the key "port" does not belong here; it goes in an entry of servers`,
		"servers:\n- count: 1":         `f:2:3: the key "count" does not belong here; it goes at the top level`,
		"zzz: 1":                       `f:1:1: unknown key "zzz"; the keys here are debug, count, words`,
		"count: 1\ncount: 2":           `f:2:1: the key "count" is already on line 1`,
		"count: 1\nCOUNT: 2":           `f:2:1: the key "COUNT" is already on line 1`,
		"count:   1.5    # note":       `f:1:10: count takes a whole number, not "1.5"`,
		"count:":                       `f:1:8: count has no value`,
		"count: [1]":                   `f:1:8: count takes a single value, not a list`,
		"groups: [a]":                  `f:1:9: groups takes lines of the form`,
		"servers: {port: 70000}":       `f:1:17: port takes a whole number from 0 to 65535`,
		"servers: {weight: NaN}":       `f:1:19: weight takes a number`,
		"servers: {addr: x}":           `f:1:17: addr: ParseAddr`,
		"servers: {name: 1,000}":       `f:1:19: "000" was read as a key`,
		"words:\n- a\n-\n- b":          `f:3:2: this item of words is empty`,
		"words:\n- a\n  - b\n- c":      `f:2:3: a dash below this value is indented too far`,
		"words:\n  - a\n   - b":        `a dash below this value is indented too far`,
		"debug: no\ncount:\u00a01":     `f:2:1: there is a no-break`,
		"words: [a,\u00a0b]":           `f:1:11: there is a no-break`,
		"words:\n-\u00a0a":             `f:2:1: there is a no-break`,
		"```yaml\ncount: 1\n```":       `Markdown code block`,
		"- a":                          `f:1:1: the file takes keys with values`,
		"words: !a && b":               `f:1:8: YAML takes a value that starts with ! for a tag`,
		"words: !a\ncount: 1":          `f:1:8: YAML takes a value that starts with ! for a tag`,
		"words: !{a}":                  `YAML takes a value that starts with ! for a tag`,
		"servers:\n\t- a":              `f:2:1: this line is indented with a tab`,
		"servers:\n  \t- a":            `f:2:3: this line is indented with a tab`,
		"servers:\n\u00a0 - a":         `f:2:1: this line is indented with a no-break`,
		"count: 1\n---\ncount: 2":      `f:2:1: a second YAML document starts here`,
		"count: 1\n...\ncount: 2":      `f:2:1: a second YAML document starts here`,
		"words: caf\xe9":               `f:1:8: this text is not UTF-8`,
		"c\x00o\x00":                   `f:1:1: the file holds NUL bytes`,
		"words: [a":                    `f:1:8: this is not valid YAML (sequence end token ']' not found); close every bracket`,
		"words: 'a":                    `f:1:8: this is not valid YAML (could not find end character`,
		"words: [&word a, *wrod]":      `f:1:18: no anchor &wrod comes before this alias; did you mean "word"?`,
		"words: &a [*a]":               `f:1:12: no anchor &a comes before this alias`,
		"words: &a x\nextra: {<<: *a}": `f:2:8: << merges maps only`,
	} {
		_, problems := Unmarshal("f", []byte(text), new(config))
		if len(problems) != 1 || !strings.Contains(problems.Error(), want) {
			t.Errorf("%q:\n got %v\nwant %s", text, problems, want)
		}
	}
}

func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i, i+1)
	}
	return text.String()
}

func TestLimits(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{strings.Repeat("#", MaxSize+1), "larger than 4 MiB"},
		{strings.Repeat("[", 20_000), "nested too deeply"},
		{strings.Repeat("{a: ", 20_000), "nested too deeply"},
		{strings.Repeat("- ", 20_000), "nested too deeply"},
		{strings.Repeat("&a ", 20_000) + "x", "one anchor"},
		{"a0: &a0 x\n" + numbered(100, "a%[2]d: &a%[2]d [*a%[1]d]\n"), "nested too deeply"},
		{"a0: &a0 x\n" + numbered(40, "a%[2]d: &a%[2]d [*a%[1]d, *a%[1]d]\n"), "aliases expand"},
		{numbered(MaxKeys+1, "k%d: %d\n"), "too many keys"},
		{numbered(MaxKeys+1, "k%d:\n- %d\n"), "too many keys"},
		{"[\n" + numbered(MaxKeys+1, "k%d: %d\n") + "]", "too many keys"},
		{strings.Repeat("-\n", MaxKeys+9), "left out"},
		{strings.Repeat("- a:\n", MaxKeys+9), "left out"},
		{strings.Repeat("- {a}\n", MaxKeys+9), "left out"},
		{`a: "b` + strings.Repeat("\t", maxTabs+1) + `"`, "tabs"},
		{strings.Repeat("k", 1000) + ": [a]", "shorten them"},
		{numbered(MaxKeys, "k%d: [%d]\n"), ""},
		{numbered(2*MaxKeys, "- a: {b: %d}\n  c:\n  - %d\n"), ""},
		{strings.Repeat("[", MaxDepth-1) + strings.Repeat("]", MaxDepth-1), ""},
	} {
		root, problems := Parse("f", []byte(c.text))
		if (root == nil) != (c.want != "") || !strings.Contains(problems.Error(), c.want) {
			t.Errorf("%.40q: got %.200v, want %q", c.text, problems, c.want)
		}
	}
}

func TestProblemsAreBounded(t *testing.T) {
	_, problems := Unmarshal("f", []byte(numbered(MaxKeys, "k%d: %d\n")), new(config))
	if got := problems.Sorted(); len(got) != MaxProblems+1 || !strings.HasPrefix(got[MaxProblems].String(), "there are more") {
		t.Errorf("got %d problems, ending in %v", len(got), got[len(got)-1])
	}
}

func TestNodeKeepsAnyValue(t *testing.T) {
	var c config
	if _, problems := Unmarshal("f", []byte("extra:\n  é: [x, 'y z']"), &c); problems != nil {
		t.Fatal(problems)
	}
	n := c.Extra.Get("é").Index(1)
	if got := fmt.Sprint(n.Text, " ", n.Position(), n.PositionAt(2), n.PositionAt(3)); got != "y z f:2:10 f:2:13 f:2:14" {
		t.Errorf("got %s", got)
	}
}

func FuzzUnmarshal(f *testing.F) {
	f.Add("servers:\n- &a {name: a, port: 1}\n- <<: *a\nwords: >\n  a\ngroups: {a: ['b', \"c\"]} # d\n")
	f.Fuzz(func(t *testing.T, text string) {
		root, problems := Unmarshal("f", []byte(text), new(config))
		if root == nil && len(problems) == 0 {
			t.Fatal("no value and no problem")
		}
	})
}
