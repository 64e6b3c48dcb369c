package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/weir/weir/internal/yamlfile"
)

// Position is a place in a policy: a File, Line and Column. In a policy built
// in Go, File holds a path such as rules[2].limit, and the rest is zero.
type Position = yamlfile.Position

// Problem is an error or a warning: a Position, and a Message with the fix.
type Problem = yamlfile.Problem

// Problems is the error of a policy that is not valid. It prints one problem on each line.
type Problems = yamlfile.Problems

// Load reads a policy from a file, or from the *.yaml and *.yml files of a
// directory, in name order and without those that start with a dot. If the
// policy can be read but is not valid, the error is Problems.
func Load(path string) (*Policy, error) {
	names, err := Files(path)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, Problems{{Position: Position{File: path}, Message: "the directory holds no .yaml or .yml file; put the policy in one"}}
	}
	var files []file
	size := 0
	for _, name := range names {
		text, err := yamlfile.ReadFile(name)
		if err != nil {
			return nil, err
		}
		if size += len(text); size > yamlfile.MaxSize {
			return nil, Problems{{Position: Position{File: path}, Message: fmt.Sprintf("the policy is larger than %d MiB, which is the most that is read", yamlfile.MaxSize>>20)}}
		}
		files = append(files, file{name, text})
	}
	return compileFiles(files)
}

// Parse reads a policy from YAML text; name stands for the file in positions.
// The error is Problems.
func Parse(name string, text []byte) (*Policy, error) {
	return compileFiles([]file{{name, text}})
}

// Compile checks a policy that was built in Go. The error is Problems.
func Compile(spec Spec) (*Policy, error) {
	return newCompiler().compile([]part{{Spec: spec}})
}

// Files lists the files that Load would read.
func Files(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		ext := strings.ToLower(filepath.Ext(entry.Name()))
		if (ext == ".yaml" || ext == ".yml") && !strings.HasPrefix(entry.Name(), ".") && !entry.IsDir() {
			names = append(names, filepath.Join(path, entry.Name()))
		}
	}
	return names, nil
}

type file struct {
	name string
	text []byte
}

// part is what one file adds to a policy.
type part struct {
	Spec
	at place
}

func compileFiles(files []file) (*Policy, error) {
	c := newCompiler()
	var parts []part
	readable, judges := true, false
	for _, f := range files {
		var spec Spec
		root, problems := yamlfile.Unmarshal(f.name, f.text, &spec)
		c.errors = append(c.errors, problems...)
		c.policy.Files = append(c.policy.Files, f.name)
		parts = append(parts, part{spec, place{node: root}})
		readable = readable && root != nil
		judges = judges || spec.Rules != nil || len(spec.Block) > 0 || spec.Seats != nil || len(spec.Resources) > 0
	}
	if !readable {
		return nil, c.errors.Sorted()
	}
	// A file that is caught half written must not lift every limit.
	if !judges && len(c.errors) == 0 {
		c.errors.Add(Position{File: files[0].name, Line: 1, Column: 1}, `the policy is empty or has no rules; add one, or write "rules: []" to limit nothing`)
	}
	// Nor may it lift its own, beside other files.
	if len(c.errors) == 0 {
		for _, part := range parts {
			switch {
			case part.at.node.Kind == yamlfile.Empty:
				c.fail(part.at, `the file is empty, as if it were cut short; remove it, or write "rules: []" in it`)
			case part.Rules == nil && part.at.has("rules"):
				c.fail(part.at.keyItself("rules"), `nothing follows rules, as if the file were cut short; add a rule, or write "rules: []"`)
			}
		}
	}
	return c.compile(parts)
}
