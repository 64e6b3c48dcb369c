package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/suggest"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

type explainOptions struct {
	policy, format, action string
	costs, headers         []string
	raw                    weir.HTTPRequest
}

func newExplain() *cobra.Command {
	var o explainOptions
	cmd := &cobra.Command{
		Use:   "explain [NAME=VALUE...]",
		Short: "Show why each rule does or does not match a request",
		Long: `Show how a policy sees a request, why each entry and rule does or does not match
it, and the verdict that it would get if nothing had been spent. No server is asked.`,
		Example: `  weir explain user=ann path=/login ip=192.0.2.1
  weir explain --action export --cost tokens=900 user=ann
  weir explain --uri '/a/../login?x=1' --peer 10.0.0.7 --header 'X-Forwarded-For: 192.0.2.1'`,
		ValidArgsFunction: o.completeAttribute,
		RunE: func(cmd *cobra.Command, args []string) error {
			request, err := o.request(args)
			if err != nil {
				return err
			}
			p, err := loadPolicy(o.policy)
			if err != nil {
				return err
			}
			explanation, err := weir.New(p, weir.Options{Logger: slog.New(slog.DiscardHandler)}).Explain(cmd.Context(), request)
			if err != nil {
				return err
			}
			return writeReport(cmd.OutOrStdout(), o.format, explainReport{explanation, p})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	policyFlag(cmd, &o.policy)
	flags.StringVar(&o.action, "action", "", "`NAME` of the action that is checked")
	flags.StringArrayVar(&o.costs, "cost", nil, "cost as `[UNIT=]N`; repeat for several units (default 1 request)")
	flags.StringVar(&o.raw.Method, "method", "", "`METHOD` of a raw HTTP request (default GET)")
	flags.StringVar(&o.raw.URI, "uri", "", "`URI` of a raw HTTP request, as sent (default /)")
	flags.StringVar(&o.raw.Host, "host", "", "`HOST` of a raw HTTP request")
	flags.StringVar(&o.raw.Peer, "peer", "", "`ADDR` that a raw HTTP request came from")
	flags.StringArrayVarP(&o.headers, "header", "H", nil, "header of a raw HTTP request, as `'NAME: VALUE'`; repeat for several")
	formatFlag(cmd, &o.format)
	return cmd
}

func (o *explainOptions) completeAttribute(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if p, err := policy.Load(o.policy); err == nil {
		for _, a := range p.Attributes {
			names = append(names, a.Name+"=")
		}
	}
	return names, cobra.ShellCompDirectiveNoSpace | cobra.ShellCompDirectiveNoFileComp
}

func (o *explainOptions) request(args []string) (request weir.Request, err error) {
	request.Action = o.action
	if request.Attributes, err = parseAttributes(args, "write an attribute as user=ann, and name the policy with --policy"); err != nil {
		return request, err
	}
	for _, text := range o.costs {
		unit, number, ok := strings.Cut(text, "=")
		if !ok {
			unit, number = "", text
		}
		amount, err := quota.ParseAmount(number)
		if err != nil {
			return request, fmt.Errorf("--cost %q: %w", text, err)
		}
		request.Costs = append(request.Costs, weir.Cost{Unit: unit, Amount: amount})
	}
	request.HTTP, err = o.rawRequest()
	return request, err
}

// rawRequest is nil unless some flag describes one.
func (o *explainOptions) rawRequest() (*weir.HTTPRequest, error) {
	if cmp.Or(o.raw.Method, o.raw.URI, o.raw.Host, o.raw.Peer) == "" && len(o.headers) == 0 {
		return nil, nil
	}
	header := http.Header{}
	for _, line := range o.headers {
		name, value, ok := strings.Cut(line, ":")
		if !ok || strings.TrimSpace(name) == "" {
			return nil, errors.New("a --header has no name and colon; write it as 'User-Agent: curl'")
		}
		header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	return &weir.HTTPRequest{
		Method: cmp.Or(o.raw.Method, http.MethodGet), URI: cmp.Or(o.raw.URI, "/"),
		Host: cmp.Or(o.raw.Host, header.Get("Host")), Peer: o.raw.Peer, Header: header,
	}, nil
}

type explainReport struct {
	*weir.Explanation
	policy *policy.Policy
}

func (r explainReport) print(p *page) {
	var attributes, steps, limits [][]string
	for _, a := range r.Attributes {
		attributes = append(attributes, []string{a.Name, strconv.Quote(a.Value)})
	}
	if r.Token != "" {
		attributes = append(attributes, []string{"(JWT)", "not believed: " + r.Token})
	}
	for _, name := range r.Ignored {
		note := "ignored: the policy does not declare it"
		if near := suggest.Nearest(name, slices.Collect(maps.Keys(r.policy.Slots))); near != "" {
			note += fmt.Sprintf("; did you mean %q?", near)
		}
		attributes = append(attributes, []string{name, note})
	}
	for _, s := range r.Steps {
		steps = append(steps, []string{s.Kind + " " + s.Name, s.Position, choose(s.Matched, "yes", "no"), s.Why})
	}
	d := r.Decision
	for i := range d.Rules {
		o := &d.Rules[i]
		limits = append(limits, []string{
			o.Rule.Name, o.Mode.String(), cmp.Or(o.Key(), "(everybody)"), o.Quota.Describe(),
			fmt.Sprintf("%s=%d", o.Unit, o.Cost), choose(o.Over, o.Reason.String(), "fits"),
		})
	}
	p.table("ATTRIBUTE\tVALUE", attributes)
	p.table("ENTRY\tAT\tMATCHES\tWHY", steps)
	p.table("RULE\tMODE\tKEY\tLIMIT\tCOST\tRESULT", limits)

	p.gap()
	verdict := fmt.Sprintf("%s (%d): %s", choose(d.Allowed, "Allowed", "Refused"), d.Status(), d.Reason)
	switch {
	case d.Rule != "":
		verdict += ", by " + d.Rule
	case d.Delay > 0:
		verdict += ", after a delay of " + d.Delay.String()
	case len(d.Rules) == 0:
		verdict += "; no rule limits this request"
	}
	p.line("%s", verdict)
}
