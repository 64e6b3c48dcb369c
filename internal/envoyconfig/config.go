// Package envoyconfig stands in for envoyproxy/ratelimit: it reads that
// service's configuration files and environment, and matches, counts and answers
// as that service does, on any store.
//
// Each descriptor of a request is resolved alone, down a tree, to at most one
// rule. Windows are aligned to the clock, and a hit counts whether or not it is
// refused. docs/from-envoy-ratelimit.md lists where the two differ.
package envoyconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/weir/weir/internal/envoy/rls"
	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// Source says which files make up a configuration.
type Source struct {
	// Dir is read to any depth, whatever the files are called.
	Dir string
	// Beside also reads what is named as Dir is, with a dot and more: config.yaml beside config.
	Beside         bool
	IgnoreDotFiles bool
	// Merge lets several files share a domain.
	Merge bool
	// CalendarMonths makes a month's window a real month in UTC, and not 30 days.
	CalendarMonths bool
}

// Config is a set of files, compiled. It does not change.
type Config struct {
	// Rules are in the order of the files.
	Rules    []*Rule
	Warnings yamlfile.Problems
	// Version is a digest of the files.
	Version string

	domains map[string]*domain
}

// Rule is one rate_limit.
type Rule struct {
	// Name is the domain and the descriptors that lead to the rule: "shop.plan_pro.path".
	Name string
	// By lists the keys whose values get a counter each.
	By     []string
	Quota  quota.Quota
	Shadow bool

	quotaMode bool
	replaces  []string
	metadata  *structpb.Struct
	shown     rls.Limit
	tally     store.Tally
	// check judges a cost of 0, which a window refuses only once it is past its limit.
	check    quota.Quota
	counters *counters
	// public says, for each entry of a key, whether its value may be shown. Show is showKey, bound once.
	public []bool
	show   func([]byte) string
}

func (r *Rule) unlimited() bool { return r.Quota.Limit == quota.Unlimited }

// windowed reports whether r counts as that service does, refused hits included.
func (r *Rule) windowed() bool { return r.Quota.Algorithm == quota.FixedWindow }

func (r *Rule) count(q quota.Quota, tally store.Tally) {
	if r.Quota, r.check, r.tally = q, q, tally; r.windowed() {
		r.check.Limit++
	}
}

type domain struct {
	name string
	at   yamlfile.Position
	root node
	// calendarMonths is the Source's.
	calendarMonths bool
	// tallies are those of the plain units, made ahead for limit overrides.
	tallies [rls.Week + 1]store.Tally
}

func newDomain(name string, at yamlfile.Position, calendarMonths bool) *domain {
	d := &domain{name: name, at: at, calendarMonths: calendarMonths}
	for unit := rls.Second; unit <= rls.Week; unit++ {
		d.tallies[unit] = d.tally(d.aligned(window(0, unit.Seconds()), unit))
	}
	return d
}

// tally does not depend on the rule, so an override carries on a rule's count.
func (d *domain) tally(q quota.Quota) store.Tally { return store.NewTally(&q, "envoy domain", d.name) }

// aligned moves a fixed window of one month to the calendar, if the source asks for that.
func (d *domain) aligned(q quota.Quota, unit rls.Unit) quota.Quota {
	if d.calendarMonths && unit == rls.Month && q.Algorithm == quota.FixedWindow && q.Period == window(0, unit.Seconds()).Period {
		q.Align, q.Months = quota.Calendar, 1
	}
	return q
}

func window(limit uint32, seconds int64) quota.Quota {
	return quota.Quota{Limit: int64(limit), Period: time.Duration(seconds) * time.Second, Align: quota.Clock}
}

// Load reads and compiles the files. What is wrong in them is a yamlfile.Problems.
func Load(source Source) (*Config, error) {
	paths, err := source.files()
	if err != nil {
		return nil, fmt.Errorf("cannot read the Envoy configuration: %w", err)
	}
	c := newCompiler(source)
	for _, path := range paths {
		text, err := yamlfile.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the Envoy configuration: %w", err)
		}
		c.file(path, text)
	}
	if len(paths) == 0 {
		c.warnings.Add(yamlfile.Position{File: source.Dir}, "there are no files here, so they limit nothing")
	}
	return c.finish()
}

// files lists the source's files in order of name.
func (s Source) files() ([]string, error) {
	dir := filepath.Clean(s.Dir)
	info, missing := os.Stat(dir)
	var paths []string
	var err error
	switch {
	case missing != nil:
	case !info.IsDir():
		return []string{dir}, nil
	default:
		if paths, err = s.walk(dir, "", nil); err != nil {
			return nil, err
		}
	}
	if s.Beside {
		paths, err = s.walk(filepath.Dir(dir), filepath.Base(dir)+".", paths)
	}
	if len(paths) == 0 || !errors.Is(missing, fs.ErrNotExist) {
		err = cmp.Or(missing, err)
	}
	return paths, err
}

// walk adds the files under the entries of dir that start with prefix. It
// follows links to files, and not those to directories.
func (s Source) walk(dir, prefix string, paths []string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := entry.Name()
		// Kubernetes keeps a second copy of a volume's files under names with two dots.
		if !strings.HasPrefix(name, prefix) || strings.HasPrefix(name, "..") || s.IgnoreDotFiles && name[0] == '.' {
			continue
		}
		path := filepath.Join(dir, name)
		switch info, err := os.Stat(path); {
		case errors.Is(err, fs.ErrNotExist): // a dangling link
		case err != nil:
			return nil, err
		case entry.IsDir():
			if paths, err = s.walk(path, "", paths); err != nil {
				return nil, err
			}
		case info.Mode().IsRegular():
			paths = append(paths, path)
		}
	}
	return paths, nil
}
