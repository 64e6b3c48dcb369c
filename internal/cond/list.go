package cond

import (
	"fmt"
	"slices"

	"cel.dev/cel-go/common/operators"
)

// list is a named or inline list of constants.
type list struct {
	name     string // "" if inline
	values   []string
	longest  uint64
	derived  map[string]*list                    // see respelled
	prepared map[string]func() (*matcher, error) // by function, so that conditions share one set
}

func newList(name string, values []string) *list {
	l := &list{name: name, values: values, derived: map[string]*list{}, prepared: map[string]func() (*matcher, error){}}
	for _, v := range values {
		l.longest = max(l.longest, uint64(len(v)))
	}
	return l
}

// respelled returns a list of what change, which the name stands for, makes of each value. That is l if none changes.
func (l *list) respelled(name string, change func(string) string) *list {
	if l.derived[name] == nil {
		values := make([]string, len(l.values))
		for i, v := range l.values {
			values[i] = change(v)
		}
		if l.derived[name] = l; !slices.Equal(values, l.values) {
			l.derived[name] = newList(l.name, values)
		}
	}
	return l.derived[name]
}

var listMatchers = map[string]func([]string) (*matcher, error){
	operators.In: setMatcher, startsWithAny: prefixMatcher, inRange: rangeMatcher, glob: globMatcher, pathPrefixes: pathPrefixMatcher,
}

// ListError is a fault in a named list.
type ListError struct {
	List string
	// Index is that of the first faulty value, or -1 if none is faulty alone.
	Index int
	Cause error
}

func (e *ListError) Error() string { return fmt.Sprintf("in list %s: %v", e.List, e.Cause) }

func (l *list) matcher(function string) (*matcher, error) {
	if l.prepared[function] == nil {
		m, err := listMatchers[function](withOtherForms(function, l.values))
		if err != nil && l.name != "" {
			err = &ListError{l.name, slices.IndexFunc(l.values, func(value string) bool {
				_, alone := listMatchers[function]([]string{value})
				return alone != nil
			}), err}
		}
		l.prepared[function] = func() (*matcher, error) { return m, err }
	}
	return l.prepared[function]()
}

// prepareLists returns a matcher that holds if function does for any of the lists.
func prepareLists(function string, lists []*list) (*matcher, error) {
	first, err := lists[0].matcher(function)
	if err != nil || len(lists) == 1 {
		return first, err
	}
	rest, err := prepareLists(function, lists[1:])
	if err != nil {
		return nil, err
	}
	return either(first, rest), nil
}
