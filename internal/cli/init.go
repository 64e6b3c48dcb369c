package cli

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/weir/weir/policy"
)

//go:embed starter.yaml
var starter []byte

func newInit() *cobra.Command {
	return &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a starter policy",
		Long:  "Write a short, commented policy to FILE (default " + defaultPolicy + "), or print it if FILE is -.\nAn existing file is never overwritten.",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, next := defaultPolicy, "weir serve"
			if len(args) > 0 {
				path, next = args[0], "weir serve --policy "+args[0]
			}
			if path == "-" {
				_, err := cmd.OutOrStdout().Write(starter)
				return err
			}
			if err := create(path, starter); err != nil {
				return err
			}
			cmd.Println(oneLine(fmt.Sprintf("Wrote %s. Edit it, then run: %s", path, next)))
			return nil
		},
	}
}

func create(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf(`%q already exists and was left alone; name another file, or print the starter with "weir init -"`, path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func newSchema() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of a policy file, for editors",
		Example: "  weir schema > weir.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := cmd.OutOrStdout().Write(policy.Schema())
			return err
		},
	}
}
