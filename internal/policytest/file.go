// Package policytest runs table tests of a policy: these requests, at these
// times, get these verdicts.
package policytest

import (
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/quota"
)

// File is a file of tests.
type File struct {
	// Policy is the path of the policy that the file names, or "".
	Policy string

	spec fileSpec
	root *yamlfile.Node
}

type fileSpec struct {
	Policy string     `yaml:"policy"`
	Start  *instant   `yaml:"start"`
	Tests  []testSpec `yaml:"tests"`
}

type testSpec struct {
	Name  string     `yaml:"name"`
	Start *instant   `yaml:"start"`
	Steps []stepSpec `yaml:"steps"`
	// Attributes lie under those of every step.
	Attributes map[string]string `yaml:"attributes"`
}

type stepSpec struct {
	At     *span   `yaml:"at"`
	After  *span   `yaml:"after"`
	Repeat *amount `yaml:"repeat"`
	Every  span    `yaml:"every"`

	Attributes map[string]string `yaml:"attributes"`
	Action     string            `yaml:"action"`
	Cost       *yamlfile.Node    `yaml:"cost"`
	Request    *requestSpec      `yaml:"request"`

	Status   int            `yaml:"status"`
	RealCost *yamlfile.Node `yaml:"real_cost"`
	Takes    span           `yaml:"takes"`
	Abandon  bool           `yaml:"abandon"`

	Expect *expectSpec `yaml:"expect"`
}

type requestSpec struct {
	URI     string              `yaml:"uri,short"`
	Method  string              `yaml:"method"`
	Host    string              `yaml:"host"`
	Peer    string              `yaml:"peer"`
	Headers map[string][]string `yaml:"headers"`
}

type expectSpec struct {
	Verdict string  `yaml:"verdict,short"`
	Allowed *amount `yaml:"allowed"`
	Refused *amount `yaml:"refused"`

	Rule        string            `yaml:"rule"`
	RetryAfter  *span             `yaml:"retry_after"`
	Delay       *span             `yaml:"delay"`
	Remaining   map[string]amount `yaml:"remaining"`
	Matched     *[]string         `yaml:"matched"`
	WouldRefuse *[]string         `yaml:"would_refuse"`
	Warned      *[]string         `yaml:"warned"`
}

// Load reads a file of tests. If it can be read but is not valid, the error is yamlfile.Problems.
func Load(path string) (*File, error) {
	text, err := yamlfile.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// Parse is Load from text.
func Parse(path string, text []byte) (*File, error) {
	f := &File{}
	root, problems := yamlfile.Parse(path, text)
	switch {
	case root == nil:
	case root.Entry("rules") != nil:
		problems.Add(root.Position(), "this is a policy; name a file of tests, and the policy with --policy")
	case root.Kind != yamlfile.Empty:
		problems = append(problems, yamlfile.Decode(root, &f.spec)...)
	}
	if len(problems) == 0 && len(f.spec.Tests) == 0 {
		problems.Add(yamlfile.Position{File: path, Line: 1, Column: 1}, `the file has no tests; list them under "tests:"`)
	}
	if len(problems) > 0 {
		return nil, problems.Sorted()
	}
	if f.root, f.Policy = root, f.spec.Policy; f.Policy != "" && !filepath.IsAbs(f.Policy) {
		f.Policy = filepath.Join(filepath.Dir(path), f.Policy)
	}
	return f, nil
}

// span is a period as a policy writes it, or nothing.
type span time.Duration

func (s *span) UnmarshalText(text []byte) error {
	if d, err := time.ParseDuration(strings.TrimSpace(string(text))); err == nil && d >= 0 && d <= quota.MaxPeriod {
		*s = span(d.Truncate(time.Microsecond))
		return nil
	}
	d, err := quota.ParsePeriod(string(text))
	*s = span(d)
	return err
}

func (s span) micros() int64 { return time.Duration(s).Microseconds() }

// amount is a number as a policy writes it.
type amount int64

func (a *amount) UnmarshalText(text []byte) error {
	n, err := quota.ParseAmount(string(text))
	*a = amount(n)
	return err
}

func (a amount) String() string { return strconv.FormatInt(int64(a), 10) }

type instant quota.Time

func (i *instant) UnmarshalText(text []byte) error {
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, strings.ToUpper(strings.TrimSpace(string(text)))); err == nil && t.Year() > 1970 && t.Year() < 2070 {
			*i = instant(t.UnixMicro())
			return nil
		}
	}
	return errors.New("write a date or time from 1971 to 2069, such as 2027-03-01 or 2027-03-01T09:00:00Z")
}
