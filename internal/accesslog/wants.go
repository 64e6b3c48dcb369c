package accesslog

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/suggest"
	"github.com/weir/weir/policy"
)

// wants is what some policies read. Nothing else is kept of a line.
type wants struct {
	attributes, headers, cookies, units map[string]bool
	// mapped gives the field that the user named for each target.
	mapped map[target]string
}

func newWants(o *Options) (*wants, error) {
	w := &wants{map[string]bool{}, map[string]bool{forwardedFor.name: true}, map[string]bool{}, map[string]bool{}, map[target]string{}}
	for _, p := range o.Policies {
		for _, a := range p.Attributes {
			w.attributes[a.Name] = true
			w.note(a.Sources...)
		}
		for _, issuer := range p.Issuers {
			w.note(issuer.Sources...)
		}
		for _, f := range p.Exempt.List {
			w.note(policy.Source{Header: f.Header})
		}
		for _, unit := range p.Units {
			w.units[unit] = true
		}
	}
	for _, text := range o.Fields {
		if err := w.mapField(text); err != nil {
			return nil, fmt.Errorf("field %q: %w", text, err)
		}
	}
	return w, nil
}

func (w *wants) note(sources ...policy.Source) {
	for _, s := range sources {
		if s.Header != "" {
			w.headers[s.Header] = true
		} else if s.Cookie != "" {
			w.headers["Cookie"], w.cookies[s.Cookie] = true, true
		}
	}
}

func (w *wants) mapField(text string) error {
	targets := map[string]target{
		"time": {part: startTime}, "end_time": {part: endTime}, "status": {part: status}, "action": {part: action},
		"duration_s": seconds, "duration_ms": milliseconds,
		"duration_us": {part: duration, unit: time.Microsecond}, "duration_ns": {part: duration, unit: time.Nanosecond},
		"request": {part: requestLine}, "uri": {part: uri}, "peer": {part: peer}, "cost": {part: cost},
	}
	for name := range w.units {
		targets["cost."+name] = target{part: cost, name: name}
	}
	for name := range w.headers {
		targets["header."+strings.ToLower(name)] = target{part: header, name: name}
	}
	for name := range w.attributes {
		if _, taken := targets[name]; taken {
			targets["attribute."+name] = target{part: attribute, name: name}
		} else {
			targets[name] = target{part: attribute, name: name}
		}
	}
	name, field, _ := strings.Cut(text, "=")
	name, field = strings.TrimSpace(name), strings.Trim(field, " $")
	t, known := targets[name]
	if !known {
		t, known = targets[strings.ToLower(name)]
	}
	names := slices.Sorted(maps.Keys(targets))
	switch near := suggest.Nearest(name, names); {
	case field == "":
		return errors.New("write NAME=FIELD, such as user=auth.subject")
	case known:
		w.mapped[t] = field
		return nil
	case near != "":
		return fmt.Errorf("the policy reads nothing named %q; the nearest is %q", name, near)
	}
	return fmt.Errorf("the policy reads nothing named %q; the names are %s", name, strings.Join(names, ", "))
}

// slot is what two targets have in common if one takes the other's place.
func (t target) slot() target {
	if t.unit = 0; t.part == endTime {
		t.part = startTime
	}
	return t
}

// table gives the targets of each of f's fields, by its name in lower case.
func (w *wants) table(f *format) map[string][]target {
	table, taken := map[string][]target{}, map[target]bool{}
	for t, field := range w.mapped {
		field = strings.ToLower(field)
		table[field], taken[t.slot()] = append(table[field], t), true
	}
	add := func(field string, t target) {
		field = strings.ToLower(field)
		unread := t.part == attribute && !w.attributes[t.name] || t.part == header && !w.headers[t.name]
		if !unread && !taken[t.slot()] && !slices.Contains(table[field], t) {
			table[field] = append(table[field], t)
		}
	}
	for field, t := range f.fields {
		add(field, t)
	}
	for name := range w.attributes {
		// A format's own field keeps its meaning; Weir's takes an attribute of any name.
		if _, defined := f.fields[name]; f == own || !defined && f.template != "" || !defined && !slices.Contains(builtIn, name) {
			add(name, target{part: attribute, name: name})
		}
		if f == own {
			add("attributes."+name, target{part: attribute, name: name})
		}
	}
	for name := range w.headers {
		t := target{part: header, name: name}
		if f.template != "" {
			add("http_"+strings.ReplaceAll(name, "-", "_"), t)
		} else if f.headers != "" {
			add(f.headers+name, t)
		}
	}
	for name := range w.cookies {
		if f.template != "" {
			add("cookie_"+name, target{part: cookie, name: name})
		}
	}
	for name := range w.units {
		if f.costs != "" {
			add(f.costs+name, target{part: cost, name: name})
		}
	}
	return table
}

// builtIn are the attributes that a known format supplies by other names.
var builtIn = []string{"method", "host", "path", "ip"}

// parser reads the fields of a line into a record.
type parser interface {
	parse(line string, b *builder) error
}

func (w *wants) parser(f *format) (parser, error) {
	if f.template == "" {
		return newJSONParser(f, w.table(f)), nil
	}
	return newTextParser(f, w.table(f))
}
