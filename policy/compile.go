package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"math/bits"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/cidr"
	"github.com/weir/weir/internal/cond"
)

// Limits on a policy, beside those on its files.
const (
	maxName       = 128
	maxAttributes = 256
	maxUnits      = 32
	maxLimits     = 8

	defaultIPv6Prefix, minIPv6Prefix, maxIPv6Prefix = 56, 16, 128
)

// compiler collects a Policy, and every problem on the way.
type compiler struct {
	policy *Policy
	errors Problems
	// whole is the content of all the parts.
	whole Spec
	// declared holds the attributes, lists and facts, which share one set of names.
	declared map[string]place
	// listFiles says where the lists that have a file got their values.
	listFiles map[string]listFile
	// forgeable marks the slots whose value a client can choose.
	forgeable map[int]bool
	// names holds the rules and filters, and ids the rules.
	names, ids map[string]place
	// rulePlaces runs parallel to the policy's Rules.
	rulePlaces []place
	tables     map[string]*table
	zones      map[string]*time.Location
}

func newCompiler() *compiler {
	return &compiler{
		policy: &Policy{
			IPv6Prefix: defaultIPv6Prefix, Headers: IETF, TicketLifetime: defaultTicketLifetime, Units: []string{Requests},
			Slots: map[string]int{}, Actions: map[string]*RuleSet{}, texts: map[string]string{},
		},
		whole:    Spec{Attributes: map[string]AttributeSpec{}, Lists: map[string]ListSpec{}, Facts: map[string]string{}},
		declared: map[string]place{}, forgeable: map[int]bool{},
		names: map[string]place{}, ids: map[string]place{},
		tables: map[string]*table{}, zones: map[string]*time.Location{},
	}
}

