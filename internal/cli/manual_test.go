package cli

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/testbed"
)

var (
	// shownCommand finds weir at the start of inline code or of a shell command, with the words after it.
	shownCommand = regexp.MustCompile("(?m)(?:^ *(?:\\$ )?(?:\\w+=(?:\\$\\(.*?\\)|\\S+) )*|`|&& |\\| |<\\(|\\./|go run \\./cmd/)weir ((?:[^`#|&;)\n\\\\]|\\\\\n)+)")
	shownFlag    = regexp.MustCompile("`--([a-z][a-z-]*[a-z])[ `]")
	quoted       = regexp.MustCompile(`'[^']*('|$)|"[^"]*("|$)`)
	commandName  = regexp.MustCompile(`^[a-z]+$`)
)

func TestTheManualShowsRealCommandsAndFlags(t *testing.T) {
	root, flags, found := newRoot(), map[string]bool{}, 0
	root.InitDefaultVersionFlag()
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		cmd.InitDefaultHelpFlag()
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { flags[f.Name] = true })
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(root)

	var all string
	for path, page := range testbed.Manual(t) {
		all += page
		for _, m := range shownCommand.FindAllStringSubmatch(page, -1) {
			found++
			cmd := root
			for _, word := range strings.Fields(quoted.ReplaceAllString(m[1], "TEXT")) {
				if name, isFlag := strings.CutPrefix(word, "--"); isFlag {
					if name, _, _ = strings.Cut(name, "="); cmd.Flag(name) == nil {
						t.Errorf("%s: weir %s: there is no --%s", path, m[1], name)
					}
				} else if cmd.HasSubCommands() && commandName.MatchString(word) {
					i := slices.IndexFunc(cmd.Commands(), func(sub *cobra.Command) bool { return sub.Name() == word })
					if i < 0 {
						t.Errorf("%s: weir %s: there is no command %s", path, m[1], word)
						break
					}
					cmd = cmd.Commands()[i]
				}
			}
		}
		for _, m := range shownFlag.FindAllStringSubmatch(page, -1) {
			if !flags[m[1]] {
				t.Errorf("%s: no command has --%s", path, m[1])
			}
		}
	}
	if found < 50 {
		t.Errorf("found only %d commands", found)
	}
	for name := range flags {
		if !strings.Contains(all, "--"+name) && name != "help" && name != "no-descriptions" {
			t.Errorf("no page tells of --%s", name)
		}
	}
}
