package accesslog

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// textParser reads lines that a template wrote.
type textParser struct {
	format *format
	prefix string
	fields []textField
}

// textField is a variable, and the text that follows it.
type textField struct {
	name, until string
	// stop is what the value ends at: until, or just its quote where a line may go its own way.
	stop    string
	mayEnd  bool
	targets []target
	// least is the length before which until is not looked for.
	least int
}

var (
	variablePattern  = regexp.MustCompile(`\$(\w+)|\$\{(\w+)\}`)
	directivePattern = regexp.MustCompile(`(?s)^(?:log_format\s+\S+\s+(?:escape=(\w+)\s+)?(.*)|('.*';?|".*";))$`)
	piecePattern     = regexp.MustCompile(`(?s)'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"`)
	configEscapes    = strings.NewReplacer(`\t`, "\t", `\"`, `"`, `\'`, `'`, `\\`, `\`)
)

// nginxFormat takes a template, or a whole log_format directive with its quoted pieces.
func nginxFormat(text string) *format {
	f := &format{name: "nginx", template: strings.TrimSpace(text), fields: variables}
	if m := directivePattern.FindStringSubmatch(f.template); m != nil {
		var joined strings.Builder
		for _, piece := range piecePattern.FindAllStringSubmatch(m[2]+m[3], -1) {
			joined.WriteString(piece[1] + piece[2])
		}
		if f.unescaped = m[1] == "none"; joined.Len() > 0 {
			f.template = joined.String()
		}
	}
	// These two join without a separator, and the path is read the same with its query.
	f.template = strings.ReplaceAll(configEscapes.Replace(f.template), "$uri$is_args$args", "$request_uri")
	return f
}

func newTextParser(f *format, table map[string][]target) (*textParser, error) {
	p := &textParser{format: f}
	literals := variablePattern.Split(f.template, -1)
	p.prefix = literals[0]
	timed, mayEnd := false, false
	for i, m := range variablePattern.FindAllStringSubmatch(f.template, -1) {
		field := textField{name: strings.ToLower(m[1] + m[2]), until: literals[i+1]}
		field.targets = table[field.name]
		if field.name == "time_local" {
			field.least = len(commonTime)
		}
		if field.until == "" && i+2 < len(literals) {
			return nil, fmt.Errorf("nothing separates $%s from the next variable, so a line cannot be split there; write one made-up variable for both", field.name)
		}
		mayEnd = mayEnd || field.name == f.required
		if field.stop, field.mayEnd = field.until, mayEnd; mayEnd && strings.HasPrefix(field.until, `"`) && !f.unescaped {
			field.stop = `"`
		}
		p.fields = append(p.fields, field)
		timed = timed || slices.ContainsFunc(field.targets, func(t target) bool { return t.slot().part == startTime })
	}
	if !timed {
		return nil, errors.New("the format has no $time_local, $time_iso8601 or $msec")
	}
	return p, nil
}

func (p *textParser) parse(line string, b *builder) error {
	line, ok := strings.CutPrefix(line, p.prefix)
	if !ok {
		return fmt.Errorf("it does not start with %q", p.prefix)
	}
	b.ViaProxy = p.format.viaProxy
	escaped := !p.format.unescaped && strings.IndexByte(line, '\\') >= 0
	for i := range p.fields {
		f := &p.fields[i]
		end := f.end(line, escaped)
		switch {
		case end >= 0:
		case !f.mayEnd:
			return fmt.Errorf("no %q follows $%s", f.until, f.name)
		case f.until[0] == '"':
			return nil
		default:
			end = len(line)
		}
		if err := f.set(line[:end], escaped, b); err != nil || !strings.HasPrefix(line[end:], f.until) {
			return err
		}
		line = line[end+len(f.until):]
	}
	return nil
}

// end is where the field's value ends, or -1.
func (f *textField) end(line string, escaped bool) int {
	if f.until == "" {
		return len(line)
	}
	for from := f.least; from <= len(line); from++ {
		i := strings.Index(line[from:], f.stop)
		if i < 0 {
			break
		}
		from += i
		switch {
		case escaped && f.until[0] == '"' && (from-len(strings.TrimRight(line[:from], `\`)))%2 == 1:
		case f.until[0] == ' ' && inList(line, from):
		case f.name == "request" && strings.HasPrefix(line[from:], `" HTTP/`): // Envoy and Traefik leave a URI's quote as it is.
		default:
			return from
		}
	}
	return -1
}

// inList reports whether the space at i is within a list, as nginx writes hops and upstreams: "a, b : c".
func inList(line string, i int) bool {
	return i > 0 && line[i-1] == ',' || strings.HasPrefix(line[i:], " : ") || strings.HasSuffix(line[:i], " :")
}

func (f *textField) set(value string, escaped bool, b *builder) error {
	for i := range f.targets {
		t := &f.targets[i]
		if absent(value) && t.part != requestLine {
			continue
		}
		text := value
		if escaped {
			text = unescape(value)
		}
		if err := b.set(t, text); err != nil {
			return err
		}
	}
	return nil
}

// absent knows how nginx and Apache write an empty value.
func absent(value string) bool { return value == "" || value == "-" || value == `""` }

// unescape undoes the escapes of nginx, Apache and JSON. Any other backslash stays.
func unescape(value string) string {
	if !strings.Contains(value, `\`) {
		return value
	}
	text := make([]byte, 0, len(value))
	for value != "" {
		if value[0] == '\\' {
			if r, wide, rest, err := strconv.UnquoteChar(value, '"'); err == nil && wide {
				text, value = append(text, string(r)...), rest
				continue
			} else if err == nil {
				text, value = append(text, byte(r)), rest
				continue
			}
		}
		text, value = append(text, value[0]), value[1:]
	}
	return string(text)
}
