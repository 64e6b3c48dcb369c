package envoyconfig

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"slices"
	"strings"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/weir/weir/internal/envoy"
	"github.com/weir/weir/internal/envoy/rls"
	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/quota"
)

// compiler adds one file after another to a Config.
type compiler struct {
	reader
	config *Config
	source Source
	digest hash.Hash
}

func newCompiler(source Source) *compiler {
	return &compiler{config: &Config{domains: map[string]*domain{}}, source: source, digest: sha256.New()}
}

func (c *compiler) finish() (*Config, error) {
	if len(c.errors) > 0 {
		return nil, c.errors.Sorted()
	}
	c.config.Warnings, c.config.Version = c.warnings.Sorted(), hex.EncodeToString(c.digest.Sum(nil)[:6])
	return c.config, nil
}

func (c *compiler) file(path string, text []byte) {
	c.digest.Write(text)
	root, problems := yamlfile.Parse(path, text)
	if c.errors = append(c.errors, problems...); root == nil {
		return
	}
	if root.Null() {
		c.fail(root, "the file is empty; give it a domain, or remove it")
		return
	}
	f, ok := c.fields(root, atTop)
	if !ok {
		return
	}
	name := f.text("domain")
	d := c.config.domains[name]
	switch {
	case name == "":
		c.fail(f.at("domain"), "the file has no domain; add one, such as \"domain: shop\"")
		return
	case d == nil:
		d = newDomain(name, f.at("domain").Position(), c.source.CalendarMonths)
		c.config.domains[name] = d
	case !c.source.Merge:
		c.fail(f.at("domain"), "the domain %q is already at %s; join the two files, or set MERGE_DOMAIN_CONFIG=true", name, d.at)
		return
	}
	c.descriptors(f, d, &d.root, name, nil, nil)
}

// descriptors adds the children of parent, whose name is path and whose counters are split by the keys in by.
func (c *compiler) descriptors(of fields, d *domain, parent *node, path string, by []string, public []bool) {
	for _, item := range of.list("descriptors") {
		f, ok := c.fields(item, inDescriptor)
		if !ok {
			continue
		}
		key, value := f.text("key"), f.text("value")
		if key == "" {
			c.fail(f.at("key"), "this descriptor has no key; add one, such as \"key: remote_address\"")
			continue
		}
		n, own, by := &node{at: item.Position()}, joined(key, value), slices.Clip(by)
		if twin := parent.add(key, value, n); twin != nil {
			c.fail(item, "a descriptor with this key and value is already at %s; join the two", twin.at)
			continue
		}
		switch starred, share := strings.Contains(own, "*"), f.flag("share_threshold"); {
		case share && !starred:
			c.fail(f.at("share_threshold"), "share_threshold needs a value with a * in it; add one, or remove share_threshold")
		case share && strings.Contains(key, "*"):
			n.shared = own
		case share:
			n.shared = value
		case starred || value == "":
			by = append(by, key)
		}
		// These two would put a request's values into the names of metrics. Here they only unmask them.
		detailed, shown := f.flag("detailed_metric"), f.flag("value_to_metric")
		public := append(slices.Clip(public), detailed || shown || n.shared != "" || value != "" && !strings.Contains(own, "*"))

		r := &Rule{Name: path + "." + own, By: by, public: public, Shadow: f.flag("shadow_mode"), quotaMode: f.flag("quota_mode"), metadata: f.metadata()}
		if limit := f.by["rate_limit"]; limit != nil {
			c.limit(limit, d, r)
			r.show = r.showKey
			n.rule, c.config.Rules = r, append(c.config.Rules, r)
		} else if r.Shadow {
			c.warn(f.at("shadow_mode"), "shadow_mode has no effect here; it is not inherited, so put it beside each rate_limit")
		}
		c.descriptors(f, d, n, r.Name, by, public)
	}
}

func (c *compiler) limit(n *yamlfile.Node, d *domain, r *Rule) {
	f, ok := c.fields(n, inLimit)
	if !ok {
		return
	}
	name := f.text("name")
	r.replaces = c.replaces(f, name)
	unit := rls.Unit(rlsv3.RateLimitResponse_RateLimit_Unit_value[strings.ToUpper(f.text("unit"))])
	q := window(f.number("requests_per_unit"), unit.Seconds())
	if f.flag("unlimited") {
		for _, key := range append([]string{"unit"}, addedKeys...) {
			if f.by[key] != nil && (key != "unit" || unit != 0) {
				c.fail(f.at(key), "an unlimited rate_limit has no %s; remove one of the two", key)
			}
		}
		r.Quota.Limit = quota.Unlimited
		return
	}
	if !c.period(f, &q) || !c.algorithm(f, &q) {
		return
	}
	q = d.aligned(q, unit)
	if err := q.Validate(); err != nil {
		c.fail(n, "%v", err)
		return
	}
	if f.by["requests_per_unit"] == nil {
		c.warn(n, "there is no requests_per_unit, so every request is refused; add one, or write 0 if that is meant")
	}
	r.count(q, d.tally(q))
	r.shown = envoy.LimitOf(&q)
	r.shown.Name = name
}

func (c *compiler) replaces(f fields, own string) (names []string) {
	for _, item := range f.list("replaces") {
		entry, ok := c.fields(item, inReplaces)
		switch name := entry.text("name"); {
		case !ok:
		case name == "":
			c.fail(item, "this item of replaces has no name; write \"- name: OTHER\"")
		case name == own:
			c.fail(entry.at("name"), "a rate_limit cannot replace itself; name another")
		default:
			names = append(names, name)
		}
	}
	return names
}

// period reads that key into q, which has the unit's length already if there is one.
func (c *compiler) period(f fields, q *quota.Quota) bool {
	const units = "second, minute, hour, day, week, month or year"
	unit, period := f.by["unit"], f.by["period"]
	switch {
	case unit != nil && period != nil:
		c.fail(period, "unit and period both say how long; keep one")
	case period != nil:
		var err error
		if q.Period, err = quota.ParsePeriod(f.text("period")); err == nil {
			return true
		}
		c.fail(period, "%v", err)
	case unit == nil:
		c.fail(f.node, "this rate_limit has no unit; add one of %s, or a period, or \"unlimited: true\"", units)
	case q.Period == 0:
		c.fail(unit, "unknown unit %.60q; write %s, or use period, as in \"period: 10s\"", unit.Text, units)
	default:
		return true
	}
	return false
}

func (c *compiler) algorithm(f fields, q *quota.Quota) bool {
	if burst := f.by["burst"]; burst != nil {
		before := len(c.errors)
		if *q = q.WithBurst(int64(f.number("burst"))); q.Burst == 0 && len(c.errors) == before {
			c.fail(burst, "burst is the bucket's whole capacity, so it is at least 1")
		}
	}
	if name := f.text("algorithm"); name != "" {
		for q.Algorithm = quota.FixedWindow; !strings.EqualFold(name, q.Algorithm.String()); q.Algorithm++ {
			if q.Algorithm == quota.SlidingLog {
				c.fail(f.at("algorithm"), "unknown algorithm %.60q; write fixed_window, token_bucket, sliding_window or sliding_log", name)
				return false
			}
		}
	}
	if q.Algorithm == quota.TokenBucket || q.Algorithm == quota.SlidingLog {
		q.Align = quota.FirstHit
	}
	return true
}
