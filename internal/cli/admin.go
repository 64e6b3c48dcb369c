package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/admin"
)

const keyHint = "write a key as user=ann"

// adminOptions are the flags of one subcommand of admin.
type adminOptions struct {
	client               admin.Client
	format, reason, life string
}

func newAdmin() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "admin",
		Short: "Inspect and steer running servers",
		Long: `Inspect and steer running servers, through the admin port of any one of them.

Every change needs a reason, and is logged. A control (limit, shadow, emergency) is kept
in the store: it reaches every node within two seconds, survives restarts, and expires.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return errors.New("name a command; see weir admin --help") },
	}
	cmd.AddCommand(newStatus(), newCandidate(),
		newKeyCommand("inspect", "Show how a key stands with a rule"),
		newKeyCommand("reset", "Forget what a key has used of a rule"),
		newKeyCommand("unban", "Lift a rule's ban on a key"),
		newKeyLimit(), newShadow(), newEmergency(), newList(), newRemove(), newYAML())
	return cmd
}

// command gives cmd the common flags, and has it print the report that run returns.
func (o *adminOptions) command(cmd *cobra.Command, run func(args []string) (report, error)) *cobra.Command {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.client.Address, "admin", defaultAdmin, "`ADDR` of a server's admin port: HOST:PORT, a URL or unix:PATH")
	token := secretFlag(cmd, &o.client.Token, "admin-token", "its `TOKEN`")
	formatFlag(cmd, &o.format)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.Lookup("reason") != nil && strings.TrimSpace(o.reason) == "" {
			return errors.New("say why with --reason; it goes in the log")
		}
		if err := token.read(); err != nil {
			return err
		}
		r, err := run(args)
		if errors.Is(err, admin.ErrUnconfirmed) {
			return failure{err}
		} else if err != nil {
			return err
		}
		return writeReport(cmd.OutOrStdout(), o.format, r)
	}
	return cmd
}

func (o *adminOptions) reasonFlag(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&o.reason, "reason", "", "`TEXT` that says why, for the log (required)")
}

// controlCommand is a command that adds the control which build returns.
func (o *adminOptions) controlCommand(cmd *cobra.Command, build func(args []string) (admin.ControlRequest, error)) *cobra.Command {
	o.reasonFlag(cmd)
	cmd.Flags().StringVar(&o.life, "for", "1h", "`TIME` after which the control ends, at most 31d")
	return o.command(cmd, func(args []string) (report, error) {
		q, err := build(args)
		if err != nil {
			return nil, err
		}
		q.Reason, q.For = o.reason, o.life
		var added addedReport
		return &added, o.client.Call(cmd.Context(), "controls", q, &added)
	})
}

func newKeyCommand(name, short string) *cobra.Command {
	o, cmd := new(adminOptions), &cobra.Command{Use: name + " RULE [NAME=VALUE...]", Short: short, Args: cobra.MinimumNArgs(1)}
	if name != "inspect" {
		o.reasonFlag(cmd)
	}
	return o.command(cmd, func(args []string) (report, error) {
		key, err := parseAttributes(args[1:], keyHint)
		if err != nil {
			return nil, err
		}
		var states keyReport
		return &states, o.client.Call(cmd.Context(), name, admin.KeyRequest{Rule: args[0], Key: key, Reason: o.reason}, &states)
	})
}

func newKeyLimit() *cobra.Command {
	return new(adminOptions).controlCommand(&cobra.Command{
		Use: "limit RULE LIMIT [NAME=VALUE...]", Short: "Give one key another limit, on the same tally", Args: cobra.MinimumNArgs(2),
		Example: `  weir admin limit signed_in 5000/1m user=ann --for 2d --reason "migration"`,
	}, func(args []string) (admin.ControlRequest, error) {
		key, err := parseAttributes(args[2:], keyHint)
		return admin.ControlRequest{Kind: weir.KeyLimit, Rule: args[0], Limit: args[1], Key: key}, err
	})
}

func newShadow() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use: "shadow RULE|--all", Short: "Stop a rule, a block or everything from refusing", Args: cobra.MaximumNArgs(1),
		Example: `  weir admin shadow login --for 2h --reason "our redirect loop"`,
	}
	cmd.Flags().BoolVar(&all, "all", false, "put everything in shadow")
	return new(adminOptions).controlCommand(cmd, func(args []string) (admin.ControlRequest, error) {
		// An empty shell variable must not pass for --all.
		q := admin.ControlRequest{Kind: weir.Shadow, Rule: strings.Join(args, "")}
		if all != (q.Rule == "") {
			return q, errors.New("name one rule, or pass --all")
		}
		return q, nil
	})
}

type emergencyOptions struct {
	file, when, limit, action string
	by                        []string
	block                     bool
}

func newEmergency() *cobra.Command {
	var o emergencyOptions
	cmd := &cobra.Command{
		Use: "emergency NAME|--file FILE", Short: "Add a rule or block to every node", Args: cobra.MaximumNArgs(1),
		Example: `  weir admin emergency downloads --when 'path.startsWith("/archive/")' --by user --limit 5/1m --reason "lock convoy"
  weir admin emergency scraper --block --when 'ip.inRange("203.0.113.0/24")' --for 1d --reason "abuse"`,
	}
	flags := cmd.Flags()
	flags.StringVar(&o.when, "when", "", "`CONDITION` that picks the requests (default: all)")
	flags.StringSliceVar(&o.by, "by", nil, "`ATTRIBUTES` that key the tally (default: one tally for everybody)")
	flags.StringVar(&o.limit, "limit", "", "`LIMIT`, such as 5/1m")
	flags.StringVar(&o.action, "action", "", "`NAME` of the action that the rule judges")
	flags.BoolVar(&o.block, "block", false, "refuse the requests outright")
	flags.StringVar(&o.file, "file", "", "YAML `FILE` with rules, block or exempt as in a policy; - is standard input")
	return new(adminOptions).controlCommand(cmd, func(args []string) (admin.ControlRequest, error) {
		entries, err := o.entries(strings.Join(args, ""), cmd.InOrStdin())
		return admin.ControlRequest{Kind: weir.Emergency, Entries: entries}, err
	})
}

func (o *emergencyOptions) entries(name string, stdin io.Reader) (string, error) {
	switch {
	case o.file != "" && (name+o.when+o.limit+o.action != "" || o.block || len(o.by) > 0):
		return "", errors.New("--file holds the whole entry, so it takes no name, --when, --by, --limit, --action or --block")
	case o.file != "":
		return readEntries(o.file, stdin)
	case name == "" || o.block == (o.limit != ""):
		return "", errors.New("give a name, and either --limit or --block; or --file")
	case o.block && o.when == "":
		return "", errors.New("--block needs --when")
	}
	text := choose(o.block, "block", "rules") + ":\n  - name: " + admin.Scalar(name) + "\n"
	field := func(key, value string) {
		if value != "" {
			text += "    " + key + ": " + admin.Scalar(value) + "\n"
		}
	}
	field("action", o.action)
	field("when", o.when)
	if len(o.by) > 0 {
		for i := range o.by {
			o.by[i] = admin.Scalar(strings.TrimSpace(o.by[i]))
		}
		text += "    by: [" + strings.Join(o.by, ", ") + "]\n"
	}
	field("limit", o.limit)
	return text, nil
}

func readEntries(path string, from io.Reader) (string, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer func() { _ = file.Close() }()
		from = file
	}
	const most = 48 << 10 // with room in a record for the rest of the control
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), most+1))
	if len(text) > most {
		return "", errors.New("--file holds more than 48 KiB; so much belongs in the policy")
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n"), err
}

func newList() *cobra.Command {
	o, cmd := new(adminOptions), &cobra.Command{Use: "list", Short: "List the controls in force", Args: cobra.NoArgs}
	return o.command(cmd, func([]string) (report, error) {
		var list controlsReport
		return &list, o.client.Call(cmd.Context(), "controls", nil, &list)
	})
}

func newRemove() *cobra.Command {
	o, cmd := new(adminOptions), &cobra.Command{Use: "remove ID", Short: "End a control before it expires", Args: cobra.ExactArgs(1)}
	o.reasonFlag(cmd)
	return o.command(cmd, func(args []string) (report, error) {
		var list controlsReport
		return &list, o.client.Call(cmd.Context(), "controls/remove", admin.Removal{ID: args[0], Reason: o.reason}, &list)
	})
}

func newYAML() *cobra.Command {
	o, cmd := new(adminOptions), &cobra.Command{Use: "yaml [ID...]", Short: "Print controls as YAML for the policy file"}
	return o.command(cmd, func(ids []string) (report, error) {
		var list yamlReport
		err := o.client.Call(cmd.Context(), "controls", nil, &list)
		for _, id := range ids {
			if !slices.ContainsFunc(list, func(c admin.Control) bool { return c.ID == id }) {
				err = cmp.Or(err, fmt.Errorf("there is no control %q", id))
			}
		}
		return slices.DeleteFunc(list, func(c admin.Control) bool { return len(ids) > 0 && !slices.Contains(ids, c.ID) }), err
	})
}

func newStatus() *cobra.Command {
	o, cmd := new(adminOptions), &cobra.Command{Use: "status", Short: "List the nodes, with each one's policy version", Args: cobra.NoArgs}
	return o.command(cmd, func([]string) (report, error) {
		var status statusReport
		return &status, o.client.Call(cmd.Context(), "state", nil, &status)
	})
}

func newCandidate() *cobra.Command {
	o, cmd := new(adminOptions), &cobra.Command{Use: "candidate", Short: "Compare a node's --candidate with its policy", Args: cobra.NoArgs}
	return o.command(cmd, func([]string) (report, error) {
		var c candidateReport
		return &c, o.client.Call(cmd.Context(), "candidate", nil, &c)
	})
}
