package cli

import (
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/store/memory"
)

// parsed is a flag whose text is checked as it is set.
type parsed[T any] struct {
	to    *T
	text  string
	parse func(string) (T, error)
	// form stands for the value in the help.
	form string
}

func (p *parsed[T]) String() string { return p.text }
func (p *parsed[T]) Type() string   { return p.form }

func (p *parsed[T]) Set(text string) (err error) {
	p.text = text
	*p.to, err = p.parse(text)
	return err
}

func parsedFlag[T any](cmd *cobra.Command, to *T, parse func(string) (T, error), name, form, preset, usage string) {
	value := &parsed[T]{to: to, parse: parse, form: form}
	if err := value.Set(preset); err != nil {
		panic(err)
	}
	cmd.Flags().Var(value, name, usage)
}

// choiceFlag takes one of some words, in any letter case. The first is the default.
func choiceFlag(cmd *cobra.Command, to *string, name, usage string, choices ...string) {
	parsedFlag(cmd, to, func(text string) (string, error) {
		if text = strings.ToLower(text); !slices.Contains(choices, text) {
			return "", errors.New("write " + strings.Join(choices, " or "))
		}
		return text, nil
	}, name, strings.Join(choices, "|"), choices[0], usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
}

// parseAddress insists on a port, since net.Listen takes "" for any port on every interface.
func parseAddress(text string) (string, error) {
	if strings.EqualFold(text, server.Off) {
		return server.Off, nil
	}
	if len(text) > len(server.UnixPrefix) && strings.HasPrefix(text, server.UnixPrefix) {
		return text, nil
	}
	_, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", errors.New("write HOST:PORT, such as 127.0.0.1:8080 (or :8080 for every interface), unix:PATH, or off")
	}
	return text, nil
}

func parseAttributes(args []string, hint string) (list []weir.Attribute, err error) {
	for _, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		if !ok || name == "" {
			return nil, fmt.Errorf("%q is not NAME=VALUE; %s", arg, hint)
		}
		if slices.ContainsFunc(list, func(a weir.Attribute) bool { return a.Name == name }) {
			return nil, fmt.Errorf("attribute %q is given twice", name)
		}
		list = append(list, weir.Attribute{Name: name, Value: value})
	}
	return list, nil
}

func maxMemoryFlag(cmd *cobra.Command, to *int64, usage string) {
	parsedFlag(cmd, to, parseMemory, "max-memory", "SIZE", fmt.Sprintf("%dMiB", memory.DefaultMaxBytes>>20), usage)
}

func parseMemory(text string) (int64, error) {
	size, err := humanize.ParseBytes(text)
	if err != nil || size < memory.MinMaxBytes || size > math.MaxInt64 {
		return 0, fmt.Errorf("write a size of at least %s, such as 256MiB or 2GB", humanize.IBytes(memory.MinMaxBytes))
	}
	return int64(size), nil
}

func durationFrom(least time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		if err != nil || d < least {
			return 0, fmt.Errorf("write a duration of at least %s with its unit, such as 10s", least)
		}
		return d, nil
	}
}