func (c *compiler) compile(parts []part) (*Policy, error) {
	p := c.policy
	p.parts = parts
	c.settings(parts)
	c.declarations(parts)
	c.readTables(parts)
	for _, part := range parts {
		for i, spec := range part.Exempt {
			p.Exempt.List = append(p.Exempt.List, c.filter(part.at.key("exempt").index(i), "exempt", spec))
		}
		for i, spec := range part.Block {
			p.Block.List = append(p.Block.List, c.filter(part.at.key("block").index(i), "block", spec))
		}
		for i, spec := range part.Rules {
			c.rule(part.at.key("rules").index(i).about("rule", spec.Name), spec)
		}
		c.whole.Exempt = append(c.whole.Exempt, part.Exempt...)
		c.whole.Block = append(c.whole.Block, part.Block...)
		c.whole.Rules = append(c.whole.Rules, part.Rules...)
	}
	c.seats(parts)
	c.resources(parts)
	c.linkReplaces()
	if len(c.errors) > 0 {
		return nil, c.errors.Sorted()
	}
	for _, a := range p.Attributes {
		a.Used = a.Used || p.Env.Uses(a.Name)
	}
	c.warnOfGaps()
	c.warnOfTables()
	p.Warnings = p.Warnings.Sorted()
	p.index()

	// Keys that are not used are left out, so that a release that adds one changes no version.
	content, err := json.Marshal(c.whole, json.Deterministic(true), json.OmitZeroStructFields(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(content)
	p.Version = hex.EncodeToString(digest[:6])
	return p, nil
}

// settings reads the keys that hold for the whole policy. Files that repeat one must agree.
func (c *compiler) settings(parts []part) {
	type setting struct {
		at    place
		value any
	}
	first := map[string]setting{}
	agree := func(in place, key string, value any) {
		if other, ok := first[key]; !ok {
			first[key] = setting{in.key(key), value}
		} else if other.value != value {
			c.fail(in.key(key), "%s has another value at %s; set it in one file", key, other.at.position())
		}
	}
	p := c.policy
	for _, part := range parts {
		if part.TrustedProxies != nil {
			ranges := c.trustedProxies(part.at.key("trusted_proxies"), part.TrustedProxies)
			p.TrustedProxies, c.whole.TrustedProxies = cidr.NewSet(ranges), nil
			for _, r := range ranges {
				c.whole.TrustedProxies = append(c.whole.TrustedProxies, r.String())
			}
			agree(part.at, "trusted_proxies", strings.Join(c.whole.TrustedProxies, " "))
		}
		if part.IPv6Prefix != 0 || part.at.has("ipv6_prefix") {
			if part.IPv6Prefix < minIPv6Prefix || part.IPv6Prefix > maxIPv6Prefix {
				c.fail(part.at.key("ipv6_prefix"), "ipv6_prefix %d is out of range; write %d to %d", part.IPv6Prefix, minIPv6Prefix, maxIPv6Prefix)
			}
			p.IPv6Prefix, c.whole.IPv6Prefix = part.IPv6Prefix, part.IPv6Prefix
			agree(part.at, "ipv6_prefix", p.IPv6Prefix)
		}
		if part.CaseSensitivePaths || part.at.has("case_sensitive_paths") {
			p.CaseSensitivePaths, c.whole.CaseSensitivePaths = part.CaseSensitivePaths, part.CaseSensitivePaths
			agree(part.at, "case_sensitive_paths", p.CaseSensitivePaths)
		}
		if part.TicketLifetime != "" {
			p.TicketLifetime = c.duration(part.at, "ticket_lifetime", part.TicketLifetime, defaultTicketLifetime, minTicketLifetime, maxTicketLifetime)
			c.whole.TicketLifetime = p.TicketLifetime.String()
			agree(part.at, "ticket_lifetime", p.TicketLifetime)
		}
		if part.Headers != nil {
			p.Headers, c.whole.Headers = c.headers(part.at.key("headers"), part.Headers), part.Headers
			agree(part.at, "headers", p.Headers)
		}
	}
}

func (c *compiler) trustedProxies(at place, texts []string) []netip.Prefix {
	var ranges []netip.Prefix
	for i, text := range texts {
		switch r, err := cidr.Parse(text); {
		case err != nil:
			c.fail(at.index(i), "%v", err)
		case r.Bits() == 0:
			c.fail(at.index(i), "trusting %s lets every client choose its own address; list only the ranges of your proxies", text)
		default:
			ranges = append(ranges, r)
		}
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return ranges
}

func (c *compiler) headers(at place, words []string) HeaderStyle {
	const none = XRateLimit << 1
	var styles HeaderStyle
	for i, word := range words {
		styles |= 1 << c.choose(at.index(i), "headers", word)
	}
	if styles&none != 0 && bits.OnesCount8(uint8(styles)) > 1 {
		c.fail(at, "headers lists none beside a style; keep one or the other")
	}
	return styles &^ none
}

// name checks the name of a rule or filter.
func (c *compiler) name(at place, name string) {
	if name == "" {
		c.fail(at.key("name"), "this entry has no name; add one, such as \"name: login\"")
		return
	}
	c.label(at.key("name"), "name", name)
	if first, ok := c.names[name]; ok {
		c.fail(at.key("name"), "the name is already used at %s; choose another", first.position())
		return
	}
	c.names[name] = at.key("name")
}

// label checks a word that goes into headers, keys and metrics unescaped.
func (c *compiler) label(at place, key, word string) {
	unfit := func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\'' || r == '\\' }
	if word == "" || len(word) > maxName || strings.ContainsFunc(word, unfit) {
		c.fail(at, "%s must be 1 to %d ASCII letters, digits or signs, with no space, quote or backslash, such as api_writes", key, maxName)
	}
}

func (p *Policy) index() {
	p.Env.IndexCases()
	for _, filters := range []*Filters{&p.Exempt, &p.Block} {
		filters.Index = indexOf(filters.List, func(f *Filter) *cond.Expr { return f.When })
	}
	for _, r := range p.Rules {
		if r.Mode == Off {
			continue
		}
		for _, action := range r.actions() {
			if p.Actions[action] == nil {
				p.Actions[action] = &RuleSet{}
			}
			p.Actions[action].List = append(p.Actions[action].List, r)
		}
	}
	for _, set := range p.Actions {
		set.Index = indexOf(set.List, func(r *Rule) *cond.Expr { return r.When })
	}
}

func indexOf[T any](list []T, when func(T) *cond.Expr) *cond.Index {
	exprs := make([]*cond.Expr, len(list))
	for i, item := range list {
		exprs[i] = when(item)
	}
	return cond.NewIndex(exprs)
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
