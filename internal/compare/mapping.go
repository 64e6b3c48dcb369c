package compare

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/internal/suggest"
)

// Mapping names old rules, and the new ones that together stand for them.
type Mapping struct{ Old, New []string }

// ParseMapping reads OLD[,OLD...]=NEW[,NEW...].
func ParseMapping(text string) (Mapping, error) {
	split := func(list string) []string {
		return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
	}
	old, current, _ := strings.Cut(text, "=")
	m := Mapping{split(old), split(current)}
	if len(m.Old) == 0 || len(m.New) == 0 {
		return m, errors.New("write the old rules, =, and the new ones, such as web=web_page,web_api")
	}
	return m, nil
}

// pair puts every member in a group: by a mapping, else by id, else by name, else alone.
func (c *Comparison) pair(mappings []Mapping) error {
	for _, mapping := range mappings {
		g := c.newGroup()
		for which, names := range [2][]string{mapping.Old, mapping.New} {
			for _, name := range names {
				m, err := c.sides[which].find(name)
				if err != nil {
					return fmt.Errorf("cannot map the %s policy's rule %q: %w", [2]string{"old", "new"}[which], name, err)
				}
				g.join(which, m)
			}
		}
	}
	for _, identity := range []func(*member) string{func(m *member) string { return m.id }, func(m *member) string { return m.name }} {
		free := map[string]*member{}
		for _, m := range c.sides[before].members {
			free[identity(m)] = m
		}
		for _, m := range c.sides[after].members {
			if old := free[identity(m)]; old != nil && old.group == nil && m.group == nil {
				g := c.newGroup()
				g.join(before, old)
				g.join(after, m)
			}
		}
	}
	for which := range c.sides {
		for _, m := range c.sides[which].members {
			if m.group == nil {
				c.newGroup().join(which, m)
			}
		}
	}
	return nil
}

func (s *side) find(name string) (*member, error) {
	if m := s.byName[name]; m != nil && m.group != nil {
		return nil, errors.New("it is mapped twice")
	} else if m != nil {
		return m, nil
	}
	if near := suggest.Nearest(name, slices.Sorted(maps.Keys(s.byName))); near != "" {
		return nil, fmt.Errorf("there is none; the nearest is %q", near)
	}
	return nil, errors.New("there is none")
}

func (c *Comparison) newGroup() *group {
	c.groups = append(c.groups, &group{moved: map[*member]uint64{}})
	return c.groups[len(c.groups)-1]
}

func (g *group) join(which int, m *member) {
	g.members[which], m.group = append(g.members[which], m), g
}
