// Package cli is the commands of the weir program.
package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/suggest"
	"github.com/weir/weir/policy"
)

// The exit statuses other than 0.
const (
	exitFailed = 1
	exitUsage  = 2
)

// defaultPolicy is the file that init writes and the other commands read.
const defaultPolicy = "weir.yaml"

// failure is the error of a command that was used rightly. Any other error is
// one of usage or of unreadable input.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// errReported is a failure that the command has already explained.
var errReported = failure{errors.New("failed")}

// Main runs the command named by os.Args, and returns the exit status.
func Main() int {
	root := newRoot()
	err := root.Execute()
	var problems policy.Problems
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return exitFailed
	case errors.As(err, &problems):
		for _, p := range problems {
			root.PrintErrln(oneLine(p.String()))
		}
		return exitFailed
	}
	root.PrintErrln("weir:", err)
	if errors.As(err, new(failure)) {
		return exitFailed
	}
	return exitUsage
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "weir",
		Short: "Weir decides who gets told no",
		Long: `Weir decides who gets told no: one policy of rate limits and quotas, enforced the
same way at every door. Start with "weir init", then "weir serve".

Each flag is also a variable: --max-memory is WEIR_MAX_MEMORY. The flag wins.`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return flagsFromEnvironment(cmd.Flags()) },
	}
	root.SetOut(plainWriter{os.Stdout})
	root.SetErr(plainWriter{os.Stderr})
	root.SetFlagErrorFunc(explainFlagError)
	root.AddCommand(newServe(), newProxy(), newInit(), newCheck(), newExplain(), newTest(), newReplay(), newAdmin(), newDemo(), newSchema())

	// Left alone, an unknown shell gets help text and exit status 0, which a profile would then run.
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.RunE = func(*cobra.Command, []string) error { return errors.New("name a shell: bash, zsh, fish or powershell") }
	}
	return root
}

// version is the module's, which go build takes from the checkout.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// flagsFromEnvironment fills in the flags that the command line left out.
func flagsFromEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		// WEIR_VERSION is as likely to be an image's tag as anything.
		if f.Changed || f.Name == "help" || f.Name == "version" {
			return
		}
		name := variableOf(f.Name)
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			if err := flags.Set(f.Name, value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
	})
	return errors.Join(errs...)
}

func variableOf(flag string) string {
	return "WEIR_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func explainFlagError(cmd *cobra.Command, err error) error {
	var unknown *pflag.NotExistError
	if errors.As(err, &unknown) {
		var names []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
		if near := suggest.Nearest(unknown.GetSpecifiedName(), names); near != "" {
			return fmt.Errorf("%w; did you mean --%s?", err, near) //nolint:staticcheck // A question ends in its mark.
		}
	}
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}

func policyFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "policy", defaultPolicy, "policy `FILE` or directory")
	_ = cmd.MarkFlagFilename("policy", "yaml", "yml") // The flag exists.
}

// findPolicy tells a newcomer what to do about a policy that is not there.
func findPolicy(path string) error {
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf(`there is no policy at %q; run "weir init" to write a starter, or name another with --policy`, path)
	}
	return err
}

func loadPolicy(path string) (*policy.Policy, error) {
	if err := findPolicy(path); err != nil {
		return nil, err
	}
	return policy.Load(path)
}
