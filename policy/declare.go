package policy

import (
	"net/textproto"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/cond"
	"github.com/weir/weir/internal/normal"
)

// builtIn is in the order of the Slot constants.
var builtIn = []string{"method", "host", "path", "ip", "domain"}

// normalisers has what normalises a built-in attribute.
var normalisers = map[int]func(string) string{
	SlotMethod: strings.ToUpper, SlotHost: normal.Host, SlotPath: normal.Path,
	SlotIP: func(value string) string { _, text := normal.Address(value); return text },
}

var (
	identifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	httpToken  = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
)

// declarations reads the attributes, lists and facts, and makes the Env of them.
func (c *compiler) declarations(parts []part) {
	for _, part := range parts {
		declare(c, part.at.key("attributes"), "attribute", part.Attributes, c.whole.Attributes)
		declare(c, part.at.key("lists"), "list", part.Lists, c.whole.Lists)
		declare(c, part.at.key("facts"), "fact", part.Facts, c.whole.Facts)
		for i, spec := range part.JWT {
			c.policy.Issuers = append(c.policy.Issuers, c.issuer(part.at.key("jwt").index(i).about("issuer", spec.Issuer), spec))
		}
		c.whole.JWT = append(c.whole.JWT, part.JWT...)
	}
	c.listFiles = map[string]listFile{}
	lists := make(map[string][]string, len(c.whole.Lists))
	for _, name := range sortedKeys(c.whole.Lists) {
		lists[name] = c.listValues(name, c.whole.Lists[name])
		c.whole.Lists[name] = ListSpec{Values: lists[name]} // so that the version follows a file's content
	}
	p := c.policy
	names := append(slices.Clone(builtIn), sortedKeys(c.whole.Attributes)...)
	// A constant loses nothing that would widen its test, such as a port or a query. Those get a warning.
	spellings := map[int]cond.Spelling{
		SlotMethod: {Whole: strings.ToUpper, Part: strings.ToUpper},
		SlotHost:   {Whole: func(host string) string { return strings.TrimSuffix(normal.Lower(host), ".") }, Part: normal.Lower},
		SlotPath:   {Whole: normal.PathText, Part: normal.PathText},
	}
	for slot, name := range names {
		spec, at := c.whole.Attributes[name], c.declared[name]
		if slot == len(builtIn)+maxAttributes {
			c.fail(at, "the policy declares more than %d attributes; remove some", maxAttributes)
		}
		a := &Attribute{Name: name, Sources: c.sources(at, spec), Secret: spec.Secret, Trim: spec.Trim, Lower: spec.Lower, builtIn: normalisers[slot]}
		p.Attributes, p.Slots[name] = append(p.Attributes, a), slot
		if a.Trim || a.Lower {
			spellings[slot] = cond.Spelling{Whole: a.Normal, Part: (&Attribute{Lower: a.Lower}).Normal}
		}
		if spec.OneOf != "" {
			a.OneOf = c.oneOf(at.key("one_of"), a, spec.OneOf, lists)
		}
		verified := spec.Trusted || spec.Secret && spec.OneOf != ""
		c.forgeable[slot] = !verified && slices.ContainsFunc(a.Sources, Source.unsigned)
	}
	var faults map[string][]cond.Error
	p.Env, faults = cond.NewEnv(cond.Declarations{
		Attributes: names, IP: SlotIP, Path: builtIn[SlotPath], AnyCase: !p.CaseSensitivePaths, Lists: lists, Facts: c.whole.Facts, Spellings: spellings,
	})
	for _, name := range sortedKeys(faults) {
		c.conditionErrors(c.declared[name], c.whole.Facts[name], faults[name])
	}
}

