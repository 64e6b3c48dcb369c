package policy

import (
	"maps"
	"slices"

	"github.com/weir/weir/internal/yamlfile"
)

// With returns p as it would be with one more file, under the same Version. The
// text may hold only rules, block and exempt, and names no other file. The error is Problems.
func (p *Policy) With(name string, text []byte) (*Policy, error) {
	var added struct {
		Exempt []FilterSpec `yaml:"exempt,nullable"`
		Block  []FilterSpec `yaml:"block,nullable"`
		Rules  []RuleSpec   `yaml:"rules,nullable"`
	}
	root, problems := yamlfile.Unmarshal(name, text, &added)
	at, filters := Position{File: name, Line: 1, Column: 1}, slices.Concat(added.Exempt, added.Block)
	switch {
	case len(problems) > 0:
	case len(filters)+len(added.Rules) == 0:
		problems.Add(at, "there is nothing to add; write an entry under rules, block or exempt")
	case slices.ContainsFunc(filters, func(f FilterSpec) bool { return f.SecretFile+f.SecretEnv != "" }):
		problems.Add(at, "only the policy's own files can name a secret; move the entry there")
	}
	if len(problems) > 0 {
		return nil, problems.Sorted()
	}
	more := part{Spec{Exempt: added.Exempt, Block: added.Block, Rules: added.Rules}, place{node: root}}
	// A linked file may have changed since, or be the very reason why a reload has failed.
	c := newCompiler()
	maps.Copy(c.policy.texts, p.texts)
	with, err := c.compile(append(slices.Clip(p.parts), more))
	if err != nil {
		return nil, err
	}
	with.Version, with.Files = p.Version, p.Files
	return with, nil
}
