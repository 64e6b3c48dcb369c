package policy

import (
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/weir/weir/quota"
)

// ResourceSpec is an entry of resources.
type ResourceSpec struct {
	Name        string `yaml:"name" doc:"What clients ask for. With *, ? or [a-z] it is a pattern, and each name that matches has the whole capacity."`
	Description string `yaml:"description,nullable" doc:"A note for people."`
	Capacity    string `yaml:"capacity" doc:"How much there is, in the clients' own unit, such as requests a second or connections. Under static, how much each may have."`
	Share       string `yaml:"share" doc:"How the capacity is divided. Default: fair."`
	Lease       string `yaml:"lease" doc:"How long a share lasts unless it is refreshed. Default: 30s."`
	Refresh     string `yaml:"refresh" doc:"How often clients ask again. Default: 2s, or a third of the lease if that is less."`
	Safe        string `yaml:"safe" doc:"What a client may use once its lease has run out: a number or unlimited. Default: an equal share."`
}

// Resource is capacity that clients lease, and police themselves.
type Resource struct {
	// Name may be a pattern of path.Match.
	Name           string
	Position       Position
	Capacity       int64
	Sharing        Sharing
	Lease, Refresh time.Duration
	// Safe is nil for an equal share.
	Safe *int64
}

// Sharing is a way to divide a resource.
type Sharing uint8

const (
	// Fair satisfies the small clients, and gives the others equal shares of the rest.
	Fair Sharing = iota
	// Proportional gives each an equal share, and what is unused in proportion to their further wants.
	Proportional
	// Static gives each client up to the whole capacity.
	Static
	// Unshared gives each client what it wants.
	Unshared
)

// String returns the name in a policy file.
func (s Sharing) String() string { return choices["share"][s] }

// Divides reports whether the clients' leases together stay within the capacity.
func (s Sharing) Divides() bool { return s <= Proportional }

// MaxCapacity bounds a resource, so that its millionths are exact in every store.
const MaxCapacity = quota.MaxAmount / 1_000_000

// MaxResourceLease bounds a Resource's Lease.
const MaxResourceLease = time.Hour

const (
	maxResources                         = 1000
	defaultResourceLease, defaultRefresh = 30 * time.Second, 2 * time.Second
	minRefresh                           = 100 * time.Millisecond
)

// Resource returns the entry of that name, or else the first whose pattern matches, or else nil.
func (p *Policy) Resource(name string) *Resource {
	if r := p.resourceNames[name]; r != nil {
		return r
	}
	for _, r := range p.Resources {
		if matched, _ := path.Match(r.Name, name); matched {
			return r
		}
	}
	return nil
}

func (c *compiler) resources(parts []part) {
	p := c.policy
	p.resourceNames = map[string]*Resource{}
	for _, part := range parts {
		c.whole.Resources = append(c.whole.Resources, part.Resources...)
		if len(c.whole.Resources) > maxResources {
			c.fail(part.at.keyItself("resources"), "there are more than %d resources; cover several with a pattern, such as db-*", maxResources)
			return
		}
		for i, spec := range part.Resources {
			r := c.resource(part.at.key("resources").index(i).about("resource", spec.Name), spec)
			p.Resources, p.resourceNames[r.Name] = append(p.Resources, r), r
		}
	}
}

func (c *compiler) resource(at place, spec ResourceSpec) *Resource {
	r := &Resource{Name: spec.Name, Position: at.position(), Sharing: Sharing(c.choose(at.key("share"), "share", spec.Share))}
	_, malformed := path.Match(r.Name, "")
	switch first := c.policy.resourceNames[r.Name]; {
	case r.Name == "":
		c.fail(at.key("name"), "this resource has no name; add one, such as \"name: orders-db\"")
	case first != nil:
		c.fail(at.key("name"), "the name is already used at %s; choose another", first.Position)
	case malformed != nil:
		c.fail(at.key("name"), "the pattern is malformed; close each [ with ], as in shard-[0-9]")
	default:
		c.label(at.key("name"), "name", r.Name)
	}
	if spec.Capacity != "" || r.Sharing != Unshared {
		r.Capacity = c.capacity(at, "capacity", spec.Capacity)
	}
	if strings.EqualFold(strings.TrimSpace(spec.Safe), "unlimited") {
		r.Safe = new(int64(MaxCapacity))
	} else if spec.Safe != "" {
		r.Safe = new(c.capacity(at, "safe", spec.Safe))
	}
	r.Lease = c.duration(at, "lease", spec.Lease, defaultResourceLease, 3*minRefresh, MaxResourceLease)
	r.Refresh = c.duration(at, "refresh", spec.Refresh, min(defaultRefresh, r.Lease/3), minRefresh, MaxResourceLease)
	if r.Refresh > r.Lease/2 {
		c.fail(at.key("refresh"), "a lease of %s would run out after one late refresh; write at most half of it, or a longer lease", quota.FormatPeriod(r.Lease))
	}
	return r
}

func (c *compiler) capacity(in place, key, text string) int64 {
	n, err := quota.ParseAmount(text)
	if text == "" {
		c.fail(in.key(key), "there is no %s; add how much there is to share, such as \"%[1]s: 120\"", key)
	} else if err != nil || n > MaxCapacity {
		c.fail(in.key(key), "%s cannot be %.60q; write a whole number from 0 to %d, with no unit or period", key, text, MaxCapacity)
	}
	return n
}

func (r *Resource) terms() string {
	text := fmt.Sprintf("%s share of %d, lease %s, refresh %s", r.Sharing, r.Capacity, quota.FormatPeriod(r.Lease), quota.FormatPeriod(r.Refresh))
	if r.Safe != nil {
		text += fmt.Sprint(", safe ", *r.Safe)
	}
	return text
}

func compareResources(from, to *Policy) (changes []Change) {
	for _, r := range to.Resources {
		if old := from.resourceNames[r.Name]; old == nil {
			changes = append(changes, Change{r.Name, Added, false, "the resource is new"})
		} else if old.terms() != r.terms() {
			changes = append(changes, Change{r.Name, Kept, false, fmt.Sprintf("the resource goes from %s to %s, as its clients refresh", old.terms(), r.terms())})
		}
	}
	for _, old := range from.Resources {
		if to.resourceNames[old.Name] == nil {
			changes = append(changes, Change{old.Name, Removed, false, "the resource is gone; unless a pattern covers it, its leases run out"})
		}
	}
	return changes
}