// declare adds the entries of one file to those of the whole policy.
func declare[V any](c *compiler, in place, kind string, entries, whole map[string]V) {
	for _, name := range sortedKeys(entries) {
		at := in.keyItself(name).about(kind, name)
		switch first, repeated := c.declared[name]; {
		case slices.Contains(builtIn, name):
			c.fail(at, "%s is a built-in attribute; use it without declaring it, or choose another name", name)
		case !identifier.MatchString(name) || len(name) > maxName:
			c.fail(at, "conditions cannot use this name; write up to %d letters, digits and underscores, starting with a letter", maxName)
		case cond.Reserved(name):
			c.fail(at, "the name is a reserved word in conditions; choose another, such as %s_%s", name, kind)
		case repeated:
			c.fail(at, "the name is already declared at %s; keep one, or choose another name", first.position())
		default:
			c.declared[name], whole[name] = in.key(name).about(kind, name), entries[name]
		}
	}
}

func (c *compiler) sources(at place, spec AttributeSpec) []Source {
	var sources []Source
	if direct := (SourceSpec{spec.Header, spec.Query, spec.Cookie, spec.JWT}); direct != (SourceSpec{}) {
		if len(spec.From) > 0 {
			c.fail(at.key("from"), "there is a source beside from; move it into that list")
		}
		sources = append(sources, c.source(at, direct))
	}
	for i, from := range spec.From {
		sources = append(sources, c.source(at.key("from").index(i), from))
	}
	return sources
}

func (c *compiler) source(at place, spec SourceSpec) Source {
	switch {
	case given(spec.Header, spec.Query, spec.Cookie, spec.JWT) != 1:
		c.fail(at, "a source is one header, query, cookie or jwt; for several, list them in order, as in from: [{header: X-Key}, {query: key}]")
	case spec.Header != "" && !httpToken.MatchString(spec.Header):
		c.fail(at.key("header"), "%q is not the name of a header; write the name alone, such as X-Api-Key", spec.Header)
	case spec.Cookie != "" && !httpToken.MatchString(spec.Cookie):
		c.fail(at.key("cookie"), "%q is not the name of a cookie; write the name alone, such as session_id", spec.Cookie)
	case strings.EqualFold(spec.Header, "Host"):
		c.fail(at.key("header"), "the Host header is the built-in attribute host; use that")
	case spec.JWT != "":
		return c.claim(at.key("jwt"), spec.JWT)
	}
	return Source{Header: textproto.CanonicalMIMEHeaderKey(spec.Header), Query: spec.Query, Cookie: spec.Cookie}
}

func (s Source) unsigned() bool { return s.JWT == "" }

func (c *compiler) claim(at place, name string) Source {
	p := c.policy
	if len(p.Issuers) == 0 {
		c.fail(at, "no issuer's tokens are believed; add a top-level jwt with the issuer, audience and keys")
	}
	if !slices.Contains(p.Claims, name) {
		p.Claims = append(p.Claims, name)
	}
	return Source{JWT: name, Claim: slices.Index(p.Claims, name)}
}

func (c *compiler) oneOf(at place, a *Attribute, name string, lists map[string][]string) map[string]string {
	values, ok := lists[name]
	if !ok {
		unknown(c, at, "list", name, lists, "declare it under lists")
	}
	set := make(map[string]string, len(values))
	for _, value := range values {
		value = a.Normal(value)
		set[value] = value
	}
	addOtherForms(set)
	return set
}

// addOtherForms gives each key's value to those of its other Unicode forms that have none.
func addOtherForms[V any](m map[string]V) {
	var keys []string
	for key := range m {
		if slices.ContainsFunc(normal.Forms[:], func(form func(string) string) bool { return form(key) != key }) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys) // so that every node settles a tie alike
	for _, key := range keys {
		for _, form := range normal.Forms {
			if _, taken := m[form(key)]; !taken {
				m[form(key)] = m[key]
			}
		}
	}
}

// Normal spells a value as rules see it. It is "" for an ip that is no address.
func (a *Attribute) Normal(value string) string {
	if a.builtIn != nil {
		return a.builtIn(value)
	}
	if a.Trim {
		value = strings.TrimSpace(value)
	}
	if a.Lower {
		value = normal.Lower(value)
	}
	return value
}
