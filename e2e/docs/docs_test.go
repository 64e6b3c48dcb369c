// Package docs holds the manual's links and policies to the tree. Its commands are checked in internal/cli.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/policy"
)

var (
	fenced      = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	inlineCode  = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)
	wholePolicy = regexp.MustCompile(`(?m)^(rules|block|seats|resources):`)
)

// anchors are those that GitHub gives a page's headings.
func anchors(page string) (all []string) {
	for _, m := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
		all = append(all, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return all
}

func TestLinksResolve(t *testing.T) {
	pages, linked := testbed.Manual(t), map[string]bool{}
	for path, page := range pages {
		for _, m := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(fenced.ReplaceAllString(page, ""), ""), -1) {
			if strings.Contains(m[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(m[1], "#")
			target := path
			if file != "" {
				target = filepath.Join(filepath.Dir(path), file)
				linked[target] = true
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				t.Errorf("%s: there is no heading for %s", path, m[1])
			}
		}
	}
	if len(linked) < 20 {
		t.Errorf("found links to only %d files", len(linked))
	}
}

func TestPoliciesCompile(t *testing.T) {
	t.Setenv("WEIR_BYPASS_SECRET", "0123456789abcdef")
	dir, found := t.TempDir(), 0
	testbed.WriteFile(t, filepath.Join(dir, "keys.txt"), "a-key\n")
	for path, page := range testbed.Manual(t) {
		for _, m := range fenced.FindAllStringSubmatch(page, -1) {
			if m[1] != "yaml" || !wholePolicy.MatchString(m[2]) {
				continue
			}
			found++
			if _, err := policy.Parse(filepath.Join(dir, "weir.yaml"), []byte(m[2])); err != nil {
				t.Errorf("%s: %v\n%s", path, err, m[2])
			}
		}
	}
	if found < 30 {
		t.Errorf("found only %d policies", found)
	}
}
